"""What "lat" or "time.month" stands for: an axis's coordinates, or a field of its dates."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from service.core.calendars import DAY, HOUR, month_starts
from service.core.coordinates import Coordinates
from service.core.dtypes import Array
from service.core.errors import Refusal, either, show
from service.graph.expr import METER
from service.labels.labelled import Labelled
from service.labels.naming import number_of

SEASONS = np.array(["DJF", "MAM", "JJA", "SON"])
WORKING_BYTES = 96  # for each coordinate: its date, its place in order, and the positions that a plan keeps


class Groups(NamedTuple):
    """The values that occur, in order, and for each position along the axis which of them it has."""

    values: Coordinates
    ids: Array

    @property
    def of_each(self) -> Coordinates:
        return self.values.at(self.ids)


def _distinct(values: Array, calendar: str | None = None, units: str | None = None) -> Groups:
    distinct, ids = np.unique(values, return_inverse=True)
    return Groups(Coordinates(distinct, calendar=calendar, units=units), ids)


def _seasons(times: Coordinates) -> Groups:
    numbered = _distinct(times.dates.month % 12 // 3)
    return Groups(Coordinates(SEASONS[numbered.values.values]), numbered.ids)


FIELDS: dict[str, Callable[[Coordinates], Groups]] = {
    "year": lambda times: _distinct(times.dates.year),
    "month": lambda times: _distinct(times.dates.month),
    "day": lambda times: _distinct(times.dates.day),
    "dayofyear": lambda times: _distinct(times.dates.dayofyear),
    "hour": lambda times: _distinct(times.values % DAY // HOUR),
    "season": _seasons,
    "yearmonth": lambda times: _distinct(month_starts(times.values, str(times.calendar)), times.calendar),
    "date": lambda times: _distinct(times.values // DAY * DAY, times.calendar),
}


class Along(NamedTuple):
    """An axis that has coordinates, and the field of them that is meant, if one is."""

    number: int
    name: str
    coordinates: Coordinates
    field: str | None = None

    @property
    def groups(self) -> Groups:
        whole = self.coordinates
        values, ids = FIELDS[self.field](whole) if self.field else _distinct(whole.values, whole.calendar, whole.units)
        # The months of two files are equal, but are not one axis whose cuts could meet by position.
        return Groups(values.with_values(values.values, origin=(whole.origin, values.origin)), ids)

    @property
    def values(self) -> Coordinates:
        """One for each position."""
        return self.groups.of_each if self.field else self.coordinates


def find(x: Labelled, wanted: str | int, argument: str) -> Along:
    """`wanted` is an axis's name or its number from 0, or a name and a field. It came from this argument."""
    field = None
    if isinstance(wanted, str) and wanted not in x.names:
        before, _, after = wanted.rpartition(".")
        if before and (before in x.names or after in FIELDS):
            wanted, field = before, after
    number = number_of(wanted, [x], argument) if isinstance(wanted, str) else wanted

    name, coordinates, *_ = x.axes[number]
    if name is None or coordinates is None:
        detail = f"Axis {show(name or number)} has no coordinates. Use positions, as in x[0:10] and imax(x)."
        raise Refusal("invalid_axis", detail, argument)
    if field is not None and field not in FIELDS:
        raise Refusal("invalid_field", f"A time has no field {show(field)}. Use {either(FIELDS)}.", argument)
    if field and coordinates.kind != "times":
        units = f" in {show(coordinates.units)}" if coordinates.units else ""
        detail = f"Axis {show(name)} has no {field}, as its coordinates are {coordinates.kind}{units} and not dates."
        raise Refusal("invalid_axis", detail, argument)
    METER.get().count(coordinates.nbytes + len(coordinates) * WORKING_BYTES)
    return Along(number, name, coordinates, field)
