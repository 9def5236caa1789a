"""Labelled results from the command: printed, written for other programs, drawn and compared."""

import os
import shutil

import httpx
import ml_dtypes
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from safetensors.numpy import save_file

from harness.servers import running_server
from service.cli.files import LocalFiles
from service.cli.scales import scale_of
from service.core.calendars import DAY, period_of
from service.core.coordinates import Coordinates
from service.core.dtypes import DTYPES
from service.core.labels import Axis
from service.storage.exports import csv
from service.storage.exports import zarr as zarr_export
from tests.storage.samples import netCDF4  # noqa: F401 - imported without its warning

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")

TIMES = xr.date_range("2001-01-30", periods=4, calendar="360_day", use_cftime=True)
VALUES = np.float32(np.random.default_rng(0).normal(280, 5, (4, 3, 2)))
VALUES[:, 0, 0] = np.nan
T = xr.DataArray(
    VALUES,
    {
        "time": TIMES,
        "lat": ("lat", np.float32([10.1, 0, -10.1]), {"units": "degrees_north"}),
        "plev": ("plev", [85000.0, 50000.0], {"units": "Pa"}),
    },
    name="t",
    attrs={"units": "K"},
)
STATIONS = ["=1+1", 'Zürich, "ZH"', "Oslo"]
RAIN = xr.DataArray([[1, 5.0, 2], [np.nan] * 3], {"day": [1, 2], "station": STATIONS}, name="rain")


@pytest.fixture(scope="module")
def theirs(data_folder):
    (folder := data_folder / "labelled").mkdir()
    T.to_netcdf(folder / "t.nc")
    RAIN.to_netcdf(folder / "rain.nc")
    T.transpose("plev", "lat", "time").isel(lat=slice(None, None, -1)).to_netcdf(folder / "turned.nc")
    T.assign_coords(lat=np.float32([10.1, 1, -10.1])).to_netcdf(folder / "moved.nc")
    for day in 0, 1:
        T.isel(time=[0]).assign_coords(time=TIMES[[day]]).to_netcdf(folder / f"day{day}.nc")
    return folder


@pytest.fixture
def here(opserve, theirs, tmp_path, monkeypatch):
    shutil.copytree(theirs, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture(params=["here", "sent", "theirs"])
def evaluate(request, opserve, here):
    """On local files, on those sent to a server, and on a server's own."""
    url = [] if request.param == "here" else ["--url", request.getfixturevalue("server").url]
    start = "file:labelled/" if request.param == "theirs" else ""

    def run(text, *flags):
        name = "rain" if "rain" in text else "t"
        return opserve("eval", text, f"{name}={start}{name}.nc/{name}", *url, *flags)

    return run


def opened(path):
    engine = {"engine": "zarr", "consolidated": False} if str(path).endswith(".zarr") else {}
    with xr.open_dataset(path, **engine) as dataset:
        return dataset["result"].load()


def labels_in(name):
    with LocalFiles(None, "keys").reading(name, None) as array:
        axes = [(axis.name, axis.coordinates) for axis in array.labels.axes]
        described = [(name, each.as_list(), each.values.dtype, each.units, each.calendar) for name, each in axes]
        return described, array.labels.units, array.has_missing_values


@pytest.mark.parametrize("out", ["out.nc", "out.zarr"])
def test_xarray_and_we_read_back_the_same_labels(evaluate, out):
    evaluate("t", "-o", out)
    xr.testing.assert_equal(found := opened(out), T)
    assert (found.units, found.plev.units, found.lat.units) == ("K", "Pa", "degrees_north")
    assert labels_in(f"{out}/result") == labels_in("t.nc/t")


def test_an_anomaly_is_xarrays(evaluate):
    evaluate("t - mean(t, by='time.month')", "-o", "out.nc")
    expected = T.groupby("time.month") - T.groupby("time.month").mean()
    xr.testing.assert_allclose(opened("out.nc"), expected.drop_vars("month"), atol=1e-4)


@pytest.mark.parametrize("out", ["out.nc", "out.zarr"])
def test_times_and_text_are_written_as_such(evaluate, out):
    evaluate("idxmax(t[:, 1:], dimensions='time')", "-o", out)
    assert opened(out).values.tolist() == T[:, 1:].idxmax("time").values.tolist()
    evaluate("idxmax(rain, dimensions='station')", "-o", out)
    assert opened(out).values.tolist() == [STATIONS[1], ""]
    evaluate("rain", "-o", out)
    assert opened(out).station.values.tolist() == STATIONS


@pytest.mark.parametrize("out", ["out.nc", "out.zarr", "out.csv"])
def test_a_missing_time_is_a_gap(opserve, here, out):
    times = pd.to_datetime(["2020-01-01T00:00:00.0", "2020-01-01T00:00:01.5"])
    xr.DataArray([[1, 2], [np.nan] * 2, [2, 1]], {"x": [1, 2, 3], "time": times}, name="v").to_netcdf("v.nc")
    opserve("run", "idxmax", "v.nc/v", "--dimensions", "time", "-o", out)
    found = pd.read_csv(out, parse_dates=["result"]).result if out.endswith("csv") else opened(out).to_series()
    assert found.tolist() == [times[1], pd.NaT, times[0]]


def test_a_csv_has_a_row_for_each_element(evaluate, monkeypatch):
    monkeypatch.setattr(csv, "PIECE_BYTES", 700)
    evaluate("t", "-o", "out.csv")
    table = pd.read_csv("out.csv")
    assert list(table) == ["time", "lat", "plev", "result"]
    assert table.iloc[9].tolist()[:3] == ["2001-02-01T00:00:00", 0, 50000]
    np.testing.assert_array_equal(np.float32(table.result), VALUES.ravel())
    evaluate("rain", "-o", "out.csv")
    assert pd.read_csv("out.csv").station.tolist()[:3] == ["'=1+1", *STATIONS[1:]]


@pytest.mark.parametrize("out", ["out.nc", "out.zarr", "out.csv"])
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_dtype_keeps_its_values(opserve, here, monkeypatch, dtype, out):
    monkeypatch.setattr(zarr_export, "CHUNK_BYTES", 16)
    limits = None if dtype.kind == "b" else np.iinfo(dtype) if dtype.kind in "iu" else ml_dtypes.finfo(dtype)
    x = np.array([[limits.min, limits.max, 1], [0, 1, 0]] if limits else [[0, 1, 1], [0, 1, 0]], dtype)
    save_file({"x": x}, "x.safetensors")
    opserve("eval", "transpose(x)", "x=x.safetensors/x", "-o", out)
    found = pd.read_csv(out).result if out.endswith("csv") else opened(out)
    assert np.array(found).astype(dtype).tobytes() == x.T.tobytes()
    assert (np.array(found).dtype == bool) == (dtype.kind == "b")


@pytest.mark.parametrize("out", ["out.nc", "out.zarr", "out.csv"])
@pytest.mark.parametrize(("text", "size"), [("count(t)", 1), ("t[:0]", 0), ("where(t > 0)", 60)])
def test_a_scalar_an_empty_result_and_a_selection(opserve, here, out, text, size):
    opserve("eval", text, "t=t.nc/t", "-o", out)
    assert (pd.read_csv(out).result if out.endswith("csv") else opened(out)).size == size


def test_a_result_past_max_output_comes_in_parts(opserve, here, tmp_path_factory):
    with running_server("--max-output", "16", "--store", str(tmp_path_factory.mktemp("store"))) as small:
        opserve("eval", "t", "t=t.nc/t", "--url", small.url, "-o", "out.nc")
        opserve("eval", "idxmax(t[:, 1:], dimensions='time')", "t=t.nc/t", "--url", small.url, "-o", "when.nc")
    xr.testing.assert_equal(opened("out.nc"), T)
    assert opened("when.nc").values.tolist() == T[:, 1:].idxmax("time").values.tolist()


def contents(path):
    return {each: each.read_bytes() for each in [path, *path.rglob("*")] if each.is_file()}


@pytest.mark.parametrize("out", ["out.nc", "out.zarr", "out.csv"])
def test_only_an_untouched_result_is_replaced(opserve, here, out):
    write = ("eval", "t", "t=t.nc/t", "-o", out)
    opserve(*write)
    opserve(*write)
    if out.endswith("csv"):
        (here / out).write_text((here / out).read_text().replace("85000", "85001"))
    elif out.endswith("nc"):
        xr.load_dataset(out).to_netcdf(out)  # with our attributes
    else:
        zarr.open_group(out)["result"][0, 0, 0] = 1
    before = contents(here / out)
    with pytest.raises(SystemExit, match="something other than an earlier result"):
        opserve(*write)
    assert contents(here / out) == before
    opserve(*write, "--force")
    assert contents(here / out) != before
    assert not list(here.glob(".opserve*"))


@pytest.mark.parametrize("out", ["out.nc", "out.zarr"])
def test_an_input_is_not_replaced(opserve, here, out):
    opserve("eval", "t", "t=t.nc/t", "-o", out)
    with pytest.raises(SystemExit, match="is where the input"):
        opserve("eval", "t + 1", f"t={out}/result", "-o", out)


def test_a_file_that_a_pattern_matches_is_an_input(opserve, here):
    for day in 0, 1:
        opserve("eval", f"t[{day}:{day + 1}]", "t=t.nc/t", "-o", f"part{day}.nc")
    with pytest.raises(SystemExit, match="is where the input"):
        opserve("eval", "t + 1", "t=part*.nc/result", "-o", "part1.nc")


def test_a_folder_with_more_than_a_result_is_kept(opserve, here):
    opserve("eval", "t", "t=t.nc/t", "-o", "out.zarr")
    opserve("eval", "t", "t=t.nc/t", "-o", "out.zarr/table.csv")
    with pytest.raises(SystemExit, match="something other"):
        opserve("eval", "t", "t=t.nc/t", "-o", "out.zarr")
    os.remove("out.zarr/zarr.json")
    with pytest.raises(SystemExit, match="is no Zarr store"):
        opserve("eval", "t", "t=t.nc/t", "-o", "out.zarr", "--force")


@pytest.mark.parametrize("out", ["out.nc", "out.zarr", "out.csv"])
def test_work_that_fails_leaves_nothing(opserve, here, out):
    np.save("i.npy", np.int8([127]))
    before = set(here.iterdir())
    with pytest.raises(SystemExit, match="range"):
        opserve("eval", "take(i, i, dimensions=0)", "i=i.npy", "-o", out)
    assert set(here.iterdir()) == before


def test_codes_are_never_written_as_numbers(opserve, here):
    with pytest.raises(SystemExit, match="holds times"):
        opserve("eval", "idxmax(t, dimensions='time')", "t=t.nc/t", "-o", "out.npy")


def test_labels_are_printed(evaluate):
    assert evaluate("count(t, dimensions=['plev'])[:2]").splitlines() == [
        "int64[2, 3] (time, lat), 360_day calendar",
        "time \\ lat  10.1  0  -10.1",
        "2001-01-30     1  2      2",
        "2001-02-01     1  2      2",
    ]
    assert evaluate("idxmax(rain, dimensions='station')").splitlines() == [
        "text[2] (day)",
        "day        result",
        '1    Zürich, "ZH"',
        "2            none",
    ]
    assert "dimensionNames" not in evaluate("t", "--json")
    assert '"dimensionNames":["time","lat","plev"]' in evaluate("t", "--json", "--labels")


def test_run_takes_by_and_at(opserve, here, where):
    opserve("run", "mean", "t.nc/t", "--by", "time.month", "-o", "out.nc", *where)
    xr.testing.assert_allclose(opened("out.nc"), T.groupby("time.month").mean())
    opserve(
        "run", "sel", "t.nc/t", "--at", "lat=-20..0", "--at=time=2001-02", "--at", "plev=50000", "-o", "out.nc", *where
    )
    xr.testing.assert_equal(opened("out.nc"), T[1:, 1:, 1].drop_vars("plev"))


def test_a_reduction_by_name_is_still_streamed(opserve, here):
    with running_server("--max-body", "64") as small:
        opserve("run", "max", "t.nc/t", "--dimensions", "lat", "-o", "out.nc", "--url", small.url)
    xr.testing.assert_equal(opened("out.nc"), T.max("lat"))


def test_store_keeps_labels(opserve, ended, here, server):
    url = ("--url", server.url)
    assert opserve("eval", "t", "t=t.nc/t", "--store", "kept", *url) == "ref:kept is float32[4, 3, 2]\n"
    opserve("eval", "sel(x, time='2001-02')", "x=ref:kept", "-o", "out.nc", *url)
    np.testing.assert_array_equal(opened("out.nc").time, TIMES[1:])
    opserve("eval", "idxmax(t, dimensions='time')", "t=t.nc/t", "--store", "kept", *url)
    assert opserve("eval", "x", "x=ref:kept", *url) == opserve("eval", "idxmax(t, dimensions='time')", "t=t.nc/t")
    assert "text" in opserve("ls", "ref:kept", *url)
    assert "holds times or text" in ended("stats", "ref:kept", *url).err
    with pytest.raises(SystemExit, match="needs --url"):
        opserve("eval", "t", "t=t.nc/t", "--store", "kept")


def test_diff_meets_by_name(ended, here, where):
    start = "labelled/" if where else ""

    def diff(a, b):
        return ended("diff", f"{start}{a}.nc/t", f"{start}{b}.nc/t", "--json", *where)

    assert diff("t", "turned").status == 0
    (row,) = diff("t", "moved").json["arrays"]
    assert row == {"name": "t", "verdict": "different", "coordinates": {"axis": "lat", "position": 1, "values": [0, 1]}}
    said = ended("diff", f"{start}day0.nc/t", f"{start}day1.nc/t", *where)
    assert said.status == 1
    assert "time[0] is 2001-01-30T00:00:00 against 2001-02-01T00:00:00" in said.out


def test_diff_says_where_in_the_first(ended, here):
    changed = T.copy()
    changed[3, 0, 1] += 1
    changed.transpose("plev", "lat", "time").isel(lat=slice(None, None, -1)).to_netcdf("changed.nc")
    assert ended("diff", "t.nc/t", "changed.nc/t", "--json").json["arrays"][0]["at"] == [3, 0, 1]


@pytest.mark.parametrize(
    ("start", "days", "calendar", "marks"),
    [
        ("2001-02-28", 4, "360_day", ["2001-02-28", "2001-02-29", "2001-02-30", "2001-03-01"]),
        ("2001-01-15", 100, "noleap", ["2001-02", "2001-03", "2001-04"]),
        ("0001-01-01", 8000, "julian", ["0005", "0010", "0015", "0020"]),
        ("2001-01-01", 1, "standard", ["2001-01-01"]),
    ],
)
def test_a_plot_marks_round_dates(start, days, calendar, marks):
    times = Coordinates(period_of(start, calendar).start + DAY * np.arange(days), calendar=calendar)
    assert scale_of(Axis("time", times), 0, days).ticks[1] == marks


@pytest.mark.parametrize("text", ["t[:, 1, 1]", "idxmax(t, dimensions='time')", "rain", "rain[0]"])
def test_a_plot_has_its_labels(evaluate, here, text):
    import matplotlib  # noqa: PLC0415

    with matplotlib.rc_context({"svg.fonttype": "none"}):
        evaluate(text, "--plot", "x.svg")
    assert (">Oslo<" if "rain" in text else ">2001-02-01<") in (here / "x.svg").read_text()


def test_an_upload_keeps_the_dtypes_and_units_of_its_coordinates(ended, here, server):
    assert ended("eval", "t", "t=file:labelled/t.nc/t", "--url", server.url, "--store", "with-levels").status == 0
    assert ended("eval", "t", "t=ref:with-levels", "--url", server.url, "--output", "back.nc").status == 0
    back = xr.load_dataset("back.nc")
    assert (back.plev.units, back.lat.dtype) == ("Pa", np.float32)


@pytest.mark.filterwarnings("ignore:.*(Zarr|specification)")
def test_text_beside_numbers_is_no_trouble(ended, here):
    RAIN.to_netcdf("old.nc", format="NETCDF3_CLASSIC")
    RAIN.to_zarr("2.zarr", zarr_format=2)
    RAIN.to_zarr("3.zarr", zarr_format=3)
    for path in "rain.nc", "old.nc", "2.zarr", "3.zarr":
        done = ended("stats", path)
        assert (done.status, "left out: 'station' holds text" in done.err) == (0, True)
        assert ended("ls", path).out.endswith("text: station\n")
        done = ended("diff", path, "rain.nc", "--ignore-dtype")
        assert (done.status, done.err) == (0, "")
    assert ended("diff", "rain.nc/station", "rain.nc/station").status == 0
    np.save("numbers.npy", np.ones(2))
    assert ended("diff", "rain.nc/station", "numbers.npy", "--json").json["arrays"][0]["dtypes"] == ["text", "float64"]
    assert ended("stats", "rain.nc/station").status == 2


def test_cuts_of_two_uploads_do_not_meet_by_position(ended, here, server):
    for name in "cut-a", "cut-b":
        assert ended("eval", "t", "t=file:labelled/t.nc/t", "--url", server.url, "--store", name).status == 0
    step = {"name": "change", "expression": "a[1:] - b[:-1]"}
    for other, status in ("cut-a", 200), ("cut-b", 422):
        graph = {"inputs": {"a": {"ref": "cut-a"}, "b": {"ref": other}}, "steps": [step]}
        assert httpx.post(f"{server.url}/v1/graph", json=graph, trust_env=False).status_code == status
