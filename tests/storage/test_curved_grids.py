"""Grids whose latitudes and longitudes have two dimensions."""

import warnings

import numpy as np
import pytest
import xarray

from harness.calls import refusal

Y, X = np.mgrid[:60, :90]
LAT, LON = Y + X / 7, 200 + X - Y / 3


def write(path, day=0, lat=LAT, lon=LON, names=("lat", "lon"), along=("y", "x"), change=lambda t: t):
    coordinates = {
        names[0]: (along, lat, {"units": "degrees_north"}),
        names[1]: (along, lon, {"units": "degrees_east"}),
        "time": [np.datetime64("2020-01-01", "ns") + np.timedelta64(day, "D")],
    }
    t = change(xarray.DataArray(np.float64([Y]), coordinates, ("time", *along), "t"))
    with warnings.catch_warnings(action="ignore"):
        t.to_zarr(path) if path.suffix == ".zarr" else t.to_netcdf(path)


@pytest.fixture
def folder(data_folder, tmp_path):
    (folder := data_folder / tmp_path.name).mkdir()
    return folder


@pytest.fixture
def ask(client, folder):
    def ask(text, **files):
        inputs = {name: {"file": f"{folder.name}/{file}/t"} for name, file in files.items()}
        return client.post("/v1/graph", json={"inputs": inputs, "steps": [{"name": "y", "expression": text}]})

    return ask


def number(reply):
    assert reply.status_code == 200, reply.text
    return reply.json()["outputs"]["y"]["data"][0]


@pytest.mark.parametrize(
    ("ending", "grid"),
    [
        ("nc", {"lat": LAT + 0.01}),
        ("zarr", {"lon": LON + (X == 89)}),
        ("nc", {"lat": LAT[::-1], "lon": LON[::-1], "names": ("nav_lat", "nav_lon")}),
    ],
)
def test_another_grid_of_one_shape_is_refused(ask, client, folder, ending, grid):
    a, b = f"1.{ending}", f"2.{ending}"
    write(folder / a)
    write(folder / b, 1, **grid)
    detail = refusal(ask("sum(t)", t=f"*.{ending}"), 422, "unreadable_file")["detail"]
    assert all(each in detail for each in (a, b, "different grids"))
    for text in "a - b", "mean(a, dimensions='time')[5:] * 2 - b[0, 5:]", "concat(a, b, dimensions='time')":
        assert "different grids" in refusal(ask(text, a=a, b=b), 422, "axis_mismatch")["detail"]
    assert "unlabel(x, dimensions=['y', 'x'])" in ask("a - b", a=a, b=b).text
    assert number(ask("amax(a - unlabel(b, dimensions=['y', 'x']))", a=a, b=b)) == 0


def test_diff_calls_another_grid_different(client, folder):
    write(folder / "1.nc")
    write(folder / "2.nc", lat=LAT + 1)
    places = {key: {"file": f"{folder.name}/{n}.nc/t"} for key, n in (("a", 1), ("b", 2))}
    (row,) = client.post("/v1/diff", json=places).json()["arrays"]
    assert (row["verdict"], row["coordinates"]["axis"]) == ("different", "y")


def test_one_grid_may_be_written_in_other_ways(ask, folder):
    write(folder / "1.nc")
    write(folder / "2.nc", 1, np.float32(np.where(X < 9, np.nan, LAT)), np.float32(LON - 360), ("latitude", "east"))
    write(folder / "other.nc", lat=LAT + 1)
    assert number(ask("sum(t)", t="?.nc")) == 2 * Y.sum()
    assert number(ask("amax(a - transpose(b))", a="1.nc", b="2.nc")) == 0
    assert number(ask("amax(t - a)", t="?.nc", a="1.nc")) == 0
    refusal(ask("t - a", t="?.nc", a="other.nc"), 422, "axis_mismatch")


def test_cuts_of_one_grid_meet_by_position(ask, folder):
    write(folder / "1.nc")
    write(folder / "part.nc", change=lambda t: t[:, 10:])
    assert number(ask("amax(t[:, 1:] - t[:, :-1])", t="1.nc")) == 1
    assert number(ask("amax(t[:, 10:] - part)", t="1.nc", part="part.nc")) == 0


def test_a_grid_that_is_stored_backward_is_turned_round(ask, folder):
    write(folder / "1.nc", change=lambda t: t.assign_coords(y=range(60)))
    write(folder / "2.nc", change=lambda t: t.assign_coords(y=range(60))[:, ::-1])
    assert number(ask("amax(a - b)", a="1.nc", b="2.nc")) == 0


def test_the_parts_of_a_swath_are_joined(ask, folder):
    for n in 0, 1:
        write(folder / f"{n}.nc", lat=LAT - 60 * n, change=lambda t: t[0].drop_vars("time"))
    assert number(ask("sum(t)", t="?.nc")) == 2 * Y.sum()
    assert number(ask("sum(concat(a, b, dimensions='y'))", a="0.nc", b="1.nc")) == 2 * Y.sum()
