"""Float arithmetic done exactly, with a bound on how far accumulating in float64 may stray from it."""

import math
from fractions import Fraction
from typing import NamedTuple

from tests.ops.reference_numbers import INF, NAN, gap, is_finite, is_nan, nearest

ROUNDING = 2.0**-52
LEAST = 2.0**-1074


class Near(NamedTuple):
    value: float
    error: float = 0.0  # infinite where float64 may overflow on the way, so that the order of the terms decides


def exact(x):
    return Fraction(x) if isinstance(x, float) and is_finite(x) else x


def real(x):
    return nearest(x, "float64")


def exactly(combine, *numbers):
    """IEEE's rules where an infinity or a NaN takes part, and no rounding where none does."""
    return combine(*map(exact if all(map(is_finite, numbers)) else real, numbers))


def times(x, y):
    return exactly(lambda a, b: a * b, x, y)


def distance(x, y):
    return exactly(lambda a, b: abs(a - b), x, y)


def quotient(x, y):
    if y == 0:
        return NAN if x == 0 or is_nan(x) else math.copysign(INF, x) * math.copysign(1, y)
    return x / y


def root(x):
    if not is_finite(x):
        return x
    numerator, denominator = x.as_integer_ratio()
    return real(Fraction(math.isqrt(numerator * denominator << 160), denominator << 80))


def _error(count, size):
    return (count + 4) * (ROUNDING * real(size) + LEAST)


def _sum(terms):
    return sum(x for x in terms if not is_finite(x)) or sum(map(exact, terms))


def total(terms):
    terms = list(terms)
    finite = [x for x in terms if is_finite(x)]
    if any(map(is_nan, terms)):
        return Near(NAN)
    error = _error(len(terms), _sum([abs(x) for x in finite]))
    if error == INF and not min(terms) < 0 < max(terms):
        return Near(real(_sum(terms)), _error(len(terms), 2.0**1023))
    return Near(real(_sum(terms)), error)


def divided(above, below):
    value = quotient(above.value, below.value)
    if INF in (above.error, below.error) or (below.value and abs(below.value) <= 2 * below.error):
        return Near(value, INF)
    if below.value == 0:
        return Near(value, INF if below.error > 2.0**-1000 else 0.0)
    if not is_finite(value):
        return Near(value)
    return Near(value, 2 * (above.error + abs(value) * below.error) / abs(below.value))


def one_minus(x):
    return Near(1 - x.value, x.error + ROUNDING)


def mean(terms):
    terms = list(terms)
    summed = total(terms)
    if not is_finite(summed.value) and all(map(is_finite, terms)):
        return Near(real(_sum(terms) / len(terms)), INF)
    return divided(summed, Near(len(terms)))


def product(factors):
    """The exponent is a Python integer, so nothing overflows on the way."""
    fraction, exponent = 1.0, 0
    for factor in factors:
        own_fraction, own_exponent = math.frexp(factor)
        fraction, carry = math.frexp(fraction * own_fraction)
        exponent += own_exponent + carry
    value = real(Fraction(fraction) * Fraction(2) ** exponent) if is_finite(fraction) else fraction
    return Near(value, _error(len(factors), min(abs(value), 2.0**1023)))


def _squares(terms):
    return _sum([times(x, x) for x in terms])


def norm(terms):
    terms = list(terms)
    value = root(_squares(terms))
    return Near(value, _error(len(terms), min(value, 2.0**1023)) if value == value else 0.0)


def cosine(xs, ys):
    if not all(map(is_finite, xs + ys)):
        return Near(NAN)
    dot, scale = _sum(list(map(times, xs, ys))), _squares(xs) * _squares(ys)
    if scale == 0:
        return Near(NAN)
    return Near((-1 if dot < 0 else 1) * root(Fraction(dot * dot) / scale), _error(len(xs), 2))


def entropy(xs, log=math.log):
    return total(NAN if x < 0 else -times(x, log(x)) for x in xs if x != 0)


def logarithm(x):
    if x.value == 0 and x.error < 2.0**-1000:
        return Near(-INF)
    if x.error == INF or abs(x.value) <= 2 * x.error:
        return Near(NAN, INF)
    if not x.value > 0:
        return Near(NAN)
    value = math.log(x.value)
    return Near(value, 2 * x.error / x.value + ROUNDING * abs(value))


def logsumexp(xs):
    if any(map(is_nan, xs)):
        return Near(NAN)
    top = max(xs, default=-INF)
    if not is_finite(top):
        return Near(top)
    value = top + math.log(math.fsum(math.exp(x - top) for x in xs))
    return Near(value, _error(len(xs), 1) + _error(0, abs(top)))


def spread(xs, corrected, finish):
    """The variance, passed through `finish`. Its error follows the deviations, not the square of the mean."""
    if not xs or not all(map(is_finite, xs)):
        return Near(NAN)
    if len(xs) == 1:
        return Near(0.0)
    count, summed = len(xs), _sum(xs)
    squares = _squares(xs) - Fraction(summed * summed) / count
    variance = squares / (count - corrected)
    if squares > 2**1020 or max(map(abs, xs)) * count > 2**1020:
        return Near(finish(variance), INF)
    drift = Fraction(_error(count, max(map(abs, xs))))  # of a mean
    doubt = Fraction(_error(count, variance)) + 4 * drift * Fraction(root(variance))
    return Near(finish(variance), finish(variance + doubt) - finish(variance) + _error(0, finish(variance)))


def apart(x, y, eps):
    if is_nan(x) or is_nan(y):
        return True
    if not (is_finite(x) and is_finite(y)):
        return gap(x, y) > eps
    return gap(x, y) > eps and real(Fraction(distance(x, y)) / exact(max(abs(x), abs(y)))) > eps
