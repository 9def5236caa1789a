"""Grouping by the calendar, against xarray."""

import numpy as np
import pytest
import xarray as xr

from service.core.calendars import CALENDARS, as_text, instants_of
from service.core.errors import Refusal
from tests.labels.asking import ask, every, labelled, listed, refusal, times

VALUES = np.random.default_rng(0).normal(size=(300, 2))


def both(calendar):
    """Some years of times that are 66 hours apart, as we and as xarray hold them."""
    dates = xr.date_range("1999-11-01", periods=len(VALUES), freq="66h", calendar=calendar, use_cftime=True)
    theirs = xr.DataArray(VALUES, {"time": dates, "lat": [10, 20]})
    return labelled(VALUES, time=every(2.75, len(VALUES), "1999-11-01", calendar), lat=[10, 20]), theirs


@pytest.mark.sweep
@pytest.mark.parametrize("field", ["year", "month", "day", "dayofyear", "hour", "season"])
@pytest.mark.parametrize("calendar", CALENDARS)
def test_groups_and_anomalies_are_those_of_xarray(calendar, field):
    ours, theirs = both(calendar)
    means = theirs.groupby(f"time.{field}").mean()
    answer = ask(f"mean(t, by='time.{field}')", t=ours)
    xr.testing.assert_allclose(answer.sortby(field), means.sortby(field))
    if field != "day":
        anomaly = ask(f"mean(t, by='time.{field}') - t", t=ours)
        np.testing.assert_allclose(-anomaly, theirs.groupby(f"time.{field}") - means, atol=1e-12)
        assert anomaly.time.values.tolist() == [date.isoformat() for date in theirs.time.values]


@pytest.mark.parametrize(("field", "frequency"), [("yearmonth", "MS"), ("date", "D")])
@pytest.mark.parametrize("calendar", ["standard", "360_day"])
def test_a_period_keeps_the_axis_and_gives_its_start(calendar, field, frequency):
    ours, theirs = both(calendar)
    expected = theirs[:40].resample(time=frequency).max().dropna("time")
    answer = ask(f"max(t[:40], by='time.{field}')", t=ours)
    assert answer.time.values.tolist() == [date.isoformat() for date in expected.time.values]
    np.testing.assert_array_equal(answer, expected)


def test_groups_are_in_order_and_may_span_more_axes():
    ours, theirs = both("standard")
    answer = ask("sum(t[::-1], by='time.season', dimensions=['lat', 'time'])", t=ours)
    assert listed(answer) == [("season", ["DJF", "MAM", "JJA", "SON"])]
    xr.testing.assert_allclose(answer.sortby("season"), theirs.groupby("time.season").sum(...).sortby("season"))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("t - mean(sel(t, time=slice('2000-01', '2000-06')), by='time.month')", "axis 'month' has no 7"),
        ("t - unlabel(mean(t, by='time.month'), dimensions='month')", "has no coordinates to go by"),
        ("mean(t, by='time.month', dimensions='lat')", "must have that axis too"),
        ("mean(t, by='time.month', groups=12)", "takes the place of groups"),
        ("mean(t, by='date.month')", "No axis is called 'date'"),
        ("mean(unlabel(t), by='time.month')", "axes have no names"),
    ],
)
def test_a_bad_grouping_says_why(text, words):
    assert words in refusal(text, t=both("standard")[0])


def test_a_float_time_is_read_as_it_was_meant():
    hours = np.arange(48) / 24 + 60000
    for dtype in ("f4", "f8"):
        instants = instants_of(hours.astype(dtype), "days since 1850-01-01", "standard")
        assert as_text(instants, "standard") == [
            f"2014-04-{11 + hour // 24}T{hour % 24:02}:00:00" for hour in range(48)
        ]


def test_the_month_that_the_standard_calendar_cut_short_is_one_group():
    t = labelled(time=times("1582-10-04", "1582-10-15"))
    assert listed(ask("sum(t, by='time.yearmonth')", t=t)) == [("time", ["1582-10-01T00:00:00"])]


@pytest.mark.parametrize(
    ("number", "units"),
    [
        (np.nan, "days since 2000-01-01"),
        (1e30, "days since 2000-01-01"),
        (1, "months since 2000-01-01"),
        *((1, f"days since 2000-01-01 {clock}") for clock in ("25", "0:60", "0:0:61", "0:0 +24", "0:0 -1:60")),
    ],
)
def test_what_is_no_time_is_refused(number, units):
    with pytest.raises(Refusal):
        instants_of(np.array([number]), units, "standard")
