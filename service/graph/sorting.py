"""Sorts along an axis. A long line is sorted in runs, which are then merged, so that no step of the work is long."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from service.core.dtypes import INT64, Array, DType, Shape
from service.core.regions import Ranges, in_parts, lengths, place_in, region_of, with_range
from service.core.specs import Spec
from service.core.views import following
from service.graph.control import materialise
from service.graph.expr import Expr, Primitive
from service.graph.forms import Assembled, Readable
from service.graph.gathering import add_at
from service.kernels.numeric import canonical
from service.kernels.sorting import for_merging, in_order, in_rows, sort_keys, stable_order

SORTED_AT_ONCE = 2**17  # elements, unless one line or run has more
SHORTEST_RUN = 2**20
MOST_RUNS = 64
LONGEST_UNMERGED = 2**26  # bytes of values, as merging them takes as long again as sorting them
MOST_HELD = 40  # bytes of runs for each element of one line, which is what sorting a line in one go may take


class Sorting(NamedTuple):
    axis: int
    descending: bool
    run: int  # how many elements of a line are sorted at a time


def _temporaries(dtype: DType) -> int:
    """Bytes for each element that is being sorted."""
    return 8 + 4 * max(dtype.itemsize, 4)


def grain_of_runs(shape: Shape, axis: int, run: int, size: int) -> Shape:
    """One run of as many lines as there is room for."""
    grain = list(shape)
    room = max(size // run, 1)
    for each in reversed(range(len(shape))):
        grain[each] = min(shape[each], run if each == axis else room)
        room //= 1 if each == axis else grain[each]
    return tuple(grain)


def _run_by_run(sort_rows: Callable[[Array, bool, int], Array]) -> Callable[[Expr], Assembled]:
    """`sort_rows` takes a copy of some runs, the direction, and where they start. Its result may have one more axis."""

    def lower(node: Expr) -> Assembled:
        axis, descending, run = node.arguments
        (source,) = node.inputs
        shape = source.shape
        rank = len(shape)
        grain = grain_of_runs(shape, axis, run, SORTED_AT_ONCE)
        dtype = node.dtype

        def read(ranges: Ranges, x: Readable) -> Array:
            result = np.empty(lengths(ranges), dtype)
            for part in in_parts(ranges[:rank], grain):
                start = part[axis][0] // run * run
                whole = with_range(part, axis, range(start, min(start + run, shape[axis])))
                rows = in_rows(np.moveaxis(canonical(x.read(whole)), axis, -1))
                found = np.moveaxis(sort_rows(rows, descending, start), rank - 1, axis)
                if ranges == whole and found.flags.c_contiguous:
                    return found  # it is all that was asked for, so a copy would be wasted
                result[place_in(part, ranges[:rank])] = found[place_in(part, whole) + region_of(ranges[rank:])]
            return result

        is_whole = run == shape[axis]
        view = following(shape, node.shape, (None if each == axis and is_whole else each for each in range(rank)))
        temporaries = _temporaries(source.dtype) * math.prod(grain)
        return Assembled(read, (view,), 128, grain=grain + node.shape[rank:], reads=(grain,), temporaries=temporaries)

    return lower


def _merging(merge: Callable[[Array, Sorting, range], Array]) -> Callable[[Expr], Assembled]:
    """`merge` gives some places of one line's order, from its runs. Those are in memory, so it reads what it likes."""

    def lower(node: Expr) -> Assembled:
        sorting: Sorting = node.arguments
        (source,) = node.operands
        axis = sorting.axis
        rank = len(node.shape)
        grain = tuple(sorting.run if each == axis else 1 for each in range(rank))
        whole = tuple(map(range, source.shape))
        dtype = node.dtype

        def read(ranges: Ranges, runs: Readable) -> Array:
            result = np.empty(lengths(ranges), dtype)
            for part in in_parts(ranges, grain):
                line = runs.read(whole)[tuple(slice(None) if each == axis else part[each][0] for each in range(rank))]
                result[place_in(part, ranges)] = merge(line, sorting, part[axis]).reshape(lengths(part))
            return result

        view = following(source.shape, node.shape, [None] * len(whole))
        temporaries = 2 * _temporaries(source.dtype) * sorting.run
        return Assembled(read, (view,), 128, grain=grain, reads=(source.shape,), temporaries=temporaries)

    return lower


def _keys_and_positions(rows: Array, descending: bool, start: int) -> Array:
    keys = sort_keys(rows, descending)
    order = stable_order(keys)
    keys = np.take_along_axis(keys, order, -1)
    order += start
    return np.stack([keys, order], -1, dtype=f"u{max(keys.itemsize, 4)}", casting="unsafe")


def _merged_values(line: Array, sorting: Sorting, wanted: range) -> Array:
    values, places = for_merging(line, sorting.run, wanted, partial(sort_keys, descending=sorting.descending))
    return in_order(values, sorting.descending)[places]


def _merged_positions(line: Array, sorting: Sorting, wanted: range) -> Array:
    pairs, places = for_merging(line, sorting.run, wanted, lambda pairs: pairs[:, 0])
    return pairs[:, 1][stable_order(pairs[:, 0])[places]]


def _values_vjp(node: Expr, g: Expr, position: int) -> Expr | None:
    axis, descending, _ = node.arguments
    return None if position else add_at(g, argsort(node.inputs[0], axis, descending), axis, node.shape)


def _in_a_stack(node: Expr, x: Expr) -> Expr:
    return node.op(node.arguments._replace(axis=node.arguments.axis + 1), x)


_VALUES = Primitive(
    "sort",
    lambda _, x: x.spec,
    _run_by_run(lambda rows, descending, _: in_order(rows, descending)),
    _values_vjp,
    _in_a_stack,
)
_POSITIONS = Primitive(
    "argsort",
    lambda _, x: Spec(INT64, x.shape),
    _run_by_run(lambda rows, descending, _: stable_order(sort_keys(rows, descending))),
    batch=_in_a_stack,
)
_PAIRS = Primitive(
    "sort with positions",
    lambda _, x: Spec(np.dtype(f"u{max(x.dtype.itemsize, 4)}"), (*x.shape, 2)),
    _run_by_run(_keys_and_positions),
)
# The first input of each is the tensor itself, and the second its sorted runs.
_MERGED_VALUES = Primitive("merge", lambda _, x, _runs: x.spec, _merging(_merged_values), _values_vjp, unread=1)
_MERGED_POSITIONS = Primitive(
    "merge positions", lambda _, x, _runs: Spec(INT64, x.shape), _merging(_merged_positions), unread=1
)


def _sorted(at_once: Primitive, in_runs: Primitive, merged: Primitive, x: Expr, axis: int, descending: bool) -> Expr:
    """The runs of all lines are held together. Where there are many lines, each is a small part of the work."""
    length = x.shape[axis]
    sorting = Sorting(axis, descending, max(SHORTEST_RUN, 1 << ((length - 1) // MOST_RUNS).bit_length()))
    if sorting.run < length <= 2**32 and (runs := in_runs(sorting, x)).spec.nbytes <= MOST_HELD * length:
        return merged(sorting, x, materialise(runs))
    return at_once(sorting._replace(run=length), x)


def sort(x: Expr, axis: int, descending: bool) -> Expr:
    if x.shape[axis] * max(x.dtype.itemsize, 4) <= LONGEST_UNMERGED:
        return _VALUES(Sorting(axis, descending, x.shape[axis]), x)
    return _sorted(_VALUES, _VALUES, _MERGED_VALUES, x, axis, descending)


argsort = partial(_sorted, _POSITIONS, _PAIRS, _MERGED_POSITIONS)
