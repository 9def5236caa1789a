"""Stable sorts of rows, at the speed of NumPy's unstable one, which is vectorised. NaNs come last."""

from collections.abc import Callable

import numpy as np

from service.core.dtypes import INT64, UINT64, Array, DType, greatest, is_float
from service.kernels.numeric import as_float64, as_result, working

_SLAB = 2**14  # elements that stay in the nearest caches while they are transposed
_SHORT_ROW = 64
_STRIPES = 512  # in a run


def in_rows(lines: Array) -> Array:
    """A copy in C order. Lines that lie across the storage order are transposed a small slab at a time."""
    if abs(lines.strides[-1]) <= lines.itemsize or lines.size <= _SLAB:
        return lines.copy()
    rows = np.empty(lines.shape, lines.dtype)
    width = max(_SLAB * lines.shape[-1] // lines.size, _SHORT_ROW)
    for start in range(0, lines.shape[-1], width):
        # Packed first, since strides that are powers of two would all compete for one set of the cache.
        rows[..., start : start + width] = lines[..., start : start + width].copy(order="K")
    return rows


def flipped(x: Array) -> Array:
    """The same order upside down, with no overflow. It is its own inverse."""
    return np.asarray(-x if x.dtype.kind == "f" else ~x)


def keys_of(x: Array) -> Array:
    """Unsigned integers in the order of the values, one for each pattern of bits."""
    signed = x.view(f"i{x.itemsize}")
    top = -(1 << 8 * x.itemsize - 1)
    if is_float(x.dtype):
        keys = signed >> 8 * x.itemsize - 1
        keys |= top
        keys ^= signed
    else:
        keys = signed ^ top if x.dtype.kind == "i" else signed
    return np.asarray(keys).view(f"u{x.itemsize}")


def values_of(keys: Array, dtype: DType) -> Array:
    """The reverse of `keys_of`, in float64."""
    keys = keys.astype(f"u{dtype.itemsize}")
    top = 1 << 8 * dtype.itemsize - 1
    if is_float(dtype):
        keys = np.where(keys >= top, keys ^ top, ~keys)
    elif dtype.kind == "i":
        keys ^= top
    return as_float64(keys.view(dtype))


def sort_keys(x: Array, descending: bool = False) -> Array:
    """As `keys_of`, but the two zeros tie, and so do all NaNs, which come last in either direction."""
    x = flipped(working(x)) if descending else working(x)
    if x.dtype.kind != "f":
        return keys_of(x)
    keys = keys_of(x + 0)
    keys[np.isnan(x)] = greatest(keys.dtype)
    return keys


def stable_order(keys: Array) -> Array:
    """The positions that sort each row of keys, which are any numbers but NaNs.

    With its position in the low half of a uint64, each key is unique, so any sort of those is stable.
    """
    length = keys.shape[-1]
    if keys.itemsize <= 2 or not _SHORT_ROW <= length < 2**32:
        return keys.argsort(kind="stable")
    keys = sort_keys(keys)
    if keys.itemsize == 8:  # by the low half, and then by the high one
        order = stable_order(keys.astype(np.uint32))
        high = np.take_along_axis((keys >> 32).astype(np.uint32), order, -1)
        return np.take_along_axis(order, stable_order(high), -1)
    packed = keys.astype(UINT64)
    packed <<= 32
    packed |= np.arange(length, dtype=np.uint32)
    packed.sort()
    packed &= 2**32 - 1
    return packed.view(INT64)


def in_order(rows: Array, descending: bool) -> Array:
    """Each row sorted. The rows are overwritten."""
    values = flipped(working(rows)) if descending else working(rows)
    zeros = values[values == 0] if values.dtype.kind == "f" else values[..., :0]
    values.sort()
    if np.signbit(zeros).any():  # only they can show that the sort was not stable
        values[values == 0] = zeros
    return as_result(flipped(values) if descending else values, rows.dtype)


def for_merging(line: Array, run: int, wanted: range, keys: Callable[[Array], Array]) -> tuple[Array, slice]:
    """From a line of sorted runs: what has to be sorted to get some places of the whole order, and where they then are.

    Runs are cut into stripes, and the stripes are ranked by their first elements. Take runs of 6 and stripes of 2:

        [1 2|3 4|5 20] [6 7|8 9|10 11]        the stripes' order is 1, 3, 5, 6, 8, 10

    Place 8 is wanted. At most 8 elements lie before the head of stripe 8 / 2, which is the 8. Of the four stripes
    before that one, only the last of each run can reach past it. So [1 2] and [3 4] are skipped, and the answer is at
    place 8 - 4 among the rest. In the same way, one more stripe for each run is enough at the upper end.
    """
    stripe = max(run // _STRIPES, 1)  # which must divide the run
    starts = np.arange(0, len(line), run)
    owners = stable_order(keys(line[::stripe])) * stripe // run

    def stripes_of_each_run(first: int) -> Array:
        return np.bincount(owners[:first], minlength=len(starts))

    skipped = stripe * np.maximum(stripes_of_each_run(wanted[0] // stripe) - 1, 0)
    reached = stripe * stripes_of_each_run(wanted[-1] // stripe + 1 + len(starts))
    slices = [line[start:stop] for start, stop in zip(starts + skipped, starts + reached, strict=True)]
    before = int(skipped.sum())
    return np.concatenate(slices), slice(wanted[0] - before, wanted[-1] + 1 - before, wanted.step)
