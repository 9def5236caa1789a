"""Elementwise functions where NumPy's own would overflow, or would depend on how a block lies in memory."""

from collections.abc import Callable

import numpy as np

from service.core.dtypes import FLOAT64, INT64, Array
from service.kernels.numeric import magnitude


def on_runs(function: np.ufunc) -> Callable[[Array], Array]:
    """NumPy's vector code and its code for odd strides round differently, so this always takes the first."""
    return lambda x: function(x if x.flags.forc else x.copy(order="K"))


def atan2(y: Array, x: Array) -> Array:
    """Always by NumPy's vector code, as in `on_runs`."""
    return np.asarray(np.arctan2(*(np.asarray(each, order="C") for each in np.broadcast_arrays(y, x))))


def sigmoid(x: Array) -> Array:
    x = np.array(x, FLOAT64)
    small = np.exp(-np.abs(x))
    return np.asarray(np.where(x < 0, small, 1) / (1 + small))


def _is_one_non_zero(x: Array) -> bool:
    return x.size == 1 and x.dtype.kind == "f" and x.item() != 0


def _with_ties_decided(best: Array, x: Array, y: Array, join_bits: np.ufunc) -> Array:
    """Which of 0.0 and -0.0 NumPy picks depends on the CPU."""
    if x.dtype.kind != "f" or not (ties := x == y).any():
        return best
    bits = f"u{x.itemsize}"
    return np.where(ties, join_bits(x.view(bits), y.view(bits)).view(x.dtype), best)


def maximum(x: Array, y: Array) -> Array:
    """Against one number, `clip` is over twice as fast as `np.maximum`."""
    return x.clip(y, np.inf) if _is_one_non_zero(y) else _with_ties_decided(np.maximum(x, y), x, y, np.bitwise_and)


def minimum(x: Array, y: Array) -> Array:
    return x.clip(-np.inf, y) if _is_one_non_zero(y) else _with_ties_decided(np.minimum(x, y), x, y, np.bitwise_or)


def clip(x: Array, low: Array, high: Array) -> Array:
    return x.clip(low, high) if _is_one_non_zero(low) and _is_one_non_zero(high) else minimum(maximum(x, low), high)


def floor_divide(x: Array, y: Array) -> Array:
    """NumPy divides an int64 and a uint64 in float64. This divides their sizes, and wraps only at the end."""
    if x.dtype == y.dtype:
        return np.asarray(np.floor_divide(x, y))
    quotient, remainder = np.divmod(magnitude(x), magnitude(y))
    is_negative = (x < 0) != (y < 0)
    return np.where(is_negative, -(quotient + (remainder != 0)).astype(INT64), quotient.astype(INT64))


def floor_mod(x: Array, y: Array) -> Array:
    if x.dtype == y.dtype:
        return np.asarray(np.mod(x, y))
    return np.asarray(x.astype(INT64) - floor_divide(x, y) * y.astype(INT64))


def shift_count(y: Array) -> Array:
    """After 64 places no bit is left, so every dtype can hold the count."""
    return np.asarray(np.minimum(y, 64)).astype(np.int8)
