"""Which axis of which input each axis of an expression runs along, as far as that can be told."""

from collections.abc import Sequence
from typing import NamedTuple

from service.core.views import View
from service.graph.expr import Expr, joint_shape, walk
from service.graph.forms import Elementwise, Given, Rearranged, Reduction, Scan


class Origin(NamedTuple):
    """The axis of an input that one of a result's axes runs along, and which of its positions it has."""

    input: int
    axis: int
    positions: range


Origins = tuple[tuple[Origin, ...], ...]  # for each axis, all that it follows


def origins(node: Expr) -> Origins:
    found: dict[Expr, Origins] = {}
    for each in walk([node]):
        found[each] = _of(each, [found[x] for x in each.operands])
    return found[node]


def _of(node: Expr, operands: Sequence[Origins]) -> Origins:
    unknown: Origins = ((),) * len(node.shape)
    match node.op.lower(node) if node.spec.size else None:
        case Given(position):
            return tuple((Origin(position, axis, range(size)),) for axis, size in enumerate(node.shape))
        case Elementwise() | Scan():
            return _joined(node.shape, node.operands, operands)
        case Rearranged(View() as view):
            return _viewed(view, operands[0])
        case Rearranged():
            return _with_other_ones(node.shape, node.operands[0].shape, operands[0]) or unknown
        case Reduction(fold):
            domain = joint_shape(node.operands)
            kept = [axis for axis in range(len(domain)) if axis not in fold.axes]
            joined = _joined(domain, node.operands, operands)
            return (
                _with_other_ones(node.shape, [domain[axis] for axis in kept], [joined[axis] for axis in kept])
                or unknown
            )
    return unknown


def _joined(shape: Sequence[int], inputs: Sequence[Expr], operands: Sequence[Origins]) -> Origins:
    def along(axis: int) -> tuple[Origin, ...]:
        pairs = zip(inputs, operands, strict=True)
        spanning = (own[axis] for x, own in pairs if len(own) >= -axis and x.shape[axis] == shape[axis])
        return tuple(dict.fromkeys(origin for each in spanning for origin in each))

    return tuple(map(along, range(-len(shape), 0)))


def _viewed(view: View, base: Origins) -> Origins:
    found: list[tuple[Origin, ...]] = [()] * len(view.shape)
    for (start, step, axis), own in zip(view.picks, base, strict=True):
        if axis is not None:
            found[axis] += tuple(
                each._replace(positions=each.positions[start :: step or 1][: view.shape[axis]]) for each in own
            )
    return tuple(found)


def _with_other_ones(shape: Sequence[int], old: Sequence[int], own: Sequence[tuple[Origin, ...]]) -> Origins | None:
    """If the shapes differ only in their axes of length 1."""
    if [size for size in shape if size != 1] != [size for size in old if size != 1]:
        return None
    long = (each for size, each in zip(old, own, strict=True) if size != 1)
    return tuple(() if size == 1 else next(long) for size in shape)
