"""Whether two arrays stand on the same points, so that `diff` may compare their values."""

from typing import Any

import numpy as np

from service.core.dtypes import Shape
from service.core.labels import Axis, Labels
from service.labels.comparing import agreeing, elsewhere


def misfit(a: Labels, a_shape: Shape, b: Labels, b_shape: Shape) -> dict[str, Any]:
    """Empty if they do, be it in another order or direction. Unlike in arithmetic, an axis of size 1 counts too."""
    names = a.names
    is_by_name = all(names) and len(set(names)) == len(names) == len(b.names) and set(names) == set(b.names)
    order = [b.names.index(name) for name in names] if names and is_by_name else range(len(b_shape))
    found: dict[str, Any] = {}
    if tuple(b_shape[number] for number in order) != a_shape:
        found["shapes"] = [list(a_shape), list(b_shape)]
    if not (a.axes and b.axes) or len(a_shape) != len(b_shape):
        return found

    pairs = [(axis, b.axes[number]) for axis, number in zip(a.axes, order, strict=True)]
    for one, other in pairs:
        if one.name != other.name and one.name and other.name and (one.name in b.names or other.name in names):
            return found | {"dimensionNames": [list(names), list(b.names)]}
    for one, other in pairs:
        if differing := _first_differing(one, other):
            return found | {"coordinates": differing}
    for one, other in pairs:
        if apart := elsewhere(one, _running_as(one, other)):
            return found | {"coordinates": {"axis": one.name, "position": apart.position, "values": apart.values}}
    return found


def _running_as(one: Axis, other: Axis) -> Axis:
    """Their coordinates, if both have any, are known to be the same in one direction."""
    if not other.grid_samples or one.coordinates is None or other.coordinates is None:
        return other
    if one.coordinates == other.coordinates:
        return other
    return other if agreeing(one, other).all() else other.at(range(len(other.coordinates))[::-1])


def _first_differing(one: Axis, other: Axis) -> dict[str, Any] | None:
    a, b = one.coordinates, other.coordinates
    if a is None or b is None or a == b:
        return None
    differing = np.flatnonzero(~agreeing(one, other))
    if not len(differing) or (len(a) == len(b) and agreeing(one, other.at(range(len(b))[::-1])).all()):
        return None
    values = [each.at(differing[:1]).as_list()[0] for each in (a, b)]
    return {"axis": one.name, "position": int(differing[0]), "values": values}
