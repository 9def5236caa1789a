"""Elementwise primitives that are exact for every dtype and avoid NumPy's slow paths."""

from collections.abc import Sequence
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
    name_of,
    unsigned,
)
from service.core.errors import Refusal
from service.core.fields import NON_FINITE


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
        return _round_to_odd_float32(x).astype(dtype)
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


def _round_to_odd_float32(x: Array) -> Array:
    """ml_dtypes reaches bfloat16 through float32. An odd last bit keeps that first rounding from making a false tie."""
    if x.dtype.kind != "f" and x.itemsize == 8:
        sticky = (x & ~x.dtype.type(0xFFF)) | ((x & 0xFFF) != 0).astype(x.dtype) << 11
        x = np.where(magnitude(x) < 2**53, x, sticky)
    exact = as_float64(x)
    rounded = exact.astype(FLOAT32)
    toward_zero = rounded.view(np.uint32) - (np.abs(rounded) > np.abs(exact))
    return np.asarray(toward_zero | (rounded != exact)).view(FLOAT32)


def from_numbers(values: Sequence[Any], dtype: DType) -> Array:
    """A vector of listed values. One that the dtype cannot hold is refused by position: data is never echoed."""
    kinds = set(map(type, values))
    if not kinds <= {int, float, bool}:
        values = [NON_FINITE.get(value, value) if type(value) is str else value for value in values]
        expected = 'a number, "NaN", "Infinity" or "-Infinity"'
        _refuse_first([type(value) not in (int, float, bool) for value in values], f"is not {expected}.")
    if bool in kinds and dtype != BOOL:
        _refuse_first([type(value) is bool for value in values], f"is a bool, but the dtype is {name_of(dtype)}.")
    return _floats(values, dtype, int in kinds) if is_float(dtype) else _integers(values, dtype, kinds <= {int, bool})


def _floats(values: Sequence[Any], dtype: DType, has_integers: bool) -> Array:
    limit = f"is beyond {name_of(dtype)}'s range, which ends at {finite_range(dtype)[1]:.6g}. Use a wider dtype."
    if has_integers:
        _refuse_first([type(value) is int and abs(value) > finite_range(FLOAT64)[1] for value in values], limit)
        if dtype != FLOAT64:
            values = [_keep_sticky_bit(value) if type(value) is int else value for value in values]
    exact = np.array(values, FLOAT64)
    with np.errstate(all="ignore"):
        rounded = convert(exact, dtype)
        _refuse_first(np.isinf(working(rounded)) & np.isfinite(exact), limit)
    return rounded


def _keep_sticky_bit(value: int) -> int:
    """Cut an integer to float64's 53 bits in a way that rounds to a narrower float as the whole one does."""
    dropped = max(value.bit_length() - 53, 0)
    kept = value >> dropped
    return (kept | (kept << dropped != value)) << dropped


def _integers(values: Sequence[Any], dtype: DType, all_integers: bool) -> Array:
    if not all_integers:
        inexact = [type(value) is float and not (value.is_integer() and abs(value) < 2**53) for value in values]
        fault = f"is not an integer (or a whole float below 2^53), which {name_of(dtype)} needs."
        _refuse_first(inexact, fault + " In JavaScript, send a larger one as a BigInt." * (dtype.itemsize == 8))
        values = list(map(int, values))
    low, high = finite_range(dtype)
    if values and not low <= min(values) <= max(values) <= high:
        limit = f"is outside {name_of(dtype)}'s range, {low} to {high}. Use a wider dtype."
        _refuse_first([not low <= value <= high for value in values], limit)
    return np.array(values, dtype)


def _refuse_first(faulty: Sequence[bool] | Array, fault: str) -> None:
    if np.any(faulty):
        subject = f"The value at flat position {np.argmax(faulty)}" if len(faulty) > 1 else "The value"
        raise Refusal("invalid_data", f"{subject} {fault}")
