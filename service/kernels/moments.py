"""Variances, from a count, a mean and the squared deviations from it."""

from collections.abc import Callable

import numpy as np

from service.core.dtypes import FLOAT64, Array
from service.kernels.accumulator import Accumulator
from service.kernels.blocks import Block
from service.kernels.states import State


def _moments(block: Block) -> State:
    """The mean is kept as `centre + rest`: far from zero, one float64 is too coarse for the gap between two means."""
    n = block.count()
    divisor = np.maximum(n, 1)
    deviations = block.x.astype(FLOAT64)
    centre = block.float_sum(deviations) / divisor
    deviations -= centre[:, None]
    rest = block.float_sum(deviations) / divisor
    deviations *= deviations
    return n, centre, rest, np.maximum(block.float_sum(deviations) - rest * rest * n, 0)


def _pooled(earlier: State, later: State) -> State:
    """Chan, Golub and LeVeque's update."""
    (n_a, centre_a, rest_a, squares_a), (n_b, centre_b, rest_b, squares_b) = earlier, later
    n, centre = n_a + n_b, np.where(n_a > 0, centre_a, centre_b)
    gap = (centre_b - centre) + (rest_b - rest_a)
    shift = gap * (n_b / np.maximum(n, 1))
    return n, centre, rest_a + shift, squares_a + squares_b + gap * (shift * n_a)


def freedom(n: Array, bias_corrected: bool) -> Array:
    return np.where(n > 1, n - bias_corrected, n)


def variance(bias_corrected: bool, then: Callable[[Array], Array] = np.asarray) -> Accumulator:
    def finish(n: Array, _centre: Array, _rest: Array, squares: Array) -> Array:
        return then(squares / freedom(n, bias_corrected))

    return Accumulator(_moments, _pooled, finish, ("n", "centre", "rest", "squares"), cost=10)
