"""Groups of times: `by` makes them, and an input that is grouped is spread back over the times that it meets."""

from collections import Counter
from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from service.core.coordinates import Coordinates
from service.core.dtypes import INT64, Array
from service.core.errors import Refusal, show
from service.core.labels import Axis
from service.graph.rearranging import broadcast
from service.labels.fields import Along, find
from service.labels.labelled import Labelled, along
from service.labels.meeting import in_order_of
from service.labels.naming import listed
from service.ops.arguments import GroupArguments

G = TypeVar("G", bound=GroupArguments)

SPREAD_FIELDS = ("month", "year", "season", "dayofyear", "hour")


def grouped_by(given: G, inputs: Sequence[Labelled]) -> tuple[G, Labelled, Axis]:
    """`by` as `groups`: the arguments, the group ids, and the labels of the new axis. The inputs broadcast."""
    assert given.by
    x = max(inputs, key=lambda each: (len(each.shape), each.node.spec.size))
    found = find(x, given.by, "by")
    reduced = given.axes(x.shape) if given.dimensions else (found.number,)
    if found.number not in reduced:
        detail = f"by groups along {show(found.name)}, so dimensions must have that axis too, or be left out."
        raise Refusal("invalid_axis", detail, "dimensions")
    groups = found.groups
    if not len(groups.values):
        raise Refusal("empty_reduction", f"Axis {show(found.name)} is empty, so it has no groups.", "by")

    ids = along(groups.ids, reduced.index(found.number), len(reduced))
    ids = broadcast(ids, tuple(x.shape[number] for number in reduced))
    name = found.name if groups.values.calendar else found.field or found.name
    arguments = given.model_copy(update={"dimensions": reduced, "groups": len(groups.values), "by": None})
    # With the times as their coordinates, the ids are turned round if their input is.
    timed = Labelled(ids).with_axis(reduced.index(found.number), x.axes[found.number])
    return arguments, timed, Axis(name, groups.values)


def with_ids_by_name(given: G, x: Labelled, ids: Labelled) -> tuple[G, Labelled]:
    """Group ids that have names say which axes are reduced, if nothing else does, and are put in their order."""
    if not given.dimensions and ids.names and all(name and x.names.count(name) == 1 for name in ids.names):
        given = given.model_copy(update={"dimensions": tuple(map(x.names.index, ids.names))})
    reduced = [x.names[number] for number in given.axes(x.shape)]
    return given, in_order_of(reduced, ids) if len(reduced) == len(ids.shape) else ids


def spread_over_times(inputs: Sequence[Labelled]) -> list[Labelled]:
    """So that t - mean(t, by="time.month") takes from each time its own month's mean."""
    result = list(inputs)
    for position, x in enumerate(inputs):
        fields = [name for name in SPREAD_FIELDS if name in x.names]
        partners = [other for other in inputs if _time_axes(other) and not set(fields) & set(other.names)]
        if fields and partners and not _time_axes(x):
            try:
                result[position] = _spread(x, fields, partners[0])
            except Refusal as refusal:
                raise Refusal(refusal.code, refusal.detail, f"inputs[{position}]") from None
    return result


def _time_axes(x: Labelled) -> list[str | None]:
    return [axis.name for axis in x.axes if axis.coordinates is not None and axis.coordinates.calendar]


def _spread(x: Labelled, fields: Sequence[str], partner: Labelled) -> Labelled:
    times = _time_axes(partner)
    if len(fields) > 1 or len(times) > 1:
        detail = f"One axis of groups can meet one of times, but {listed(fields)} would meet {listed(times)}."
        raise Refusal("axis_mismatch", f"{detail} Pick with gather and coord, or rename one with label.")
    (field,) = fields
    number = x.names.index(field)
    time = find(partner, f"{times[0]}.{field}", "inputs")
    if x.shape[number] == 1:  # it broadcasts
        return x.with_axis(number, Axis(time.name))
    if x.axes[number].coordinates is None:
        fault = f"Axis {show(field)} meets the times of {show(time.name)}, but has no coordinates to go by."
        raise Refusal("axis_mismatch", f"{fault} Give it some, or use unlabel(x) to go by position.")

    needed = time.groups
    places = _places_of(needed.values, find(x, field, "inputs"))
    return x.at(number, places[needed.ids]).with_axis(number, partner.axes[time.number])


def _places_of(needed: Coordinates, groups: Along) -> Array:
    present = groups.coordinates.as_list()
    counts = Counter(present)
    for value in needed.as_list():
        if counts[value] != 1:
            fault = f"has {show(value)} more than once" if counts[value] else f"has no {show(value)}"
            detail = f"Each time takes the value of its own {groups.name}, but axis {show(groups.name)} {fault}."
            raise Refusal("axis_mismatch", f"{detail} Select only the times whose groups are there, with sel.")
    place_of = {value: place for place, value in enumerate(present)}
    return np.array([place_of[value] for value in needed.as_list()], INT64)
