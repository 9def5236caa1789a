"""The examples in the docs run as they are written, and give the output that is shown."""

import re
import warnings
from pathlib import Path

import numpy as np
import pytest
import xarray

from harness.calls import outputs, post, tensor
from tests.compatibility import programs

ROOT = Path(__file__).parent.parent
PAGES = sorted([ROOT / "README.md", *ROOT.glob("docs/**/*.md"), *ROOT.glob("clients/*/README.md")])
PROGRAMS = [
    pytest.param(program, marks=[pytest.mark.slow] if program["page"] in ("docs/cli.md", "docs/labels.md") else [])
    for program in programs.needing_only_python(programs.in_the_docs())
]


@pytest.mark.parametrize("program", PROGRAMS, ids=programs.name_of)
def test_a_program_prints_what_is_shown(program, server, tmp_path):
    programs.check(program, server, tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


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
    with xarray.set_options(use_numbagg=False):  # which `make bench` installs, and which compiles for 20 s
        expected = np.asarray(eval(theirs, {"np": np, **names}))
    found = outputs(post(client, {"inputs": inputs, "steps": [{"name": "r", "expression": ours}]}, "/v1/graph"))["r"]
    assert found.shape == expected.shape
    np.testing.assert_allclose(found.astype(float), expected.astype(float), rtol=1e-12, atol=1e-14)
