"""The CF conventions for missing and packed values, as netCDF4-python applies them."""

import base64
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from service.core.dtypes import BOOL, FLOAT32, FLOAT64, Array, DType, greatest, is_float, least, name_of, unsigned
from service.core.errors import Refusal, show
from service.storage.arrays import Converted, StoredArray
from service.storage.stores.store import unreadable

MARKS = ("_FillValue", "missing_value")
BOUNDS = ("valid_range", "valid_min", "valid_max")
PACKING = ("scale_factor", "add_offset")
MOST_MARKS = 64

_LENGTHS = {"missing_value": range(1, MOST_MARKS + 1), "valid_range": (2,)}
_NETCDF_FILLS = {"i1": 1 - 2**7, "i2": 1 - 2**15, "i4": 1 - 2**31, "i8": 2 - 2**63, "f4": 15 * 2.0**119}
_NETCDF_FILLS |= {"u1": 2**8 - 1, "u2": 2**16 - 1, "u4": 2**32 - 1, "u8": 2**64 - 2, "f8": 15 * 2.0**119}


def unwritten_in_netcdf(dtype: DType) -> Any:
    return _NETCDF_FILLS.get(dtype.str[1:], 0)


def netcdf_fill(dtype: DType, attributes: dict[str, Any]) -> Any:
    """The default fill value, if it is to count as missing."""
    counts = dtype.itemsize > 1 and (is_float(dtype) or any(name in attributes for name in PACKING))
    return _NETCDF_FILLS.get(dtype.str[1:]) if counts else None


@dataclass(frozen=True)
class Decoding:
    """How stored values become the ones that they stand for."""

    stored: DType  # unsigned, if an attribute says so
    dtype: DType
    missing: tuple[Any, ...]
    low: Any
    high: Any
    scale: Any
    offset: Any

    def __call__(self, block: Array, result: Array) -> None:
        block = block.view(self.stored)
        tests = [block == value for value in self.missing]
        tests += [beyond(block, at) for beyond, at in ((np.less, self.low), (np.greater, self.high)) if at is not None]
        result[...] = block
        if self.scale != 1:
            result *= self.scale
        if self.offset != 0:
            result += self.offset
        for is_missing in tests:
            np.copyto(result, self.dtype.type(np.nan), where=is_missing)


def _given(array: StoredArray) -> dict[str, Any]:
    """The attributes that bear on decoding. A mark of NaN changes nothing."""
    found = {"_FillValue": array.implied_fill, **(array.attributes or {})}
    given = {name: found[name] for name in (*MARKS, *BOUNDS, *PACKING) if found.get(name) is not None}
    if array.spec.dtype.kind == "i" and str(found.get("_Unsigned")).lower() in ("true", "1"):
        given["_Unsigned"] = True
    for name in MARKS:
        with suppress(Refusal):
            if name in given and np.isnan(_numbers(array, name, given[name])).all():
                del given[name]
    return {} if array.spec.dtype == BOOL else given


def _numbers(array: StoredArray, name: str, value: Any) -> Array:
    with suppress(ValueError, OverflowError, TypeError):
        if isinstance(value, str) and value.endswith("="):  # as xarray writes a float `_FillValue` in Zarr 3
            value = np.frombuffer(base64.b64decode(value, validate=True), "<f8")
        numbers = np.asarray(value).reshape(-1)
        numbers = numbers.astype(FLOAT64) if numbers.dtype.kind in "UO" else numbers  # some write a number as text
        if len(numbers) in _LENGTHS.get(name, (1,)):
            return numbers
    expected = "two numbers" if name == "valid_range" else "a number"
    given = show(value if isinstance(value, str) else [])
    raise unreadable(array.name, f"Its {name} is {given}, and not {expected}. Set decode to false for stored values.")


def _as_stored(numbers: Array, declared: DType, stored: DType) -> Iterator[Any]:
    """Each as the array would hold it. If an integer dtype cannot hold them all, there are none."""
    if is_float(stored):
        with np.errstate(over="ignore"):
            yield from numbers.astype(stored)
    elif all(least(declared) <= each <= greatest(stored) and each == int(each) for each in numbers.tolist()):
        for each in map(int, numbers.tolist()):
            yield declared.type(each).view(stored) if each < 0 else stored.type(each)


def _result_dtype(stored: DType, packing: list[Array], has_marks: bool) -> DType:
    if not (is_float(stored) or packing or has_marks):
        return stored
    least_bytes = stored.itemsize if is_float(stored) else 4 if stored.itemsize <= 2 else 8
    width = max([least_bytes, *(each.itemsize for each in packing)])
    return stored if is_float(stored) and width == stored.itemsize else FLOAT32 if width == 4 else FLOAT64


def decoding_of(array: StoredArray) -> Decoding | None:
    """None if it would change nothing."""
    if not (given := _given(array)):
        return None
    declared = array.spec.dtype
    stored = unsigned(declared) if given.pop("_Unsigned", False) else declared
    numbers = {name: _numbers(array, name, value) for name, value in given.items()}
    held = {name: list(_as_stored(numbers[name], declared, stored)) for name in (*MARKS, *BOUNDS) if name in numbers}
    low, high = held.get("valid_range") or [(held.get(name) or [None])[0] for name in ("valid_min", "valid_max")]
    dtype = _result_dtype(stored, [numbers[name] for name in PACKING if name in numbers], bool(held))
    scale, offset = (dtype.type(numbers.get(name, [neutral])[0]) for name, neutral in zip(PACKING, (1, 0), strict=True))
    missing = tuple(dict.fromkeys(each for name in MARKS for each in held.get(name, ())))
    return Decoding(stored, dtype, missing, low, high, scale, offset)


@contextmanager
def readable(
    opening: AbstractContextManager[StoredArray], decode: bool | None, warn: Callable[[str], None]
) -> Iterator[StoredArray]:
    """An array that is ready to give its values, decoded or not."""
    with opening as stored:
        array = _as_asked(stored, decode, warn)
        array.prepare()
        yield array


def _as_asked(array: StoredArray, decode: bool | None, warn: Callable[[str], None]) -> StoredArray:
    """With no word on it, the format decides, and values that are left undecoded get a warning."""
    if decode or (decode is None and array.decodes_by_default):
        return Converted(array, decoding.dtype, decoding) if (decoding := decoding_of(array)) else array
    if decode is None and (given := _given(array)):
        warn(f"{show(array.name)} is read as stored, without these attributes: {', '.join(given)}.")
    return array


def described(array: StoredArray) -> dict[str, Any]:
    """With the dtype that it has by default."""
    found = array.describe()
    with suppress(*([] if array.decodes_by_default else [Refusal])):
        if decoding := decoding_of(array):
            found["decodedDtype"] = name_of(decoding.dtype)
            if array.decodes_by_default and decoding.dtype != array.spec.dtype:
                found["dtype"], found["storedDtype"] = found["decodedDtype"], found["dtype"]
    return found
