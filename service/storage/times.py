"""The units of an array of times, from a NumPy dtype's name or from CF attributes."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

NOT_A_TIME = -(2**63)  # NumPy's NaT, which xarray also writes among int64 times

_SPELLINGS = {
    "D": "d|days?",
    "h": "h|hrs?|hours?",
    "m": "mins?|minutes?",
    "s": "s|secs?|seconds?",
    "ms": "ms|msecs?|milliseconds?",
    "us": "us|usecs?|microseconds?",
    "ns": "ns|nsecs?|nanoseconds?",
}
_CALENDARS = {"gregorian": "standard", "365_day": "noleap", "366_day": "all_leap"}
_GREGORIAN_FROM = (1582, 10, 15)  # before this, the standard calendar is the Julian one

_NUMPY = re.compile(r"(datetime|timedelta)64(?:\[(.*)\])?")
_CF = re.compile(r"(?P<step>\w+)(?: +since +(?P<epoch>.+))?")
_EPOCH = re.compile(r"(-?\d+)-(\d+)-(\d+)(?:[ T]+(\d+)(?::(\d+)(?::(\d+(?:\.\d*)?))?)?)? *(?:Z|UTC|\+00?(?::?00)?)?")


class TimeUnits(NamedTuple):
    """The same units are equal, however they were spelled."""

    step: str  # as NumPy names it
    epoch: tuple[float, ...] | str | None = None  # from the year to the second, or as written. A duration has none.
    calendar: str | None = None


def is_numpy_time(dtype_name: str | None) -> bool:
    return bool(_NUMPY.fullmatch(dtype_name or ""))


def time_units(stored_dtype: str | None, attributes: Mapping[str, Any]) -> TimeUnits | None:
    """None for an array that does not hold times."""
    if found := _NUMPY.fullmatch(stored_dtype or ""):
        kind, step = found.groups("")
        return TimeUnits(step, (1970, 1, 1, 0, 0, 0), "standard") if kind == "datetime" else TimeUnits(step)
    if not (found := _CF.fullmatch(str(attributes.get("units", "")).strip())):
        return None
    # The case of a symbol matters: S is siemens.
    word = found["step"].lower() if len(found["step"]) > 2 else found["step"]
    known = next((step for step, pattern in _SPELLINGS.items() if re.fullmatch(pattern, word)), None)
    if not found["epoch"]:
        return TimeUnits(known) if known else None
    epoch = _epoch(found["epoch"])
    return TimeUnits(known or word, epoch, _calendar(attributes, epoch))


def _epoch(text: str) -> tuple[float, ...] | str:
    found = _EPOCH.fullmatch(text)
    return tuple(map(float, found.groups("0"))) if found else text


def _calendar(attributes: Mapping[str, Any], epoch: tuple[float, ...] | str) -> str:
    name = str(attributes.get("calendar", "standard")).lower()
    if name == "proleptic_gregorian" and isinstance(epoch, tuple) and epoch >= _GREGORIAN_FROM:
        return "standard"  # both count from the same instant
    return _CALENDARS.get(name, name)
