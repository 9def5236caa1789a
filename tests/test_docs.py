"""The examples in the docs run as they are written, and give the output that is shown."""

import doctest
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = sorted([ROOT / "README.md", *ROOT.glob("docs/**/*.md"), *ROOT.glob("clients/*/README.md")])


def blocks(page, language, server):
    text = (ROOT / page).read_text().replace("localhost:8000", f"127.0.0.1:{server.port}")
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


@pytest.mark.parametrize("page", ["README.md", "docs/api.md", "docs/cli.md", "docs/expressions.md"])
def test_shell_examples(page, server, tmp_path):
    # A command goes on over indented lines, and what follows is its output.
    examples = re.findall(
        r"^\$ (.*\n(?:    .*\n)*)((?:[^$].*\n)*)", "".join(blocks(page, "console", server)), re.MULTILINE
    )
    assert examples
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}", "no_proxy": "*"}
    for command, shown in examples:
        ran = subprocess.run(["sh", "-c", command], cwd=tmp_path, env=env, text=True, capture_output=True)
        assert (ran.stdout + ran.stderr).strip() == shown.strip(), command


def test_the_readmes_python_example(server, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    (example,) = blocks("README.md", "pycon", server)
    results = doctest.DocTestRunner().run(doctest.DocTestParser().get_doctest(example, {}, "README", None, 0))
    assert results.attempted
    assert not results.failed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
