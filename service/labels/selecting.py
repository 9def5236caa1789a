"""From coordinates that are wanted to positions along an axis. The axis may run either way, or be in no order."""

import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from functools import cached_property
from typing import NamedTuple

import numpy as np

from service.core.calendars import period_of
from service.core.dtypes import INT64, Array
from service.core.errors import Refusal, show
from service.core.labels import Axis
from service.core.text import read_scalar
from service.graph.expr import METER
from service.labels.bounds import Points, Range, Value, Wanted
from service.labels.comparing import FULL_CIRCLE, is_longitude, leeway
from service.labels.fields import Along
from service.labels.labelled import Labelled

# Months are of 28 to 31 days, and each is one step of a monthly axis.
_LONGEST_STEP = 1.15
# A number further out is not taken round the globe, as rounding would decide where it lands.
_FURTHEST_LONGITUDE = 100 * FULL_CIRCLE


def selected(x: Labelled, along: Along, wanted: Wanted, *, nearest: bool) -> Labelled:
    line = _Text(along) if along.values.kind == "text" else _Ruler(along, nearest)
    if isinstance(wanted, Range):
        if not along.field and is_longitude(x.axes[along.number]) and (turned := _turned(x, along, wanted)):
            return turned
        return x.at(along.number, _some(line.between(wanted), line, wanted))
    if isinstance(wanted, Points):
        return x.at(along.number, _some(_each(line, wanted, along), line, wanted))
    positions = _one(line, wanted, along)
    part = x.at(along.number, positions)
    is_point = len(positions) == 1 and not along.field and not line.is_period(wanted)
    return part.without_axis(along.number) if is_point else part


class _Span(NamedTuple):
    """All that one value stands for: a date's period, or a number and its rounding error. Both ends are in it."""

    low: float
    high: float


class _Line:
    """One axis's coordinates, ready to be searched."""

    hint = ""  # for a value that is not there

    def __init__(self, along: Along) -> None:
        self.name = ".".join(filter(None, (along.name, along.field)))
        self.coordinates = along.values

    def matching(self, value: Value) -> Array:
        raise NotImplementedError

    def between(self, ends: Range) -> Array:
        raise self.refusal("Text has no ranges. Give a list, or if these are dates, write them as 2020-03-01")

    def is_period(self, value: Value) -> bool:
        return False

    def extent(self) -> str:
        some = ", ".join(map(self.coordinates.show, range(min(len(self.coordinates), 5))))
        return f"has {some}" + (f" and {len(self.coordinates) - 5} more" if len(self.coordinates) > 5 else "")

    def refusal(self, fault: str) -> Refusal:
        extent = self.extent() if len(self.coordinates) else "is empty"
        return Refusal("invalid_selection", f"{fault}. Axis {show(self.name)} {extent}.")


class _Text(_Line):
    @cached_property
    def _positions(self) -> dict[str, list[int]]:
        found = defaultdict(list)
        for position, text in enumerate(self.coordinates.as_list()):
            found[text].append(position)
        return found

    def matching(self, value: Value) -> Array:
        return np.array(self._positions.get(str(value), []), INT64)


class _Ruler(_Line):
    """Numbers or times."""

    def __init__(self, along: Along, nearest: bool) -> None:
        super().__init__(along)
        self._nearest = nearest
        self.hint = ", nor anything within a step of it" if nearest else ". For the nearest, give method='nearest'"
        self._wraps = is_longitude(Axis(self.name, self.coordinates))
        values = self.coordinates.values
        self.error = leeway(values) if values.dtype.kind == "f" else 0
        known = np.flatnonzero(np.isfinite(values))
        self._order = known[np.argsort(values[known], kind="stable")]
        self._sorted = values[self._order].astype(np.float64 if values.dtype.kind == "f" else values.dtype)

    def extent(self) -> str:
        if not len(self._order):
            return "has only NaNs"
        first, last = map(self.coordinates.show, self._order[[0, -1]])
        calendar = f", in the {self.coordinates.calendar} calendar" if self.coordinates.calendar else ""
        return f"runs from {first} to {last}{calendar}"

    def span(self, value: Value) -> _Span:
        if calendar := self.coordinates.calendar:
            try:
                start, end = period_of(str(value), calendar)
            except Refusal as refusal:
                raise self.refusal(refusal.detail.removesuffix(".")) from None
            return _Span(start, end - 1)
        number = read_scalar(value) if isinstance(value, str) else value
        if isinstance(number, str) or not abs(number) < 2**1000:
            raise self.refusal(f"Expected a number, but got {show(value)}")
        return _Span(number - self.error, number + self.error)

    def between(self, ends: Range) -> Array:
        first = _Span(-math.inf, -math.inf) if ends.first is None else self.span(ends.first)
        last = _Span(math.inf, math.inf) if ends.last is None else self.span(ends.last)
        if first.low > last.high:  # written to suit an axis that falls
            first, last = last, first
        return self._within(_Span(first.low, last.high))

    def matching(self, value: Value) -> Array:
        span = self.span(value)
        if self._wraps and abs(span.low) <= _FURTHEST_LONGITUDE and len(self._sorted) and not len(self._within(span)):
            middle = (float(self._sorted[0]) + float(self._sorted[-1])) / 2
            turn = FULL_CIRCLE * round((middle - span.low) / FULL_CIRCLE)
            span = _Span(span.low + turn, span.high + turn)
        found = self._within(span)
        return self._nearest_to(span) if self._nearest and not len(found) else found

    def is_period(self, value: Value) -> bool:
        """Whether it is longer than the axis's step, so that it is only by chance if it holds a single time."""
        if not self.coordinates.calendar or len(self._sorted) < 2:
            return False
        span = self.span(value)
        return bool(span.high - span.low > _LONGEST_STEP * self._step)

    @cached_property
    def _step(self) -> float:
        steps = np.diff(np.unique(self._sorted))
        return float(np.median(steps)) if len(steps) else math.inf

    def _within(self, span: _Span) -> Array:
        start = bisect_left(self._sorted, span.low, key=np.generic.item)
        stop = bisect_right(self._sorted, span.high, key=np.generic.item)
        return np.sort(self._order[start:stop])

    def _nearest_to(self, span: _Span) -> Array:
        """The lower one on a tie. Beyond the axis's ends, it must be within the step that the axis has there."""
        after = bisect_left(self._sorted, span.low, key=np.generic.item)
        below = self._sorted[max(after - 2, 0) : after].tolist()[::-1]  # the nearest two on each side
        above = self._sorted[after : after + 2].tolist()
        if below and above:
            best = below[0] if span.low - below[0] <= above[0] - span.high else above[0]
        elif len(edge := below or above) == 2 and _distance(span, edge[0]) <= abs(edge[0] - edge[1]):
            best = edge[0]
        else:
            return self._order[:0]
        return self._within(_Span(best, best))


def _distance(span: _Span, point: float) -> float:
    return max(span.low - point, point - span.high)


def _some(positions: Array, line: _Line, wanted: Range | Points) -> Array:
    if len(positions):
        return positions
    if isinstance(wanted, Points):
        raise line.refusal("The list is empty")
    ends = (f"{word} {show(end)}" for word, end in zip(("from", "to"), wanted, strict=True) if end is not None)
    raise line.refusal(f"There is nothing {' '.join(ends) or 'to select'}")


def _one(line: _Line, value: Value, along: Along) -> Array:
    positions = line.matching(value)
    if not len(positions):
        raise line.refusal(f"There is no {show(value)}{line.hint}")
    is_repeated = len(np.unique(line.coordinates.values[positions])) < len(positions)
    if is_repeated and not along.field and not line.is_period(value):
        where = f"at positions {positions[0]} and {positions[1]}"
        raise line.refusal(f"{show(value)} is there more than once, {where}. Pick one by position, as in x[0]")
    return positions


def _each(line: _Line, wanted: Points, along: Along) -> Array:
    found = [np.empty(0, INT64)]
    for value in wanted.values:
        found.append(_one(line, value, along))
        METER.get().count(4 * found[-1].nbytes)
    positions = np.concatenate(found)
    return np.unique(positions) if along.field else positions  # the months 12, 1 and 2 stay in order of time


def _turned(x: Labelled, along: Along, ends: Range) -> Labelled | None:
    """Eastward from the first end to the last, with coordinates that rise from there. None for an open or far end."""
    if ends.first is None or ends.last is None:
        return None
    line = _Ruler(along, nearest=False)
    west = line.span(ends.first).low
    east = line.span(ends.last).high
    if max(abs(west), -east) > _FURTHEST_LONGITUDE:
        return None
    if east < west:  # as from 170 to -170
        east += FULL_CIRCLE * math.ceil((west - east) / FULL_CIRCLE)

    old = along.coordinates.values
    exact = old.astype(np.float64)
    with np.errstate(invalid="ignore"):
        turned = exact - FULL_CIRCLE * np.floor((exact - west) / FULL_CIRCLE)
    is_inside = (west <= exact) & (exact <= east)
    if is_inside.any() and np.array_equal(is_inside, turned <= east):
        return x.at(along.number, np.flatnonzero(is_inside))
    # A grid may have both 0 and 360, which are one place.
    places, first_at = np.unique(turned, return_index=True)
    is_wanted = places <= east
    part = x.at(along.number, _some(first_at[is_wanted], line, ends))
    values = places[is_wanted].astype(old.dtype if old.dtype.kind == "f" else INT64)
    coordinates = along.coordinates.with_values(values)
    return part.with_axis(along.number, part.axes[along.number]._replace(coordinates=coordinates))
