"""How inputs of different dtypes meet, and the dtypes in which elementwise ops work."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from service.core.dtypes import (
    AS_MAGNITUDE,
    BFLOAT16,
    BOOL,
    FLOAT32,
    FLOAT64,
    INT64,
    UINT64,
    DType,
    greatest,
    is_float,
    least,
    unsigned,
)
from service.core.errors import Refusal, show
from service.core.specs import Spec
from service.graph.elementwise import cast
from service.graph.expr import Expr
from service.graph.leaves import NUMBER, constant, value_of
from service.kernels.listed import from_numbers


def promoted_dtype(inputs: Sequence[Expr]) -> DType:
    """As `np.result_type`. A bare number follows the tensors, as a Python number does there."""
    numbers = [x for x in inputs if x.op is NUMBER]
    dtypes = {x.dtype for x in inputs if x.op is not NUMBER} or {x.dtype for x in numbers}
    if len(dtypes) > 1:
        dtypes = {FLOAT32 if dtype == BFLOAT16 else dtype for dtype in dtypes}
    dtype = np.result_type(*dtypes)
    return np.result_type(dtype, *(x.dtype for x in numbers if not _follows(x, dtype)))


def _follows(number: Expr, dtype: DType) -> bool:
    if is_float(dtype) or number.dtype == BOOL:
        return True
    return dtype != BOOL and not is_float(number.dtype) and least(dtype) <= int(value_of(number)) <= greatest(dtype)


def promote(*inputs: Expr) -> list[Expr]:
    dtype = promoted_dtype(inputs)
    return [cast(x, dtype) for x in inputs]


def held_number(value: int | float, dtype: DType, field: str) -> Expr:
    """An argument that is put among a tensor's elements. It promotes nothing, so their dtype must hold it."""
    try:
        (held,) = from_numbers([value], dtype)
    except Refusal as refusal:
        raise Refusal("invalid_field", f"{field} is {show(value)}. {refusal.detail}", field) from None
    return constant(held, Spec(dtype, ()))


def _are_integers(inputs: Sequence[Expr]) -> bool:
    return not any(is_float(x.dtype) for x in inputs)


def comparable(*inputs: Expr) -> list[Expr]:
    """As `promote`, except that a uint64 and a signed integer stay integers, which NumPy compares exactly."""
    if _are_integers(inputs) and is_float(promoted_dtype(inputs)):
        return [cast(x, UINT64 if x.dtype == UINT64 else INT64) for x in inputs]
    return promote(*inputs)


class Typing(NamedTuple):
    """A rule for an elementwise op: from its inputs, its result's dtype and the inputs as its function takes them."""

    about: str
    of: Callable[..., tuple[DType, Sequence[Expr]]]


def _in_64_bits(inputs: Sequence[Expr], dtype: DType) -> tuple[DType, Sequence[Expr]]:
    """A uint64 stays as it is even where the result is an int64, which may not hold it."""
    if not _are_integers(inputs):
        return promoted_dtype(inputs), promote(*inputs)
    return dtype, [x if x.dtype == UINT64 else cast(x, dtype) for x in inputs]


def _widened(*inputs: Expr) -> tuple[DType, Sequence[Expr]]:
    return _in_64_bits(inputs, UINT64 if promoted_dtype(inputs) == UINT64 else INT64)


def _in_floats(*inputs: Expr) -> tuple[DType, Sequence[Expr]]:
    dtype = FLOAT64 if _are_integers(inputs) else promoted_dtype(inputs)
    return dtype, [cast(x, dtype) for x in inputs]


_WIDE = "the promoted dtype for floats; for integers and bools, uint64 if that is the promoted dtype, else int64"

PROMOTED = Typing("the promoted dtype", lambda *inputs: (promoted_dtype(inputs), promote(*inputs)))
WIDENED = Typing(_WIDE, _widened)
SIGNED = Typing("the promoted dtype for floats, else int64", lambda *inputs: _in_64_bits(inputs, INT64))
IN_FLOATS = Typing("the promoted dtype for floats, else float64", _in_floats)
COMPARED = Typing("bool", lambda *inputs: (BOOL, comparable(*inputs)))
LOGICAL = Typing("bool", lambda *inputs: (BOOL, [cast(x, BOOL) for x in inputs]))
AS_SIZE = Typing(AS_MAGNITUDE.about, lambda x: (unsigned(x.dtype), [x]))
