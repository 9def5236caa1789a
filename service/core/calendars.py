"""Times in the CF calendars. An instant is a count of microseconds since 1970-01-01, in a calendar that is known.

cftime decides which date a day is. It is imported when it is first needed, as most work has no times.
"""

import re
from datetime import timedelta
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from service.core.dtypes import INT64, Array
from service.core.errors import Refusal, either, show

SECOND = 10**6
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR

STANDARD = "standard"
CALENDARS = (STANDARD, "proleptic_gregorian", "julian", "noleap", "all_leap", "360_day")

_OTHER_NAMES = {"gregorian": STANDARD, "365_day": "noleap", "366_day": "all_leap"}
_DAYS = "days since 1970-01-01"
_MICROSECOND = timedelta(microseconds=1)
FURTHEST = 2**62  # about 146,000 years, so that the difference of two instants fits too

_ISO_8601 = re.compile(
    r"""(?P<year>-?\d{4,5}) (?:-(?P<month>\d\d?) (?:-(?P<day>\d\d?)
    (?:[T\ ](?P<hour>\d\d?) (?::(?P<minute>\d\d) (?::(?P<second>\d\d) (?:\.(?P<fraction>\d{1,9}))? )? )?
    (?:Z|(?P<zone>[+-](?:[01]\d|2[0-3])(?::?[0-5]\d)?))? )? )? )?""",
    re.VERBOSE | re.ASCII,
)
# cftime passes over what it does not understand in an epoch, such as an hour by itself or the zone -6:00.
_CF_UNITS = re.compile(
    r"""(?P<step>\w+) \s+ since \s+ (?P<date>[+-]?\d{1,6}-\d\d?-\d\d?)
    (?:(?:T|\s+) (?P<hour>\d\d?) (?::(?P<minute>\d\d?) (?::(?P<second>\d\d?(?:\.\d*)?))? )? )?
    \s* (?:Z|UTC|GMT)? (?:(?P<sign>[+-]|(?<=\s)) (?P<zone_hour>\d\d?) (?::?(?P<zone_minute>\d\d))? )?""",
    re.VERBOSE | re.ASCII | re.IGNORECASE,
)
_CLOCK_ENDS = {"hour": 25, "minute": 60, "second": 61, "zone_hour": 24, "zone_minute": 60}  # 24:00 and :60 do occur
_NANOSECONDS = ("nanoseconds", "nanosecond", "ns")
_LENGTHS = {"day": DAY, "hour": HOUR, "minute": MINUTE, "second": SECOND}


class Period(NamedTuple):
    """The instants that a date such as 2020-03 stands for."""

    start: int
    end: int  # the first that is not in it


class Dates(NamedTuple):
    """Each field has an element for each instant."""

    year: Array
    month: Array
    day: Array
    dayofyear: Array


def read_calendar(name: str) -> str:
    plain = name.strip().lower()
    if (calendar := _OTHER_NAMES.get(plain, plain)) not in CALENDARS:
        raise Refusal("invalid_field", f"The calendar is {show(name)}, but must be {either(CALENDARS)}.")
    return calendar


def _instant_of(date: Any) -> int:
    import cftime  # noqa: PLC0415

    epoch = cftime.datetime(1970, 1, 1, calendar=date.calendar, has_year_zero=date.has_year_zero)
    return int((date - epoch) // _MICROSECOND)


def _midnight(year: int, month: int, day: int, calendar: str) -> int:
    import cftime  # noqa: PLC0415

    if year < 1 and calendar in (STANDARD, "julian"):  # of which cftime would only warn
        raise ValueError("it starts at the year 1")
    return _instant_of(cftime.datetime(year, month, day, calendar=calendar))


def is_time_units(units: str) -> bool:
    """Whether they are written as such. They may still name no dates."""
    return units.lower().split()[1:2] == ["since"]


@lru_cache(64)  # the files of a series mostly share theirs
def _epoch_and_step(units: str, calendar: str) -> tuple[int, int]:
    import cftime  # noqa: PLC0415

    if not (found := _CF_UNITS.fullmatch(units.strip())):
        raise ValueError("they must be written as 'days since 1850-01-01 00:00' is")
    midnight, one_later = map(_instant_of, cftime.num2date([0, 1], f"{found['step']} since {found['date']}", calendar))
    fields = found.groupdict("0")
    if any(float(fields[name]) >= end for name, end in _CLOCK_ENDS.items()):
        raise ValueError("there is no such time of day, or no such zone")
    clock = int(fields["hour"]) * HOUR + int(fields["minute"]) * MINUTE + round(float(fields["second"]) * SECOND)
    ahead = int(fields["zone_hour"]) * HOUR + int(fields["zone_minute"]) * MINUTE
    return midnight + clock + (ahead if fields["sign"] == "-" else -ahead), one_later - midnight


def instants_of(numbers: Array, units: str, calendar: str) -> Array:
    """From CF's way to write times, such as "days since 1850-01-01"."""
    word, _, rest = units.strip().partition(" ")
    if word.lower() in _NANOSECONDS:  # which xarray writes, and cftime does not know
        numbers = numbers / 1000 if numbers.dtype.kind == "f" else numbers.astype(INT64) // 1000
        units = f"microseconds {rest}"
    try:
        epoch, step = _epoch_and_step(units, calendar)
    except (ValueError, TypeError, OverflowError) as error:
        raise Refusal("invalid_data", f"{show(units)} are no times in the {calendar} calendar: {error}.") from None
    exact = numbers.astype(np.float64)
    if not (np.abs(exact) * step + abs(epoch) < FURTHEST).all():
        raise Refusal("invalid_data", f"One of the times in {show(units)} is missing, or is over 100,000 years away.")
    if numbers.dtype.kind != "f":
        return np.asarray(epoch + numbers.astype(INT64) * step)
    whole = np.floor(exact)
    instants = epoch + whole.astype(INT64) * step + np.rint((exact - whole) * step).astype(INT64)
    roundings = 8 if numbers.itemsize == 8 else 1  # a float64 was often worked out in a few steps, and can spare them
    return _as_meant(instants, error=roundings * np.spacing(np.abs(numbers)).astype(np.float64) * step)


def _as_meant(instants: Array, error: Array) -> Array:
    """A float cannot hold most times, so midnight may come out as 23:59:59.999998 of the day before."""
    result = instants
    for unit in (1000, SECOND, MINUTE, HOUR):
        rounded = (instants + unit // 2) // unit * unit
        result = np.where(np.abs(rounded - instants) <= error / 2 + 1, rounded, result)
    return result


def dates_of(instants: Array, calendar: str) -> Dates:
    import cftime  # noqa: PLC0415

    days, day_of_each = np.unique(instants // DAY, return_inverse=True)
    dates = cftime.num2date(days, _DAYS, calendar) if len(days) else []
    table = np.array([(date.year, date.month, date.day, date.dayofyr) for date in dates], INT64).reshape(-1, 4)
    return Dates(*table[day_of_each].T)


def month_starts(instants: Array, calendar: str) -> Array:
    """The instant at which each one's month began."""
    dates = dates_of(instants, calendar)
    starts: Array = (instants // DAY - dates.day + 1) * DAY
    if calendar == STANDARD:  # its October of 1582 has no 5th to 14th
        starts[(dates.year == 1582) & (dates.month == 10)] = _midnight(1582, 10, 1, calendar)
    return starts


def as_text(instants: Array, calendar: str) -> list[str]:
    """In ISO 8601, to the second. They all have microseconds if one needs them."""
    dates = dates_of(instants, calendar)
    unit: Any = "us" if (instants % SECOND).any() else "s"
    clocks = np.datetime_as_string((instants % DAY).astype("datetime64[us]"), unit=unit)
    rows = zip(dates.year.tolist(), dates.month.tolist(), dates.day.tolist(), clocks.tolist(), strict=True)
    return [f"{'-' * (year < 0)}{abs(year):04}-{month:02}-{day:02}{clock[10:]}" for year, month, day, clock in rows]


def is_date(text: str) -> bool:
    """Whether it is written as one. A year by itself may as well be a name, such as a station's."""
    found = _ISO_8601.fullmatch(text.strip())
    return bool(found and found["month"])


def period_of(text: str, calendar: str) -> Period:
    """A date stands for all of its last field: 2020 for a year, and 2020-03-01T06 for an hour."""
    if not (found := _ISO_8601.fullmatch(text.strip())):
        raise Refusal("invalid_data", f"{show(text)} is no date. Write one as 2020, 2020-03 or 2020-03-01T06:00.")
    try:
        return _period(found.groupdict(), calendar)
    except ValueError:
        raise Refusal("invalid_data", f"The {calendar} calendar has no {show(text)}.") from None


def _period(fields: dict[str, str | None], calendar: str) -> Period:
    given = {name: int(text) for name, text in fields.items() if text and name not in ("fraction", "zone")}
    year = given["year"]
    month = given.get("month", 1)
    start = _midnight(year, month, given.get("day", 1), calendar)
    if "month" not in given:
        return Period(start, _midnight(year + 1, 1, 1, calendar))
    if "day" not in given:
        return Period(start, _midnight(year + month // 12, month % 12 + 1, 1, calendar))

    if given.get("hour", 0) > 23 or given.get("minute", 0) > 59 or given.get("second", 0) > 59:
        raise ValueError("no such time of day")
    start += sum(given.get(name, 0) * _LENGTHS[name] for name in ("hour", "minute", "second"))
    length = min(length for name, length in _LENGTHS.items() if name in given)
    if digits := (fields["fraction"] or "")[:6]:
        length = 10 ** (6 - len(digits))
        start += int(digits) * length
    if zone := fields["zone"]:
        ahead = int(zone[1:3]) * HOUR + int(zone[3:].lstrip(":") or 0) * MINUTE
        start -= ahead if zone[0] == "+" else -ahead
    return Period(start, start + length)
