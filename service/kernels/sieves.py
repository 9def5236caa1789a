"""Which elements take part, in a form that a compiled loop tests with one comparison and no mask.

Put the bit patterns of float32 on a ring, in the order of their values: -inf, ..., -0.0, 0.0, ..., inf, and then the
NaNs, which lead back to -inf. Most conditions hold on one arc of it. `x > 2` is the arc from just past 2 to inf, and
`x != 0` is all but the two zeros. `abs(x) > 2` is an arc too, once the sign is dropped.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from service.core.dtypes import FLOAT32, FLOAT64, Array, DType
from service.kernels.conditions import Comparison, Condition, Junction
from service.kernels.numeric import convert, working

_EVERY_BIT, _MAGNITUDE = 2**32 - 1, 2**31 - 1


def _flipped(bits: Array) -> Array:
    """From int32 bit patterns to places on the ring, and back."""
    return np.asarray(bits ^ ((bits >> 31) & _MAGNITUDE))


class Sieve(NamedTuple):
    """An arc of the ring. Its numbers are unsigned, and wrap."""

    counted: int  # the bits of an element that are looked at
    start: int
    reach: int  # how far past the start it ends
    is_conditional: bool = True  # whether it stands for more than leaving NaNs out

    def passes(self, x: Array) -> Array:
        bits = (x.astype(FLOAT32).view(np.uint32) & self.counted).view(np.int32)
        return np.asarray(_flipped(bits).view(np.uint32) - self.start <= self.reach)


EVERYTHING = Sieve(_EVERY_BIT, 0, _EVERY_BIT, is_conditional=False)
NUMBERS = Sieve(_MAGNITUDE, 0, 0x7F800000, is_conditional=False)
NON_ZEROS = Sieve(_MAGNITUDE, 1, _MAGNITUDE - 1)


def _comparisons(condition: Condition) -> Iterator[Comparison]:
    if isinstance(condition, Comparison):
        yield condition
    else:
        for term in condition.terms if isinstance(condition, Junction) else (condition.term,):
            yield from _comparisons(term)


def _places_to_try(comparisons: list[Comparison], dtype: DType) -> Array:
    """In order. Between two of them, no comparison changes its answer."""
    values = np.array([0, np.inf, *(float(each.bound_for(dtype)) for each in comparisons)], FLOAT64)
    sizes = np.concatenate([values.astype(FLOAT32), working(convert(values, dtype)).astype(FLOAT32)])
    places = _flipped(np.concatenate([sizes, -sizes]).view(np.int32))
    return np.unique(np.concatenate([places - 1, places, places + 1, [_MAGNITUDE]], dtype=np.int32))


def _arc(counted: int, places: Array, holds: Array) -> Sieve | None:
    starts, ends = places[holds & ~np.roll(holds, 1)], places[holds & ~np.roll(holds, -1)]
    if len(starts) != 1:
        return None
    return Sieve(counted, int(starts[0]) & _EVERY_BIT, (int(ends[0]) - int(starts[0])) & _EVERY_BIT)


def sieve_for(condition: Condition | None, skip_nan: bool, dtype: DType) -> Sieve | None:
    """For a dtype whose values are all float32s. None if what takes part is not one arc."""
    if condition is None:
        return NUMBERS if skip_nan else EVERYTHING
    comparisons = list(_comparisons(condition))
    if not np.can_cast(dtype, FLOAT32) or not all(each.is_plain for each in comparisons):
        return None
    test = condition.on(dtype)

    def takes_part(x: Array) -> Array:
        return test(x) & (x == x) if skip_nan else test(x)

    with np.errstate(all="ignore"):
        places = _places_to_try(comparisons, dtype)
        x = _flipped(places).view(FLOAT32)
        holds = takes_part(x)
        if (holds == takes_part(-x)).all():
            return _arc(_MAGNITUDE, places[places >= 0], holds[places >= 0])
        return _arc(_EVERY_BIT, places, holds)
