"""Whether two units are known to differ. Nothing is converted, and a unit with a word that is not here passes."""

import math
import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from service.core.calendars import STANDARD, instants_of, is_time_units
from service.core.errors import Refusal, show
from service.labels.labelled import Labelled


class _Unit(NamedTuple):
    """A multiple of a product of powers of the SI's units."""

    scale: float = 1
    m: int = 0
    kg: int = 0
    s: int = 0
    kelvin: int = 0


_SPELLINGS = {
    "1 fraction": _Unit(),
    "% percent": _Unit(0.01),
    "K kelvin": _Unit(kelvin=1),
    "C celsius": _Unit(kelvin=1),
    "F fahrenheit": _Unit(5 / 9, kelvin=1),
    "km kilometer kilometre": _Unit(1000, m=1),
    "m meter metre": _Unit(m=1),
    "cm centimeter centimetre": _Unit(0.01, m=1),
    "mm millimeter millimetre": _Unit(0.001, m=1),
    "ft foot feet": _Unit(0.3048, m=1),
    "inch inches": _Unit(0.0254, m=1),
    "kg kilogram": _Unit(kg=1),
    "g gram": _Unit(0.001, kg=1),
    "s sec second": _Unit(s=1),
    "min minute": _Unit(60, s=1),
    "h hr hour": _Unit(3600, s=1),
    "d day": _Unit(86400, s=1),
    "month": _Unit(86400 * 365.25 / 12, s=1),
    "yr year": _Unit(86400 * 365.25, s=1),
    "kt knot": _Unit(1852 / 3600, m=1, s=-1),
    "N newton": _Unit(m=1, kg=1, s=-2),
    "Pa pascal": _Unit(m=-1, kg=1, s=-2),
    "hPa hectopascal mb mbar millibar": _Unit(100, m=-1, kg=1, s=-2),
    "kPa kilopascal": _Unit(1000, m=-1, kg=1, s=-2),
    "dbar decibar": _Unit(10_000, m=-1, kg=1, s=-2),
    "bar": _Unit(100_000, m=-1, kg=1, s=-2),
    "J joule": _Unit(m=2, kg=1, s=-2),
    "W watt": _Unit(m=2, kg=1, s=-3),
}
_UNITS = {word: unit for words, unit in _SPELLINGS.items() for word in words.split()}
_DEGREES = re.compile(r"(?:deg(?:ree)?s?|°)[ _]?([kcf])(?:elvin|elsius|ahrenheit)?\b", re.IGNORECASE)
_POWER = re.compile(r"(1|%|[A-Za-z]+)(?:\^?(-?\d))?")
_MOST_FACTORS = 6


def _named(word: str) -> _Unit | None:
    """A name may have capitals and a plural. A symbol may not: ms is no plural of m."""
    name = word.lower().removesuffix("s")
    return _UNITS.get(word) or (_UNITS.get(name) if len(name) > 2 else None)


@lru_cache(256)
def _meaning(text: str, calendar: str) -> tuple[float, ...] | None:
    """The same for every spelling: "kg m-2 s-1" and "kg/m2/s" have one scale and the same powers."""
    if is_time_units(text):
        try:
            return tuple(instants_of(np.arange(2), text, calendar).tolist())
        except Refusal:
            return None
    text = _DEGREES.sub(lambda found: found[1].upper(), text.strip()).replace("**", "^")
    above, *below = text.split("/")
    factors = [(each, 1) for each in re.split(r"[ .*]+", above.strip())] + [(each.strip(), -1) for each in below]
    if len(factors) > _MOST_FACTORS:
        return None
    total = np.zeros(len(_Unit._fields))
    for factor, sign in factors:
        if not ((found := _POWER.fullmatch(factor)) and (unit := _named(found[1]))):
            return None
        total += sign * int(found[2] or 1) * np.array([math.log(unit.scale), *unit[1:]])
    is_celsius = text.lower() in ("c", "celsius")  # Its zero counts only here: degC/day is K/day.
    return (*total.round(9).tolist(), is_celsius)


def are_unlike(a: str | None, b: str | None, calendar: str | None = None) -> bool:
    if not a or not b or a == b:
        return False
    one, other = (_meaning(each, calendar or STANDARD) for each in (a, b))
    return one is not None and other is not None and one != other


def check_alike(name: str, inputs: Sequence[Labelled]) -> None:
    """The inputs of the op with this name that have to be in one unit."""
    stated = {x.labels.units: x.labels.calendar for x in inputs if x.labels.units}
    if len(stated) < 2:
        return
    known = [units for units, calendar in stated.items() if _meaning(units, calendar or STANDARD)]
    for units in known[1:]:
        if are_unlike(known[0], units, stated[units]):
            fault = f"{name} needs its inputs in one unit, but one is in {show(known[0])} and another in {show(units)}."
            mend = "Convert one first, as in (x - 273.15) or (x / 100). To take its numbers as they are, write (x * 1)."
            raise Refusal("unit_mismatch", f"{fault} {mend}", "inputs")
