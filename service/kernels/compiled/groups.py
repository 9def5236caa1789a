"""Stand-ins for the sum and the mean of each group. Each element is added where it belongs, so nothing is sorted."""

from typing import Any

import numpy as np
from numba import types

from service.core.dtypes import FLOAT64, INT64, UINT64, Array
from service.kernels.accumulator import State
from service.kernels.compiled.jit import array, loop, step
from service.kernels.compiled.lines import LINES, RUN, is_along_rows, lines_of_block, run_of, shape_of
from service.kernels.grouping import FEW_LINES
from service.kernels.stand_ins import stand_in

_LEAST_COLUMNS = 8
_LONG_STRETCH = 256  # neighbours in one group, each of which would wait for the sum before it

_SLOTS = array(types.int64, 1, "A", readonly=True)
_SIGNATURE = (LINES, _SLOTS, types.boolean, array(types.float64, 3), array(types.int64, 3))


@step
def _bounded(slot: int, totals: Array) -> Any:
    return min(np.uint64(slot), np.uint64(totals.shape[1] - 1))


@loop(*_SIGNATURE)
def _along_rows(x: Any, slots: Array, skip_nan: bool, totals: Array, skipped: Array) -> None:
    rows, _, length = shape_of(x)
    for i in range(rows):
        for start in range(0, length, RUN):
            values, own = run_of(x, i, 0, start), slots[start:]
            for k in range(len(values)):
                if skip_nan and np.isnan(values[k]):
                    skipped[i, _bounded(own[k], totals), 0] += 1
                else:
                    totals[i, _bounded(own[k], totals), 0] += values[k]


@loop(*_SIGNATURE)
def _down_columns(x: Any, slots: Array, skip_nan: bool, totals: Array, skipped: Array) -> None:
    outer, rows, columns = shape_of(x)
    for i in range(outer):
        for start in range(0, columns, RUN):
            for j in range(rows):
                values, slot = run_of(x, i, j, start), _bounded(slots[j], totals)
                total, nans = totals[i, slot, start:], 0
                for k in range(len(values)):
                    is_skipped = skip_nan and np.isnan(values[k])
                    total[k] += np.float32(0) if is_skipped else values[k]
                    nans |= is_skipped
                if nans:
                    left_out = skipped[i, slot, start:]
                    for k in range(len(values)):
                        left_out[k] += np.isnan(values[k])


def _is_better_sorted(x: Array, slots: Array) -> bool:
    """Whether the inner loop would be too short, or each group's stretch of many rows can be summed as it lies."""
    if not is_along_rows(x):
        return bool(x.shape[2] < _LEAST_COLUMNS)
    return len(x) >= FEW_LINES and bool(np.count_nonzero(slots[1:] != slots[:-1]) < len(slots) // _LONG_STRETCH)


def _sums(x: Array, slots: Array, groups: int, skip_nan: bool) -> tuple[Array, Array] | None:
    """The totals, and how many NaNs were left out of each, as [outer, groups, inner]."""
    if slots.dtype != INT64 or _is_better_sorted(x, slots) or (lines := lines_of_block(x)) is None:
        return None
    totals = np.zeros((x.shape[0], groups + 2, x.shape[2]), FLOAT64)
    skipped = np.zeros(totals.shape if skip_nan else (1, 1, 1), INT64)
    (_along_rows if is_along_rows(x) else _down_columns)(lines, slots, skip_nan, totals, skipped)
    return totals[:, 1:-1], skipped[:, 1:-1] if skip_nan else skipped


@stand_in("sum by group")
def _sum(x: Array, slots: Array, groups: int, skip_nan: bool) -> State | None:
    if (found := _sums(x, slots, groups, skip_nan)) is None:
        return None
    kind, totals = x.dtype.kind, found[0].transpose(0, 2, 1)
    return (totals.astype(INT64 if kind == "i" else UINT64) if kind in "iu" else totals,)


@stand_in("mean by group")
def _mean(x: Array, slots: Array, groups: int, skip_nan: bool) -> State | None:
    if (found := _sums(x, slots, groups, skip_nan)) is None:
        return None
    totals, skipped = found
    members = np.bincount(slots, minlength=groups + 2)[1:-1, None]
    counts = np.subtract(members, skipped, out=skipped if skip_nan else np.empty(totals.shape, INT64))
    return totals.transpose(0, 2, 1), counts.transpose(0, 2, 1)
