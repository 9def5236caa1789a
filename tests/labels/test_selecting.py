import re

import numpy as np
import pytest

from service.core.coordinates import Coordinates
from service.core.labels import Axis, labels_from
from tests.labels.asking import Held, ask, every, labelled, listed, refusal, times

MONTHS = times(*(f"{year}-{month}-16" for year in (2000, 2001) for month in range(1, 13)))
STATIONS = ["Oslo", "Bern", "Rome"]


def chosen(at, **axis):
    """The coordinates that are left, or the position of the one point. Each value must have stayed with its own."""
    x = labelled(**axis)
    answer = ask(f"sel(x, {at})", x=x)
    assert np.flatnonzero(x.touched).tolist() == sorted(set(answer.values.ravel().tolist()))
    if not answer.dims:
        return int(answer)
    (name,) = axis
    if name != "lon":
        every_one = x.labels.axes[0].coordinates.as_list()
        assert answer[name].values.tolist() == [every_one[int(position)] for position in answer.values]
    return answer[name].values.tolist()


@pytest.mark.parametrize("ends", ["-5, 5", "5, -5"])
def test_a_range_has_both_ends_whichever_way_anything_runs(ends):
    assert chosen(f"lat=slice({ends})", lat=[-10, -5, 0, 5, 10]) == [-5, 0, 5]
    assert chosen(f"lat=slice({ends})", lat=[10, 5, 0, -5, -10]) == [5, 0, -5]
    assert chosen(f"lat=slice({ends})", lat=[5, 10, np.nan, -5, 0, 0]) == [5, -5, 0, 0]


def test_a_number_far_out_is_not_taken_round_the_globe():
    lon = [0, 120, 240]
    assert chosen("lon=slice(-1e39, 130)", lon=lon) == [0, 120]
    assert "There is nothing from 1e+39" in refusal("sel(x, lon=slice(1e39, 1e39))", x=labelled(lon=lon))
    assert "There is no 1e+39" in refusal("sel(x, lon=1e39, method='nearest')", x=labelled(lon=lon))


def test_a_range_may_be_open():
    assert chosen("z=slice(None, 2)", z=[1, 2, 3]) == [1, 2]
    assert chosen("at={'z': {'from': 2}}", z=[1, 2, 3]) == [2, 3]


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_decimal_finds_the_float32_that_stands_for_it(dtype):
    tenths = np.float32([0.1, 0.2, 0.3, 0.4]).astype(dtype)
    assert chosen("z=0.3", z=tenths) == 2
    assert len(chosen("z=slice(0.1, 0.3)", z=tenths)) == 3


def test_large_integers_are_told_apart():
    assert chosen(f"id={2**60 + 1}", id=[2**60, 2**60 + 1, 2**60 + 2]) == 1


@pytest.mark.parametrize(
    ("ends", "grid", "expected", "positions"),
    [
        ("-90, 90", [0, 90, 180, 270], [-90, 0, 90], [3, 0, 1]),
        ("-90, 90", [270, 180, 90, 0], [-90, 0, 90], [0, 3, 2]),
        ("-180, -90", [0, 90, 180, 270], [-180, -90], [2, 3]),
        ("-180, 180", [0, 90, 180, 270, 360], [-180, -90, 0, 90], [2, 3, 0, 1]),
        ("90, -90", [-180, -90, 0, 90], [90, 180, 270], [3, 0, 1]),
        ("0, 360", [0, 90, 180, 270], [0, 90, 180, 270], [0, 1, 2, 3]),
    ],
)
def test_a_longitude_wraps(ends, grid, expected, positions):
    answer = ask(f"sel(x, lon=slice({ends}))", x=labelled(lon=np.float32(grid)))
    assert (answer.lon.values.tolist(), answer.values.tolist()) == (expected, positions)


def test_a_longitude_is_known_by_its_units_too():
    east = Coordinates(np.array([0.0, 120, 240]), units="degrees_east")
    assert chosen("x=-120", x=east) == 2
    assert chosen("x=350, method='nearest'", x=east) == 0
    assert refusal("sel(x, x=-120)", x=labelled(x=[0.0, 120, 240])).startswith("invalid_selection")


def test_a_list_picks_its_points_in_its_own_order():
    assert chosen("station=['Rome', 'Oslo']", station=STATIONS) == ["Rome", "Oslo"]
    assert chosen("station='Bern'", station=STATIONS) == 1
    scattered = [int(each) for each in np.random.default_rng(0).permutation(100)[:30]]
    assert ask(f"sel(x, z={scattered})", x=labelled(z=range(100))).values.tolist() == scattered


def test_a_date_stands_for_its_period():
    assert chosen("time='2000-03'", time=MONTHS) == 2
    assert len(chosen("time='2001'", time=MONTHS)) == len(chosen("time=2001", time=MONTHS)) == 12
    assert len(chosen("time=slice('2000-11', '2001-02')", time=MONTHS)) == 4
    assert chosen("time='2000-02'", time=every(1, 32)) == ["2000-02-01T00:00:00"]
    assert chosen("time='2000-01-02T07:00+01:00'", time=every(0.25, 9)) == 5


@pytest.mark.parametrize(
    ("calendar", "days"),
    [("standard", 28), ("proleptic_gregorian", 28), ("julian", 29), ("noleap", 28), ("all_leap", 29), ("360_day", 30)],
)
def test_each_calendar_has_its_own_february(calendar, days):
    x = labelled(time=every(1, 100, "1900-01-01", calendar))
    assert ask("sel(x, time='1900-02')", x=x).size == days
    said = refusal(f"sel(x, time='1900-02-{days + 1}')", x=x)
    assert f"The {calendar} calendar has no '1900-02-{days + 1}'" in said


def test_a_field_of_the_times_selects_too():
    assert [date[:7] for date in chosen("at={'time.month': [12, 1]}", time=MONTHS)][:3] == [
        "2000-01",
        "2000-12",
        "2001-01",
    ]
    assert len(chosen("at={'time.season': 'JJA'}", time=MONTHS)) == 6


def test_the_nearest_point_is_never_further_outside_than_a_step():
    assert chosen("z=[14, 16, 39], method='nearest'", z=[30, 20, 10]) == [10, 20, 30]
    assert chosen("time='2000-03-01', method='nearest'", time=MONTHS) == 1
    assert "within a step of it. Axis 'z' runs from 10 to 30" in refusal(
        "sel(x, z=41, method='nearest')", x=labelled(z=[30, 20, 10])
    )


@pytest.mark.parametrize(
    ("at", "words"),
    [
        ("lat=slice(40, 50)", "invalid_selection: .*nothing from 40 to 50. Axis 'lat' runs from 10.0 to 30.0"),
        ("lat=15", "invalid_selection: .*no 15. For the nearest"),
        ("lat=20", "invalid_selection: .*more than once, at positions 1 and 2"),
        ("lat=[]", "invalid_selection: .*list is empty"),
        ("lat='north'", "invalid_selection: .*Expected a number"),
        ("time='1999'", "invalid_selection: .*runs from 2000-01-16 to 2001-12-16, in the standard calendar"),
        ("time='March'", "invalid_selection: .*is no date"),
        ("station='Nice'", "invalid_selection: .*has 'Oslo', 'Bern', 'Rome'"),
        ("station=slice('A', 'C')", "invalid_selection: .*Give a list.* as 2020-03-01"),
        ("latitude=10", "invalid_axis: .*The names are 'time', 'lat', 'station'"),
        ("at={'lat.month': 1}", "invalid_axis: .*numbers and not dates"),
        ("at={'time.week': 1}", "invalid_field: .*no field 'week'"),
        ("lat=nan", "invalid_field: .*finite number"),
        ("lat=slice(1, 5, 2)", "invalid_expression: .*two ends"),
    ],
)
def test_a_bad_selection_says_why(at, words):
    said = refusal(f"sel(x, {at})", x=labelled(time=MONTHS, lat=[10.0, 20, 20, 30], station=STATIONS))
    assert re.match(words, said), said


def test_a_coordinate_of_two_dimensions_is_no_axis():
    x = Held(np.eye(2), labels_from([Axis("y", auxiliary=("lat",)), Axis("x", auxiliary=("lat",))]))
    assert "coordinate of several dimensions, which runs along 'y', 'x'" in refusal("sel(x, lat=1)", x=x)
    assert "has no coordinates" in refusal("sel(x, y=1)", x=x)


def test_coord_gives_a_named_vector_and_reads_nothing():
    x = labelled(time=MONTHS, lat=np.float32([10, 20]), station=STATIONS)
    assert listed(ask("coord(x, dimensions='lat')", x=x)) == [("lat", [10, 20])]
    assert ask("coord(x, dimensions='time')", x=x).values[:3].tolist() == [0, 31, 60]
    assert ask("coord(x, dimensions='time.year')", x=x).values.tolist() == [2000] * 12 + [2001] * 12
    assert ask("coord(x, dimensions=-1)", x=x).values.tolist() == STATIONS
    assert not x.touched.any()


def test_idxmax_gives_numbers_times_and_text():
    values = [[1, np.nan], [5, np.nan], [2, np.nan]]
    answer = ask("idxmax(x, dimensions='z')", x=labelled(values, z=[7, 8, 9], lat=[0, 1]))
    np.testing.assert_array_equal(answer, [8, np.nan])
    x = labelled(values, time=every(1, 3), lat=[0, 1])
    assert ask("idxmax(x, dimensions='time')", x=x).fillna("none").values.tolist() == ["2000-01-02T00:00:00", "none"]
    assert ask("sel(idxmin(x, by='time.year'), lat=0)", x=x).values.tolist() == ["2000-01-01T00:00:00"]
    assert ask("idxmax(x, dimensions='time.day')", x=x)[0] == 2
    assert ask("idxmin(x)", x=labelled([3.0, 1, 2], station=STATIONS)) == "Bern"
    assert "holds times" in refusal("idxmax(x, dimensions='time') + 1", x=x)


def test_the_longitudes_of_a_rotated_grid_wrap():
    t = labelled(grid_longitude=Coordinates(np.array([340.0, 355, 370, 385]), units="degrees"))
    assert listed(ask("sel(t, grid_longitude=slice(-10, 10))", t=t)) == [("grid_longitude", [-5, 10])]
