"""Every row of one tensor against every row of another: [..., M, K] and [..., N, K] give [..., M, N].

Any part of the result can be made by itself, so a reduction of it never holds it.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from service.core.dtypes import FLOAT64, Array, DType, Shape
from service.core.regions import Ranges, in_parts, lengths, place_in, slabs_of
from service.core.specs import Spec, broadcast_shape
from service.core.views import broadcasting, following, permuting
from service.graph.elementwise import cast
from service.graph.expr import Expr, Primitive
from service.graph.forms import Assembled, Elementwise, Readable
from service.graph.gradients import gradients
from service.graph.overflow import OF_A_DOT_PRODUCT, fits, fitting
from service.graph.rearranging import rearrange, reshape, unbroadcast
from service.kernels.matrices import FEW_ROWS, RECOMPUTED_AT_ONCE, OfSlabs, Slabs, checked_dots, dots, is_one_read
from service.kernels.numeric import as_result, canonical
from service.kernels.screening import Merit

SIDE = 512  # of the blocks that are multiplied at once
MOST_READ = 2 * SIDE**2  # elements of one side at once, where the other has few rows


class Pairing(NamedTuple):
    """What is worked out for each pair of rows."""

    function: OfSlabs
    dtype: DType
    input_dtype: DType  # in which the inputs meet. It holds every value of theirs.
    merit: Merit | None = None  # for a search among the results
    # The same in other ops, on [..., M, 1, K] and [..., 1, N, K], for the gradient. A dot product needs none.
    spelled_out: Callable[[Expr, Expr], Expr] | None = None


def _infer(pairing: Pairing, x: Expr, y: Expr) -> Spec:
    return Spec(pairing.dtype, (*broadcast_shape([x.shape[:-2], y.shape[:-2]]), x.shape[-2], y.shape[-2]))


def _cut(shape: Shape, depth: int) -> tuple[Shape, int]:
    """The result's grain, and a slab's depth. Small matrices are taken many at a time, and thin ones in long blocks."""
    *batch, rows, columns = shape
    is_thin = min(rows, columns) <= FEW_ROWS
    slab = min(depth, MOST_READ // SIDE if is_thin else SIDE)
    side = min(MOST_READ // slab, SIDE**2 // FEW_ROWS) if is_thin else SIDE
    rows, columns = min(rows, side), min(columns, side)
    room = max(SIDE**2 // max(rows * columns, rows * slab, columns * slab), 1)
    for axis in reversed(range(len(batch))):
        batch[axis] = min(batch[axis], room)
        room //= batch[axis]
    return (*batch, rows, columns), slab


def bytes_to_pair(elements: int, cells: int, depth: int) -> int:
    """For each element of the slabs and their float64 copies, of the sums, and of the pairs that are redone."""
    return 24 * elements + 96 * cells + 112 * min(cells * depth, RECOMPUTED_AT_ONCE)


def cost_of_a_cell(depth: int, grain: Shape) -> float:
    return 8 + depth / 8 + depth / min(grain[-2:])


def rows_in_place(dtype: DType, x: Array, y: Array) -> int | None:
    """How many to take at once, if none is copied. Their cells then get the memory that the copies would have."""
    if dtype == FLOAT64 or not is_one_read(x, y):  # sums of float64 are checked, with a mask of the rows
        return None
    return MOST_READ // 4 // int(min(x.shape[-2], y.shape[-2]))


def _lower(node: Expr) -> Assembled:
    function, (x, y), rank = node.arguments.function, node.inputs, len(node.shape)
    dtype, input_dtype, depth = node.dtype, node.arguments.input_dtype, x.shape[-1]
    if node.bounds and not fits(OF_A_DOT_PRODUCT.reach(depth, x.bounds, y.bounds), dtype):
        function = partial(checked_dots, fitting(node, "dot product"))
    grain, slab = _cut(node.shape, depth)
    views = tuple(
        following(
            each.shape,
            node.shape,
            (*(pick.axis for pick in broadcasting(each.shape[:-2], node.shape[:-2]).picks), own, None),
        )
        for each, own in ((x, rank - 2), (y, rank - 1))
    )

    def read(ranges: Ranges, *inputs: Readable) -> Array:
        def rows(part: Ranges, some: range) -> Iterator[Array]:
            return (each.read((*view.image(part)[:-1], some)) for each, view in zip(inputs, views, strict=True))

        def slabs(part: Ranges) -> Iterator[tuple[Array, Array]]:
            for some in slabs_of(range(depth), slab, 0):
                a, b = map(canonical, rows(part, some))
                yield a, b

        at_once = grain
        is_at_hand = min(node.shape[-2:]) <= FEW_ROWS and all(each.is_free for each in inputs)
        if is_at_hand and (length := rows_in_place(input_dtype, *rows(ranges, range(slab)))):
            at_once = (*grain[:-2], length, length)
        result = np.empty(lengths(ranges), dtype)
        for part in in_parts(ranges, at_once):
            # The function may go over them twice. A single slab is kept for that, and several are read again.
            each_time: Slabs = list(slabs(part)).copy if depth == slab else partial(slabs, part)
            result[place_in(part, ranges)] = as_result(function(each_time, input_dtype), dtype)
        return result

    reads = tuple((*lengths(view.image(tuple(map(range, grain))))[:-1], slab) for view in views)
    temporaries = bytes_to_pair(sum(map(math.prod, reads)), math.prod(grain), slab)
    return Assembled(read, views, cost_of_a_cell(depth, grain), grain=grain, reads=reads, temporaries=temporaries)


def transposed(x: Expr) -> Expr:
    last = len(x.shape) - 1
    return rearrange(x, permuting(x.shape, (*range(last - 1), last, last - 1)))


def _vjp(node: Expr, g: Expr, position: int) -> Expr:
    spelled_out = node.arguments.spelled_out
    own = node.inputs[position]
    other = node.inputs[1 - position]
    if spelled_out is None:
        in_float64 = Pairing(dots, FLOAT64, FLOAT64)
        products = PAIR_ROWS(in_float64, transposed(g) if position else g, transposed(cast(other, FLOAT64)))
        return unbroadcast(products, own.shape)
    x, y = (_APART(index, cast(each, FLOAT64)) for index, each in enumerate(node.inputs))
    return gradients(spelled_out(*spread_out(x, y)), [(x, y)[position]], g)[0]


# The rows of its inputs are not empty.
PAIR_ROWS = Primitive("pair rows", _infer, _lower, _vjp, is_arithmetic=True)
# Keeps two inputs apart in a gradient, even if they are the same or one is made from the other.
_APART = Primitive("apart", lambda _, x: x.spec, lambda _: Elementwise(np.asarray, 0, 0))


def spread_out(x: Expr, y: Expr) -> tuple[Expr, Expr]:
    """In shapes that broadcast to every pair of rows."""
    return reshape(x, (*x.shape[:-1], 1, x.shape[-1])), reshape(y, (*y.shape[:-2], 1, *y.shape[-2:]))
