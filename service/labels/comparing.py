"""Whether the coordinates of two axes are the same."""

from itertools import product
from typing import NamedTuple

import numpy as np

from service.core.calendars import DAY, is_time_units
from service.core.coordinates import Coordinates
from service.core.dtypes import FLOAT32, Array, DType
from service.core.labels import Axis
from service.labels.units import are_unlike

FULL_CIRCLE = 360
SAME_PLACE = 1e-4  # degrees: some ten metres, and a few steps of a float32

_NAMES = ("lon", "longitude", "rlon", "grid_longitude")  # the last two are those of a grid with a rotated pole
_EASTWARD = ("degrees_east", "degree_east", "degrees_e", "degree_e", "degreese", "degreee")  # as CF spells it


def is_longitude(axis: Axis) -> bool:
    if axis.coordinates is None or axis.coordinates.kind != "numbers":
        return False
    units = (axis.coordinates.units or "degrees").lower()
    return units in _EASTWARD or (str(axis.name).lower() in _NAMES and units.startswith("deg"))


def least_step(values: Array) -> float:
    steps = np.diff(np.unique(values[np.isfinite(values)]))
    return float(steps.min()) if len(steps) else np.inf


def rounding_error(values: Array, dtype: DType) -> float:
    """How far these float64 may be from what was meant, if they were ever held in this dtype."""
    if dtype.kind != "f":
        return 0
    largest = float(np.abs(values[np.isfinite(values)]).max(initial=0))
    return min(2 * float(np.finfo(dtype).eps) * largest, least_step(values) / 4)


def leeway(values: Array) -> float:
    """For floats. 0.1 is to find the float32 nearest to it, even where a program has since widened that to float64."""
    exact = values.astype(np.float64)
    return max(rounding_error(exact, values.dtype), min(rounding_error(exact, FLOAT32), least_step(exact) / 1000))


def agreeing(first: Axis, second: Axis) -> Array:
    """For each position that both have, whether their coordinates are the same there."""
    assert first.coordinates is not None
    assert second.coordinates is not None
    shared = range(min(len(first.coordinates), len(second.coordinates)))
    a = first.coordinates.at(shared)
    b = second.coordinates.at(shared)
    if a.kind != b.kind or count_from_different_times(a, b) or are_unlike(a.units, b.units):
        return np.zeros(len(shared), bool)
    if a.calendar != b.calendar:
        return _same_dates(a, b)
    if "f" not in (a.values.dtype.kind, b.values.dtype.kind):
        return np.asarray(a.values == b.values)
    return _same_numbers(a.values, b.values, wraps=is_longitude(first) and is_longitude(second))


def count_from_different_times(a: Coordinates, b: Coordinates) -> bool:
    """Times that name no dates stay numbers, such as "months since 1960-01-01". Equal ones may then differ."""
    return bool(a.units and b.units and a.units != b.units and is_time_units(a.units) and is_time_units(b.units))


def _same_dates(a: Coordinates, b: Coordinates) -> Array:
    same_day = (a.dates.year == b.dates.year) & (a.dates.month == b.dates.month) & (a.dates.day == b.dates.day)
    return np.asarray(same_day & (a.values % DAY == b.values % DAY))


def is_widened(values: Array) -> bool:
    """A grid of float64 that are all float32 too most likely began as those. Whole numbers are meant as they are."""
    if values.dtype != np.float64 or len(values) < 2:
        return False
    with np.errstate(over="ignore"):
        return bool((values.astype(FLOAT32) == values).all() and (values != np.round(values)).any())


def _error_of(values: Array) -> float:
    return leeway(values) if is_widened(values) else rounding_error(values.astype(np.float64), values.dtype)


def _same_numbers(a: Array, b: Array, *, wraps: bool) -> Array:
    x = a.astype(np.float64)
    y = b.astype(np.float64)
    error = max(_error_of(a), _error_of(b))
    with np.errstate(invalid="ignore"):
        apart = (x - y + FULL_CIRCLE / 2) % FULL_CIRCLE - FULL_CIRCLE / 2 if wraps else x - y
    if wraps:
        error += FULL_CIRCLE * np.finfo(np.float64).eps  # of the turn itself
    return np.asarray((np.abs(apart) <= error) | (x == y) | (np.isnan(x) & np.isnan(y)))


class Apart(NamedTuple):
    """A point that two curved grids have in different places."""

    kind: str
    position: int
    values: list[float]

    def __str__(self) -> str:
        return f"at position {self.position} one has {self.kind} {self.values[0]} and the other {self.values[1]}"


def elsewhere(first: Axis, second: Axis) -> Apart | None:
    """Only grids of one shape are sampled at the same points. Two cuts of one grid meet by position."""
    for one, other in product(first.grid_samples, second.grid_samples):
        a, b = one.samples, other.samples
        if (one.kind, one.grid, len(a)) != (other.kind, other.grid, len(b)) or a.origin == b.origin:
            continue
        is_apart = _are_apart(a.values, b.values)
        if is_apart.any() and _are_apart(a.values, b.values[:, ::-1]).any():  # the other axis may run backward
            at = np.unravel_index(is_apart.argmax(), is_apart.shape)
            return Apart(one.kind, int(at[0]), [round(float(each.values[at]), 4) for each in (a, b)])
    return None


def _are_apart(a: Array, b: Array) -> Array:
    """A missing one is apart from nothing."""
    turn = (a.astype(np.float64) - b + FULL_CIRCLE / 2) % FULL_CIRCLE - FULL_CIRCLE / 2
    return np.asarray(np.abs(turn) > SAME_PLACE)
