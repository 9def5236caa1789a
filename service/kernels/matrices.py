"""Every row of one matrix against every row of another, through BLAS and in 64 bits."""

import itertools
from collections.abc import Callable, Iterable
from functools import reduce
from typing import TypeAlias

import numpy as np

from service.core.dtypes import FLOAT64, INT64, Array, DType, is_float
from service.core.specs import Spec
from service.kernels.accumulator import Accumulator, State
from service.kernels.folds import Reducing
from service.kernels.numeric import as_float64, working
from service.kernels.overflow import Fitting, dot_estimate
from service.kernels.pairs import COSINE, DOT_PRODUCT, EUCLIDEAN_DISTANCE, cosine

RECOMPUTED_AT_ONCE = 2**16  # elements

# Each call gives the same blocks anew: [..., rows, depth] and [..., columns, depth], a slab of the depth at a time.
Slabs: TypeAlias = Callable[[], Iterable[tuple[Array, Array]]]


def _products(x: Array, y: Array) -> Array:
    if is_float(x.dtype):
        return np.asarray(as_float64(x) @ as_float64(y).mT)
    if x.itemsize <= 2:  # a slab's sum is then exact in float64, which is many times as fast
        return np.asarray(as_float64(x) @ as_float64(y).mT).astype(INT64)
    return np.asarray(x.astype(INT64) @ y.astype(INT64).mT)


def _sums(slabs: Slabs) -> tuple[Array, Array, Array]:
    """The dot products, and the squares of each side's rows, in shapes that broadcast."""
    found = None
    for x, y in slabs():
        x, y = as_float64(x), as_float64(y)
        own = x @ y.mT, np.vecdot(x, x)[..., :, None], np.vecdot(y, y)[..., None, :]
        found = own if found is None else (found[0] + own[0], found[1] + own[1], found[2] + own[2])
    assert found
    return found


def _mended(result: Array, is_doubtful: Array, slabs: Slabs, accumulator: Accumulator) -> Array:
    """Works out some cells again as the pair op does. Those of a row with a NaN need not be among them."""
    if not is_doubtful.any():
        return result
    *batch, rows, columns = np.nonzero(np.broadcast_to(is_doubtful, result.shape))
    state: State = ()
    for x, y in slabs():
        x, y = (np.broadcast_to(working(each), (*result.shape[:-2], *each.shape[-2:])) for each in (x, y))
        fold = Reducing(accumulator, Spec(x.dtype, x.shape[-2:]), (1,))
        step = max(RECOMPUTED_AT_ONCE // x.shape[-1], 1)
        parts = []
        for at in (slice(start, start + step) for start in range(0, len(rows), step)):
            own = [each[at] for each in batch]
            parts.append(fold.part([x[(*own, rows[at])], y[(*own, columns[at])]], (0, 0)))
        found = tuple(map(np.concatenate, zip(*parts, strict=True)))
        state = accumulator.merge(state, found) if state else found
    result[(*batch, rows, columns)] = accumulator.finish(*state)[:, 0]
    return result


def dots(slabs: Slabs, dtype: DType) -> Array:
    if dtype != FLOAT64:
        return np.asarray(reduce(np.add, itertools.starmap(_products, slabs())))
    result, has_nan = np.zeros(()), np.zeros((), bool)
    for x, y in slabs():
        result = result + _products(x, y)
        if np.isnan(result).any():
            has_nan = has_nan | np.isnan(x).any(-1, keepdims=True) | np.isnan(y.mT).any(-2, keepdims=True)
    return _mended(result, ~(np.isfinite(result) | has_nan), slabs, DOT_PRODUCT.for_float64 or DOT_PRODUCT)


def checked_dots(fitting: Fitting, slabs: Slabs, dtype: DType) -> Array:
    """For integers whose sums may not fit in 64 bits."""
    wrapped = total = size = np.zeros((), INT64)
    for x, y in slabs():
        wrapped = wrapped + _products(x, y)
        x, y = as_float64(x), as_float64(y)
        total = total + x @ y.mT
        size = size + np.abs(x) @ np.abs(y).mT
    return fitting(wrapped, dot_estimate(total, size))


def _is_out_of_range(squares: Array) -> Array:
    return ~((squares > 1e-140) & (squares < 1e140))


def euclidean_distances(slabs: Slabs, dtype: DType) -> Array:
    """|x|^2 + |y|^2 - 2 x.y loses the digits that the first two have in common with the third."""
    squares, xx, yy = _sums(slabs)
    size = xx + yy
    squares *= -2
    squares += size
    is_doubtful = ~(squares > size * (2.0**-16 if dtype.itemsize < 8 and is_float(dtype) else 2.0**-4))
    if dtype == FLOAT64:
        is_doubtful |= _is_out_of_range(size)
    return _mended(np.sqrt(squares, out=squares), is_doubtful & ~np.isnan(size), slabs, EUCLIDEAN_DISTANCE)


def cosines(slabs: Slabs, dtype: DType) -> Array:
    xy, xx, yy = _sums(slabs)
    result = cosine(xy, xx, yy)
    if dtype != FLOAT64:
        return result
    is_doubtful = _is_out_of_range(xx) | _is_out_of_range(yy)
    return _mended(result, is_doubtful & ~np.isnan(xx + yy), slabs, COSINE)
