"""The ops that move elements, as a rule for where each one of the result comes from."""

import itertools
import math
import operator

from tests.ops.reference_numbers import convert
from tests.ops.reference_tensors import RefusedError, Tensor, broadcast, promote, tabulate


def one_axis(dimensions, rank, default=None):
    if not rank or (not dimensions and default is None and rank > 1):
        raise RefusedError
    return (dimensions or [0])[0] % rank


def reshape(x, new_shape):
    rest = math.prod(size for size in new_shape if size != -1)
    if -1 in new_shape and not rest:
        raise RefusedError
    return Tensor(x.dtype, tuple(len(x.values) // rest if size == -1 else size for size in new_shape), x.values)


def broadcast_to(x, new_shape):
    return broadcast(x, Tensor("bool", tuple(new_shape), [0] * math.prod(new_shape)))[0]._replace(is_bare=False)


def permute(x, permutation=()):
    rank, cells = len(x.shape), x.cells()
    order = [axis % rank for axis in permutation] or list(range(rank))[::-1]
    shape = [x.shape[axis] for axis in order]
    return tabulate(x.dtype, shape, lambda *at: cells[tuple(at[order.index(axis)] for axis in range(rank))])


def expand_dims(x, dimensions):
    shape, rank = list(x.shape), len(x.shape) + len(dimensions)
    for axis in sorted(axis % rank for axis in dimensions):
        shape.insert(axis, 1)
    return reshape(x, shape)


def squeeze(x, dimensions=()):
    dropped = [axis % len(x.shape) for axis in dimensions] or [axis for axis, size in enumerate(x.shape) if size == 1]
    return reshape(x, [size for axis, size in enumerate(x.shape) if axis not in dropped])


def strided_slice(x, index):
    items = index.split(",")
    spare = len(x.shape) - sum(item not in ("None", "...") for item in items)
    at = items.index("...") if "..." in items else len(items)
    sizes, shape, chosen = iter(x.shape), [], []
    for item in [*items[:at], *[":"] * spare, *items[at + 1 :]]:
        if item == "None":
            shape.append(1)
        elif ":" in item:
            chosen.append(range(next(sizes))[slice(*(int(part) if part else None for part in item.split(":")))])
            shape.append(len(chosen[-1]))
        else:
            chosen.append([range(next(sizes))[int(item)]])
    cells = x.cells()
    return Tensor(x.dtype, tuple(shape), [cells[place] for place in itertools.product(*chosen)])


def concat(*tensors, dimensions=()):
    tensors, axis = promote(*tensors), one_axis(dimensions, len(tensors[0].shape), 0)
    layers = [(cells, index) for x in tensors for cells in [x.cells()] for index in range(x.shape[axis])]

    def at(*place):
        cells, index = layers[place[axis]]
        return cells[(*place[:axis], index, *place[axis + 1 :])]

    shape = tensors[0].shape
    return tabulate(tensors[0].dtype, (*shape[:axis], len(layers), *shape[axis + 1 :]), at)


def stack(*tensors, dimensions=()):
    axis = one_axis(dimensions, len(tensors[0].shape) + 1, 0)
    return concat(*(expand_dims(x, [axis]) for x in promote(*tensors)), dimensions=[axis])


def _from_start(indices, size):
    if not all(-size <= index < size for index in indices.values):
        raise RefusedError
    return indices._replace(values=[index % size for index in indices.values]).cells()


def filling(pick):
    """With `fill`, a negative index picks it: here, from one more layer at the end of the axis."""

    def run(x, indices, dimensions=(), fill=None):
        if fill is None:
            return pick(x, indices, dimensions)
        axis = one_axis(dimensions, len(x.shape), 0 if pick is gather else None)
        if any(max(index, 0) >= x.shape[axis] for index in indices.values):
            raise RefusedError
        layer = tabulate(x.dtype, (*x.shape[:axis], 1, *x.shape[axis + 1 :]), lambda *_: convert(fill, x.dtype))
        padded = concat(x, layer, dimensions=[axis])
        return pick(padded, indices._replace(values=[max(index, -1) for index in indices.values]), dimensions)

    return run


def gather(x, indices, dimensions=()):
    axis, cells = one_axis(dimensions, len(x.shape), 0), x.cells()
    chosen, end = _from_start(indices, x.shape[axis]), axis + len(indices.shape)
    shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    return tabulate(x.dtype, shape, lambda *at: cells[(*at[:axis], chosen[at[axis:end]], *at[end:])])


def take_along_axis(x, indices, dimensions=()):
    axis, cells = one_axis(dimensions, len(x.shape)), x.cells()
    chosen = _from_start(indices, x.shape[axis])
    pairs = enumerate(zip(x.shape, indices.shape, strict=True))
    shape = [own if own != 1 and each != axis else theirs for each, (own, theirs) in pairs]

    def at(*place):
        index = chosen[tuple(map(operator.mod, place, indices.shape))]
        return cells[tuple(map(operator.mod, (*place[:axis], index, *place[axis + 1 :]), x.shape))]

    return tabulate(x.dtype, shape, at)


SHAPES = {
    "identity": lambda x: reshape(x, x.shape),
    **{each.__name__: each for each in (reshape, broadcast_to, permute, expand_dims, squeeze, strided_slice)},
    **{each.__name__: each for each in (concat, stack)},
    **{each.__name__: filling(each) for each in (gather, take_along_axis)},
}
