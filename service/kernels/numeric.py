"""Elementwise primitives that are exact for every dtype and avoid NumPy's slow paths."""

from typing import Any

import numpy as np

from service.core.dtypes import (
    BFLOAT16,
    BOOL,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    Array,
    DType,
    finite_range,
    is_float,
    unsigned,
)
from service.kernels import stand_ins


def canonical(x: Array) -> Array:
    """The same values aligned, and with bools as exactly 0 and 1."""
    if x.dtype == BOOL:
        return np.asarray(x.view(np.uint8) != 0)
    return x if x.flags.aligned else x.copy(order="K")


def working(x: Array) -> Array:
    """The same values in a dtype that NumPy computes on quickly: bools as uint8, 16-bit floats as float32."""
    if x.dtype == FLOAT16:
        return _widen_float16(x)
    if x.dtype == BFLOAT16:
        return x.astype(FLOAT32)
    return x.view(np.uint8) if x.dtype == BOOL else x


def _widen_float16(x: Array) -> Array:
    """Seven times as fast as `astype`: move the bits into place, and let a multiplication rebias the exponent."""
    if x.size < 4096:
        return x.astype(FLOAT32)
    bits = x.view(np.int16).astype(np.int32)
    bits <<= 13
    bits &= ~0x70000000
    wide = bits.view(FLOAT32)
    wide *= 2.0**112
    exponents = x.view(np.uint16) & 0x7C00
    if exponents.max() == 0x7C00:  # infinities and NaNs came out as large finite numbers
        bits |= (exponents == 0x7C00) * np.int32(0x7F800000)
    return wide


def as_float64(x: Array) -> Array:
    return working(x).astype(FLOAT64, copy=False)


def magnitude(x: Array) -> Array:
    """abs(x), unsigned for integers so that the least one does not wrap."""
    return x if x.dtype.kind == "u" else np.asarray(np.abs(x)).view(unsigned(x.dtype))


def distance(x: Array, y: Array) -> Array:
    """abs(x - y): exact and unsigned for integers, in float64 for floats."""
    if x.dtype.kind == "f":
        return np.asarray(np.abs(np.subtract(x, y, dtype=FLOAT64)))
    if x.dtype != y.dtype:  # an int64 and a uint64 can be further apart than a uint64 holds, and then it saturates
        a, b = magnitude(x), magnitude(y)
        return np.where((x < 0) | (y < 0), a + np.minimum(b, ~a), distance(a, b))
    return np.asarray(np.maximum(x, y) - np.minimum(x, y)).view(unsigned(x.dtype))


def blend(mask: Array, chosen: Array, other: Any) -> Array:
    """`np.where` without a branch for each element, which costs eight times as much on a ragged mask."""
    bits = np.dtype(f"u{chosen.itemsize}")
    other_bits = np.asarray(other, chosen.dtype).view(bits)
    mixed = (chosen.view(bits) ^ other_bits) * mask
    mixed ^= other_bits
    return np.asarray(mixed).view(chosen.dtype)


def convert(x: Array, dtype: DType) -> Array:
    """Change dtype: round once to a float, truncate and saturate to an integer, and test for zero to a bool."""
    if x.dtype == dtype:
        return x
    x = working(x)
    if dtype == BOOL:
        return np.asarray(x != 0)
    if dtype == BFLOAT16 and x.dtype != FLOAT32:
        x = _float32_without_false_ties(x)
    if x.dtype == FLOAT32 and dtype == FLOAT16 and (found := stand_ins.attempt("narrow", x)) is not None:
        return np.asarray(found)
    if is_float(dtype) or np.can_cast(x.dtype, dtype):
        return x.astype(dtype)
    low, high = finite_range(dtype)
    if x.dtype.kind != "f":
        own_low, own_high = finite_range(x.dtype)
        return np.asarray(np.clip(x, max(low, own_low), min(high, own_high))).astype(dtype)
    x = as_float64(x)
    beyond = x >= high + 1  # `high` itself may not be a float64, but one more is a power of two
    inside = np.where(beyond | np.isnan(x), 0, np.maximum(x, low)).astype(dtype)
    return np.where(beyond, dtype.type(high), inside)


def as_result(x: Array, dtype: DType) -> Array:
    """What was computed in a wider dtype, in its own: a float is rounded, and an integer wraps as a sum does."""
    x = np.asarray(x)
    if x.dtype == dtype:
        return x
    return x.astype(dtype) if dtype.kind in "iu" else convert(x, dtype)


def _float32_without_false_ties(x: Array) -> Array:
    """ml_dtypes reaches bfloat16 through float32. Where that first rounding makes a tie, this steps back off it."""
    if x.dtype.kind != "f" and x.itemsize == 8:
        sticky = (x & ~x.dtype.type(0xFFF)) | ((x & 0xFFF) != 0).astype(x.dtype) << 11
        x = np.where(magnitude(x) < 2**53, x, sticky)
    exact = as_float64(x)
    rounded = exact.astype(FLOAT32, "C")
    bits = rounded.reshape(-1).view(np.int32)
    ties = np.flatnonzero(bits.astype(np.uint16) == 0x8000)
    if ties.size:
        wanted, found = np.abs(exact.flat[ties]), np.abs(rounded.flat[ties])
        bits[ties] += (wanted > found).astype(np.int32) - (wanted < found)
    return rounded
