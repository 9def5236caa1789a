"""The sea temperature guide runs as it is written, and each of its results equals xarray's."""

import contextlib
import csv
import io
import json
import shlex
import shutil
import warnings

import numpy as np
import pytest
import xarray
from matplotlib.image import imread

from harness.servers import running_server
from tests.compatibility import programs
from tests.storage.buckets import Bucket, moto_server, variables_for
from tests.storage.samples import IRIS

PAGE = "docs/guides/map-sea-temperatures.md"
REQUEST = programs.ROOT / "examples/nino34.json"
KELVIN = 5e-5  # float32 has steps of 3e-5 at these temperatures


def follow_the_guide(folder, server, data_folder):
    """Its files are then in `folder`."""
    shutil.copy(IRIS / "ostia_monthly.nc", data_folder)
    (folder / "data").symlink_to(data_folder)
    shutil.copy(REQUEST, folder)
    _starting_a_server, *sessions = programs.blocks(PAGE, "console")
    programs.check({"language": "console", "code": "".join(sessions)}, server, folder)


@pytest.fixture(scope="module")
def folder(tmp_path_factory, server, data_folder):
    follow_the_guide(path := tmp_path_factory.mktemp("guide"), server, data_folder)
    return path


@pytest.fixture(scope="module")
def sst():
    with (
        xarray.set_options(use_flox=False),  # which compiles for seconds
        xarray.open_dataset(IRIS / "ostia_monthly.nc") as sea,
        warnings.catch_warnings(action="ignore"),
    ):
        yield sea.surface_temperature.reset_coords(drop=True).astype(float)


def anomaly(x):
    return (x.groupby("time.month") - x.groupby("time.month").mean()).drop_vars("month")


def assert_is_the_index(text, sst):
    box = sst.sel(latitude=slice(-5, 5), longitude=slice(190, 240))
    expected = anomaly(box.weighted(np.cos(np.radians(box.latitude))).mean(["latitude", "longitude"]))
    _, *rows = csv.reader(io.StringIO(text))
    times, values = zip(*rows, strict=True)
    np.testing.assert_array_equal(np.array(times, "M8[s]"), expected.time)
    np.testing.assert_allclose(np.array(values, float), expected, atol=KELVIN)


def test_the_index(folder, sst):
    assert programs.blocks(PAGE, "json") == [REQUEST.read_text()]
    assert_is_the_index((folder / "nino34.csv").read_text(), sst)


def test_the_trend(folder, sst, client):
    assert imread(folder / "trend.png").shape == imread(programs.ROOT / "docs/guides/trend.png").shape
    (command,) = (block for block in programs.blocks(PAGE, "console") if "--plot" in block)
    (expression,) = (word for word in shlex.split(command) if word.startswith("slope"))
    inputs = {"sst": {"file": "ostia_monthly.nc/surface_temperature"}}
    graph = {"inputs": inputs, "steps": [{"name": "trend", "expression": expression}]}
    (folder / "trend.nc").write_bytes(
        client.post("/v1/graph", json=graph, headers={"accept": "application/x-netcdf"}).content
    )

    fit = anomaly(sst).assign_coords(time=sst.time.dt.year.values).polyfit("time", 1)
    expected = fit.polyfit_coefficients.sel(degree=1, drop=True)
    xarray.testing.assert_allclose(xarray.load_dataarray(folder / "trend.nc"), expected, atol=KELVIN)


def test_the_netcdf_file(folder, sst):
    xarray.testing.assert_allclose(xarray.load_dataarray(folder / "anomaly.nc"), anomaly(sst), atol=KELVIN)


def test_the_stored_anomaly(folder, sst, server, capsys):
    (code,) = programs.blocks(PAGE, "python")
    with contextlib.chdir(folder):
        exec(code.replace("http://localhost:8000", server.url), names := {})
    assert "%|" in capsys.readouterr().err
    xarray.testing.assert_allclose(names["warmest"], anomaly(sst).sel(time="2009").max("time"), atol=KELVIN)


@pytest.mark.slow
def test_the_index_is_the_same_from_zarr_from_many_files_and_from_s3(sst, server, data_folder, tmp_path):
    with xarray.open_dataset(IRIS / "ostia_monthly.nc") as sea:
        sea.to_zarr(tmp_path / "ostia.zarr", consolidated=False)
        for year, part in sea.groupby("time.year"):
            part.to_netcdf(tmp_path / f"ostia_{year}.nc")
    shutil.copytree(tmp_path, data_folder / "sea")
    request = json.loads(REQUEST.read_text())
    with moto_server() as port, running_server("--data", "s3://oceans", env=variables_for(port)) as on_s3:
        Bucket(port, "oceans").put_folder("sea", tmp_path)
        for each in server, on_s3:
            for file in "ostia.zarr", "ostia_20??.nc":
                request["inputs"]["sst"]["file"] = f"sea/{file}/surface_temperature"
                reply = each.client.post("/v1/graph", json=request, headers={"accept": "text/csv"})
                assert_is_the_index(reply.raise_for_status().text, sst)
