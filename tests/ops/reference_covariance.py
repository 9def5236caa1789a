"""Covariances in exact fractions, with a bound on how far float64 may stray from them."""

import math
from fractions import Fraction

from tests.ops import reference_arithmetic as precise
from tests.ops.reference_numbers import INF, NAN, is_finite


def _root(x):
    return Fraction(math.isqrt(x.numerator * x.denominator << 160), x.denominator << 80)


def _deviations(values):
    """Also their norm, and how much of it is in doubt: a mean is known to twice float64's digits."""
    values = list(map(Fraction, values))
    mean = sum(values) / len(values)
    deviations = [value - mean for value in values]
    norm = _root(sum(each * each for each in deviations))
    drift = (len(values) + 4) * Fraction(precise.ROUNDING) ** 2 * max(map(abs, values))
    return deviations, norm, drift / norm if norm else 0


def over(divisor):
    """The sum of the products of the deviations, over a function of their number and of each input's deviations."""

    def run(xs, ys, _):
        if len(xs) < 2 or not all(map(is_finite, xs + ys)):
            return precise.Near(NAN)
        (dx, norm_x, doubt_x), (dy, norm_y, doubt_y) = _deviations(xs), _deviations(ys)
        if not (below := divisor(len(xs), norm_x, norm_y)):
            return precise.Near(NAN)
        value = precise.real(sum(a * b for a, b in zip(dx, dy, strict=True)) / below)
        share = 8 * ((len(xs) + 4) * Fraction(precise.ROUNDING) + doubt_x + doubt_y)
        error = precise.real(share * norm_x * norm_y / below)
        return precise.Near(value, error + 4 * precise.LEAST if is_finite(value) or error == INF else 1.0)

    return run


COVARIANCES = {
    "cov": over(lambda n, _x, _y: n - 1),
    "corr": over(lambda _, x, y: x * y),
    "slope": over(lambda _n, _x, y: y * y),
}
