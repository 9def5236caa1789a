"""The programs in the docs, each with what it prints. Today's are run, and so are those of every release."""

import doctest
import os
import re
import subprocess
import sys
from pathlib import Path
from unittest import mock

ROOT = Path(__file__).parents[2]
SESSIONS = ("README.md", "docs/api.md", "docs/cli.md", "docs/expressions.md", "docs/labels.md")
SCRIPTS = {
    "docs/clients.md": "python",
    "clients/python/README.md": "python",
    "clients/javascript/README.md": "js",
    "clients/java/README.md": "java",
    "clients/go/README.md": "go",
}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


def in_the_docs():
    """A session shows its output between its commands. A script's is the block of text that follows it."""
    for page in SESSIONS:
        for language in ("console", "pycon"):
            if session := "".join(blocks(page, language)):
                yield {"page": page, "language": language, "code": session}
    for page, language in SCRIPTS.items():
        for code, printed in zip(blocks(page, language), blocks(page, "text"), strict=True):
            yield {"page": page, "language": language, "code": code, "prints": printed}


def needing_only_python(programs):
    return [each for each in programs if each["language"] in ("console", "pycon", "python")]


def name_of(program):
    return f"{program['page']}-{program['language']}"


def code_for(program, server):
    return re.sub(r"(localhost|127\.0\.0\.1):8000", f"127.0.0.1:{server.port}", program["code"])


def check(program, server, folder):
    code = code_for(program, server)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    with mock.patch.dict(os.environ, PATH=path, no_proxy="*"):
        if program["language"] == "console":
            _check_shell_session(code, folder)
        elif program["language"] == "pycon":
            _check_python_session(code)
        else:
            assert _printed([sys.executable, "-c", code], folder) == program["prints"].strip()


def _printed(command, folder):
    ran = subprocess.run(command, cwd=folder, text=True, capture_output=True)
    return (ran.stdout + ran.stderr).strip()


def examples_in(session):
    """A command goes on over indented lines, and what follows is its output."""
    return re.findall(r"^\$ (.*\n(?:    .*\n)*)((?:[^$].*\n)*)", session, re.MULTILINE)


def _check_shell_session(session, folder):
    examples = examples_in(session)
    assert examples
    for command, shown in examples:
        printed = _printed(["sh", "-c", command], folder)
        assert printed == shown.strip(), f"{command}printed\n{printed}"


def _check_python_session(session):
    results = doctest.DocTestRunner().run(doctest.DocTestParser().get_doctest(session, {}, "README", None, 0))
    assert results.attempted
    assert not results.failed
