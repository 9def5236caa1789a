import numpy as np
import pytest

from service.calls.registry import find_op
from service.core.coordinates import Coordinates, Unread
from service.core.errors import Refusal
from service.engine.jobs import gradient_job
from tests.labels.asking import ask, every, labelled, listed, refusal, times
from tests.ops.running import run_job

LAT, LON = [10.0, 20], [5.0, 6]
T = labelled([[0.0, 1], [10, 11]], "K", lat=LAT, lon=LON)
W = labelled([1.0, 9], lat=LAT)


def in_file(name, values):
    return Coordinates(np.array(values), origin=name)


def test_inputs_meet_by_name_in_the_order_of_the_one_with_more_axes():
    assert ask("w * t", t=T, w=W).values.tolist() == [[0, 1], [90, 99]]
    assert listed(ask("w * t", t=T, w=W)) == [("lat", LAT), ("lon", LON)]
    assert ask("transpose(t) - t", t=T).dims == ("lon", "lat")
    assert not ask("transpose(t) - t", t=T).any()
    assert ask("weighted_mean(t, w)", t=T, w=W) == 9.5


def test_an_input_with_no_names_meets_by_position():
    answer = ask("t * w", t=T, w=np.array([1.0, 9]))
    assert answer.values.tolist() == [[0, 9], [10, 99]]
    assert listed(answer) == [("lat", LAT), ("lon", LON)]


def test_axes_that_were_lined_up_by_hand_meet_by_position():
    assert ask("unlabel(w[:, None] - w)", w=W).values.tolist() == [[0, -8], [8, 0]]
    assert ask("t * w[:, None]", t=T, w=W).values.tolist() == [[0, 1], [90, 99]]
    assert listed(ask("w[:, None] * v", w=W, v=labelled(lon=[1, 2, 3]))) == [("lat", LAT), ("lon", [1, 2, 3])]


@pytest.mark.parametrize("name", ["lat", "latitude"])
def test_coordinates_in_reverse_are_turned_round(name):
    southward = labelled([[10.0, 11], [0, 1]], **{name: LAT[::-1]}, lon=LON)
    assert listed(ask("a - b", a=T, b=southward)) == [("lat", LAT), ("lon", LON)]
    assert not ask("a - b", a=T, b=southward).any()
    assert ask("concat(a, b, dimensions='lon')", a=T, b=southward).values.tolist() == [[0, 1, 0, 1], [10, 11, 10, 11]]


def test_coordinates_are_the_same_as_far_as_the_narrower_dtype_tells():
    wide = labelled(x=[0.1, 0.2, 0.3])
    assert not ask("a - b", a=wide, b=labelled(x=np.float32([0.1, 0.2, 0.3]))).any()
    assert "at position 2 one has 0.3 and the other 0.30000001" in refusal(
        "a - b", a=wide, b=labelled(x=[0.1, 0.2, 0.30000001])
    )


def test_longitudes_a_full_turn_apart_are_the_same():
    assert not ask("a - b", a=labelled(lon=[190.0, 200]), b=labelled(lon=[-170.0, -160])).any()


@pytest.mark.parametrize(
    ("other", "words"),
    [
        (labelled(lat=[10.0, 25], lon=LON), ["'lat'", "position 1 one has 20.0 and the other 25.0", "unlabel(x"]),
        (labelled(lat=[10.0, 20, 30], lon=LON), ["they have 2 and 3 coordinates"]),
        (labelled(lat=LAT, lon=[6.0, 7]), ["sel(x, lon=slice(-180, 180))"]),
        (labelled(lat=["a", "b"]), ["one has 10.0 and the other 'a'"]),
        (labelled(depth=[1.0, 2]), ["'lon' of input 1 meets 'depth' of input 2"]),
        (labelled(np.eye(2), time=None, lat=None), ["input 2 has 'lat' in another place"]),
    ],
)
def test_anything_else_is_refused_with_the_mend(other, words):
    said = refusal("a - b", a=T, b=other)
    assert said.startswith("axis_mismatch")
    assert all(word in said for word in words), said


def test_unlabel_and_label_are_the_mends():
    other = labelled(lat=[50.0, 60], lon=LON)
    assert listed(ask("a - unlabel(b, dimensions='lat')", a=T, b=other)) == [("lat", LAT), ("lon", LON)]
    assert ask("unlabel(a) - b", a=T, b=other).lat.values.tolist() == [50, 60]
    assert ask("t * label(w, names=['lat'])", t=T, w=np.array([1.0, 9])).values.tolist() == [[0, 1], [90, 99]]


def test_two_cuts_of_one_axis_meet_by_position_and_two_files_do_not():
    a = labelled([1.0, 4, 9], x=in_file("a", [1, 2, 3]))
    answer = ask("a[1:] - a[:-1]", a=a)
    assert (answer.values.tolist(), listed(answer)) == ([3, 5], [("x", None)])
    assert ask("a - a[::-1]", a=a).values.tolist() == [-8, 0, 8]
    assert refusal("a[1:] - b[:-1]", a=a, b=labelled(x=in_file("b", [1, 2, 3]))).startswith("axis_mismatch")


def test_an_axis_of_size_one_broadcasts_whatever_its_coordinate():
    assert listed(ask("a - b", a=T, b=labelled(lat=[99.0], lon=LON))) == [("lat", LAT), ("lon", LON)]
    assert listed(ask("a - b", a=labelled(z=[1]), b=labelled(z=[2]))) == [("z", None)]


def test_the_same_dates_meet_in_different_calendars():
    a, b = (labelled(time=every(1, 3, "2000-02-27", calendar)) for calendar in ("standard", "noleap"))
    assert not ask("a[:2] - b[:2]", a=a, b=b).any()
    assert "one has 2000-02-29 and the other 2000-03-01, and their calendars" in refusal("a - b", a=a, b=b)


def test_the_inner_axes_of_a_product_meet():
    assert ask("transpose(t) @ w", t=T, w=labelled([9.0, 1], lat=LAT[::-1])).values.tolist() == [90, 100]
    assert refusal("t @ w", t=T, w=W).startswith("axis_mismatch")


def test_group_ids_meet_the_reduced_axes():
    ids = labelled(np.array([1, 0]), lat=LAT[::-1])
    answer = ask("sum(t, ids, groups=2)", t=T, ids=ids)
    assert (answer.dims, answer.values.tolist()) == (("group", "lon"), [[0, 1], [10, 11]])
    assert refusal("sum(t, ids, groups=2, dimensions='lon')", t=T, ids=ids).startswith("axis_mismatch")


def test_an_output_gradient_meets_the_result():
    op = find_op("neg")
    job = gradient_job(op, op.read_arguments({}), [T], labelled([[2.0, 1], [4, 3]], lon=LON, lat=LAT[::-1]))
    assert run_job(job)[0].tolist() == [[-1, -3], [-2, -4]]
    assert job.labels == [T.labels._replace(units=None)]


def test_coordinates_that_could_not_be_read_stop_only_what_needs_them():
    x = labelled([1.0, 4, 9], time=Unread(3, Refusal("unreadable_file", "It is damaged."), "a"))
    assert ask("sum(x[1:] - x[:-1]) + sum(x - min(x))", x=x) == 8 + 11
    assert refusal("sel(x, time=1)", x=x).endswith("It is damaged.")
    assert refusal("sum(x - y)", x=x, y=labelled(time=times("2000", "2001", "2002"))).endswith("It is damaged.")


@pytest.mark.parametrize(
    ("text", "axes", "units"),
    [
        ("mean(abs(t)[::-1], dimensions='lon')", [("lat", LAT[::-1])], None),
        ("max(t, dimensions='lat', keepDims=True)", [("lat", None), ("lon", LON)], "K"),
        ("where(t > 0, t, nan)[0]", [("lon", LON)], "K"),
        ("t - 273.15", [("lat", LAT), ("lon", LON)], None),
        ("sum(t, dimensions=0)", [("lon", LON)], None),
        ("percentile(t, q=[5, 95], dimensions='lat')", [("percentile", [5, 95]), ("lon", LON)], "K"),
        ("top_k(t, k=1, dimensions='lon')", [("lat", LAT), ("rank", None)], "K"),
        ("histogram(t, bins=2, range=[0, 8])", [("bin", [0, 4])], None),
        ("sort(t, dimensions='lon')", [("lat", LAT), ("lon", None)], "K"),
        ("concat(t, t[:1], dimensions='lat')", [("lat", [10, 20, 10]), ("lon", LON)], "K"),
        ("transpose(t, permutation=['lon', 'lat'])", [("lon", LON), ("lat", LAT)], "K"),
        ("reshape(t, newShape=[2, 1, 2])", [("lat", LAT), ("dim_1", None), ("lon", LON)], "K"),
        ("grad(sum(t * t), t)", [("lat", LAT), ("lon", LON)], None),
    ],
)
def test_labels_pass_through_steps(text, axes, units):
    answer = ask(text, t=T)
    assert (listed(answer), answer.attrs.get("units")) == (axes, units)


def test_the_same_numbers_in_other_calendars_or_epochs_are_not_one_axis():
    a, b = (labelled(time=every(1, 40, "1970-01-01", calendar)) for calendar in ("noleap", "360_day"))
    assert "their calendars are noleap and 360_day" in refusal("a - b", a=a, b=b)
    a, b = (labelled(time=Coordinates(np.arange(3), units=f"months since {year}-01-01")) for year in (1960, 1990))
    assert "their units are" in refusal("a - b", a=a, b=b)


def test_a_float32_grid_that_was_widened_meets_the_grid_that_was_meant():
    meant = np.array([-30.1, 0.3, 10.1])
    widened = labelled(lat=np.float32(meant).astype(float))
    assert ask("a - b", a=labelled(lat=meant), b=widened).values.tolist() == [0, 0, 0]
    assert refusal("a - b", a=labelled(lat=meant + 1e-4), b=widened).startswith("axis_mismatch")


def test_the_groups_of_two_files_are_not_cuts_of_one_axis():
    days = every(31, 12)
    a, b = (labelled(time=days.with_values(days.values, origin=name)) for name in "ab")
    picked = "sel(mean(a, by='time.month'), month=[1, 7]) - sel(mean(b, by='time.month'), month=[7, 1])"
    assert ask(picked, a=a, b=b).values.tolist() == [0, 0]
    assert ask("sum(mean(a, by='time.month')[1:] - mean(a, by='time.month')[:-1])", a=a).item() == 11
