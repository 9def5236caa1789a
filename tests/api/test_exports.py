"""Replies as CSV and NetCDF."""

import io

import httpx
import numpy as np
import pandas as pd
import pytest
import xarray as xr

from harness.servers import running_server
from tests.storage.samples import netCDF4  # noqa: F401 - imported without its warning

CSV, NETCDF = "text/csv", "application/x-netcdf"
X = {
    "dtype": "float64",
    "shape": [2, 2],
    "data": [0.1, "NaN", 1 / 3, "-Infinity"],
    "dimensionNames": ["time", "@site"],
    "coordinates": {"time": ["2020-01-01", "2020-01-01T06:00"], "@site": ["-2+3", "a\nb"]},
    "units": "°C",
}


def ask(url, accept, x=X, **steps):
    body = {"inputs": {"x": x}, "steps": [{"name": name, "expression": text} for name, text in steps.items()]}
    return httpx.post(f"{url}/v1/graph", json=body, headers={"accept": accept}, trust_env=False, verify=False)


def test_a_csv_keeps_text_as_text(server):
    for _ in range(2):  # the second has a plan
        reply = ask(server.url, CSV, **{"=x": "x", "time": "x > 0.2"})
        assert reply.headers["content-type"] == "text/csv; charset=utf-8"
        assert reply.text == (
            "time,'@site,'=x,time_2\n"
            "2020-01-01T00:00:00,'-2+3,0.1,FALSE\n"
            '2020-01-01T00:00:00,"a\nb",NaN,FALSE\n'
            "2020-01-01T06:00:00,'-2+3,0.3333333333333333,TRUE\n"
            '2020-01-01T06:00:00,"a\nb",-Inf,FALSE\n'
        )


def test_outputs_with_other_axes_are_no_table(server):
    for other in "x[0]", "x[::-1]", "transpose(x)":
        reply = ask(server.url, CSV, a="x", b=other)
        assert reply.status_code == 406
        assert "must share their axes" in reply.json()["detail"]


def test_a_netcdf_holds_outputs_with_any_axes(server, tmp_path):
    reply = ask(server.url, NETCDF, a="x", late="x[1:]", **{"a/b": "count(x)", "when": "idxmax(x, dimensions='time')"})
    assert reply.headers["content-type"] == NETCDF
    (path := tmp_path / "reply.nc").write_bytes(reply.content)
    found = xr.load_dataset(path)
    np.testing.assert_array_equal(found.a, np.float64(X["data"]).reshape(2, 2))
    assert (found.a.dims, found.late.dims, found.a_b, found.a.units) == (
        ("time", "_site"),
        ("time_2", "_site"),
        3,
        "°C",
    )
    assert found.when[0] == found.time_2[0] == np.datetime64("2020-01-01T06:00")


def test_a_call_and_a_download_with_no_labels(server):
    x = {"dtype": "int8", "shape": [2], "data": [3, -4]}
    with httpx.Client(base_url=server.url, headers={"accept": CSV}, trust_env=False) as client:
        for _ in range(2):
            assert client.post("/v1/execute", json={"op": "abs", "inputs": [x]}).text == "dim_0,result\n0,3\n1,4\n"
        client.put("/v1/tensors/exported", json=x, headers={"accept": "application/json"}).raise_for_status()
        assert pd.read_csv(io.StringIO(client.get("/v1/tensors/exported/data").text)).result.tolist() == [3, -4]
        assert client.post("/v1/execute", json={"op": "abs", "inputs": [x], "store": "never"}).status_code == 406


@pytest.fixture(scope="module")
def small():
    with running_server("--max-output", "20000") as server:
        yield server


@pytest.mark.parametrize("accept", [CSV, NETCDF])
def test_labels_count_toward_max_output(small, accept):
    names = [f"{each:x>500}" for each in range(50)]
    x = {"dtype": "int8", "shape": [50], "data": [0] * 50, "dimensionNames": ["n"], "coordinates": {"n": names}}
    assert ask(small.url, accept, x, y="x[:5]").status_code == 200
    assert ask(small.url, accept, x, y="x").json()["code"] == "output_too_large"
