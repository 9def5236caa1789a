"""Covariances, from each input's moments and the sum of the products of their deviations from their means.

So a large offset, such as that of years, costs no digits. As in moments.py, each input is divided by a power of two if
its squares would leave float64's range.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from service.core.dtypes import Array
from service.kernels.accumulator import Accumulator, State
from service.kernels.blocks import Block
from service.kernels.moments import SCALED_MOMENTS, deviation, integer_deviations, rescaled
from service.kernels.norms import over
from service.kernels.scaled_sums import NO_EXPONENT, scaled


class _Moments(NamedTuple):
    """Of one input."""

    n: Array
    centre: Array
    rest: Array
    squares: Array
    exponent: Array


def _apart(state: State) -> tuple[_Moments, _Moments, Array]:
    n = state[0]
    return _Moments(*state[:5]), _Moments(n, *state[5:9]), state[9]


def _deviations(values: Array, moments: _Moments) -> Array:
    centre = moments.centre[:, None]
    rest = moments.rest[:, None]
    if values.dtype.kind in "iu" and values.itemsize == 8:
        return np.asarray(integer_deviations(values, centre) - rest)
    exponent = np.where(moments.exponent == NO_EXPONENT, 0, moments.exponent)  # zeros need no scaling, which is slow
    return deviation(values, centre, rest, exponent[:, None])


def _part(block: Block) -> State:
    of_x = _Moments(*SCALED_MOMENTS.part(block))
    of_y = _Moments(*SCALED_MOMENTS.part(Block(block.y, block.y, False, block.place, block.kept)))
    products = block.sum_of_products(_deviations(block.x, of_x), _deviations(block.y, of_y))
    return *of_x, *of_y[1:], products


def _gap(earlier: _Moments, later: _Moments, exponent: Array) -> Array:
    """Between two means, in one scale."""
    _, centre_a, rest_a, _ = rescaled(earlier, exponent)
    _, centre_b, rest_b, _ = rescaled(later, exponent)
    return np.asarray((centre_b - centre_a) + (rest_b - rest_a))


def _merge(earlier: State, later: State) -> State:
    x_a, y_a, products_a = _apart(earlier)
    x_b, y_b, products_b = _apart(later)
    x = _Moments(*SCALED_MOMENTS.merge(x_a, x_b))
    y = _Moments(*SCALED_MOMENTS.merge(y_a, y_b))

    exponent = x.exponent + y.exponent
    within_a = scaled(products_a, x_a.exponent + y_a.exponent - exponent)
    within_b = scaled(products_b, x_b.exponent + y_b.exponent - exponent)
    weight = x_a.n * (x_b.n / np.maximum(x.n, 1))
    between = _gap(x_a, x_b, x.exponent) * weight * _gap(y_a, y_b, y.exponent)
    return *x, *y[1:], within_a + within_b + between


def _covariance(*state: Array) -> Array:
    x, y, products = _apart(state)
    return scaled(products / np.where(x.n > 1, x.n - 1, np.nan), x.exponent + y.exponent)


def _correlation(*state: Array) -> Array:
    x, y, products = _apart(state)
    # One root where it can be, so that a series has a correlation of exactly 1 with itself.
    size = np.where(x.squares == y.squares, x.squares, np.sqrt(x.squares) * np.sqrt(y.squares))
    return np.asarray(np.clip(products / np.where(size > 0, size, np.nan), -1, 1))


def _regression(*state: Array) -> Array:
    x, y, products = _apart(state)
    above, power = np.frexp(products)
    return scaled(above / np.where(y.squares > 0, y.squares, np.nan), power + x.exponent - y.exponent)


_FIELDS = ("n", "centre_x", "rest_x", "xx", "exponent_x", "centre_y", "rest_y", "yy", "exponent_y", "xy")

COVARIANCE = Accumulator(_part, _merge, _covariance, _FIELDS, cost=32)
CORRELATION = replace(COVARIANCE, finish=_correlation)
REGRESSION = replace(COVARIANCE, finish=_regression)  # of the first input on the second


def covariance_by_x(y: Array, n: Array, centre_y: Array, rest_y: Array, exponent_y: Array) -> Array:
    return scaled(over(deviation(y, centre_y, rest_y, exponent_y), n - 1), exponent_y)


def covariance_by_y(x: Array, n: Array, centre_x: Array, rest_x: Array, exponent_x: Array) -> Array:
    return covariance_by_x(x, n, centre_x, rest_x, exponent_x)


def _correlation_by(own: Array, other: Array, own_squares: Array, other_squares: Array, xy: Array) -> Array:
    return over(other - over(xy, own_squares) * own, np.sqrt(own_squares) * np.sqrt(other_squares))


def correlation_by_x(x: Array, y: Array, xx: Array, yy: Array, xy: Array, **means: Array) -> Array:
    dx, dy = _both_deviations(x, y, **means)
    return scaled(_correlation_by(dx, dy, xx, yy, xy), -means["exponent_x"])


def correlation_by_y(x: Array, y: Array, xx: Array, yy: Array, xy: Array, **means: Array) -> Array:
    dx, dy = _both_deviations(x, y, **means)
    return scaled(_correlation_by(dy, dx, yy, xx, xy), -means["exponent_y"])


def regression_by_x(y: Array, yy: Array, centre_y: Array, rest_y: Array, exponent_y: Array) -> Array:
    return scaled(over(deviation(y, centre_y, rest_y, exponent_y), yy), -exponent_y)


def regression_by_y(x: Array, y: Array, yy: Array, xy: Array, **means: Array) -> Array:
    dx, dy = _both_deviations(x, y, **means)
    return scaled(over(dx - 2 * over(xy, yy) * dy, yy), means["exponent_x"] - 2 * means["exponent_y"])


def _both_deviations(x: Array, y: Array, **state: Array) -> tuple[Array, Array]:
    dx = deviation(x, state["centre_x"], state["rest_x"], state["exponent_x"])
    dy = deviation(y, state["centre_y"], state["rest_y"], state["exponent_y"])
    return dx, dy
