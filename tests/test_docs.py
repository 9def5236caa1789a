"""The examples in the docs run as they are written, and give the output that is shown."""

import re
import warnings
from pathlib import Path

import numpy as np
import pytest
import xarray

from harness.calls import outputs, post, tensor
from service.ops.families import transform
from tests.compatibility import programs

ROOT = programs.ROOT
PAGES = [*programs.MANUAL, "CHANGELOG.md", *programs.SCRIPTS]
SLOW_PAGES = ("docs/dask.md", "docs/guides/map-sea-temperatures.md", "docs/walk-through.md")
PROGRAMS = [
    pytest.param(program, marks=[pytest.mark.slow] * (program["page"] in SLOW_PAGES))
    for program in programs.needing_only_python(programs.in_the_docs())
]


@pytest.mark.parametrize("program", PROGRAMS, ids=programs.name_of)
def test_a_program_prints_what_is_shown(program, server, tmp_path):
    programs.check(program, server, tmp_path)


def lines_that_nobody_runs(page, text):
    blocks = programs.blocks_in(text)

    def is_covered(block):
        match block.mark:
            case "file":
                return any(block.subject in later.code for later in blocks if later.line > block.line)
            case "run by":
                test = ROOT / block.subject
                return test.match("test_*.py") and test.exists() and page in test.read_text()
            case "not run":
                return bool(block.subject) and block.language not in ("console", "pycon", "json")  # which show results
            case "figure":
                return block.language == "text"
        return block.is_run_with_its_page

    return [block.line for block in blocks if not is_covered(block)]


@pytest.mark.parametrize("page", programs.MANUAL)
def test_every_block_is_run(page):
    assert lines_that_nobody_runs(page, (ROOT / page).read_text()) == [], "see tests/compatibility/programs.py"


@pytest.mark.parametrize(
    "text",
    [
        "```sh\nls\n```",
        "```\nls\n```",
        "~~~sh\nls\n~~~",
        "  ```sh\n  ls\n  ```",
        "```text\nprinted by nothing\n```",
        "<!-- file: unused.toml -->\n```toml\n[a]\n```",
        "<!-- run by: tests/test_settings.py -->\n```go\nmain()\n```",
        "<!-- figure -->\n```sh\nls\n```",
        "<!-- not run -->\n```sh\nls\n```",
        "<!-- not run: it is slow -->\n```console\n$ ls\n```",
    ],
)
def test_a_block_that_nobody_runs_is_found(text):
    assert lines_that_nobody_runs("docs/api.md", text) == [1]


@pytest.mark.parametrize(
    "text",
    [
        "```console\n$ echo 1\n2\n```",
        "```console\n$ echo 1 2\n… 3\n```",
        "```console\n$ opserve eval 'a.b' a=1\n```",
        "```pycon\n>>> 1\n2\n```",
        "```python\nprint(1)\n```",
        "```python\nprint(1)\n```\n\n```text\n2\n```",
        '```json\n{"op": "nothing"}\n```',
        '```json\n{"op": "abs", "inputs": [-1]}\n```\n\ngives `2`.',
    ],
)
def test_a_wrong_example_fails(text, server, tmp_path):
    with pytest.raises(AssertionError):
        programs.check({"language": "markdown", "code": text}, server, tmp_path)


def test_the_example_of_an_op_declares_one():
    (code,) = programs.blocks("docs/development.md", "python")
    exec(code, vars(transform).copy(), declared := {})
    assert declared["EXP"].name == transform.EXP.name


def anchor_of(heading):
    return re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-")


def leads_somewhere(target, anchor):
    if not (anchor and target.exists()):
        return target.exists()
    prose = re.sub(r"^```.*?^```", "", target.read_text(), flags=re.DOTALL | re.MULTILINE)
    return anchor in map(anchor_of, re.findall(r"^#+ (.*)", prose, re.MULTILINE))


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    file = ROOT / page
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", file.read_text(), flags=re.DOTALL)
    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose)
    assert [each for each in links if not leads_somewhere(file.parent / each[0] if each[0] else file, each[1])] == []


def test_the_pages_that_code_names_are_there():
    """A section is named by its anchor, or by its heading in quotes before the page."""
    folders = ("service", "benchmarks", "harness", "loadtest", "examples", "scripts", "clients/python/src")
    files = [file for folder in folders for file in ROOT.glob(f"{folder}/**/*.py")]
    for pattern in ("interop/*.py", "interop/nd4j/*.py", "deploy/**/*", ".ci/*", "Makefile", "Dockerfile", "*.yml"):
        files += filter(Path.is_file, ROOT.glob(pattern))
    mention = re.compile(r'(?:"([^"\n]+)" in )?(docs/[\w/-]+\.md)(?:#([\w-]+))?')
    mentions = [each for file in files for each in mention.findall(file.read_text())]
    named = {(page, anchor or anchor_of(heading)) for heading, page, anchor in mentions}
    assert any(anchor for _, anchor in named)
    assert [(page, anchor) for page, anchor in named if not leads_somewhere(ROOT / page, anchor)] == []


TABLES = (ROOT / "docs/expressions.md").read_text().partition("## From NumPy and xarray")[2].partition("\n## ")[0]
TRANSLATIONS = re.findall(r"^\| `(.*)` \| `(.*)` \|$", TABLES, re.MULTILINE)


@pytest.fixture(scope="module")
def tensors(data_folder):
    """As NumPy and xarray have them, and as a request does."""
    random = np.random.default_rng(0)
    arrays = {name: random.normal(size=(4, 6)) for name in "xy"} | {"labels": random.integers(3, size=20)}
    arrays |= {"v": random.normal(size=20), "w": random.random(3)}
    values = random.normal(size=(24, 3, 5))
    values[random.random(values.shape) < 0.1] = np.nan
    times = xarray.date_range("2020", periods=24, freq="MS")
    t = xarray.DataArray(values, {"time": times, "lat": [-10, 0, 10], "lon": range(0, 360, 72)}, name="t")
    with warnings.catch_warnings(action="ignore"):
        t.to_netcdf(data_folder / "translated.nc")
    inputs = {name: tensor(x) for name, x in arrays.items()} | {"t": {"file": "translated.nc/t"}}
    inputs["w"]["dimensionNames"] = ["lat"]
    return arrays | {"t": t, "w": xarray.DataArray(arrays["w"], dims="lat")}, inputs


def test_every_row_of_the_translations_is_found():
    assert len(TRANSLATIONS) == TABLES.count("\n| `") > 30


@pytest.mark.parametrize(("theirs", "ours"), TRANSLATIONS)
def test_a_translation_gives_what_its_original_does(client, tensors, theirs, ours):
    names, inputs = tensors
    expected = np.asarray(eval(theirs, {"np": np, **names}))
    found = outputs(post(client, {"inputs": inputs, "steps": [{"name": "r", "expression": ours}]}, "/v1/graph"))["r"]
    assert found.shape == expected.shape
    np.testing.assert_allclose(found.astype(float), expected.astype(float), rtol=1e-12, atol=1e-14)
