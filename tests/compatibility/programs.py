"""The examples in the docs, each with what it prints. Today's are run, and so are those of every release.

A page runs from top to bottom in an empty folder. What is done with a block follows from its language:

console   Each `$ command` must print what is under it, where `…` stands for any text. A command that ends in ` &` runs
          until the page ends. After `opserve serve ... &`, that server is `localhost:8000`. `$ NAME=path` lasts too.
pycon     A doctest. Names last from one block to the next.
python    A script. It must print the `text` block that follows it, or else nothing.
json      A request for /v1/execute or /v1/graph. It must succeed, and agree with any "gives `[values]`" after it.

Or it follows from a comment on the line before the block:

<!-- file: keys.toml -->           It is saved under that name, for a later example that names it.
<!-- run by: interop/test_x.py --> That test, which names the page, runs it.
<!-- not run: it needs Docker -->  No test runs it, for that reason. It may show no output.
<!-- figure -->                    It is a drawing in a `text` block.
"""

import json
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tests.compatibility.terminal import terminal

ROOT = Path(__file__).parents[2]
MANUAL = ["README.md", *sorted(str(page.relative_to(ROOT)) for page in ROOT.glob("docs/**/*.md"))]
SCRIPTS = {
    "clients/python/README.md": "python",
    "clients/javascript/README.md": "js",
    "clients/java/README.md": "java",
    "clients/go/README.md": "go",
}

_BLOCK = re.compile(
    r"^(?:<!-- (?P<mark>file|run by|not run|figure):? ?(?P<subject>[^\n]*?) -->\n)?"
    r"(?P<indent> *)(?P<fence>```+|~~~+)(?P<language>[^\n]*)\n(?P<code>.*?)^(?P=indent)(?P=fence)$"
    r"(?:(?<=```)\n\ngives `(?P<gives>[^\n]*)`)?",
    re.DOTALL | re.MULTILINE,
)


class Block(NamedTuple):
    line: int
    language: str
    code: str
    mark: str | None
    subject: str | None  # of the mark
    shown: str  # what a script prints, or a request gives

    @property
    def is_run_with_its_page(self):
        return not self.mark and self.language in ("console", "pycon", "python", "json")


def blocks_in(text):
    """A script's output is no block of its own."""
    found = []
    for match in _BLOCK.finditer(text):
        line = text.count("\n", 0, match.start()) + 1
        block = Block(line, *match.group("language", "code", "mark", "subject"), match["gives"] or "")
        follows_a_script = found and (found[-1].language == "python" or found[-1].mark == "run by")
        if block.language == "text" and not block.mark and follows_a_script and not found[-1].shown:
            found[-1] = found[-1]._replace(shown=block.code)
        else:
            found.append(block)
    return found


def blocks(page, language):
    return [each["code"] for each in _BLOCK.finditer((ROOT / page).read_text()) if each["language"] == language]


def as_run_by(test, page):
    """A page as a program, which takes in the blocks that are marked for that test."""
    text = (ROOT / page).read_text().replace(f"<!-- run by: {test} -->\n", "")
    return {"page": page, "language": "markdown", "code": text}


def in_the_docs():
    """The manual's pages are programs as a whole. In a client's README, each script is one."""
    for page in MANUAL:
        text = (ROOT / page).read_text()
        if any(block.is_run_with_its_page for block in blocks_in(text)):
            yield {"page": page, "language": "markdown", "code": text}
    for page, language in SCRIPTS.items():
        for code, printed in zip(blocks(page, language), blocks(page, "text"), strict=True):
            yield {"page": page, "language": language, "code": code, "prints": printed}


def needing_only_python(programs):
    return [each for each in programs if each["language"] in ("markdown", "console", "pycon", "python")]


def name_of(program):
    return f"{program['page']}-{program['language']}"


def code_for(program, server):
    return re.sub(r"(localhost|127\.0\.0\.1):8000", f"127.0.0.1:{server.port}", program["code"])


def check(program, server, folder, installed=None):
    language, code = program["language"], program["code"]
    whole = Block(1, language, code, None, None, program.get("prints", ""))
    with terminal(server, folder, installed) as opened:
        for block in blocks_in(code) if language == "markdown" else [whole]:
            _run(block, opened)


def _run(block, opened):
    match block.mark or block.language:
        case "file":
            Path(block.subject).write_text(block.code)
        case "console":
            opened.shell_session(block.code)
        case "pycon":
            opened.python_session(block.code)
        case "python":
            opened.script(block.code, block.shown)
        case "json":
            _check_request(json.loads(block.code), block.shown, opened.server.client)


def _check_request(request, gives, client):
    reply = client.post("/v1/graph" if "steps" in request else "/v1/execute", json=request)
    assert reply.is_success, reply.text
    if gives:
        outputs = reply.json()["outputs"]
        (output,) = outputs.values() if isinstance(outputs, dict) else outputs
        found, shown = np.reshape(output["data"], output["shape"]), np.array(json.loads(gives))
        if output["dtype"] == "text":
            np.testing.assert_array_equal(found, shown, strict=True)
        else:
            np.testing.assert_allclose(found.astype(float), shown.astype(float), rtol=1e-6, strict=True)
