"""Elementwise functions where NumPy's own are slow, overflow, or depend on how a block lies in memory."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Literal

import numpy as np

from service.core.dtypes import FLOAT32, FLOAT64, INT64, Array
from service.kernels import stand_ins
from service.kernels.numeric import blend, magnitude


def broadcasting_rows(size: int) -> AbstractContextManager[None]:
    """NumPy copies an operand that is broadcast along rows shorter than its buffer, which doubles a step's time.

    This is for elementwise steps on so many elements, and not for a sum, whose order may depend on the buffer.
    """
    return _short_buffers() if size > 2**14 else nullcontext()


@contextmanager
def _short_buffers() -> Iterator[None]:
    with np.errstate():  # which puts the size back
        np.setbufsize(1024)
        yield


def _as_run(x: Array, order: Literal["C", "K"]) -> Array:
    """NumPy's vector code and its code for odd strides round differently. On a run, it always takes the first."""
    is_run = x.flags.forc if order == "K" else x.flags.c_contiguous
    return x if is_run and x.size > 1 else x.copy(order)  # the flags ignore a lone element's stride, and ufuncs do not


def on_runs(function: np.ufunc) -> Callable[[Array], Array]:
    return lambda x: function(_as_run(x, "K"))


def atan2(y: Array, x: Array) -> Array:
    return np.asarray(np.arctan2(*(_as_run(each, "C") for each in np.broadcast_arrays(y, x))))


def sigmoid(x: Array) -> Array:
    """In x's own precision. Far to the left, where exp(-x) would overflow, it is exp(x) to the last bit."""
    if (compiled := stand_ins.attempt("sigmoid", x)) is not None:
        return np.asarray(compiled)
    y = np.asarray(np.negative(x))
    np.exp(y, out=y)
    y += 1
    np.divide(1, y, out=y)
    if (is_far := x < -80).any():
        y[is_far] = np.exp(x[is_far])
    return y


def power(x: Array, y: Array) -> Array:
    """For float32, exp(y ln x) in float64 has bits to spare, and is several times as fast as the C library's pow."""
    if x.dtype != FLOAT32:
        return np.asarray(np.float_power(x, y))
    result = np.abs(x, out=np.empty(np.broadcast_shapes(x.shape, y.shape)))
    exponent = y.astype(FLOAT64)
    np.log(result, out=result)
    result *= exponent
    is_edge = ~np.isfinite(result)  # a zero, an infinity or a NaN, each of which has rules of its own
    np.exp(result, out=result)
    if (is_negative := x < 0).any():
        result = blend(is_negative, np.asarray(result * np.float_power(-1, exponent)), result)
    if is_edge.any():
        result[is_edge] = np.float_power(*(each[is_edge] for each in np.broadcast_arrays(x, y)))
    return result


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
