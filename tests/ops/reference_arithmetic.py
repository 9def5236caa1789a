"""Float arithmetic done exactly, with a bound on how far accumulating in float64 may stray from it."""

import math
import sys
from fractions import Fraction
from typing import NamedTuple

from tests.ops.reference_numbers import INF, NAN, gap, is_finite, is_nan, nearest

ROUNDING = 2.0**-52
LEAST = 2.0**-1074


class Near(NamedTuple):
    value: float
    error: float = 0.0  # infinite where terms cancel so far that rounding decides the result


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


def _exact_root(x):
    numerator, denominator = x.as_integer_ratio()
    return Fraction(math.isqrt(numerator * denominator << 160), denominator << 80)


def root(x):
    return real(_exact_root(x)) if is_finite(x) else x


def _error(count, size):
    return real((count + 4) * (Fraction(ROUNDING) * exact(size) + Fraction(LEAST))) if is_finite(size) else INF


def _sum(terms):
    return sum(x for x in terms if not is_finite(x)) or sum(map(exact, terms))


def total(terms, divisor=1):
    terms = list(terms)
    if any(map(is_nan, terms)) or not divisor:
        return Near(NAN)
    if not is_finite(summed := _sum(terms)):
        return Near(summed)
    size = Fraction(_sum(list(map(abs, terms)))) / divisor
    if not min(terms, default=0) < 0 < max(terms, default=0):  # nothing cancels, so a sum that is too large overflows
        size = min(size, Fraction(2**1023))
    return Near(real(Fraction(summed) / divisor), _error(len(terms), size))


def ratio_of_sums(above, below):
    """Both are divided by the size of the terms below first, so that neither leaves float64's range."""
    above, below = list(above), list(below)
    scale = sum(abs(exact(x)) for x in below if is_finite(x)) or 1
    return divided(total(above, scale), total(below, scale))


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
    return total(terms, len(terms))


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
    gaps = [top - x for x in sorted(xs)[:-1]]
    excess = math.log1p(math.fsum(math.exp(-gap) for gap in gaps))
    # A gap is rounded before it is an exponent, and so is a 64-bit integer before it is a gap.
    rounding = min([*gaps, 750]) + (abs(top) if isinstance(top, int) and abs(top) > 2**52 else 0)
    return Near(top + excess, _error(len(xs), abs(top) + excess * (1 + rounding)))


def spread(xs, corrected, finish):
    """The variance, passed through `finish`. Its error follows the deviations, not the square of the mean."""
    if not xs or not all(map(is_finite, xs)):
        return Near(NAN)
    if len(xs) == 1:
        return Near(0.0)
    count, summed = len(xs), _sum(xs)
    squares = _squares(xs) - Fraction(summed * summed) / count
    variance = squares / (count - corrected)
    # A mean is known to twice float64's digits, and squares add up as any sum does.
    drift = (count + 4) * Fraction(ROUNDING) ** 2 * exact(max(map(abs, xs)))
    doubt = 8 * (count + 4) * Fraction(ROUNDING) * variance + 4 * drift * _exact_root(variance) + drift**2
    if not is_finite(value := finish(variance)):
        return Near(value, _error(count, 2.0**1023))
    return Near(value, min(finish(variance + doubt), sys.float_info.max) - value + _error(0, value))


def apart(x, y, eps):
    if is_nan(x) or is_nan(y):
        return True
    if not (is_finite(x) and is_finite(y)):
        return gap(x, y) > eps
    return gap(x, y) > eps and real(Fraction(distance(x, y)) / exact(max(abs(x), abs(y)))) > eps
