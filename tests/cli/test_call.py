"""`opserve call` does the same here and on a server."""

import warnings
from pathlib import Path

import numpy as np
import pytest
import xarray
from numpy.testing import assert_array_equal

from harness.servers import running_server

FUNCTIONS = Path(__file__).parents[2] / "clients/functions.toml"
X = np.float32([[0, 1, 2], [3, 0, 5]])
T = xarray.DataArray(np.float32([1, 3, 5]), {"time": xarray.date_range("2020-01-31", periods=3)}, name="t")
OWN = """
[lookup]
inputs = { at = "int32[]" }
data = { table = { file = "x.npy", slice = "1" } }
steps = { found = "gather(table, at)" }

[stored]
data = { table = { ref = "table" } }
steps = { total = "sum(table)" }
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", X)
    with warnings.catch_warnings(action="ignore"):
        T.to_netcdf("t.nc")


@pytest.fixture(params=["here", "on a server"])
def call(request, ended):
    is_here = request.param == "here"
    where = ["--functions", FUNCTIONS] if is_here else ["--url", request.getfixturevalue("server_of_functions").url]
    return lambda *words: ended("call", *words, *where)


def test_every_output_is_printed(call):
    assert call("best", "x=x.npy", "k=2", "smallest=true", "--slice", ":1") == (
        0,
        "places: int64[1, 2]\n[[0, 1]]\nvalues: float32[1, 2]\n[[0., 1.]]\n",
        "",
    )
    assert call("best", "x=x.npy", "scale=2", "--only", "values", "--json").json == {
        "outputs": {"values": {"dtype": "float32", "shape": [2, 1], "data": [4, 10]}}
    }


def test_a_list_takes_the_dtype_of_the_signature(call):
    assert call("best", "x=[[4, 9, 1]]", "--only", "values").out == "values: float32[1, 1]\n[[9.]]\n"


def test_text_is_a_parameter_even_if_it_looks_like_a_number(call):
    part = call("since", "t=t.nc/t", "start=2020", "--json", "--labels").json["outputs"]["part"]
    assert (part["data"], part["coordinates"]["time"][0]) == ([1, 3, 5], "2020-01-31T00:00:00")


def test_an_answer_may_be_a_time(call):
    assert call("peak", "t=t.nc/t").out.splitlines()[-1] == "2020-02-02"


def test_an_output_is_saved_and_drawn(call):
    assert call("best", "x=x.npy", "--only", "places", "-o", "places.npy") == (0, "", "")
    assert_array_equal(np.load("places.npy"), [[2], [2]])
    assert call("since", "t=t.nc/t", "-o", "part.nc", "--plot", "part.png") == (0, "", "")
    assert Path("part.png").read_bytes().startswith(b"\x89PNG")
    xarray.testing.assert_equal(xarray.load_dataarray("part.nc"), T[1:])


def test_no_name_lists_them(call):
    (best,) = [line for line in call().out.splitlines() if line.startswith("best")]
    assert "x=float32[-1, 3] k=1 scale=1.0 smallest=false  places values  The greatest" in best
    assert {each["name"] for each in call("--json").json["functions"]} == {"best", "since", "peak", "constant"}


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("absent", "no function 'absent'"),
        ("best", "needs the input x"),
        ("best x=t.nc/t", "must be float32[-1, 3]"),
        ("best x=x.npy k=1.5", "k must be a whole number"),
        ("best x=x.npy y=x.npy", "has no input 'y'"),
        ("best x=x.npy --only p", "has no output 'p'"),
        ("best x=x.npy -o y.npy", "with --only"),
        ("best x=x.npy --only values -o x.npy", "is where the input"),
        ("-o y.npy", "Name the function"),
    ],
)
def test_a_mistake_is_named(call, words, cause):
    assert cause in call(*words.split()).status
    assert_array_equal(np.load("x.npy"), X)


def test_data_is_read_here(ended):
    Path("own.toml").write_text(OWN)
    Path("data").mkdir()
    np.save("data/x.npy", X * 10)
    lookup = ("call", "lookup", "at=2", "--functions", "own.toml")
    assert ended(*lookup, "--json").json["outputs"]["found"]["data"] == [5]
    assert ended(*lookup, "--json", "--data", "data").json["outputs"]["found"]["data"] == [50]
    assert list(ended(*lookup, "--json", "--explain").json["outputs"]) == ["found"]
    assert "is where the input" in ended(*lookup, "-o", "x.npy").status
    assert "only a server has" in ended("call", "stored", "--functions", "own.toml").status
    assert "either --url or --functions" in ended("call", "lookup").status


SEARCHING = """
[search]
inputs = { x = "float32[-1, 3]" }
steps = { rows = "first_index(x, condition='greater_than:2', dimensions=1)" }

[doubled]
inputs = { t = "float32[-1]" }
steps = { y = "2 * t" }
"""


@pytest.fixture(scope="module")
def searching(tmp_path_factory):
    (file := tmp_path_factory.mktemp("searching") / "functions.toml").write_text(SEARCHING)
    with running_server("--functions", file) as running:
        yield running


@pytest.mark.parametrize("saved", ["i.npy", "i.safetensors/result"])
def test_a_servers_search_that_found_nothing_still_picks_no_row(ended, searching, where, saved):
    assert ended("call", "search", "x=x.npy", "--url", searching.url, "-o", saved.partition("/")[0]).status == 0
    picked = ended("eval", "gather(x[1], i)", "x=x.npy", f"i={saved}", "--json", *where)
    assert picked.json["outputs"][0]["data"] == ["NaN", 3]


def test_a_search_that_is_kept_on_a_server_is_saved_as_one(ended, server):
    ended(
        "eval",
        "first_index(x, condition='greater_than:2', dimensions=1)",
        "x=x.npy",
        "--url",
        server.url,
        "--store",
        "found",
    )
    assert ended("eval", "i", "i=ref:found", "--url", server.url, "-o", "i.npy").status == 0
    assert ended("eval", "gather(x[1], i)", "x=x.npy", "i=i.npy", "--json").json["outputs"][0]["data"] == ["NaN", 3]


def test_a_servers_missing_values_are_saved_as_such(ended, searching):
    with warnings.catch_warnings(action="ignore"):
        T.where(T > 1).to_netcdf("gaps.nc")
    assert ended("call", "doubled", "t=gaps.nc/t", "--url", searching.url, "-o", "y.safetensors").status == 0
    assert ended("eval", "mean(y)", "y=y.safetensors/result", "--json").json["outputs"][0]["data"] == [8]
