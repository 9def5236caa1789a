"""The CF conventions for missing and packed values, mostly as netCDF4-python applies them.

`decode` may be true, false or absent. Absent is like true, but it does not guess. NetCDF's default fill and NaT
are missing only by custom, so integers do not become floats for their sake: a read that meets one there is refused.
So is a read that meets a Zarr v2 `fill_value` of 0.
"""

import base64
import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any, NamedTuple

import numpy as np

from service.core.dtypes import (
    BOOL,
    FLOAT32,
    FLOAT64,
    INT64,
    Array,
    DType,
    greatest,
    is_float,
    least,
    name_of,
    unsigned,
)
from service.core.errors import Refusal, show
from service.runtime.requester import requester
from service.storage.arrays import Composite, Converted, Quantization, StoredArray
from service.storage.decoding import HOW_TO_READ_AS_STORED, Decoding, Doubt, Missing
from service.storage.quantized import Dequantized
from service.storage.stores.store import unreadable
from service.storage.times import NOT_A_TIME, is_numpy_time, time_units

MARKS = ("_FillValue", "missing_value")
BOUNDS = ("valid_range", "valid_min", "valid_max")
PACKING = ("scale_factor", "add_offset")
MOST_MARKS = 64

_NETCDF_FILLS = {"i1": 1 - 2**7, "i2": 1 - 2**15, "i4": 1 - 2**31, "i8": 2 - 2**63, "f4": 15 * 2.0**119}
_NETCDF_FILLS |= {"u1": 2**8 - 1, "u2": 2**16 - 1, "u4": 2**32 - 1, "u8": 2**64 - 2, "f8": 15 * 2.0**119}

# Some programs write this for every array, and others only if 0 is the `_FillValue`.
_ZERO_FILL = Doubt(0, "its Zarr fill_value, and may or may not stand for a missing value")


class DefaultFill(NamedTuple):
    """What NetCDF leaves where nothing was written. The file does not declare it."""

    value: Any


def unwritten_in_netcdf(dtype: DType) -> Any:
    return _NETCDF_FILLS.get(dtype.str[1:], 0)


def netcdf_fill(dtype: DType, attributes: dict[str, Any]) -> DefaultFill | None:
    """Bytes have too few values to spare one."""
    value = _NETCDF_FILLS.get(dtype.str[1:])
    return DefaultFill(value) if value and dtype.itemsize > 1 else None


def _is_made_unsigned(dtype: DType, attributes: dict[str, Any]) -> bool:
    return dtype.kind == "i" and str(attributes.get("_Unsigned")).lower() in ("true", "1")


def _as_numbers(value: Any) -> Array:
    """Empty for anything else."""
    with suppress(ValueError, OverflowError, TypeError):
        if isinstance(value, str) and value.endswith("="):  # as xarray writes a float `_FillValue` in Zarr 3
            value = np.frombuffer(base64.b64decode(value, validate=True), "<f8")
        numbers = np.asarray(value).reshape(-1)
        return numbers.astype(FLOAT64) if numbers.dtype.kind in "SUO" else numbers  # some write a number as text
    return np.empty(0)


def _declared(name: str, attributes: dict[str, Any]) -> dict[str, Array]:
    """The attributes that bear on decoding. A mark such as "N/A" can match nothing, and is left out."""
    found: dict[str, Array] = {}
    for key in (*MARKS, *BOUNDS, *PACKING):
        if (value := attributes.get(key)) is None:
            continue
        numbers = _as_numbers(value)
        if key == "valid_range":
            found |= {key: numbers} if len(numbers) == 2 else {}
        elif 1 <= len(numbers) <= (MOST_MARKS if key == "missing_value" else 1):
            found[key] = numbers
        elif len(numbers) or key in PACKING:
            given = show(value if isinstance(value, str) else [])
            raise unreadable(name, f"Its {key} is {given}, and not a number. {HOW_TO_READ_AS_STORED}")
    return found


def _as_stored(numbers: Array, declared: DType, stored: DType) -> list[Any]:
    """Each as it is compared with the array. If an integer dtype cannot hold them all, there are none."""
    if is_float(stored):
        with np.errstate(over="ignore"):
            return [each if _was_rounded(each, stored) else each.astype(stored) for each in numbers]
    if all(least(declared) <= each <= greatest(stored) and each == int(each) for each in numbers.tolist()):
        return [declared.type(each).view(stored) if each < 0 else stored.type(each) for each in map(int, numbers)]
    return []


def _was_rounded(number: Any, stored: DType) -> bool:
    """Whether a narrower float only comes near the number that was meant, as a float32 does for -9999.9."""
    is_narrower = isinstance(number, np.floating) and number.itemsize < stored.itemsize
    return is_narrower and float(str(number)) != float(number)


def _bounds(numbers: dict[str, Array], declared: DType, stored: DType) -> list[Any]:
    """The least and the greatest valid stored value, or None."""
    packing = [numbers[key].dtype for key in PACKING if key in numbers]
    unpacked_dtype = np.result_type(*packing) if packing and not is_float(stored) else None

    def is_unpacked(key: str) -> bool:
        """netCDF-Java's rule. CF asks for packed units, but well-known archives give the others."""
        dtype = numbers[key].dtype
        return unpacked_dtype is not None and dtype.kind == "f" and dtype.name == unpacked_dtype.name

    low = high = None
    for key, sides in ("valid_min", (-1,)), ("valid_max", (1,)), ("valid_range", (-1, 1)):  # the last that can, counts
        if key not in numbers:
            continue
        if is_unpacked(key):
            ends = [_packed(bound, side, numbers) for bound, side in zip(numbers[key], sides, strict=True)]
        else:
            ends = list(zip(_as_stored(numbers[key], declared, stored), sides, strict=False))
        for bound, side in ends:
            low, high = (bound, high) if side < 0 else (low, bound)
    return [low, high]


def _packed(bound: Any, side: int, numbers: dict[str, Array]) -> tuple[int | None, int]:
    """A lower (-1) or upper (1) bound, in packed units. A negative scale turns one into the other."""
    scale, offset = map(float, _packing(numbers))
    if not scale or not math.isfinite(exact := (float(bound) - offset) / scale):
        return None, side
    # The attributes are rounded, which must not push out a value that lies on the bound.
    slack = min(4 * float(np.finfo(bound.dtype).eps) * (abs(float(bound)) + abs(offset)) / abs(scale), 0.5)
    return (math.floor(exact + slack), 1) if side * scale > 0 else (math.ceil(exact - slack), -1)


def _packing(numbers: dict[str, Array]) -> tuple[Any, Any]:
    return numbers.get("scale_factor", [1])[0], numbers.get("add_offset", [0])[0]


def _float_dtype(stored: DType, numbers: dict[str, Array]) -> DType:
    least_bytes = stored.itemsize if is_float(stored) else 4 if stored.itemsize <= 2 else 8
    width = max([least_bytes, *(numbers[key].itemsize for key in PACKING if key in numbers)])
    return stored if is_float(stored) and width == stored.itemsize else FLOAT32 if width == 4 else FLOAT64


def _customary(array: StoredArray, numbers: dict[str, Array], stored: DType) -> list[Doubt]:
    """Values that stand for a missing one by custom alone."""
    found = []
    if isinstance(array.implied_fill, DefaultFill) and "_FillValue" not in numbers:
        fill = array.spec.dtype.type(array.implied_fill.value).view(stored)
        found.append(Doubt(fill, "what NetCDF leaves where nothing was written"))
    if stored == INT64 and time_units(array.stored_dtype, array.attributes or {}):
        found.append(Doubt(NOT_A_TIME, "NaT, a missing time"))
    return found


def _missing(numbers: dict[str, Array], others: list[Doubt], declared: DType, stored: DType) -> Missing:
    marks = [each for key in MARKS if key in numbers for each in _as_stored(numbers[key], declared, stored)]
    marks += [stored.type(each.value) for each in others]
    values = dict.fromkeys(each for each in marks if not np.isnan(each))  # a NaN is one already
    return Missing(tuple(values), *_bounds(numbers, declared, stored))


def decoding_of(array: StoredArray, *, is_asked_for: bool) -> Decoding | None:
    """None if the file says nothing about the array's values."""
    declared, attributes, fill = array.spec.dtype, dict(array.attributes or {}), array.implied_fill
    if declared == BOOL or not (attributes or array.stored_dtype or fill is not None):
        return None
    stored = unsigned(declared) if _is_made_unsigned(declared, attributes) else declared
    doubts = []
    is_default = isinstance(fill, DefaultFill | None) or (is_numpy_time(array.stored_dtype) and fill == NOT_A_TIME)
    if not is_default and "_FillValue" not in attributes:
        if fill == 0 and not is_asked_for:
            doubts.append(_ZERO_FILL)
        else:
            attributes["_FillValue"] = fill
    numbers = _declared(array.name, attributes)
    if not is_float(stored):
        numbers = {key: each for key, each in numbers.items() if key in PACKING or not np.isnan(each).all()}

    customary = _customary(array, numbers, stored)
    gives_floats = bool(is_float(stored) or numbers or (customary and is_asked_for))
    if not gives_floats:
        doubts, customary = doubts + customary, []
    # Floats may hold NaNs from a failed computation. Those must show, unless the file or the user says otherwise.
    only_gaps_are_nan = is_asked_for or not is_float(stored)
    has_missing_values = bool(numbers.keys() - PACKING or (customary and only_gaps_are_nan))

    dtype = _float_dtype(stored, numbers) if gives_floats else stored
    scale, offset = map(dtype.type, _packing(numbers))
    missing = _missing(numbers, customary, declared, stored)
    return Decoding(array.name, stored, dtype, missing, scale, offset, tuple(doubts), has_missing_values)


@contextmanager
def readable(
    opening: AbstractContextManager[StoredArray],
    decode: bool | None,
    *,
    with_coordinates: bool = True,
    retain: bool = False,
) -> Iterator[StoredArray]:
    """An array that is ready to give its values, decoded or not."""
    with opening as stored:
        if with_coordinates:
            stored.read_coordinates()
        requester().reserve(stored.labels.nbytes)
        array = decoded(stored, decode)
        array.prepare()
        if retain:
            array.retain()
        yield array


def decoded(array: StoredArray, decode: bool | None) -> StoredArray:
    if isinstance(array, Composite):
        return array.decoded(decode)
    return _as_it_is(array) if decode is False else _decoded(array, is_asked_for=bool(decode))


def _as_it_is(array: StoredArray) -> StoredArray:
    """Its units are those of the decoded values, which packed ones are not in."""
    with suppress(Refusal):
        decoding = decoding_of(array, is_asked_for=False)
        if not (array.quantization or (decoding and (decoding.is_packed or decoding.stored != array.spec.dtype))):
            return array
    array.labels = array.labels._replace(units=None, calendar=None)
    return array


def _decoded(array: StoredArray, *, is_asked_for: bool) -> StoredArray:
    if isinstance(array.quantization, Refusal):
        raise array.quantization
    if array.quantization:
        return Dequantized(array, array.quantization, is_asked_for=is_asked_for)
    if not (decoding := decoding_of(array, is_asked_for=is_asked_for)):
        return array
    result = array if decoding.leaves_alone(array.spec.dtype) else Converted(array, decoding.dtype, decoding)
    result.has_missing_values |= decoding.has_missing_values
    return result


def described(array: StoredArray, *, with_extents: bool = True) -> dict[str, Any]:
    """As it is read by default. One that cannot be decoded can still be read as it is stored, and is described so."""
    if with_extents and not array.find_extents:
        array.read_coordinates()
    found = array.describe()
    if isinstance(array.quantization, Quantization):
        return _read_as(FLOAT32, found) | {"decodedDtype": name_of(FLOAT32)}
    with suppress(Refusal):
        usual = decoding_of(array, is_asked_for=False)
        asked_for = decoding_of(array, is_asked_for=True)
        if not (usual and asked_for):
            return found
        if usual.dtype != array.spec.dtype:
            found = _read_as(usual.dtype, found)
        if not asked_for.leaves_alone(array.spec.dtype):
            found["decodedDtype"] = name_of(asked_for.dtype)
        if usual.has_missing_values:
            found["hasMissingValues"] = True
        if missing := _missing_integers(array, usual, asked_for):
            found["missingIntegers"] = missing
    return found


def _read_as(dtype: DType, description: dict[str, Any]) -> dict[str, Any]:
    return description | {"dtype": name_of(dtype), "storedDtype": description.get("storedDtype", description["dtype"])}


def _missing_integers(array: StoredArray, usual: Decoding, asked_for: Decoding) -> dict[str, Any]:
    """Which stored integers are missing, if decoding does nothing else. With these, exact work needs no floats."""
    if array.spec.dtype.kind not in "iu" or asked_for.stored != array.spec.dtype:
        return {}
    if asked_for.is_packed or _ZERO_FILL in usual.doubts:
        return {}
    missing = asked_for.missing
    found: dict[str, Any] = {"values": list(map(int, missing.values))} if missing.values else {}
    bounds = {"below": missing.below, "above": missing.above}
    return found | {key: int(bound) for key, bound in bounds.items() if bound is not None}
