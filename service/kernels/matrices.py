"""Every row of one matrix against every row of another, through BLAS and in 64 bits."""

from collections.abc import Callable, Iterable
from functools import reduce
from typing import TypeAlias

import numpy as np

from service.core.dtypes import FLOAT64, INT64, Array, DType, is_float
from service.core.specs import Spec
from service.kernels import stand_ins
from service.kernels.accumulator import Accumulator, State
from service.kernels.folds import Reducing
from service.kernels.numeric import as_float64, working
from service.kernels.overflow import Fitting, dot_estimate
from service.kernels.pairs import COSINE, DOT_PRODUCT, EUCLIDEAN_DISTANCE, cosine

RECOMPUTED_AT_ONCE = 2**16  # elements
FEW_ROWS = 16  # on one side of a product, up to which its time goes to reading the other

# Each call gives the same blocks anew: [..., rows, depth] and [..., columns, depth], a slab of the depth at a time.
Slabs: TypeAlias = Callable[[], Iterable[tuple[Array, Array]]]
# From those and the dtype in which they meet, the result for every pair of rows. The blocks may be in narrower ones.
OfSlabs: TypeAlias = Callable[[Slabs, DType], Array]


def of_block(function: OfSlabs, dtype: DType, x: Array, y: Array) -> Array:
    return function(lambda: [(x, y)], dtype)


def of_pairs(function: OfSlabs, dtype: DType, x: Array, y: Array, i: Array, j: Array) -> Array:
    """`of_block(...)[i, j]` for two matrices, with no other cell worked out."""
    step = max(RECOMPUTED_AT_ONCE // x.shape[1], 1)
    parts = (slice(start, start + step) for start in range(0, len(i), step))
    return np.concatenate([of_block(function, dtype, x[i[at], None], y[j[at], None])[:, 0, 0] for at in parts])


def is_one_read(x: Array, y: Array) -> bool:
    """Whether a compiled loop multiplies them where they lie. No estimate of their product would be quicker."""
    return bool(stand_ins.attempt("product in one read", *sorted((x, y), key=lambda each: each.shape[-2])))


def _in_float64(x: Array, y: Array, with_squares: bool = False) -> tuple[Array, ...]:
    """The dot products, and then if asked the squares of each side's rows, in shapes that broadcast."""
    is_turned = x.shape[-2] > y.shape[-2]
    few, many = (y, x) if is_turned else (x, y)
    if found := stand_ins.attempt("products with few rows", few, many, with_squares):
        xy, yy = found
        if not with_squares:
            return (xy.mT if is_turned else xy,)
        xx = _squares(as_float64(few))
        return (xy.mT, yy.mT, xx.mT) if is_turned else (xy, xx, yy)
    x, y = as_float64(x), as_float64(y)
    return (x @ y.mT, _squares(x), _squares(y).mT) if with_squares else (x @ y.mT,)


def _squares(x: Array) -> Array:
    return np.asarray(np.vecdot(x, x))[..., None]


def _products(dtype: DType, x: Array, y: Array) -> Array:
    if is_float(dtype):
        return _in_float64(x, y)[0]
    if dtype.itemsize <= 2:  # a slab's sum is then exact in float64, which is many times as fast
        return _in_float64(x, y)[0].astype(INT64)
    return np.asarray(x.astype(INT64) @ y.astype(INT64).mT)


def _sums(slabs: Slabs) -> tuple[Array, ...]:
    found: tuple[Array, ...] = ()
    for x, y in slabs():
        own = _in_float64(x, y, with_squares=True)
        found = tuple(map(np.add, found, own)) if found else own
    return found


def _mended(result: Array, is_doubtful: Array, slabs: Slabs, accumulator: Accumulator) -> Array:
    """Works out some cells again as the pair op does. Those of a row with a NaN need not be among them."""
    if not is_doubtful.any():
        return result
    *batch, rows, columns = np.nonzero(np.broadcast_to(is_doubtful, result.shape))
    state: State = ()
    for x, y in slabs():
        x, y = (np.broadcast_to(each, (*result.shape[:-2], *each.shape[-2:])) for each in (x, y))
        common = np.result_type(*(working(each[..., :0]) for each in (x, y)))
        fold = Reducing(accumulator, Spec(common, x.shape[-2:]), (1,))
        step = max(RECOMPUTED_AT_ONCE // x.shape[-1], 1)
        parts = []
        for at in (slice(start, start + step) for start in range(0, len(rows), step)):
            own = [each[at] for each in batch]
            pairs = x[(*own, rows[at])], y[(*own, columns[at])]
            parts.append(fold.part([working(each).astype(common, copy=False) for each in pairs], (0, 0)))
        found = tuple(map(np.concatenate, zip(*parts, strict=True)))
        state = accumulator.merge(state, found) if state else found
    result[(*batch, rows, columns)] = accumulator.finish(*state)[:, 0]
    return result


def dots(slabs: Slabs, dtype: DType) -> Array:
    if dtype != FLOAT64:
        return np.asarray(reduce(np.add, (_products(dtype, x, y) for x, y in slabs())))
    result, has_nan = np.zeros(()), np.zeros((), bool)
    for x, y in slabs():
        result = result + _products(dtype, x, y)
        if np.isnan(result).any():
            has_nan = has_nan | np.isnan(x).any(-1, keepdims=True) | np.isnan(y.mT).any(-2, keepdims=True)
    return _mended(result, ~(np.isfinite(result) | has_nan), slabs, DOT_PRODUCT.for_float64 or DOT_PRODUCT)


def checked_dots(fitting: Fitting, slabs: Slabs, dtype: DType) -> Array:
    """For integers whose sums may not fit in 64 bits."""
    wrapped = total = size = np.zeros((), INT64)
    for x, y in slabs():
        wrapped = wrapped + _products(dtype, x, y)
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


def cosine_distances(slabs: Slabs, dtype: DType) -> Array:
    return 1 - cosines(slabs, dtype)
