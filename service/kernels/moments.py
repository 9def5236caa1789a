"""Variances, from a count, a mean and the squared deviations from it.

The mean is kept as `centre + rest`: far from zero, one float64 is too coarse for the gap between two means. For
float64, all are of the values divided by 2 ** exponent, which is 1 unless their squares would leave its range.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from service.core.dtypes import FLOAT32, FLOAT64, Array
from service.kernels import slabs
from service.kernels.accumulator import Accumulator, State, for_whole_blocks
from service.kernels.blocks import Block
from service.kernels.numeric import working
from service.kernels.scaled_sums import NO_EXPONENT, no_exponents, scaled

_LOW_BITS = 0x7FF  # those of a 64-bit integer that a float64 may lack
# How much greater the squares around a guessed centre may be than those around the mean. They lose that in accuracy.
MOST_CANCELLED = 64


def around_a_guess(guess: Array, sums_around: Callable[[Array], State | None]) -> State | None:
    """For values that are all float32s, in one read. If a line's guess was far from its mean, in a second around that.

    `sums_around` takes float32 centres, and gives the sums of the deviations and of their squares, and their count.
    """
    centre = guess.astype(FLOAT32, "C")
    for _ in range(2):
        if (found := sums_around(centre)) is None:
            return None
        total, around_centre, n = found
        wide_centre = centre.astype(FLOAT64)
        rest = total / np.maximum(n, 1)
        squares = np.maximum(around_centre - rest * total, 0)
        if not (around_centre > MOST_CANCELLED * squares).any():
            break
        centre = (wide_centre + rest).astype(FLOAT32)  # no element is nearer to the mean than this
    return n, wide_centre, rest, squares


@for_whole_blocks
def _in_slabs(block: Block) -> State | None:
    def sums_around(centres: Array) -> State | None:
        found = slabs.sums_of_deviations(block.stored, centres)
        return found and (*found, block.count())

    return around_a_guess(working(block.stored[:, 0]), sums_around) if slabs.suit(block.stored) else None


def _around_the_mean(block: Block, values: Array) -> State:
    n, deviations = block.count(), values.astype(FLOAT64)  # even float64 is copied, as one array stays in the cache
    divisor = np.maximum(n, 1)
    centre = block.float_sum(deviations) / divisor
    deviations -= centre[:, None]
    rest = block.float_sum(deviations) / divisor
    return n, centre, rest, np.maximum(block.sum_of_squares(deviations, overwrite=True) - rest * rest * n, 0)


def integer_deviations(x: Array, centre: Array) -> Array:
    """Of 64-bit integers, which a float64 may not hold. Whole numbers are subtracted first, since that is exact."""
    whole, low_bits = np.rint(centre), x & _LOW_BITS
    deviations = (x - low_bits) - whole
    deviations += low_bits
    deviations -= centre - whole
    return np.asarray(deviations)


def _moments(block: Block) -> State:
    x = block.x
    state = _around_the_mean(block, x)
    if x.itemsize < 8 or x.dtype.kind == "f" or _reach(state) <= 2.0**52:
        return state
    n, centre, _, _ = state
    deviations = integer_deviations(x, centre[:, None])
    rest = block.float_sum(deviations) / np.maximum(n, 1)
    deviations -= rest[:, None]  # the centre may be far off, beside the deviations
    return n, centre, rest, block.sum_of_squares(deviations, overwrite=True)


def _scaled_moments(block: Block) -> State:
    _, centre, _, squares = state = _moments(block)
    exponent = no_exponents(centre.shape)
    if block.x.dtype == FLOAT64 and not (squares.min() > 1e-200 and _reach(state) < 1e100):
        sizes = centre * centre + squares
        doubtful = np.nonzero(~((sizes > 1e-200) & (sizes < 1e200)))
        greatest = np.abs(block.filled(block.x, 0)[doubtful[0], :, doubtful[1]]).max(1)
        exponent[doubtful] = np.where(greatest == 0, NO_EXPONENT, np.frexp(greatest)[1])
        if (np.isfinite(greatest) & (greatest != 0)).any():
            state = _around_the_mean(block, scaled(block.x, -exponent[:, None]))
    return *state, exponent


def _reach(state: State) -> float:
    """No element is further from zero than this."""
    _, centre, _, squares = state
    return float(max(centre.max(), -centre.min()) + np.sqrt(squares.max()))


def rescaled(state: State, exponent: Array) -> State:
    n, centre, rest, squares, own = state
    if (own == exponent).all():
        return state[:4]
    return n, scaled(centre, own - exponent), scaled(rest, own - exponent), scaled(squares, 2 * (own - exponent))


def _pooled(earlier: State, later: State) -> State:
    """Chan, Golub and LeVeque's update."""
    (n_a, centre_a, rest_a, squares_a), (n_b, centre_b, rest_b, squares_b) = earlier, later
    n, centre = n_a + n_b, np.where(n_a > 0, centre_a, centre_b)
    gap = (centre_b - centre) + (rest_b - rest_a)
    shift = gap * (n_b / np.maximum(n, 1))
    return n, centre, rest_a + shift, squares_a + squares_b + gap * (shift * n_a)


def _pooled_in_one_scale(earlier: State, later: State) -> State:
    exponent = np.maximum(earlier[4], later[4])
    return *_pooled(rescaled(earlier, exponent), rescaled(later, exponent)), exponent


def freedom(n: Array, bias_corrected: bool) -> Array:
    return np.where(n > 1, n - bias_corrected, n)


def deviation(x: Array, centre: Array, rest: Array, exponent: Array) -> Array:
    """From the mean, in the state's own scale."""
    return np.asarray(scaled(x, -exponent) - centre - rest)


_FIELDS = ("n", "centre", "rest", "squares")
SCALED_MOMENTS = Accumulator(_scaled_moments, _pooled_in_one_scale, state=(*_FIELDS, "exponent"), cost=10)


def variance(bias_corrected: bool, *, root: bool = False) -> Accumulator:
    def finish(n: Array, _centre: Array, _rest: Array, squares: Array) -> Array:
        result = squares / freedom(n, bias_corrected)
        return np.asarray(np.sqrt(result) if root else result)

    def finish_scaled(*state: Array) -> Array:
        return scaled(finish(*state[:4]), state[4] if root else 2 * state[4])

    for_float64 = replace(SCALED_MOMENTS, finish=finish_scaled)
    return Accumulator(
        _moments, _pooled, finish, _FIELDS, cost=10, stand_in="moments", in_place=_in_slabs, for_float64=for_float64
    )
