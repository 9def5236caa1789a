"""Which bin of a histogram each element falls in, by exact comparison with float64 edges.

The answer is a slot: 1 to the number of bins, or 0 or one more than that for what lies outside, as a NaN does.
"""

import math

import numpy as np

from service.core.dtypes import FLOAT32, FLOAT64, Array, DType, greatest, is_half
from service.kernels import stand_ins
from service.kernels.numeric import as_float64, convert, working

FEW_BINS = 16  # with no more, comparing with every edge is quicker than finding the nearest


def slot_dtype(bins: int) -> DType:
    return np.dtype(np.uint8 if bins <= FEW_BINS else np.int64)


def even_edges(low: float, high: float, bins: int) -> Array:
    if math.isinf(high - low):
        return 2 * np.linspace(low / 2, high / 2, bins + 1)
    return np.linspace(low, high, bins + 1)


def rounded(x: Array, toward: float) -> Array:
    """As float64. A 64-bit integer that it cannot hold goes toward inf or toward -inf."""
    near = as_float64(x)
    if x.dtype.kind not in "iu" or x.itemsize < 8:
        return near
    back = convert(near, x.dtype)
    is_above = (back > x) | (near >= greatest(x.dtype) + 1)  # the greatest itself is no float64
    return np.where(is_above if toward < 0 else (back < x), np.nextafter(near, toward), near)


def searched_slots(x: Array, edges: Array) -> Array:
    if (found := stand_ins.attempt("searched slots", x, edges)) is not None:
        return np.asarray(found)
    slots = np.searchsorted(edges, rounded(x, -np.inf), "right")
    return np.asarray(slots - ((slots == len(edges)) & (rounded(x, np.inf) <= edges[-1])))  # the last edge is inside


def _thresholds(low: float, high: float, bins: int, dtype: DType) -> Array | None:
    """The least value of the dtype that is past each edge. None if scaling in it cannot tell which edge is nearest."""
    precision, width = np.finfo(dtype), high - low
    is_in_range = math.sqrt(precision.tiny) < width and max(-low, high) < math.sqrt(precision.max)
    if not is_in_range or 16 * precision.eps * bins * (1 + max(-low, high) / width) > 1:
        return None
    edges = even_edges(low, high, bins)
    edges[-1] = np.nextafter(high, np.inf)
    narrow = edges.astype(dtype)
    return np.where(narrow < edges, np.nextafter(narrow, np.inf), narrow)


def _edges_passed(x: Array, thresholds: Array) -> Array:
    passed = np.less_equal.outer(thresholds, x.ravel())
    return np.asarray(np.add.reduce(passed.view(np.uint8), 0, np.uint8)).reshape(x.shape)


class EvenBins:
    """Bins of equal width. Their table is made for the first block, and kept for others that have the same span."""

    def __init__(self, bins: int) -> None:
        self._bins = bins
        self._kept: tuple[object, Array | None, bool] = (None, None, False)

    def __reduce__(self) -> tuple[type, tuple[int]]:
        return EvenBins, (self._bins,)  # a Dask worker makes its own table

    def _table(self, low: float, high: float, dtype: DType) -> tuple[Array, bool]:
        """Thresholds if scaling will do, and else the edges to search."""
        key, table, can_scale = self._kept
        if table is None or key != (low, high, dtype):
            is_exact = dtype.kind == "f" or dtype.itemsize < 8
            floats = [each for each in (FLOAT32, FLOAT64) if is_exact and np.can_cast(dtype, each)]
            tables = (_thresholds(low, high, self._bins, each) for each in floats)
            table = next((each for each in tables if each is not None), None)
            can_scale = table is not None
            table = even_edges(low, high, self._bins) if table is None else table
            self._kept = (low, high, dtype), table, can_scale
        return table, can_scale

    def slots(self, x: Array, low: float, high: float) -> Array:
        """A slot is the number of edges passed. Of many, scaling finds the nearest, and one comparison decides."""
        bins = self._bins
        table, can_scale = self._table(low, high, FLOAT32 if is_half(x.dtype) else x.dtype)
        if not can_scale:
            return searched_slots(working(x), table).astype(slot_dtype(bins), copy=False)
        origin, scale = low - (high - low) / bins / 2, bins / (high - low)
        if (found := stand_ins.attempt("scaled slots", x, table, origin, scale)) is not None:
            return np.asarray(found)
        x = working(x).astype(table.dtype, copy=False)
        if bins <= FEW_BINS:
            return _edges_passed(x.T, table).T if x.flags.f_contiguous else _edges_passed(x, table)
        places = np.asarray(x - origin)
        places *= scale
        nearest = np.asarray(places.clip(0, bins, out=places).astype(np.intp))
        if np.isnan(places.max()):
            nearest[np.isnan(places)] = 0
        nearest += x >= table.take(nearest, mode="wrap")
        return nearest
