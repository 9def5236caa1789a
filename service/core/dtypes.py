"""The thirteen dtypes: their names, their limits, and the dtypes that results take."""

from collections.abc import Callable
from functools import cache
from typing import Annotated, Any, NamedTuple, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import NDArray
from pydantic import PlainValidator

from service.core.errors import Refusal, show
from service.core.fields import integer
from service.core.names import Names

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]
Shape: TypeAlias = tuple[int, ...]

BOOL: DType = np.dtype(bool)
INT64: DType = np.dtype(np.int64)
UINT64: DType = np.dtype(np.uint64)
FLOAT16: DType = np.dtype(np.float16)
BFLOAT16: DType = np.dtype(ml_dtypes.bfloat16)
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)


class Spellings(NamedTuple):
    """What each system calls a dtype."""

    name: str
    nd4j_code: int
    nd4j_name: str
    triton_name: str
    safetensors_name: str


SPELLINGS: dict[DType, Spellings] = {
    np.dtype(row.name): row
    for row in (
        Spellings("bool", 1, "BOOL", "BOOL", "BOOL"),
        Spellings("int8", 7, "BYTE", "INT8", "I8"),
        Spellings("int16", 8, "SHORT", "INT16", "I16"),
        Spellings("int32", 9, "INT", "INT32", "I32"),
        Spellings("int64", 10, "LONG", "INT64", "I64"),
        Spellings("uint8", 11, "UBYTE", "UINT8", "U8"),
        Spellings("uint16", 12, "UINT16", "UINT16", "U16"),
        Spellings("uint32", 13, "UINT32", "UINT32", "U32"),
        Spellings("uint64", 14, "UINT64", "UINT64", "U64"),
        Spellings("float16", 3, "HALF", "FP16", "F16"),
        Spellings("bfloat16", 17, "BFLOAT16", "BF16", "BF16"),
        Spellings("float32", 5, "FLOAT", "FP32", "F32"),
        Spellings("float64", 6, "DOUBLE", "FP64", "F64"),
    )
}
DTYPES = tuple(SPELLINGS)
FLOATS = (FLOAT16, BFLOAT16, FLOAT32, FLOAT64)

_BY_NAME = Names(
    (name, dtype) for dtype, row in SPELLINGS.items() for name in (row.name, row.nd4j_name, row.triton_name)
)
_BY_ND4J_CODE = {row.nd4j_code: dtype for dtype, row in SPELLINGS.items()}
# The mark is required because "i8" is int64 to NumPy and int8 to Rust. "|" suits one-byte types alone.
_BY_NUMPY_CODE = {
    mark + dtype.str[1:]: dtype.newbyteorder(">") if mark == ">" else dtype
    for dtype in DTYPES
    for mark in ("<>=|" if dtype.itemsize == 1 else "<>=")
    if dtype != BFLOAT16
}


def name_of(dtype: DType) -> str:
    return SPELLINGS[dtype].name  # `dtype.name` is computed in Python each time, at some microseconds


def native(dtype: DType) -> DType:
    return dtype if dtype.isnative else dtype.newbyteorder("=")


def read_dtype(value: object) -> DType:
    """The dtype that a name or code stands for. A NumPy code may make it big-endian."""
    found = None
    if isinstance(value, str):
        found = _BY_NAME.get(value)
        found = _BY_NUMPY_CODE.get(value.strip()) if found is None else found
    elif type(value) in (int, float):
        found = _BY_ND4J_CODE.get(integer(value))
    if found is None:
        names = ", ".join(map(name_of, DTYPES))
        raise Refusal("invalid_dtype", f"{show(value)} is not a dtype. Use one of {names}, or a code such as '<f4'.")
    return found


DataType = Annotated[Any, PlainValidator(lambda value: native(read_dtype(value)), json_schema_input_type=str | int)]


def is_float(dtype: DType) -> bool:
    return dtype.kind == "f" or dtype == BFLOAT16


def is_half(dtype: DType) -> bool:
    return dtype.itemsize == 2 and is_float(dtype)


@cache
def finite_range(dtype: DType) -> tuple[Any, Any]:
    if dtype == BOOL:
        return 0, 1
    if is_float(dtype):
        greatest = float(ml_dtypes.finfo(dtype).max)  # type: ignore[no-untyped-call]
        return -greatest, greatest
    return np.iinfo(dtype).min, np.iinfo(dtype).max


def least(dtype: DType) -> Any:
    return -np.inf if is_float(dtype) else finite_range(dtype)[0]


def greatest(dtype: DType) -> Any:
    return np.inf if is_float(dtype) else finite_range(dtype)[1]


class Returns(NamedTuple):
    """A rule for the dtype of a result, and the words that the reference uses for it."""

    about: str
    of: Callable[[DType], DType]


def _float_result(dtype: DType) -> DType:
    return FLOAT32 if is_float(dtype) and dtype != FLOAT64 else FLOAT64


def _sum_result(dtype: DType) -> DType:
    return _float_result(dtype) if is_float(dtype) else UINT64 if dtype.kind == "u" else INT64


def unsigned(dtype: DType) -> DType:
    return np.dtype(f"u{dtype.itemsize}") if dtype.kind == "i" else dtype


AS_COUNT = Returns("int64", lambda _: INT64)
AS_BOOL = Returns("bool", lambda _: BOOL)
AS_INPUT = Returns("the input's dtype", lambda dtype: dtype)
AS_MAGNITUDE = Returns("the input's dtype, or the unsigned type of its width for a signed integer", unsigned)
AS_FLOAT = Returns("float32 for float16, bfloat16 and float32, else float64", _float_result)
AS_SUM = Returns(
    "int64 for signed integers and bool, uint64 for unsigned, float64 for float64, else float32", _sum_result
)


def raw_bytes(array: Array) -> memoryview:
    return array.reshape(-1).view(np.uint8).data
