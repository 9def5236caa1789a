"""The Python client against a real server."""

import inspect
import json
import re
import subprocess
import sys
from collections import deque
from pathlib import Path
from uuid import uuid4

import dask.array
import ml_dtypes
import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray
import zarr
from numpy.testing import assert_array_equal
from opserve_client import AsyncClient, Blocks, Client, Expression, File, OpserveError, OpserveWarning, Ref, Step

CLIENTS = Path(__file__).parents[2] / "clients"
VECTORS = json.loads((CLIENTS / "vectors.json").read_text())["cases"]
X = np.array([[0, 1, 2], [3, 0, 5]], np.float32)

LAYOUTS = {
    "C": lambda x: x,
    "F": np.asfortranarray,
    "strided": lambda x: x[::-1, ::2],
    "strided F": lambda x: np.asfortranarray(x)[::2],
    "permuted": lambda x: x.transpose(1, 2, 0),
    "broadcast": lambda x: np.broadcast_to(x[:1], x.shape),
    "big-endian": lambda x: x.astype(">i4"),
    "bfloat16 view": lambda x: x.astype(ml_dtypes.bfloat16)[:, ::-1],
    "empty": lambda x: x[:, :0],
    "scalar": lambda x: x[1, 1, 1],
}


def decoded(tensor):
    return np.frombuffer(bytes.fromhex(tensor["hex"]), tensor["dtype"]).reshape(tensor["shape"])


@pytest.mark.parametrize("case", VECTORS, ids=lambda case: case["name"])
@pytest.mark.parametrize("progress", [False, float], ids=["plainly", "by events"])
def test_vectors(opserve, case, progress):
    def run():
        return opserve.execute(case["op"], *map(decoded, case["inputs"]), progress=progress, **case["arguments"])

    if "error" in case:
        with pytest.raises(OpserveError) as raised:
            run()
        assert {name: getattr(raised.value, name) for name in case["error"]} == case["error"]
    else:
        y = run()
        assert {"dtype": y.dtype.name, "shape": list(y.shape), "hex": y.tobytes().hex()} == case["output"]
        assert y.flags.writeable
        assert y.flags.aligned


@pytest.mark.parametrize("shape", [(3, 4, 5), (70, 130, 67)], ids=["one block", "many blocks"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_arrives_unchanged_by_every_route(opserve, layout, shape):
    x = LAYOUTS[layout](np.arange(np.prod(shape), dtype=np.int32).reshape(shape))
    expected = np.asarray(x).astype(x.dtype.name)
    opserve.upload("py-layout", x)
    assert_array_equal(opserve.download("py-layout"), expected, strict=True)
    assert_array_equal(opserve.execute("cast", x, datatype=x.dtype), expected, strict=True)
    assert_array_equal(opserve.stream("cast", x, datatype=x.dtype), expected, strict=True)


@pytest.mark.parametrize("method", ["execute", "stream"])
def test_arguments(opserve, method):
    run = getattr(opserve, method)
    assert run("var", [1, 3], bias_corrected=None, offset=None) == 2
    assert run("var", [1, 3], bias_corrected=False) == 1
    assert run("sum", X, dimensions=np.array([0]), keepDims=np.True_).tolist() == [[3, 1, 7]]
    assert run("sum", X, dimensions=range(2)) == run("sum", X, dimensions=()) == 11
    assert run("sum", X, condition={"not": {"mode": "less_than", "value": X.mean(), "eps": None}}) == 10
    assert run("sum", X, condition={"mode": "less_than", "value": np.inf}) == 11
    assert run("sum", X, condition="greater_than:+2") == 8
    assert run("cast", X, datatype=np.uint8).dtype == np.uint8


def test_gradients(opserve):
    a, b = opserve.gradient("multiply", X, X[0], output_gradient=np.full((2, 3), 2.0))
    assert_array_equal(a, np.float32([[0, 2, 4], [0, 2, 4]]), strict=True)
    assert_array_equal(b, np.float32([6, 2, 14]), strict=True)
    assert opserve.gradient("max", X, dimensions=1)[0].tolist() == [[0, 0, 1], [0, 0, 1]]
    assert opserve.gradient("min_max_datatype", datatype="int8", minOrMax="min") == []


def test_files_are_streamed(opserve, tmp_path):
    np.save(tmp_path / "x.npy", np.asfortranarray(X))
    X.tofile(tmp_path / "x.raw")
    assert opserve.stream("sum", tmp_path / "x.npy", dimensions=[1]).tolist() == [3, 8]
    assert opserve.stream("imax", str(tmp_path / "x.npy")) == 5
    assert opserve.stream("sum", tmp_path / "x.raw", dtype=np.float32, shape=(2, 3), dimensions=1).tolist() == [3, 8]
    assert opserve.upload("py-raw", tmp_path / "x.raw", dtype="float32", shape=[6])["shape"] == [6]
    with pytest.raises(FileNotFoundError):
        opserve.stream("sum", tmp_path / "absent.npy")


def test_an_upload_from_start_to_end(opserve):
    description = {"name": "py-life", "dtype": "float32", "shape": [2, 3]}
    assert opserve.upload("py-life", X) == opserve.describe("py-life") == description
    assert opserve.execute("sum", Ref("py-life", "1,1:")) == 5
    for index in [0, np.int64(-1), np.s_[:, ::-2], np.s_[..., 1], np.s_[0:0], np.s_[None, 1, 2], ()]:
        assert_array_equal(opserve.download("py-life", index), X[index], strict=True)
    assert opserve.delete("py-life") is None
    with pytest.raises(OpserveError, match="404 tensor_not_found"):
        opserve.describe("py-life")


def test_listings_follow_their_pages(opserve, data_folder):
    names = [f"py-page{index}" for index in range(5)]
    (data_folder / "py #1?").mkdir(exist_ok=True)
    for name in names:
        opserve.upload(name, X)
        np.save(data_folder / "py #1?" / name, X)
    assert [each["name"] for each in opserve.tensors("py-page", page_size=2)] == names
    files = opserve.files("py #1?/", page_size=2)
    assert [each["name"] for each in files] == [f"py #1?/{name}.npy" for name in names]
    assert opserve.describe_file(files[0]["name"]) == files[0]
    assert opserve.tensors("py-nothing") == []


def test_evaluate(opserve, data_folder):
    np.save(data_folder / "py-evaluate.npy", X)
    inputs = {"a": File("py-evaluate.npy"), "b": X[::-1], "half": 0.5}
    found = opserve.evaluate("max(abs(a - b), dimensions=[0]) * half", inputs)
    assert (found.dtype, found.tolist()) == (X.dtype, (abs(X - X[::-1]).max(0) / 2).tolist())
    assert opserve.evaluate("2 + 3") == 5
    steps = [Step("twice", "multiply", "x", np.int8(2)), Expression("total", "sum(twice)")]
    assert opserve.graph({"x": X}, steps)["total"] == 2 * X.sum()


def test_a_python_number_follows_the_tensor_and_a_numpy_one_does_not(opserve):
    assert opserve.execute("multiply", X, 0.5).dtype == np.float32
    assert opserve.execute("multiply", X, np.float64(0.5)).dtype == np.float64


def test_graph(opserve, data_folder):
    np.save(data_folder / "py-graph.npy", X)
    inputs = {"stored": File("py-graph.npy", np.s_[1]), "sent": X}
    steps = [
        Step("apart", "subtract", "sent", "stored"),
        Step("far", "countNonZero", "apart", dimensions=np.int8(1), condition=None),
    ]
    assert {name: y.tolist() for name, y in opserve.graph(inputs, steps).items()} == {
        "apart": [[-3, 1, -3], [0, 0, 0]],
        "far": [3, 0],
    }
    assert list(opserve.graph(inputs, steps, ("far",))) == ["far"]


def test_catalogue(opserve):
    entry = opserve.op("argmin")
    assert entry["name"] == "imin"
    assert entry in opserve.ops()


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda c: c.execute("sum", np.ma.masked_equal(X, 0)), TypeError, "mask"),
        (lambda c: c.execute("cas", X, set=np.ma.masked, condition="equals:1"), TypeError, "mask"),
        (lambda c: c.stream("sum", X, condition={"mode": "equals", "value": np.ma.masked}), TypeError, "mask"),
        (lambda c: c.execute("max", [2**63 + 1, 1]), TypeError, "would round 9223372036854775809"),
        (lambda c: c.execute("max", [np.int64([2**53 + 1]), [0.5]]), TypeError, "would round 9007199254740993"),
        (lambda c: c.stream("sum", X, store="py-streamed"), TypeError, "use store"),
        (lambda c: c.execute("sum", np.array([None])), TypeError, "object"),
        (lambda c: c.execute("sum", "x.npy"), TypeError, "this str"),
        (lambda c: c.stream("sum", X * 1j), TypeError, "complex64"),
        (lambda c: c.execute("sum", np.broadcast_to(np.int8(0), 2**32)), ValueError, "Use stream"),
        (lambda c: c.execute("sum", X, op="max"), TypeError, "op"),
        (lambda c: c.describe("x/data"), ValueError, "cannot be a name"),
        (lambda c: c.describe("."), ValueError, "cannot be a name"),
        (lambda c: c.describe_file("../ops"), ValueError, "cannot be a name"),
    ],
)
def test_what_would_be_misread_is_not_sent(opserve, call, error, words):
    with pytest.raises(error, match=words):
        call(opserve)


def netcdf_variable(masked):
    dataset = netCDF4.Dataset(f"{uuid4()}.nc", "w", diskless=True)
    dataset.createDimension("x", len(masked))
    variable = dataset.createVariable("v", "i2", ("x",), fill_value=-999)
    variable[:] = masked
    return variable


def nullable(masked):
    return pd.array(masked.tolist(), "Int64")


HOLDERS_OF_A_MASK = {
    "masked array": lambda x: x,
    "netCDF4 variable": netcdf_variable,
    "list of netCDF4 variables": lambda x: [netcdf_variable(x)],
    "nested sequences": lambda x: [(deque([x]),)],
    "list of scalars": list,
    "Dask array": dask.array.from_array,
    "pandas array": nullable,
    "Series": lambda x: pd.Series(nullable(x)),
    "DataFrame": lambda x: pd.DataFrame({"x": nullable(x)}),
    "DataArray": lambda x: xarray.DataArray(pd.Series(nullable(x))),
}


@pytest.mark.parametrize("holder", HOLDERS_OF_A_MASK)
def test_no_mask_is_dropped(opserve, holder):
    whole, with_a_gap = (HOLDERS_OF_A_MASK[holder](np.ma.masked_equal([1, 2, 4], hidden)) for hidden in (0, 2))
    assert opserve.execute("sum", whole) == 7
    for send in (opserve.execute, opserve.stream, opserve.upload, lambda _, x: opserve.evaluate("x", {"x": x})):
        with pytest.raises(TypeError, match="with a condition that leaves v out"):
            send("sum", with_a_gap)


def test_nans_and_large_floats_are_values(opserve):
    assert opserve.execute("match_condition", pd.Series([1, np.nan]), condition="is_nan") == 1
    assert opserve.execute("max", [1e300, 2**60, 1]) == 1e300


def test_bfloat16_without_ml_dtypes_names_the_extra(opserve, monkeypatch):
    monkeypatch.setitem(sys.modules, "ml_dtypes", None)
    assert opserve.execute("sum", X) == 11
    with pytest.raises(ImportError, match="bfloat16 extra"):
        opserve.execute("cast", X, datatype="bfloat16")


def test_both_clients_have_the_same_documented_methods():
    def methods(client):
        found = {name: getattr(client, name) for name in dir(client) if not re.match("_|a?close", name)}
        return {name: (inspect.signature(method), method.__doc__.strip()) for name, method in found.items()}

    assert methods(Client) == methods(AsyncClient)
    assert list(inspect.signature(Client.execute).parameters) == [
        "self",
        "op",
        "inputs",
        "labels",
        "progress",
        "arguments",
    ]
    assert inspect.iscoroutinefunction(AsyncClient.execute)


def test_the_readme_example_prints_what_the_readme_shows(server):
    readme = (CLIENTS / "python/README.md").read_text()
    code, shown = re.search(r"```python\n(.*?)```\n\n```text\n(.*?)```", readme, re.DOTALL).groups()
    code = code.replace("http://127.0.0.1:8000", server.url)
    assert subprocess.check_output([sys.executable, "-W", "error", "-c", code], text=True) == shown


def test_decoding_and_warnings(server, data_folder):
    packing = {"attributes": {"scale_factor": 0.5}, "dimension_names": ["time"]}
    zarr.create_array(data_folder / "warned/packed", data=np.int16([1, 4]), **packing)
    (data_folder / "warned/bad.npy").write_text("no")
    with Client(server.url) as client:
        assert [client.execute("max", File("warned/packed", decode=x), dimensions="time") for x in (True, False)] == [
            2,
            4,
        ]
        assert client.evaluate("max(x)", {"x": File("warned/packed")}) == 2
        with pytest.warns(OpserveWarning, match="bad.npy") as heard:
            assert [each["name"] for each in client.files("warned/")] == ["warned/packed"]
        assert heard[0].filename == __file__
        assert [each["name"] for each in client.unreadable_files("warned/")] == ["warned/bad.npy"]
        told = []
        assert len(client.files("warned/", on_unreadable=told.append)) == 1
        assert told == client.unreadable_files("warned/")


def test_blocks_are_an_input_and_a_source(opserve):
    x = np.arange(600_000, dtype=">f4").reshape(3, -1)
    x[1, 1] = np.nan
    columns = Blocks(x.dtype, x.shape, lambda: (x[:, :150_000], x[:, 150_000:]), "F", has_missing_values=True)
    assert_array_equal(opserve.evaluate("x", {"x": columns}), x)
    assert_array_equal(opserve.stream("max", columns, dimensions=[1]), np.nanmax(x, 1))
    assert np.isnan(opserve.execute("max", Blocks(x.dtype, x.shape, lambda: x)))


@pytest.mark.parametrize(("rows", "says"), [(1, "fewer values"), (3, "more values")])
def test_blocks_that_belie_their_shape_store_nothing(opserve, rows, says):
    row = np.zeros(2**20, np.uint8)
    with pytest.raises(ValueError, match=says):
        opserve.upload("py-belied", Blocks("uint8", (2, row.size), lambda: [row] * rows))
    with pytest.raises(TypeError, match="were to be int8, but one is uint8"):
        opserve.upload("py-belied", Blocks("int8", (rows, row.size), lambda: [row] * rows))
    assert opserve.tensors("py-belied") == []


@pytest.mark.parametrize("index", [np.s_[[0, 2]], np.s_[0, [1]], np.arange(2), np.s_[True], np.s_[0, (1, 2)]], ids=str)
def test_a_list_of_positions_is_not_taken_for_a_slice(server, index):
    with Client(server.url) as client:
        for reference in Ref("x", index), File("x.npy", index):
            with pytest.raises(TypeError, match="gather"):
                client.execute("sum", reference)


def test_a_result_is_stored_with_a_bar_and_goes_to_a_file_and_back(opserve, tmp_path, capsys):
    x, path = np.arange(2**20, dtype=np.float32).reshape(4, -1), tmp_path / "y.npy"
    described = opserve.store("py-stored", "x * 2", {"x": x}, progress=True)
    assert described == opserve.describe("py-stored")
    assert "100%" in capsys.readouterr().err
    opserve.download_file("py-stored", path, np.s_[1:])
    assert_array_equal(np.load(path), 2 * x[1:], strict=True)
    with pytest.raises(OpserveError, match="tensor_not_found"):
        opserve.download_file("py-absent", path)
    assert (list(tmp_path.iterdir()), opserve.upload("py-stored", path)["shape"]) == ([path], [3, 2**18])


@pytest.mark.parametrize("mode", [0o600, 0o664], ids=oct)
def test_a_download_keeps_the_mode_of_the_file_and_a_link_to_it(opserve, tmp_path, mode):
    file, link = tmp_path / "x.npy", tmp_path / "link.npy"
    file.touch()
    file.chmod(mode)
    link.symlink_to(file)
    opserve.upload("py-mode", X)
    opserve.download_file("py-mode", link)
    assert_array_equal(np.load(file), X)
    assert file.stat().st_mode & 0o777 == mode
    assert link.is_symlink()
    with pytest.raises(FileExistsError, match="not a regular file"):
        opserve.download_file("py-mode", tmp_path)


def test_a_stored_step_is_explained_and_is_left_out_of_the_outputs(opserve):
    steps = [Expression("a", "x + 1", store="py-step"), Step("b", "max", "a"), Step("c", "min", "a", store="py-least")]
    assert opserve.explain({"x": X}, steps)["outputs"]["a"] == {"dtype": "float32", "shape": [2, 3]}
    assert (opserve.graph({"x": X}, steps), opserve.download("py-least")) == ({"b": 6}, 1)
    with pytest.raises(TypeError, match="use store"):
        opserve.execute("sum", X, store="py-step")


def test_a_write_can_depend_on_the_version_that_it_replaces(opserve):
    opserve.upload("py-version", X, if_none_match="*")
    with pytest.raises(OpserveError, match="412 precondition_failed"):
        opserve.upload("py-version", X, if_none_match="*")
    opserve.store("py-version", "1", if_match=(first := opserve.etag("py-version")))
    with pytest.raises(OpserveError, match="412 precondition_failed"):
        opserve.delete("py-version", if_match=first)
    opserve.delete("py-version", if_match=opserve.etag("py-version"))


def test_a_late_error_of_long_work_is_raised(opserve):
    shares, b = [], np.zeros(5000, np.int8)
    with pytest.raises(OpserveError, match="422 invalid_data") as raised:
        opserve.evaluate("gather(b, sum(a + b) + 99999)", {"a": b[:, None], "b": b}, progress=shares.append)
    assert shares
    assert raised.value.request_id
