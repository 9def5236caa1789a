"""The labels of an op's result, from those of its inputs and what the op says of its axes."""

from collections.abc import Mapping, Sequence

import numpy as np

from service.core.coordinates import Coordinates
from service.core.errors import Refusal
from service.core.labels import NAMELESS, Axis, Labels, labels_from
from service.graph.expr import METER, Expr
from service.graph.leaves import NUMBER
from service.graph.rearranging import REARRANGE
from service.labels.labelled import Labelled
from service.ops.arguments import Arguments
from service.ops.axes import Blocks, Cut, Joined, Key, Own, ResultAxis
from service.ops.op import Op


def result_labels(
    op: Op, given: Arguments, inputs: Sequence[Labelled], node: Expr, known: Mapping[Key | Own, Axis]
) -> Labels:
    """`known` has the labels for each key of the inputs' axes, and for the groups that `by` made."""
    declared = op.axes.result(given, [x.shape for x in inputs], node.shape)
    taken = {known[each].name for each in declared if isinstance(each, int | str)}
    axes = [_axis(each, size, known, taken) for each, size in zip(declared, node.shape, strict=True)]

    meanings = {(x.labels.units, x.labels.calendar) for x in op.units(given, inputs) if x.node.op is not NUMBER}
    units, calendar = meanings.pop() if len(meanings) == 1 else (None, None)
    return labels_from(axes, units, calendar, _codebook(inputs, node))


def _axis(declared: ResultAxis, size: int, known: Mapping[Key | Own, Axis], taken: set[str | None]) -> Axis:
    match declared:
        case None:
            return NAMELESS
        case Cut(key, positions):
            return known[key].without_coordinates if positions is None else known[key].at(positions)
        case Joined(keys):
            return _joined([known[key] for key in keys])
        case Blocks(key, window):
            return _means_of_blocks(known[key], window, size)
        case Own():
            return known.get(declared) or _own(declared, taken)
    axis = known[declared]
    every = [axis.coordinates, *(each.samples for each in axis.grid_samples)]
    is_broadcast = any(each is not None and len(each) != size for each in every)
    return axis.without_coordinates if is_broadcast else axis


def _own(own: Own, taken: set[str | None]) -> Axis:
    name = own.name
    while name in taken:
        name += "_"
    return Axis(name, Coordinates(np.array(own.coordinates, np.float64)) if len(own.coordinates) else None)


def _joined(parts: Sequence[Axis]) -> Axis:
    names = {part.name for part in parts} - {None}
    if len(names) != 1:
        return NAMELESS
    every = [part.coordinates for part in parts if part.coordinates is not None and part.coordinates.is_read]
    if len(every) < len(parts) or len({(each.kind, each.calendar, each.units) for each in every}) > 1:
        return Axis(names.pop())
    METER.get().count(sum(map(len, every)) * max(each.values.itemsize for each in every))
    joined = every[0].with_values(np.concatenate([each.values for each in every]))
    return parts[0]._replace(coordinates=joined, grid_samples=())


def _means_of_blocks(axis: Axis, window: int, count: int) -> Axis:
    """A last block that is padded has the mean of the coordinates that there are."""
    whole = axis.coordinates
    if window == 1:
        return axis
    if whole is None or not whole.is_read or whole.kind == "text" or not count:
        return axis.without_coordinates
    values = whole.values[: count * window]
    starts = np.arange(count) * window
    sizes = np.diff(starts, append=len(values))
    if whole.calendar:  # from each block's first, as float64 cannot hold an instant
        offsets = (values - np.repeat(values[starts], sizes)).astype(np.float64)
        means = values[starts] + np.rint(np.add.reduceat(offsets, starts) / sizes).astype(np.int64)
    else:
        means = np.add.reduceat(values, starts, dtype=np.float64) / sizes
        means = means.astype(values.dtype) if values.dtype.kind == "f" else means
    return axis._replace(coordinates=whole.with_values(means), grid_samples=())


def _codebook(inputs: Sequence[Labelled], node: Expr) -> Coordinates | None:
    """Times and text can be moved about. Anything else would work on the numbers that stand for them."""
    for position, x in enumerate(inputs):
        if (codebook := x.labels.codebook) is None:
            continue
        if node is x.node or (node.op is REARRANGE and node.inputs[0] is x.node):
            return codebook
        mend = "For numbers, use a field such as dimensions='time.dayofyear', or imax and imin, which give positions."
        detail = f"This input holds {codebook.kind}, which can be selected, sliced and transposed, and no more. {mend}"
        raise Refusal("invalid_dtype", detail, f"inputs[{position}]")
    return None
