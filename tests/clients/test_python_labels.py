"""The Python client with labels, against a real server. xarray says what is right."""

import io
import subprocess
import sys
from datetime import date

import httpx
import numpy as np
import pandas as pd
import pytest
import xarray
from numpy.testing import assert_array_equal
from opserve_client import Expression, Labelled, OpserveError, Ref, Step
from xarray.testing import assert_allclose, assert_identical

CALENDARS = ["standard", "proleptic_gregorian", "julian", "noleap", "all_leap", "360_day"]
BY_EVENTS_TOO = pytest.mark.parametrize("progress", [False, float], ids=["plainly", "by events"])


def series(name, coordinates):
    return xarray.DataArray(np.arange(len(coordinates), dtype=np.float64), {name: coordinates}, name)


def temperatures(**calendar):
    times = xarray.date_range("2019-11-01", periods=14, freq="MS", **calendar)
    values = np.random.default_rng(0).normal(280, 5, (14, 3))
    values[2, 0] = values[:, 2] = np.nan
    return xarray.DataArray(values, {"time": times, "lat": np.float32([0.1, 10.7, 20.3])}, attrs={"units": "K"})


T = temperatures()
COORDINATES = {
    "integers": [3, 1, 2**60 + 1],
    "float32": np.float32([0.1, 1 / 3]),
    "float64": [0.1, 1 / 3],
    "infinity": [0.5, np.inf],
    "text": ["Oslo", "Zürich", "2020"],
    "microseconds": pd.to_datetime(["2020-01-01T00:00:00.000001", "1700-03-01T00:00:00.000000"]),
    **{name: xarray.date_range("0001-02-27", periods=4, calendar=name, use_cftime=True) for name in CALENDARS},
    "cftime where datetime64 would do": xarray.date_range("2000-01-01", periods=2, use_cftime=True),
}


@BY_EVENTS_TOO
@pytest.mark.parametrize("kind", COORDINATES)
def test_a_data_array_comes_back_as_it_went(opserve, kind, progress):
    x = series("x", COORDINATES[kind]).assign_attrs(units="m")
    found = opserve.evaluate("x[::-1]", {"x": x}, labels=True, progress=progress)
    assert_identical(found, x[::-1])
    assert (found - x).size == x.size


@pytest.mark.parametrize("calendar", [{}, {"calendar": "360_day", "use_cftime": True}], ids=["datetime64", "360_day"])
def test_answers_are_xarrays(opserve, calendar):
    t = temperatures(**calendar)
    monthly = t.groupby("time.month").mean()
    assert_allclose(opserve.execute("mean", t, by="time.month", labels=True), monthly)
    assert_allclose(opserve.execute("subtract", t, t.T[::-1], labels=True), t - t)
    steps = [Step("mean", "mean", "t", dimensions="time"), Expression("anomaly", "t - mean(t, by='time.month')")]
    found = opserve.graph({"t": t}, steps, labels=True)
    assert_allclose(found["mean"], t.mean("time"))
    assert_allclose(found["anomaly"], (t.groupby("time.month") - monthly).drop_vars("month"))
    assert (found["mean"].name, found["mean"].attrs) == ("mean", {"units": "K"})

    when = opserve.execute("idxmax", t, dimensions="time", labels=True)
    assert_identical(when[:2], t[:, :2].idxmax("time").rename(None).drop_attrs())
    assert when.isnull().values.tolist() == [False, False, True]


def test_labels_are_sent_even_if_none_are_asked_for(opserve):
    x = series("lat", [10, 20])
    found = opserve.execute("subtract", x, x[::-1])
    assert type(found) is np.ndarray
    assert_array_equal(found, [0, 0])
    with pytest.raises(OpserveError, match="at position 1"):
        opserve.execute("subtract", x, series("lat", [10, 30]))


def test_nans_of_a_data_array_are_gaps_however_it_is_sent(opserve):
    opserve.upload("py-gaps", T)
    means = [opserve.execute("mean", T), opserve.stream("mean", T), opserve.execute("mean", Ref("py-gaps"))]
    assert means == pytest.approx([float(T.mean())] * 3)
    assert np.isnan(opserve.execute("mean", T.values))


@pytest.mark.parametrize(
    "time",
    [
        slice("2020-02", "2020-04"),
        slice(None, date(2020, 1, 1)),
        pd.Timestamp("2020-03-01"),
        np.datetime64("2020-03-01", "ns"),
        T.time[[4, 1]],
        T.indexes["time"][:2],
    ],
    ids=lambda time: type(time).__name__,
)
def test_at_takes_what_sel_does(opserve, time):
    expected = T.sel(time=slice(None, "2020-01-01") if isinstance(time, slice) and not time.start else time, drop=True)
    assert_identical(opserve.execute("sel", T, at={"time": time}, labels=True), expected)


def test_an_upload_keeps_its_labels(opserve):
    t = temperatures(calendar="noleap", use_cftime=True).assign_coords(lat=[1, 2, 3])
    opserve.upload("py-labelled", t)
    description = opserve.describe("py-labelled")
    assert (description["units"], description["calendar"]) == ("K", "noleap")
    assert description["extents"] == {"time": ["2019-11-01T00:00:00", "2020-12-01T00:00:00"], "lat": [1, 3]}
    assert_identical(opserve.download("py-labelled", np.s_[1:3], labels=True), t[1:3].rename("py-labelled"))


def test_a_gradient_has_its_inputs_labels(opserve):
    x = series("lat", [10, 20])
    assert_identical(opserve.gradient("sum", x, labels=True)[0], xarray.ones_like(x))


def test_axes_with_no_names_get_xarrays(opserve):
    assert opserve.evaluate("x[None]", {"x": xarray.DataArray([1, 2])}, labels=True).dims == ("dim_0_", "dim_0")
    assert_identical(opserve.execute("abs", [[1]], labels=True), xarray.DataArray([[1]]))


def test_labels_without_xarray(server):
    program = f"""
import sys
from opserve_client import Client, Labelled
x = Labelled([3, 9], {{"dimensionNames": ["city"], "coordinates": {{"city": ["Oslo", "Bern"]}}}})
with Client({server.url!r}) as client:
    assert client.execute("abs", x, labels=Labelled).labels == x.labels
    assert client.execute("idxmax", x).item() == "Bern"
assert not {{"xarray", "cftime", "pandas"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_old_datetime64_keep_their_dates(opserve):
    x = series("time", np.array(["1582-10-10"], "datetime64[s]"))
    labels = opserve.evaluate("x", {"x": x}, labels=Labelled).labels
    assert (labels["coordinates"], labels["calendar"]) == ({"time": ["1582-10-10T00:00:00"]}, "proleptic_gregorian")


@pytest.mark.parametrize(
    ("x", "words"),
    [
        (T.stack(point=["time", "lat"]), "MultiIndex"),
        (series("step", pd.to_timedelta([1, 2], "h")), "timedelta64"),
        (series("bin", pd.interval_range(0, 2)), "Interval"),
        (series("time", pd.period_range("2020", periods=2, freq="M")), "Period"),
        (series("time", pd.to_datetime(["2020-01-01", None])), "NaT"),
        (series("time", np.array([1, 2], "datetime64[ns]")), "finer than a microsecond"),
        (series("flag", [True, False]), "bool"),
        (series("mixed", np.array([1, "a"], object)), "mixed"),
        (series("a", COORDINATES["noleap"]) + series("b", COORDINATES["julian"]), "one calendar"),
        (T.time, "datetime64"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_coordinates_that_would_be_misread_are_not_sent(opserve, x, words):
    with pytest.raises((TypeError, ValueError), match=words):
        opserve.execute("sum", x)


@pytest.mark.parametrize(("at", "words"), [(slice(0, 9, 2), "no step"), (np.timedelta64(1, "ns"), "timedelta")])
def test_selections_that_would_be_misread_are_not_sent(opserve, at, words):
    with pytest.raises(TypeError, match=words):
        opserve.execute("sel", T, at={"lat": at})


def test_an_answer_in_another_format_is_no_export(connect, tmp_path):
    client = connect(transport=httpx.MockTransport(lambda _: httpx.Response(200, json={"outputs": {}})))
    with pytest.raises(httpx.DecodingError, match="not text/csv"):
        client.export_file(tmp_path / "a.csv", {}, [Expression("one", "1")])
    assert not list(tmp_path.iterdir())


def test_exports(opserve, tmp_path):
    t = T[:, :2].assign_coords(lat=[1, 2])
    graph = {"t": t}, [Expression("warmest", "max(t, by='time.year')")]
    expected = t.groupby("time.year").max()
    csv = opserve.export(*graph, format="csv")
    assert_allclose(pd.read_csv(io.BytesIO(csv), index_col=["year", "lat"]).to_xarray()["warmest"], expected)
    opserve.export_file(tmp_path / "a.csv", *graph)
    assert (tmp_path / "a.csv").read_bytes() == csv
    opserve.export_file(tmp_path / "a.nc", *graph)
    assert_allclose(xarray.load_dataset(tmp_path / "a.nc")["warmest"], expected)

    with pytest.raises(OpserveError):
        opserve.export_file(tmp_path / "a.csv", {}, graph[1])
    with pytest.raises(ValueError, match="must end in"):
        opserve.export_file(tmp_path / "a.txt", *graph)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.csv", "a.nc"]
    assert (tmp_path / "a.csv").read_bytes() == csv
