"""Where only the k best of each line of a product are wanted, work out only the cells that may be among them.

`top_k(where(mask, pair rows(q, x), inf))` becomes `top_k(where(mask, screened(q, x, mask), inf))`. The new node has the
product's shape, and the worst value in each cell that k others beat. See `kernels/screening.py` for the proof.
"""

import math
from functools import reduce
from typing import NamedTuple

import numpy as np

from service.core.dtypes import Array, greatest, is_float, least
from service.core.regions import Ranges, in_parts, lengths, place_in, slabs_of
from service.core.specs import Spec
from service.core.views import View, broadcasting, following, permuting
from service.graph.elementwise import SELECT, select
from service.graph.expr import Expr, Primitive
from service.graph.forms import Assembled, Readable
from service.graph.products import (
    MOST_READ,
    PAIR_ROWS,
    SIDE,
    Pairing,
    bytes_to_pair,
    cost_of_a_cell,
    rows_in_place,
    transposed,
)
from service.graph.rearranging import REARRANGE, rearrange, reshape
from service.kernels.matrices import FEW_ROWS, is_one_read, of_block, of_pairs
from service.kernels.numeric import as_result, canonical
from service.kernels.screening import LONGEST_ROW, Screen

# Each part of the result is screened by itself, and has some tens of candidates for each query. So parts are long.
MOST_QUERIES, MOST_ROWS, MOST_CELLS = 2**8, 2**15, 2**21
SHORTEST_ROW = 32  # below which the products cost less than the search among them
ROWS_FOR_EACH_BEST = 256  # in a part, at least
STEPS_IN_A_READ = 4  # for few queries, whose products take little longer than the calls around them
PAIR_COST = 32  # how many cells of a block take as long as one that is worked out alone
_DEEPEST = 8  # views and masks between a product and its ranking


class Screening(NamedTuple):
    """A product of [queries, K] and [rows, K], and what is wanted of each query's line. Further inputs are masks."""

    pairing: Pairing
    k: int
    smallest: bool


def _grain(queries: int, rows: int, depth: int) -> tuple[int, int]:
    queries = min(queries, MOST_QUERIES, MOST_READ // depth)
    return queries, min(rows, MOST_ROWS, MOST_CELLS // queries)


def _temporaries(queries: int, rows: int, depth: int, itemsize: int) -> int:
    """A block and its masks stay while it is first screened, and then worked out."""
    elements, cells, some = (queries + rows) * depth, queries * rows, min(rows, SIDE)
    working_out = bytes_to_pair((queries + some) * depth, queries * some, depth)
    return itemsize * elements + 4 * queries * depth + 2 * cells + max(12 * elements + 16 * cells, working_out)


def _lower(node: Expr) -> Assembled:
    (pairing, k, smallest), (x, y, *masks) = node.arguments, node.inputs
    dtype, depth = node.dtype, x.shape[1]
    worst = (np.inf if smallest else -np.inf) if is_float(dtype) else (greatest if smallest else least)(dtype)
    grain = _grain(x.shape[0], y.shape[0], depth)
    step = min(grain[1], MOST_READ // depth, SIDE**2 // grain[0])
    rows_read = min(grain[1], step * STEPS_IN_A_READ) if grain[0] <= FEW_ROWS else step
    of_masks = [broadcasting(mask.shape, node.shape) for mask in masks]
    views = following(x.shape, node.shape, (0, None)), following(y.shape, node.shape, (1, None)), *of_masks

    def whole(queries: Array, rows: Array) -> Array:
        return as_result(of_block(pairing.function, pairing.input_dtype, queries, rows), dtype)

    def fill(target: Array, queries: Array, rows: Array, candidates: Array) -> None:
        if np.count_nonzero(candidates) * PAIR_COST > candidates.size:
            for start in range(0, len(rows), SIDE):
                target[:, start : start + SIDE] = whole(queries, rows[start : start + SIDE])
            return
        target[...] = worst
        i, j = np.divmod(np.flatnonzero(candidates), len(rows))
        if len(i):
            target[i, j] = as_result(of_pairs(pairing.function, pairing.input_dtype, queries, rows, i, j), dtype)

    def work_out(target: Array, screen: Screen, queries: Array, rows: Array, masks: list[Array]) -> None:
        length = rows_in_place(pairing.input_dtype, queries, rows) or step
        for start in range(0, len(rows), length):
            some = slice(start, start + length)
            block = canonical(rows[some])
            if is_one_read(queries, block):
                target[:, some] = whole(queries, block)
                continue
            wanted = reduce(np.logical_and, [mask[:, some] for mask in masks]) if masks else None
            fill(target[:, some], queries, block, screen.candidates(block, wanted))

    def read(ranges: Ranges, xs: Readable, ys: Readable, *filters: Readable) -> Array:
        result = np.empty(lengths(ranges), dtype)
        for own, others in in_parts(ranges, grain):
            queries = canonical(xs.read((own, range(depth))))
            screen = Screen(pairing.merit, queries, k, smallest)
            for some in slabs_of(others, len(others) if ys.is_free and not filters else rows_read, 0):
                target = result[place_in((own, some), ranges)]
                parts = (each.read(view.image((own, some))) for each, view in zip(filters, of_masks, strict=True))
                masks = [np.broadcast_to(canonical(part), target.shape) for part in parts]
                work_out(target, screen, queries, ys.read((some, range(depth))), masks)
        return result

    one_read = (range(grain[0]), range(rows_read))
    reads = (grain[0], depth), (rows_read, depth), *(lengths(view.image(one_read)) for view in of_masks)
    temporaries = _temporaries(grain[0], step, depth, pairing.input_dtype.itemsize)
    return Assembled(read, views, cost_of_a_cell(depth, grain), grain=grain, reads=reads, temporaries=temporaries)


def _vjp(node: Expr, g: Expr, position: int) -> Expr | None:
    """A cell that was dropped is not among the best, so its gradient is zero already."""
    assert PAIR_ROWS.vjp
    return PAIR_ROWS.vjp(PAIR_ROWS(node.arguments.pairing, *node.inputs[:2]), g, position)


SCREENED = Primitive(
    "screened pair rows",
    lambda screening, x, y, *_: Spec(screening.pairing.dtype, (x.shape[0], y.shape[0])),
    _lower,
    _vjp,
    is_arithmetic=True,
)


def screened(x: Expr, axes: tuple[int, ...], k: int, smallest: bool) -> Expr:
    """A tensor with the same k best along these axes, in the same places."""
    long_axes = [axis for axis in axes if x.shape[axis] > 1]
    if len(long_axes) != 1 or sum(size != 1 for size in x.shape) > 2:
        return x

    def rewritten(node: Expr, axis: int, masks: tuple[Expr, ...], levels: int) -> Expr:
        if node.op is PAIR_ROWS:
            return _screened_product(node, axis, Screening(node.arguments, k, smallest), masks)
        if levels and node.op is REARRANGE and _only_moves_axes(view := node.arguments):
            inner = [pick.axis for pick in view.picks].index(axis)
            return rearrange(rewritten(node.inputs[0], inner, masks, levels - 1), view)
        if levels and node.op is SELECT and node.inputs[1].shape == node.shape:
            mask, chosen, other = node.inputs
            masks += (_as_lines(mask, axis, len(node.shape)),)
            return select(mask, rewritten(chosen, axis, masks, levels - 1), other)
        return node

    return rewritten(x, long_axes[0], (), _DEEPEST) if x.spec.size else x


def _only_moves_axes(step: object) -> bool:
    return isinstance(step, View) and step.inverse() is not None and all(pick.step >= 0 for pick in step.picks)


def _as_lines(mask: Expr, axis: int, rank: int) -> Expr:
    """As [queries, rows], or with 1 for either where it is broadcast."""
    mask = reshape(mask, (*(1,) * (rank - len(mask.shape)), *mask.shape))
    mask = rearrange(mask, permuting(mask.shape, (*range(axis), *range(axis + 1, rank), axis)))
    return reshape(mask, (math.prod(mask.shape[:-1]), mask.shape[-1]))


def _screened_product(node: Expr, axis: int, screening: Screening, masks: tuple[Expr, ...]) -> Expr:
    queries, rows = node.inputs if axis else node.inputs[::-1]
    if len(node.shape) != 2 or not screening.pairing.merit or not SHORTEST_ROW <= rows.shape[1] <= LONGEST_ROW:
        return node
    if screening.k * ROWS_FOR_EACH_BEST > _grain(queries.shape[0], *rows.shape)[1]:
        return node
    if not is_float(node.dtype) and screening.pairing.input_dtype.itemsize > 2:  # any cell may have to be refused
        return node
    found = SCREENED(screening, queries, rows, *masks)
    return found if axis else transposed(found)
