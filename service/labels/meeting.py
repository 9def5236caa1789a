"""How the axes of several inputs meet. Nothing is ever joined, dropped or interpolated to make them fit.

Take t(time, lat, lon) - b(lon, lat), where b's latitudes run the other way.

1. `by_name` sees that b's names are all among t's, and makes it b(1, lat, lon).
2. The op says which axes meet: here, those in the same place.
3. `reconciled` compares each pair. It turns b's lat round, and would refuse coordinates that differ.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from service.core.coordinates import Coordinates
from service.core.errors import Refusal, show
from service.core.grids import GridSamples
from service.core.labels import NAMELESS, Axis
from service.labels.comparing import agreeing, elsewhere, is_longitude
from service.labels.labelled import Labelled
from service.ops.axes import Key


def by_name(inputs: Sequence[Labelled]) -> list[Labelled]:
    """Those that can be are put in the order of the named input with most axes. The rest stay as they are."""
    lead = max(inputs, key=lambda x: len(x.labels.axes))
    # Whoever writes v[:, None] - v has lined the axes up by hand.
    if any(name is None and size == 1 for name, size in zip(lead.names, lead.shape, strict=True)):
        return list(inputs)
    return [in_order_of(lead.names, x) for x in inputs]


def in_order_of(names: Sequence[str | None], x: Labelled) -> Labelled:
    """With an axis of size 1 for each name that it lacks. Unchanged, unless its names leave no doubt."""
    own = x.names
    if not own or not all(name and names.count(name) == own.count(name) == 1 for name in own):
        return x
    return x.arranged([own.index(name) if name in own else None for name in names])


def arranged_like(lead: Labelled, x: Labelled) -> Labelled:
    """For a tensor that should have the other's shape, such as its gradient."""
    if len(x.shape) != len(lead.shape):
        return x
    (_, x), _ = reconciled([lead, in_order_of(lead.names, x)], [range(len(x.shape))] * 2)
    return x


class _Side(NamedTuple):
    """One axis of one input."""

    position: int
    x: Labelled
    number: int

    @property
    def axis(self) -> Axis:
        return self.x.axes[self.number]

    @property
    def size(self) -> int:
        return self.x.shape[self.number]


def reconciled(inputs: Sequence[Labelled], keys: Sequence[Sequence[Key]]) -> tuple[list[Labelled], dict[Key, Axis]]:
    """The inputs, turned round where they have to be, and the labels that the axes with each key agree on."""
    sides = defaultdict(list)
    for position, (x, own) in enumerate(zip(inputs, keys, strict=True)):
        for number, key in enumerate(own):
            sides[key].append(_Side(position, x, number))

    result = list(inputs)
    axes = {}
    counts = [[len(sides[key]) for key in own] for own in keys]
    for key, meeting in sides.items():
        met = [_on_a_shared_grid(side, counts[side.position]) for side in meeting]
        axes[key], backward = _agreed(met)
        for side in backward:
            result[side.position] = result[side.position].reversed(side.number)
    return result, axes


def _on_a_shared_grid(side: _Side, counts: Sequence[int]) -> _Side:
    """Two tiles that are joined along y meet along x, in other places. `counts` says how many meet on each axis."""
    if not side.axis.grid_samples:
        return side
    own = [name for name, count in zip(side.x.names, counts, strict=False) if count < counts[side.number]]
    samples = tuple(each for each in side.axis.grid_samples if each.across not in own)
    return side._replace(x=side.x.with_axis(side.number, side.axis._replace(grid_samples=samples)))


def _agreed(sides: Sequence[_Side]) -> tuple[Axis, list[_Side]]:
    """The labels of axes that meet, and those among them that run backward."""
    long = [side for side in sides if side.size != 1]  # the others broadcast, whatever their labels
    named = [side for side in long or sides if side.axis.name]
    if not named:
        return NAMELESS, []
    for side in named[1:] if long else ():
        _check_names(named[0], side)

    first, *others = [side for side in named if side.axis.coordinates is not None] or named[:1]
    axis = first.axis._replace(name=named[0].axis.name)
    backward = []
    for other in others:
        if first.axis.coordinates == other.axis.coordinates or _are_the_same(first, other.axis):
            continue
        if not long or _coordinates(first).origin == _coordinates(other).origin:
            axis = axis.without_coordinates
        elif _are_the_same(first, other.axis.at(range(other.size)[::-1])):
            backward.append(other)
        else:
            raise _mismatch(first, other)
    return axis._replace(grid_samples=_grid_samples(long or named[:1], backward)), backward


def _grid_samples(sides: Sequence[_Side], backward: Sequence[_Side]) -> tuple[GridSamples, ...]:
    """Those of a curved grid, if all that are on one have it in the same place."""
    turned = {(side.position, side.number) for side in backward}
    on_grids = [
        (side, side.axis.at(range(side.size)[::-1]) if (side.position, side.number) in turned else side.axis)
        for side in sides
        if side.axis.grid_samples
    ]
    if not on_grids:
        return ()
    (first, axis), *others = on_grids
    for side, other in others:
        if apart := elsewhere(axis, other):
            names = [each.name for each in side.x.axes if each.grid_samples]
            mend = f"Put both on one grid. To go by position all the same, use unlabel(x, dimensions={names})."
            raise _refusal(side, f"{_meeting(first, side)}, but they are on different grids: {apart}. {mend}")
    are_cut_apart = any(
        a.samples.origin == b.samples.origin and a.samples != b.samples
        for _, other in others
        for a, b in zip(axis.grid_samples, other.grid_samples, strict=False)
    )
    return () if are_cut_apart else axis.grid_samples


def _coordinates(side: _Side) -> Coordinates:
    assert side.axis.coordinates is not None
    return side.axis.coordinates


def _are_the_same(side: _Side, other: Axis) -> bool:
    assert other.coordinates is not None
    own = _coordinates(side)
    if own.origin == other.coordinates.origin and not own.is_read:  # they are to meet by position anyway
        return False
    return len(own) == len(other.coordinates) and bool(agreeing(side.axis, other).all())


def _check_names(first: _Side, second: _Side) -> None:
    if first.axis.name == second.axis.name:
        return
    for one, other in (first, second), (second, first):
        if one.axis.name in other.x.names:
            mend = "Give both inputs the same names with label(x, names=[...]), or use unlabel(x) to go by position."
            fault = f"but input {other.position + 1} has {show(one.axis.name)} in another place"
            raise _refusal(second, f"{_meeting(first, second)}, {fault}. {mend}")


def _mismatch(first: _Side, second: _Side) -> Refusal:
    a = _coordinates(first)
    b = _coordinates(second)
    faults = [] if len(a) == len(b) else [f"they have {len(a)} and {len(b)} coordinates"]
    if len(differing := np.flatnonzero(~agreeing(first.axis, second.axis))):
        at = int(differing[0])
        faults.append(f"at position {at} one has {a.show(at)} and the other {b.show(at)}")
    if a.calendar and b.calendar and a.calendar != b.calendar:
        faults.append(f"their calendars are {a.calendar} and {b.calendar}")
    if a.units and b.units and a.units != b.units:
        faults.append(f"their units are {show(a.units)} and {show(b.units)}")
    by_position = f"unlabel(x, dimensions={show(second.axis.name)})"
    mend = f"{_way_to_agree(first.axis, second.axis)} To go by position all the same, use {by_position}."
    return _refusal(second, f"{_meeting(first, second)}, but {', and '.join(faults)}. {mend}")


def _way_to_agree(first: Axis, second: Axis) -> str:
    if is_longitude(first) and is_longitude(second):
        return f"Select the same longitudes from both, as in sel(x, {second.name}=slice(-180, 180))."
    if first.name != second.name:
        return "For every pair of them, write a[:, None] and b."
    if first.coordinates is not None and first.coordinates.calendar:
        return (
            f"Select the same times from both with sel, or group both, with by='{first.name}.date' or "
            f"by='{first.name}.yearmonth'. If one is a climatology, group it alone, with by='{first.name}.month'."
        )
    return "Select the same points from both with sel."


def _meeting(first: _Side, second: _Side) -> str:
    one, other = (f"{show(side.axis.name)} of input {side.position + 1}" for side in (first, second))
    return f"Axis {one} meets {other}"


def _refusal(side: _Side, detail: str) -> Refusal:
    return Refusal("axis_mismatch", detail, f"inputs[{side.position}]")
