"""The k best elements of each line, with their positions. The earlier wins a tie, and NaNs come first if they count."""

from dataclasses import replace

import numpy as np

from service.core.dtypes import Array, DType, greatest, is_float, least
from service.kernels.accumulator import SPARE_SHARE, Accumulator
from service.kernels.blocks import Block
from service.kernels.numeric import as_result, blend, working
from service.kernels.states import State

_SAMPLE = 64  # elements whose best stands for them all, in a first look at a long line
_LONGEST_RUN = 2048


def flipped(x: Array) -> Array:
    """The same order upside down, with no overflow. It is its own inverse."""
    return np.asarray(-x if x.dtype.kind == "f" else ~x)


def _first(mask: Array, count: Array | int) -> Array:
    """The mask with only its first `count` in each row. Rows are read no further than they need be."""
    length = min(mask.shape[1], 4 * int(np.max(count)) + 256)
    while length < mask.shape[1] and (np.count_nonzero(mask[:, :length], 1, keepdims=True) < count).any():
        length *= 8
    first = np.zeros_like(mask)
    first[:, :length] = mask[:, :length] & (np.cumsum(mask[:, :length], 1) <= count)
    return first


def _threshold(values: Array, k: int) -> Array:
    """A value that at least k in each row reach, and that not many more beat. It is NaN if the row has one."""
    rows, length = values.shape
    if (group := min(_SAMPLE, length // (4 * k))) > 1:
        rest = values[:, length - length % group :]
        values = np.concatenate([values[:, : length - length % group].reshape(rows, group, -1).max(1), rest], 1)
    best = np.partition(values, (-k, -1), 1)
    return np.where(np.isnan(best[:, -1:]), best[:, -1:], best[:, -k, None])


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


def _worst_last(values: Array, positions: Array) -> tuple[Array, ...]:
    """Keys for `np.lexsort`."""
    return positions, flipped(values), ~np.isnan(values), positions < 0


def _best_of(values: Array, chosen: Array | None, skip_nan: bool, k: int) -> tuple[Array, Array]:
    """The k greatest of each row and their columns, as [rows, 1, k]. The column is -1 where a row has too few."""
    found = np.flatnonzero(_candidates(values, chosen, skip_nan, min(k, values.shape[1])))
    rows, columns = np.divmod(found, values.shape[1])
    picked = values[rows, columns]
    order = np.lexsort((*_worst_last(picked, columns)[1:3], rows))
    places = np.arange(len(rows)) - np.searchsorted(rows, rows)
    order, at = order[places < k], (rows[places < k], 0, places[places < k])
    best, index = np.zeros((len(values), 1, k), values.dtype), np.full((len(values), 1, k), -1)
    best[at], index[at] = picked[order], columns[order]
    return best, index


def ranking(k: int, smallest: bool) -> Accumulator:
    """Values are kept flipped if the smallest are wanted."""

    def best_of(values: Array, chosen: Array | None, skip_nan: bool) -> tuple[Array, Array]:
        return _best_of(flipped(values) if smallest else values, chosen, skip_nan, k)

    def part(block: Block) -> State:
        best, index = best_of(block.x[..., 0], None if block.chosen is None else block.chosen[..., 0], block.skip_nan)
        return best, block.position(index)

    def in_place(block: Block) -> State | None:
        """The k best of a long line are in the k runs whose own best are best, so the rest is read only once."""
        lines = block.stored[..., 0]
        run = min(lines.shape[1] // (SPARE_SHARE * (k + 1)), _LONGEST_RUN)
        if run < _SAMPLE or block.is_half or lines.strides[1] != lines.itemsize or not lines.flags.aligned:
            return None
        pick = ((np.maximum, np.fmax), (np.minimum, np.fmin))[smallest][block.skip_nan]
        _, runs = best_of(pick.reduceat(lines, np.arange(0, lines.shape[1], run), 1), None, block.skip_nan)
        columns = (np.sort(runs[:, 0])[..., None] * run + np.arange(run)).reshape(len(lines), -1)
        exists = (columns >= 0) & (columns < lines.shape[1])
        best, index = best_of(np.take_along_axis(lines, columns * exists, 1), exists, block.skip_nan)
        return best, block.position(np.where(index < 0, -1, np.take_along_axis(columns[:, None], index, 2)))

    def merge(earlier: State, later: State) -> State:
        values, positions = (np.concatenate(pair, -1) for pair in zip(earlier, later, strict=True))
        rows = (each.reshape(-1, 2 * k) for each in (values, positions))  # `lexsort` takes only 32 axes
        order = np.lexsort(_worst_last(*rows))[:, :k].reshape(earlier[0].shape)
        return np.take_along_axis(values, order, -1), np.take_along_axis(positions, order, -1)

    fields = ("best", "position")
    return Accumulator(
        part,
        merge,
        lambda _, at: at,
        fields,
        key=("ranking", k, smallest),
        positions="position",
        cost=2,
        in_place=in_place,
        extent=k,
    )


def ranked_values(k: int, smallest: bool, dtype: DType) -> Accumulator:
    """Where too few take part, the rest are NaN, or an integer dtype's worst value."""
    missing = np.nan if is_float(dtype) else (greatest if smallest else least)(dtype)

    def finish(best: Array, positions: Array) -> Array:
        return blend(positions >= 0, flipped(best) if smallest else best, missing)

    return replace(ranking(k, smallest), finish=finish)


def stable_order(lines: Array, axis: int, descending: bool) -> Array:
    """NaNs come last in either direction."""
    return np.argsort(flipped(working(lines)) if descending else working(lines), axis, kind="stable")


def in_order(lines: Array, axis: int, descending: bool) -> Array:
    """A stable sort is ten times as slow, and shows only if there is a -0.0."""
    values = working(lines)
    if values.dtype.kind == "f" and np.signbit(values[values == 0]).any():
        return np.take_along_axis(lines, stable_order(lines, axis, descending), axis)
    return as_result(flipped(np.sort(flipped(values), axis)) if descending else np.sort(values, axis), lines.dtype)
