"""How a survey reads an array, going by its description and by `decode`."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from service.core.dtypes import DTYPES, name_of
from service.storage.listing import Listed
from service.storage.times import is_numpy_time

_OUR_DTYPES = set(map(name_of, DTYPES))


def dtype_as_read(description: Mapping[str, Any], decode: bool | None) -> str:
    dtype: str = description["dtype"]
    if decode:
        return str(description.get("decodedDtype", dtype))
    stored: str = description.get("storedDtype", dtype)
    if decode is False and "decodedDtype" in description:
        return stored if stored in _OUR_DTYPES else "int64" if is_numpy_time(stored) else dtype
    return dtype


class Reading(NamedTuple):
    """An input of `stats` or `diff`.

    Integers with missing values are read as they are stored, and the expressions leave those out. Decoding would make
    floats of them, which cannot hold every int64.
    """

    name: str
    decode: bool | None
    dtype: str  # that the expressions see
    missing: Mapping[str, Any]  # the description's `missingIntegers`, if the expressions have to mind them

    @classmethod
    def of(cls, array: Listed, decode: bool | None) -> "Reading":
        missing = {} if decode is False else array.entry.get("missingIntegers", {})
        decode = False if missing else decode
        return cls(array.name, decode, dtype_as_read(array.entry, decode), missing)

    @property
    def is_float(self) -> bool:
        return "float" in self.dtype

    def as_floats(self) -> "Reading":
        """With NaNs for its missing values. An integer that this would round is refused."""
        return Reading(self.name, True, "float64", {}) if self.missing else self

    @property
    def condition(self) -> str:
        """The argument with which a reduction takes only finite values that are not missing."""
        terms = [f"not_equals:{int(value)}" for value in self.missing.get("values", ())]
        for key, mode in ("below", "greater_than_or_equal"), ("above", "less_than_or_equal"):
            if key in self.missing:
                terms.append(f"{mode}:{int(self.missing[key])}")
        return f"condition={ {'and': terms} }" if terms else "condition='is_finite'"

    def is_missing(self, x: str) -> str:
        """An expression for where the input of this name has no value."""
        tests = [f"({x} == {int(value)})" for value in self.missing.get("values", ())]
        for key, sign in ("below", "<"), ("above", ">"):
            if key in self.missing:
                tests.append(f"({x} {sign} {int(self.missing[key])})")
        return " | ".join(tests) or f"isnan({x})"
