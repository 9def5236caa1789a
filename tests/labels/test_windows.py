"""Windows, blocks, runs and grouped ranks, against xarray."""

import numpy as np
import pytest
import xarray as xr

from service.graph import percentiles
from service.kernels import windows
from tests.labels.asking import as_xarray, ask, every, job_for, labelled, refusal
from tests.ops.running import cut_into, evaluate, run_job


def maps(days=90, special=(), dtype="float64"):
    rng = np.random.default_rng(0)
    values = rng.normal(280, 5, (days, 4, 7)).astype(dtype)
    for value in special:
        values[rng.random(values.shape) < 0.03] = value
    t = labelled(values, "K", time=every(1, days), lat=[-30.0, -10, 10, 30], lon=np.arange(7.0))
    theirs = as_xarray(values, t.labels)
    return t, theirs.assign_coords(time=theirs.time.values.astype("datetime64[ns]"))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("reduce", ["sum", "mean", "min", "max", "std"])
@pytest.mark.parametrize(("window", "center", "least"), [(5, False, 5), (6, True, 2), (7, True, 7), (200, True, 1)])
@pytest.mark.parametrize("long_row", [1, windows.LONG_ROW])
def test_rolling_gives_what_xarray_gives(monkeypatch, long_row, reduce, window, center, least):
    monkeypatch.setattr(windows, "LONG_ROW", long_row)
    t, theirs = maps(special=[np.nan, np.inf, -np.inf])
    arguments = f"reduce='{reduce}', window={window}, center={center}, minCount={least}"
    answer = ask(f"rolling(t, dimensions='time', {arguments})", t=t)
    with xr.set_options(use_bottleneck=False, use_numbagg=False):  # whose running totals never lose an infinity
        expected = getattr(theirs.rolling(time=window, center=center, min_periods=least), reduce)()
    np.testing.assert_allclose(answer, expected, rtol=1e-12)
    assert (answer.dims, len(answer.time)) == (expected.dims, 90)
    assert answer.attrs.get("units") == (None if reduce in ("sum", "std") else "K")


@pytest.mark.parametrize("shape", [(50_000,), (40, 3000)])
def test_a_huge_value_spoils_only_its_own_windows(shape):
    x = np.ones(shape)
    x[3] = 1e300
    assert (evaluate("rolling(x, reduce='sum', window=10, dimensions=0)[13:]", x=x) == 10).all()


def test_later_reductions_skip_the_ends_of_a_rolling_mean_but_no_fault():
    question = "max(rolling(t, window=30, center=True, dimensions='time'), dimensions='time')"
    for special in [], [np.nan]:
        t, theirs = maps(special=special)
        t.has_missing_values = bool(special)
        np.testing.assert_allclose(ask(question, t=t), theirs.rolling(time=30, center=True).mean().max("time"))
    assert "skipNan" in refusal(question, t=maps(special=[np.nan])[0])


@pytest.mark.parametrize("reduce", ["mean", "sum", "max", "median"])
@pytest.mark.parametrize("boundary", ["trim", "pad"])
def test_coarsen_gives_what_xarray_gives(reduce, boundary):
    t, theirs = maps(special=[np.nan])
    arguments = f"reduce='{reduce}', boundary='{boundary}', skipNan=True"
    answer = ask(f"coarsen(t, window=[2, 3], dimensions=['lon', 'lat'], {arguments})", t=t)
    expected = getattr(theirs.coarsen(lon=2, lat=3, boundary=boundary), reduce)()
    xr.testing.assert_allclose(answer.drop_vars("time"), expected.drop_vars("time"))


@pytest.mark.parametrize("shape", [(700, 3), (3, 700), (300, 70)])
@pytest.mark.parametrize("step", [1, -1, 2])
def test_a_run_goes_on_across_blocks_and_beside_other_work(shape, step):
    x = np.random.default_rng(0).random(shape) < 0.99
    lines = x[::step]
    expected = [max(map(len, bytes(line.astype("u1")).split(b"\0"))) for line in lines.T]
    job = job_for(f"longest_run(x[::{step}], dimensions=0) + 0 * sum(x)", x=x)
    assert run_job(job)[0].tolist() == run_job(job, cut_into(64, 500), threads=2)[0].tolist() == expected


@pytest.mark.parametrize("longest_sorted", [percentiles.LONGEST_SORTED, 0])
def test_percentiles_by_month_are_xarrays(monkeypatch, longest_sorted):
    monkeypatch.setattr(percentiles, "LONGEST_SORTED", longest_sorted)
    t, theirs = maps(400, [np.nan], "float32")
    answer = ask("percentile(t, q=[10, 90], by='time.month', skipNan=True)", t=t)
    expected = theirs.groupby("time.month").quantile([0.1, 0.9]).transpose("month", "quantile", ...)
    assert answer.dims == ("month", "percentile", "lat", "lon")
    np.testing.assert_allclose(answer, expected, rtol=1e-6)
    answer = ask("median(t, by='time.year', dimensions=['time', 'lon'], skipNan=True)", t=t)
    np.testing.assert_allclose(answer, theirs.groupby("time.year").median(["time", "lon"]), rtol=1e-6)


def test_a_histogram_by_month_counts_each_month():
    t, theirs = maps()
    answer = ask("histogram(t, bins=4, range=[270, 290], by='time.month', dimensions=['time', 'lat', 'lon'])", t=t)
    assert answer.dims == ("month", "bin")
    assert answer.values.tolist() == [
        np.histogram(x, 4, (270, 290))[0].tolist() for _, x in theirs.groupby("time.month")
    ]


@pytest.mark.parametrize(
    ("question", "cause"),
    [
        ("rolling(t, window=0, dimensions='time')", "must be 1 or more"),
        ("rolling(t, window=3, minCount=4, dimensions='time')", "has only 3"),
        ("rolling(t, window=3)", "needs dimensions"),
        ("grad(rolling(t, window=3, dimensions='time'), t)", "rolling has no gradient"),
        ("coarsen(t, window=3, dimensions='lat')", "boundary='trim'"),
        ("coarsen(t, window=[2, 2], dimensions='lat')", "window has 2 sides"),
        ("coarsen(t, window=2, dimensions='lat', reduce='exp')", "median"),
        ("median(t, groups=3)", "2 with groups"),
    ],
)
def test_a_bad_call_is_told_the_cause(question, cause):
    assert cause in refusal(question, t=maps()[0])
