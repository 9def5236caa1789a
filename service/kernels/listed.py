"""Numbers that were written out one by one, as a vector of a dtype."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from service.core.dtypes import BOOL, FLOAT64, Array, DType, finite_range, is_float, name_of
from service.core.errors import Refusal
from service.core.fields import NON_FINITE
from service.kernels.numeric import convert, working


def from_numbers(values: Sequence[Any], dtype: DType) -> Array:
    """A vector of listed values. One that the dtype cannot hold is refused by position: data is never echoed."""
    kinds = set(map(type, values))
    if type(None) in kinds:
        if not is_float(dtype):
            fault = f"is null, which stands for NaN, and {name_of(dtype)} has none. Use a float dtype."
            _refuse_first([value is None for value in values], fault)
        values = [math.nan if value is None else value for value in values]
    if not kinds <= {int, float, bool, type(None)}:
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
