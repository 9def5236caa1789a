"""Conditions: what each mode means, and how one becomes a mask."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from fractions import Fraction
from functools import partial, reduce
from typing import Any, ClassVar, TypeAlias

import numpy as np

from service.core.dtypes import FLOAT64, Array, DType, is_float
from service.core.errors import Refusal
from service.kernels.listed import from_numbers
from service.kernels.numeric import distance, magnitude, working

DEFAULT_EPS = 1e-5

Test: TypeAlias = Callable[[Array], Array]


@dataclass(frozen=True)
class Mode:
    """One of ND4J's tests of an element. `holds` takes the elements, the value and eps."""

    number: int | None = field(repr=False)
    name: str
    meaning: str = field(repr=False)
    holds: Callable[[Array, Any, float], Array] = field(repr=False)
    factory_name: str | None = field(default=None, repr=False)
    uses_value: bool = field(default=True, repr=False)
    uses_eps: bool = field(default=False, repr=False)
    # From a fraction to the integer that gives the same answers for integer elements.
    rounding: Callable[[float], int] | None = field(default=None, repr=False)


def within(x: Array, c: Any, eps: float) -> Array:
    """Whether abs(x - c) <= eps, for a number or an array c."""
    if math.isinf(eps):
        return (x == x) & (c == c)  # type: ignore[no-any-return]
    if x.dtype.kind == "f":
        close = distance(x, c) <= eps
        return close if np.isfinite(c).all() else close | (x == c)
    if isinstance(c, np.ndarray):
        return distance(x, c) <= math.floor(eps)
    if math.isinf(c):
        return np.zeros(x.shape, bool)
    return (x >= math.ceil(Fraction(c) - Fraction(eps))) & (x <= math.floor(Fraction(c) + Fraction(eps)))


def _beyond(x: Array, c: Any, eps: float) -> Array:
    return ~within(x, c, eps) & (x == x) & (c == c)  # type: ignore[no-any-return]


_rounding_up, _rounding_down = partial(Mode, rounding=math.ceil), partial(Mode, rounding=math.floor)

MODES = (
    Mode(0, "epsilon_equals", "abs(x - value) <= eps", within, "epsEquals", uses_eps=True),
    Mode(1, "epsilon_not_equals", "abs(x - value) > eps", _beyond, "epsNotEquals", uses_eps=True),
    _rounding_up(2, "less_than", "x < value", lambda x, c, _: x < c),
    _rounding_down(3, "greater_than", "x > value", lambda x, c, _: x > c),
    _rounding_down(4, "less_than_or_equal", "x <= value", lambda x, c, _: x <= c),
    _rounding_up(5, "greater_than_or_equal", "x >= value", lambda x, c, _: x >= c),
    _rounding_up(6, "abs_less_than", "abs(x) < value", lambda x, c, _: magnitude(x) < c),
    _rounding_down(7, "abs_greater_than", "abs(x) > value", lambda x, c, _: magnitude(x) > c),
    Mode(8, "is_infinite", "x is an infinity", lambda x, *_: np.isinf(x), uses_value=False),
    Mode(9, "is_nan", "x is NaN", lambda x, *_: np.isnan(x), uses_value=False),
    Mode(10, "abs_equals", "abs(x) == value", lambda x, c, _: magnitude(x) == c),
    Mode(11, "not_equals", "x != value", lambda x, c, _: x != c),
    _rounding_up(
        12, "abs_greater_or_equal", "abs(x) >= value", lambda x, c, _: magnitude(x) >= c, "absGreaterThanOrEqual"
    ),
    _rounding_down(13, "abs_less_than_or_equal", "abs(x) <= value", lambda x, c, _: magnitude(x) <= c),
    Mode(14, "is_finite", "x is neither an infinity nor NaN", lambda x, *_: np.isfinite(x), uses_value=False),
    Mode(15, "not_finite", "x is an infinity or NaN", lambda x, *_: ~np.isfinite(x), uses_value=False),
    Mode(None, "equals", "x == value", lambda x, c, _: x == c),
)
MODE_NAMED = {mode.name: mode for mode in MODES}


def _comparand(value: int | float, dtype: DType) -> Any:
    """The value as a scalar that NumPy compares exactly with the dtype's working form."""
    if not is_float(dtype):
        # Python's integers compare exactly at any size. A fraction is below 2^52, where float64 holds every integer.
        return int(value) if float(value).is_integer() else FLOAT64.type(value)
    try:
        rounded = working(from_numbers([value], dtype))[0]
    except Refusal:  # it would round to an infinity
        return FLOAT64.type(value)
    return FLOAT64.type(value) if rounded == 0 and value != 0 else rounded


@dataclass(frozen=True)
class Comparison:
    """A mode with its value and tolerance."""

    mode: Mode
    value: int | float = 0
    eps: float = DEFAULT_EPS

    @property
    def cost(self) -> int:
        return 6 if self.mode.uses_eps else 1

    @property
    def is_plain(self) -> bool:
        """Whether it is one comparison with no tolerance, and so makes no array wider than its input."""
        return not self.mode.uses_eps

    def bound_for(self, dtype: DType) -> int | float:
        """For integers, x > 0.5 is x > 0, which NumPy tests without widening them."""
        rounding = self.mode.rounding
        return rounding(self.value) if rounding and not is_float(dtype) and math.isfinite(self.value) else self.value

    def on(self, dtype: DType) -> Test:
        """The test for blocks of a `dtype` tensor, in their working form."""
        holds, c, eps = self.mode.holds, _comparand(self.bound_for(dtype), dtype), self.eps
        return lambda x: holds(x, c, eps)


@dataclass(frozen=True)
class Junction:
    """The `and` or the `or` of several conditions."""

    join: np.ufunc
    terms: tuple["Condition", ...]

    @property
    def cost(self) -> int:
        return sum(term.cost for term in self.terms)

    @property
    def is_plain(self) -> bool:
        return len(self.terms) == 1 and self.terms[0].is_plain

    def on(self, dtype: DType) -> Test:
        tests = [term.on(dtype) for term in self.terms]
        return lambda x: reduce(self.join, (test(x) for test in tests))


@dataclass(frozen=True)
class Negation:
    """The `not` of a condition."""

    term: "Condition"
    is_plain: ClassVar = False

    @property
    def cost(self) -> int:
        return self.term.cost + 1

    def on(self, dtype: DType) -> Test:
        test = self.term.on(dtype)
        return lambda x: ~test(x)


Condition: TypeAlias = Comparison | Junction | Negation
