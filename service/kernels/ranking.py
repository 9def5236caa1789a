"""The k best elements of each line, with their positions. The earlier wins a tie, and NaNs come first if they count.

A state has them in the order of their positions, so a merge only selects, in linear time. They are sorted at the end.
"""

from dataclasses import replace

import numpy as np

from service.core.dtypes import Array, DType, greatest, is_float, least
from service.kernels import stand_ins
from service.kernels.accumulator import SPARE_SHARE, Accumulator, State
from service.kernels.blocks import Block
from service.kernels.numeric import blend, working
from service.kernels.sorting import flipped, sort_keys, stable_order

_SAMPLE = 64  # elements whose best stands for them all, in a first look at a long line
_LONGEST_RUN = 2048
_SMALL = 2**16  # elements, which stay in the cache while a copy of them is partitioned
_FEW = 4096  # elements, for which a first look costs more than it saves


def _first(mask: Array, count: int) -> Array:
    """The mask with only its first `count` in each row. Rows are read no further than they need be."""
    length = min(mask.shape[1], 4 * count + 256)
    while length < mask.shape[1] and (np.count_nonzero(mask[:, :length], 1) < count).any():
        length *= 8
    first = np.zeros_like(mask)
    first[:, :length] = mask[:, :length] & (np.cumsum(mask[:, :length], 1) <= count)
    return first


def _halved(values: Array) -> Array:
    """The greater of each row's two halves. Unlike a maximum of short groups, it leaves NumPy long inner loops."""
    half, is_odd = divmod(values.shape[1], 2)
    greater = np.maximum(values[:, :half], values[:, half : 2 * half])
    if is_odd:
        np.maximum(greater[:, 0], values[:, -1], out=greater[:, 0])
    return np.asarray(greater)


def _threshold(values: Array, k: int) -> Array:
    """A value that at least k in each row reach, and that not many more beat. It is NaN if the row has one."""
    if values.size > _FEW:
        shortest = max(values.shape[1] // _SAMPLE, 4 * k)
        while values.shape[1] >= 2 * shortest:
            values = _halved(values)
    best = np.partition(values, -k, 1)[:, -k:]
    top = best.max(1, keepdims=True)
    return np.where(np.isnan(top), top, best[:, :1])


def _candidates(values: Array, kept: Array | None, skip_nan: bool, k: int) -> Array:
    """A mask that holds the k best of each row, and not many others."""
    least_value = least(values.dtype)
    threshold = _threshold(values if kept is None else blend(kept, values, least_value), k)
    if np.isnan(threshold).any():
        nans = np.isnan(values)
        numbers = _candidates(values, ~nans if kept is None else kept & ~nans, skip_nan, k)
        return numbers if skip_nan else numbers | _first(nans if kept is None else kept & nans, k)
    reaching = values >= threshold if kept is None else (values >= threshold) & kept
    if np.count_nonzero(reaching) <= 4 * k * len(values):
        return reaching
    ties = reaching & (values == threshold)
    return np.asarray((reaching ^ ties) | _first(ties, k))


def _has_gaps(positions: Array) -> bool:
    return bool(np.count_nonzero(positions[..., -1] < 0))


def _merit(values: Array, positions: Array) -> Array:
    """Keys that are greater for the better. A gap, whose position is -1, has the least. Gaps end their rows."""
    if not (_has_gaps(positions) or np.count_nonzero(values != values)):
        return values
    return np.asarray(sort_keys(values) * (positions >= 0))


def _selected(values: Array, positions: Array, k: int) -> State:
    """The k best of each row, in the order that they have. That is by position, with the gaps last."""
    if values.shape[1] == k:
        return values, positions
    merit = _merit(values, positions)
    threshold = np.partition(merit, -k, 1)[:, [-k]]
    kept = merit >= threshold
    if np.count_nonzero(kept) > k * len(values):
        ties = _columns(merit == threshold, 1)
        wanted = k - np.count_nonzero(merit > threshold, 1, keepdims=True)
        rows, late = np.nonzero((ties >= 0) & (np.arange(ties.shape[1]) >= wanted))
        kept[rows, ties[rows, late]] = False
    found = np.flatnonzero(kept).reshape(-1, k)
    return values.take(found), positions.take(found)


def _columns(mask: Array, least_width: int) -> Array:
    """Where each row is true, padded with -1."""
    found = np.flatnonzero(mask)
    if len(mask) == 1 and len(found) >= least_width:
        return found[None]
    row_starts = np.arange(len(mask) + 1)[:, None] * mask.shape[1]
    edges = np.searchsorted(found, row_starts)
    counts = edges[1:] - edges[:-1]
    columns = np.full((len(mask), max(counts.max(), least_width)), -1)
    columns[np.arange(columns.shape[1]) < counts] = found - np.repeat(row_starts[:-1], counts[:, 0])
    return columns


def _clear_winners(values: Array, k: int) -> Array | None:
    """The flat positions of each row's k best, as [rows, 1, k], unless there is a NaN or a tie for the last place."""
    ranked = values.copy()
    ranked.partition(-k)
    best = ranked[:, -k:]
    (found,) = (values >= best[:, :1]).ravel().nonzero()
    return None if len(found) != best.size or np.count_nonzero(best != best) else found.reshape(-1, 1, k)


def _best_of(values: Array, chosen: Array | None, skip_nan: bool, k: int) -> tuple[Array, Array]:
    """The k greatest of each row and their columns, as [rows, 1, k]. The column is -1 where a row has too few."""
    if chosen is None and values.size <= _SMALL and (winners := _clear_winners(values, k)) is not None:
        return values.take(winners), winners % values.shape[1]
    columns = _columns(_candidates(values, chosen, skip_nan, k), k)
    found = values[0][columns] if len(values) == 1 else values[np.arange(len(values))[:, None], columns]
    best, columns = _selected(found, columns, k)
    return best[:, None], columns[:, None]


def _at_columns(lines: Array, columns: Array, skip_nan: bool) -> tuple[Array, Array]:
    """As `_best_of`, from the columns in any order. A NaN that is skipped leaves a gap."""
    rows = np.arange(len(lines))[:, None]
    columns.sort()
    best = working(lines[rows, columns])
    if skip_nan and (nans := best != best).any():
        columns[nans] = -1
        columns.view(np.uint64).sort()
        best = working(lines[rows, columns])
    return best[:, None], columns[:, None]


def _padded(field: Array, k: int, gap: int) -> Array:
    missing = k - field.shape[-1]
    return np.pad(field, [(0, 0), (0, 0), (0, missing)], constant_values=gap) if missing else field


def _merge(earlier: State, later: State) -> State:
    shape = earlier[0].shape
    k = shape[-1]
    width = max(np.count_nonzero((later[1] >= 0).reshape(-1, k).any(0)), 1)  # a small block's state is mostly gaps
    pairs = zip(earlier, later, strict=True)
    values, positions = (np.concatenate([a, b[..., :width]], -1).reshape(-1, k + width) for a, b in pairs)
    gaps_last = positions.view(np.uint64)
    if (gaps_last[:, k - 1] > gaps_last[:, k]).any():
        order = np.argsort(gaps_last, kind="stable")  # which merges two sorted runs in linear time
        values = np.take_along_axis(values, order, 1)
        positions = np.take_along_axis(positions, order, 1)
    return tuple(field.reshape(shape) for field in _selected(values, positions, k))


def _best_first(field: Array, values: Array, positions: Array) -> Array:
    order = stable_order(flipped(_merit(values, positions)).reshape(-1, field.shape[-1]))
    if len(order) > 1:
        order += np.arange(0, field.size, field.shape[-1])[:, None]
    return field.take(order).reshape(field.shape)


def ranking(k: int, smallest: bool) -> Accumulator:
    """Values are kept flipped if the smallest are wanted."""

    def best_of(values: Array, chosen: Array | None, skip_nan: bool) -> tuple[Array, Array]:
        return _best_of(flipped(values) if smallest else values, chosen, skip_nan, min(k, values.shape[1]))

    def compiled(block: Block) -> State | None:
        lines = block.stored[..., 0]
        if block.chosen is not None:
            return None
        if (index := stand_ins.attempt("best columns", lines, k, smallest, block.skip_nan)) is None:
            return None
        best, index = _at_columns(lines, index, block.skip_nan)
        return flipped(best) if smallest else best, block.position(index)

    def part(block: Block) -> State:
        if state := compiled(block):
            return state
        best, index = best_of(block.x[..., 0], None if block.chosen is None else block.chosen[..., 0], block.skip_nan)
        return _padded(best, k, 0), _padded(block.position(index), k, -1)

    def in_place(block: Block) -> State | None:
        """The k best of a long line are in the k runs whose own best are best, so the rest is read only once."""
        if state := compiled(block):
            return state
        lines = block.stored[..., 0]
        run = min(lines.shape[1] // (SPARE_SHARE * (k + 1)), _LONGEST_RUN)
        if run < _SAMPLE or block.is_half or lines.strides[1] != lines.itemsize or not lines.flags.aligned:
            return None
        pick = ((np.maximum, np.fmax), (np.minimum, np.fmin))[smallest][block.skip_nan]
        _, runs = best_of(pick.reduceat(lines, np.arange(0, lines.shape[1], run), 1), None, block.skip_nan)
        columns = (runs[:, 0, :, None] * run + np.arange(run)).reshape(len(lines), -1)
        exists = (columns >= 0) & (columns < lines.shape[1])
        best, index = best_of(np.take_along_axis(lines, columns * exists, 1), exists, block.skip_nan)
        return best, block.position(np.where(index < 0, -1, np.take_along_axis(columns[:, None], index, 2)))

    def finish(best: Array, positions: Array) -> Array:
        return _best_first(positions, best, positions)

    return Accumulator(
        part,
        _merge,
        finish,
        ("best", "position"),
        key=("ranking", k, smallest),
        positions="position",
        cost=2,
        independent_lines=True,
        in_place=in_place,
        extent=k,
    )


def ranked_values(k: int, smallest: bool, dtype: DType) -> Accumulator:
    """Where too few take part, the rest are NaN, or an integer dtype's worst value."""
    missing = np.nan if is_float(dtype) else (greatest if smallest else least)(dtype)

    def finish(best: Array, positions: Array) -> Array:
        values = flipped(best) if smallest else best
        return _best_first(blend(positions >= 0, values, missing) if _has_gaps(positions) else values, best, positions)

    return replace(ranking(k, smallest), finish=finish)
