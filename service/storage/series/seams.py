"""Along which axis files are joined and in what order, or why they do not fit together."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from service.core.coordinates import Coordinates
from service.core.errors import Refusal, show
from service.core.labels import Axis, Labels
from service.labels.comparing import agreeing, elsewhere
from service.runtime.requester import requester
from service.storage.patterns import natural_order
from service.storage.series.members import Member

_LONGEST_SHOWN = 200  # characters, from the end of a name, since that is where the files of a series differ


def misfit(first: Member, second: Member, fault: str, mend: str = " Use a pattern that leaves one out.") -> Refusal:
    a, b = (repr(each.name[-_LONGEST_SHOWN:]) for each in (first, second))
    return Refusal("unreadable_file", f"{a} and {b} cannot be joined. {fault}{mend}")


def axis_of(member: Member, axis: int) -> Axis:
    return member.labels.axes_for(len(member.shape))[axis]


def coordinates_of(member: Member, axis: int) -> Coordinates:
    coordinates = axis_of(member, axis).coordinates
    assert coordinates is not None
    return coordinates


def _with_widths(members: Sequence[Member]) -> list[Member]:
    """A table with no rows cannot say how long its lists are, so it takes that from the others."""
    width = next((each.shape[1] for each in members if len(each.shape) == 2 and each.shape[0]), 0)
    return [
        each._replace(shape=(0, width)) if each.shape == (0, 0) and not each.labels.axes else each for each in members
    ]


def joined(members: Sequence[Member]) -> tuple[int, list[Member]]:
    """The axis, and two or more members in their order along it. Those that are empty there are left out."""
    first, *others = members = sorted(_with_widths(members), key=lambda each: natural_order(each.name))
    unlike: dict[int, Member] = {}  # for each axis, the first member that differs there
    for other in others:
        requester().check()
        _check_alike(first, other)
        for axis in range(len(first.shape)):
            if axis not in unlike and _difference(first, other, axis):
                unlike[axis] = other

    axis = _axis_to_join(first, others[0], list(unlike))
    for each, other in unlike.items():
        if each != axis:
            raise misfit(first, other, f"They are on different grids: {_difference(first, other, each)}.")
    _check_places(members, axis)
    filled = [each for each in members if each.shape[axis]] or [first]
    if not unlike and len(filled) > 1 and axis_of(first, axis).coordinates is not None:
        fault = (
            "Their coordinates are the same along every axis, so there is none to join them along. Ensemble members "
            "are like that, and so are files whose time is a scalar. Give each as an input, and use stack."
        )
        raise misfit(first, others[0], fault, mend="")
    return axis, filled if axis_of(first, axis).coordinates is None else _in_order(filled, axis)


def with_shared_places(labels: Labels, axis: int) -> Labels:
    """Not those of a grid that runs along the joined axis, as a swath's does: each file has its own part of that."""
    if not any(each.grid_samples for each in labels.axes):
        return labels
    name = labels.names[axis]
    return labels.with_axes(
        own._replace(grid_samples=tuple(each for each in own.grid_samples if name not in (own.name, each.across)))
        for own in labels.axes
    )


def _check_places(members: Sequence[Member], axis: int) -> None:
    first: Member | None = None
    for member in members:
        requester().check()
        axes = with_shared_places(member.labels, axis).axes
        if not any(each.grid_samples for each in axes):
            continue
        first = first or member
        for ours, theirs in zip(first.labels.axes, axes, strict=True):
            if apart := elsewhere(ours, theirs):
                raise misfit(first, member, f"They are on different grids: along {show(ours.name)}, {apart}.")


def _title(member: Member, axis: int) -> str:
    name = axis_of(member, axis).name
    return show(name) if name else f"axis {axis}"


def _stated(value: str | None) -> str:
    return show(value) if value else "none"


def _check_alike(first: Member, other: Member) -> None:
    """In all but their sizes and the values of their coordinates."""
    if len(first.shape) != len(other.shape):
        raise misfit(first, other, f"Their shapes are {list(first.shape)} and {list(other.shape)}.")
    a, b = first.labels, other.labels
    if a.names != b.names:
        raise misfit(first, other, f"Their axes are {list(a.names)} and {list(b.names)}.")
    if a.units != b.units:
        raise misfit(first, other, f"Their units are {_stated(a.units)} and {_stated(b.units)}.")
    if a.calendar != b.calendar:
        raise misfit(first, other, f"Their calendars are {_stated(a.calendar)} and {_stated(b.calendar)}.")
    if a.codebook != b.codebook:
        raise misfit(first, other, "Their values stand for different times or text.")
    for ours, theirs in zip(a.axes, b.axes, strict=True):
        if ours is not theirs and (fault := _unlike_kinds(ours.coordinates, theirs.coordinates)):
            raise misfit(first, other, f"Along {show(ours.name)}, {fault}.")


def _unlike_kinds(a: Coordinates | None, b: Coordinates | None) -> str | None:
    if a is None or b is None:
        return None if a is b else "only one of them has coordinates"
    if a.kind != b.kind:
        return f"one has {a.kind} and the other {b.kind}"
    if a.calendar != b.calendar:
        return f"their calendars are {a.calendar} and {b.calendar}"
    are_degrees = all(str(each.units).lower().startswith("degree") for each in (a, b))  # which has many spellings
    if a.units != b.units and not (a.calendar or are_degrees):
        return f"their units are {_stated(a.units)} and {_stated(b.units)}"
    return None


def _difference(first: Member, other: Member, axis: int) -> str | None:
    if first.shape[axis] != other.shape[axis]:
        return f"{_title(first, axis)} has {first.shape[axis]} and {other.shape[axis]} points"
    ours, theirs = axis_of(first, axis), axis_of(other, axis)
    if ours.coordinates == theirs.coordinates or (same := agreeing(ours, theirs)).all():
        return None
    a, b = (coordinates_of(each, axis).show(int(same.argmin())) for each in (first, other))
    return f"{_title(first, axis)} has {a} in one where it has {b} in the other"


def _axis_to_join(first: Member, second: Member, differing: Sequence[int]) -> int:
    """If several differ, all but this one are at fault."""
    if not first.shape:
        raise misfit(first, second, "They are scalars, and have no axis to join them along.")
    every = [axis_of(first, axis).coordinates for axis in range(len(first.shape))]
    times = [axis for axis, each in enumerate(every) if each is not None and each.calendar]
    located = [axis for axis in differing if every[axis] is not None]
    return [*(axis for axis in located if axis in times), *located, *times, 0][0]


def _in_order(members: list[Member], axis: int) -> list[Member]:
    if coordinates_of(members[0], axis).kind == "text":
        _check_distinct(members, axis)
        return sorted(members, key=lambda each: natural_order(str(coordinates_of(each, axis).values[0])))

    def ends(member: Member) -> tuple[Any, Any]:
        values = coordinates_of(member, axis).values
        return values.min().item(), values.max().item()

    rising = sorted(((*ends(each), each) for each in members), key=lambda row: row[:2])
    for (_, end, before), (start, _, after) in pairwise(rising):
        requester().check()
        if not end < start or _ends_meet(before, after, axis):
            spans = " and ".join(_span(each, axis) for each in (before, after))
            fault = "repeat" if end == start or not _difference(before, after, axis) else "overlap"
            raise misfit(before, after, f"They {fault} along {_title(before, axis)}, where they have {spans}.")
    ordered = [row[2] for row in rising]
    return ordered[::-1] if _all_fall(ordered, axis) else ordered


def _ends_meet(before: Member, after: Member, axis: int) -> bool:
    """Whether they share a point, which a float32 and a float64 write differently."""
    a, b = (coordinates_of(each, axis).values for each in (before, after))
    if a.dtype == b.dtype:
        return False
    last, first = np.array([a.argmax()]), np.array([b.argmin()])
    return bool(agreeing(axis_of(before, axis).at(last), axis_of(after, axis).at(first)).all())


def _span(member: Member, axis: int) -> str:
    coordinates = coordinates_of(member, axis)
    ends = coordinates.values.argmin(), coordinates.values.argmax()
    return " to ".join(dict.fromkeys(coordinates.show(int(position)) for position in ends))


def _all_fall(members: Sequence[Member], axis: int) -> bool:
    """A file with one point runs either way."""
    by_direction: dict[bool, Member] = {}
    for member in members:
        if len(values := coordinates_of(member, axis).values) > 1:
            by_direction.setdefault(bool(values[-1] < values[0]), member)
    if len(by_direction) == 2:
        title = _title(members[0], axis)
        raise misfit(by_direction[False], by_direction[True], f"{title} rises in one and falls in the other.")
    return True in by_direction


def _check_distinct(members: Sequence[Member], axis: int) -> None:
    holders: dict[str, Member] = {}
    for member in members:
        requester().check()
        for text in coordinates_of(member, axis).values.tolist():
            if (holder := holders.setdefault(text, member)) is not member:
                raise misfit(holder, member, f"They repeat {show(text)} along {_title(member, axis)}.")
