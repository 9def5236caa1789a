"""Statistics of labelled tensors with missing values, against xarray."""

import numpy as np
import pytest
import xarray as xr

from tests.labels.asking import ask, every, labelled, times

LATITUDES = [-60.0, 0, 30]
TIMES = np.datetime64("2000-01-01") + np.arange(0, 1200, 10).astype("m8[D]")


def field(seed):
    random = np.random.default_rng(seed)
    values = 280 + random.normal(size=(len(TIMES), 3, 10))
    values[random.random(values.shape) < 0.1] = np.nan
    values[:, 0, 0] = np.nan
    ours = labelled(values, "K", time=every(10, len(TIMES)), lat=LATITUDES, lon=range(10))
    ours.has_missing_values = True
    return ours, xr.DataArray(values, {"time": TIMES, "lat": LATITUDES, "lon": range(10)})


(OUR_A, A), (OUR_B, B) = field(0), field(1)
BACKWARD = labelled(A.values[::-1, 1, 1], time=times(*map(str, TIMES[::-1])))
BACKWARD.has_missing_values = True
WEIGHTS = np.cos(np.radians(A.lat))
BOTH = xr.Dataset({"a": A, "b": B})


def trend(y, x):
    x = x.where(y.notnull())
    return xr.cov(y, x, "time") / xr.cov(x, x, "time")


CASES = {
    "count(a, dimensions='time')": lambda: A.count("time"),
    "count(a, by='time.year')": lambda: A.groupby("time.year").count(),
    "cov(a, transpose(b), dimensions='time')": lambda: xr.cov(A, B, "time"),
    "corr(a, b, dimensions=['lat', 'lon'])": lambda: xr.corr(A, B, ["lat", "lon"]),
    "corr(a, b, by='time.month')": lambda: BOTH.groupby("time.month").map(lambda g: xr.corr(g.a, g.b, "time")),
    "cov(backward, b, by='time.year')": lambda: BOTH.groupby("time.year").map(
        lambda g: xr.cov(g.a[:, 1, 1], g.b, "time")
    ),
    "slope(a, coord(a, dimensions='time.year'), dimensions='time')": lambda: trend(A, A.time.dt.year),
    "slope(a, b, by='time.year')": lambda: BOTH.groupby("time.year").map(lambda g: trend(g.a, g.b)),
    "weighted_mean(a, cos(radians(coord(a, dimensions='lat'))), by='time.year', dimensions=['time', 'lat', 'lon'])": (
        lambda: A.groupby("time.year").map(lambda g: g.weighted(WEIGHTS).mean())
    ),
    "weighted_mean(a, coord(a, dimensions='time.day'), by='time.month')": lambda: A.groupby("time.month").map(
        lambda g: g.weighted(g.time.dt.day).mean("time")
    ),
    "idxmax(a, dimensions='lat')": lambda: A.idxmax("lat"),
    "idxmin(a, dimensions='lon')": lambda: A.idxmin("lon"),
    "idxmin(a[:, :1], dimensions='lat')": lambda: A[:, :1].idxmin("lat"),
    "isin(coord(a, dimensions='time.month'), [12, 1, 2])": lambda: A.time.dt.month.isin([12, 1, 2]),
}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("text", CASES)
def test_the_answer_is_xarrays(text):
    answer = ask(text, a=OUR_A, b=OUR_B, backward=BACKWARD)
    with xr.set_options(use_numbagg=False, use_flox=False):  # which take seconds to compile
        expected = CASES[text]()
    assert answer.dims == expected.dims
    np.testing.assert_allclose(answer, expected, rtol=1e-9)


@pytest.mark.parametrize(
    ("text", "units"),
    [("cummax(a, dimensions='time')", "K"), ("repeat(a, 2, 0)", "K"), ("cov(a, a)", None), ("count(a)", None)],
)
def test_units_stay_only_where_their_meaning_does(text, units):
    assert ask(text, a=OUR_A).attrs.get("units") == units
