"""`diff` calls files equal only if their text is too, and no pattern or odd name hides an array."""

import h5py
import httpx
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xarray as xr
from safetensors.numpy import save_file

from tests.storage.samples import netCDF4  # noqa: F401 - imported without its warning

pytestmark = pytest.mark.filterwarnings("ignore:.*(Zarr|specification|Consolidated)")


def table(path, **columns):
    pq.write_table(pa.table(columns), path, row_group_size=700)


def dataset(notes):
    return xr.Dataset({"x": ("row", [1.0, 2]), "note": ("row", notes)})


WRITERS = {
    "4.nc": lambda path, notes: dataset(notes).to_netcdf(path),
    "3.nc": lambda path, notes: dataset(notes).to_netcdf(path, format="NETCDF3_CLASSIC"),
    "2.zarr": lambda path, notes: dataset(notes).to_zarr(path, zarr_format=2),
    "3.zarr": lambda path, notes: dataset(notes).to_zarr(path, zarr_format=3),
    "t.parquet": lambda path, notes: table(path, x=[1.0, 2], note=notes),
    "d.parquet": lambda path, notes: table(path, x=[1.0, 2], note=pa.array(notes).dictionary_encode()),
}


@pytest.fixture
def verdicts(ended, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def compare(*words):
        done = ended("diff", *words, "--json")
        return done.status, {row["name"]: row["verdict"] for row in done.json["arrays"]}

    return compare


@pytest.mark.parametrize("name", WRITERS)
def test_text_is_compared_across_formats(verdicts, name):
    table("ours.parquet", x=[1.0, 2], note=["Zü", "rich"])
    WRITERS[name](f"same-{name}", ["Zü", "rich"])
    WRITERS[name](f"other-{name}", ["Zür", "ich"])
    assert verdicts("ours.parquet", f"same-{name}") == (0, {"note": "equal", "x": "equal"})
    assert verdicts("ours.parquet", f"other-{name}") == (1, {"note": "different", "x": "equal"})


def test_all_parts_of_a_column_count(verdicts):
    notes = [f"row {each}" for each in range(2000)]
    table("whole.parquet", note=[*notes, None])
    table("part-2.parquet", note=notes[:1500])
    table("part-10.parquet", note=[*notes[1500:], None])
    assert verdicts("whole.parquet", "part-*.parquet") == (0, {"note": "equal"})
    table("part-10.parquet", note=[*notes[1500:], ""])
    assert verdicts("whole.parquet", "part-*.parquet") == (1, {"note": "different"})


def test_text_of_any_shape_is_compared_or_else_skipped(verdicts):
    for name, last in ("a.h5", "d"), ("b.h5", "e"):
        with h5py.File(name, "w") as file:
            file["title"], file["same"] = last, "text"
            file["grid"] = np.array([["a", "b"], ["c", last]], h5py.string_dtype())
            file.create_dataset("matlab", data=np.uint16([[ord(last)]])).attrs["MATLAB_class"] = np.bytes_("char")
    expected = {"title": "different", "same": "equal", "grid": "different", "matlab": "skipped"}
    assert verdicts("a.h5", "b.h5") == (2, expected)


def test_stored_answers_of_text_are_compared(verdicts, server):
    for name, stations, values in ("a", "pq", [1, 2]), ("b", "qp", [2, 1]), ("c", "pr", [1, 2]):
        x = {"dtype": "int64", "data": values, "dimensionNames": ["s"], "coordinates": {"s": list(stations)}}
        step = {"name": "y", "expression": "idxmax(x)", "store": f"wettest-{name}"}
        httpx.post(f"{server.url}/v1/graph", json={"inputs": {"x": x}, "steps": [step]}).raise_for_status()
    assert verdicts("ref:wettest-a", "ref:wettest-b", "--url", server.url)[0] == 0
    assert verdicts("ref:wettest-a", "ref:wettest-c", "--url", server.url)[0] == 1


def test_a_column_that_only_a_later_part_has_is_not_passed_over(verdicts, ended):
    table("whole.parquet", x=[1, 2])
    table("part-0.parquet", x=[1])
    table("part-1.parquet", x=[2], added=[np.nan])
    assert verdicts("whole.parquet", "part-*.parquet") == (2, {"added": "skipped", "x": "equal"})
    done = ended("stats", "part-*.parquet")
    assert (done.status, "part-0.parquet/added" in done.err) == (2, True)
    assert "part-0.parquet/added" in ended("eval", "sum(x)", "x=part-*.parquet/{n}").status


def test_text_in_every_part_is_no_trouble(ended, tmp_path):
    for part in "01":
        table(tmp_path / f"part-{part}.parquet", x=[1.5], note=["a"])
    pattern = f"{tmp_path}/part-*.parquet"
    assert ended("stats", pattern, "--json").json["leftOut"] == ["note"]
    assert ended("diff", pattern, pattern).status == 0
    assert ended("eval", "sum(x)", f"x={pattern}/{{n}}", "--floats").out.split()[-2:] == ["x", "3"]


@pytest.mark.parametrize("place", ["{}/m.safetensors", "{}"])
def test_names_that_differ_only_in_a_slash_are_each_compared(verdicts, tmp_path, place):
    for folder, value in ("a", 1), ("b", 2):
        (tmp_path / folder).mkdir()
        save_file({"w": np.ones(1), "w/": np.full(1, value), "/w": np.full(1, value)}, f"{folder}/m.safetensors")
    status, found = verdicts(place.format("a"), place.format("b"))
    assert (status, list(found.values())) == (1, ["different", "equal", "different"])


def test_two_spellings_of_a_name_are_not_one_match(ended, tmp_path):
    arrays = {"\xe9": np.ones(1), "e\u0301": np.zeros(1)}
    save_file(arrays, tmp_path / "m.safetensors")
    for name, values in arrays.items():
        np.save(tmp_path / name, values)
    for template in "m.safetensors/{n}", "{n}.npy":
        assert "cannot tell them apart" in ended("eval", "sum(w)", f"w={tmp_path}/{template}").status
