"""Sums of float64 that are infinite only if their results are. Each is a value and a power of two to scale it by."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import TypeAlias

import numpy as np

from service.core.dtypes import FLOAT64, Array, Shape
from service.kernels.accumulator import Accumulator, State, streamlined, sums
from service.kernels.blocks import Block
from service.kernels.numeric import as_float64

NO_EXPONENT = -(2**13)  # that of zero, which any other outweighs
_TINY = 2.0**-900  # a smaller sum of products may have lost digits
_HEADROOM = 64  # bits, which is more than a tensor has elements

Factors: TypeAlias = Callable[[Block], Sequence[Array]]


def scaled(value: Array, exponent: Array) -> Array:
    """value times 2 ** exponent."""
    if not np.count_nonzero(exponent):
        return value
    return np.asarray(np.ldexp(value, np.clip(exponent, -4096, 4096).astype(np.int32)))


def no_exponents(shape: Shape) -> Array:
    return np.zeros(shape, np.int16)


def ratio(above: Array, above_exponent: Array, below: Array, below_exponent: Array) -> Array:
    (a, power_a), (b, power_b) = np.frexp(above), np.frexp(below)
    return scaled(a / b, above_exponent + power_a - below_exponent - power_b)


def _sum_of_products(block: Block, factors: Sequence[Array], *, keeps_tiny: bool) -> State:
    total = block.float_sum(reduce(partial(np.multiply, dtype=FLOAT64), factors))
    is_lost = ~np.isfinite(total)
    if keeps_tiny:
        is_lost |= np.abs(total) < _TINY
    if not is_lost.any():
        return total, no_exponents(total.shape)
    if len(factors) == 1 and not keeps_tiny:
        again, exponent = block.float_sum(factors[0] * 2.0**-_HEADROOM), _HEADROOM
    else:
        mantissas, powers = zip(*(np.frexp(as_float64(factor)) for factor in factors), strict=True)
        terms = reduce(np.multiply, mantissas)
        power = block.filled(np.where(terms == 0, NO_EXPONENT, sum(powers)), NO_EXPONENT)
        exponent = power.max(1)
        again = block.float_sum(np.ldexp(terms, power - power.max(1, keepdims=True)))
    return np.where(is_lost, again, total), np.where(is_lost, exponent, 0).astype(np.int16)


def _added(a: Array, exponent_a: Array, b: Array, exponent_b: Array) -> State:
    if not (np.count_nonzero(exponent_a) or np.count_nonzero(exponent_b)) and np.isfinite(total := a + b).all():
        return total, exponent_a
    is_near_the_end = np.isfinite(a) & np.isfinite(b) & (np.maximum(np.abs(a), np.abs(b)) > 2.0**1022)
    exponent = np.maximum(exponent_a, exponent_b) + is_near_the_end
    return scaled(a, exponent_a - exponent) + scaled(b, exponent_b - exponent), exponent


def _merge(earlier: State, later: State) -> State:
    pairs = (_added(*earlier[at : at + 2], *later[at : at + 2]) for at in range(0, len(earlier) - 1, 2))
    return *itertools.chain(*pairs), *([earlier[-1] + later[-1]] if len(earlier) % 2 else [])


def in_range(
    plain: Accumulator, finish: Callable[..., Array], *, keeps_tiny: bool = False, **terms: Factors
) -> Accumulator:
    """Gives an accumulator its form for float64. `finish` takes each sum with its exponent, and then any count.

    With `keeps_tiny`, products do not underflow either, for a sum that is to be divided by another.
    """
    count = plain.state[len(terms) :]  # the name of the field that follows the sums, if one does

    def part(block: Block) -> State:
        found = (_sum_of_products(block, factors(block), keeps_tiny=keeps_tiny) for factors in terms.values())
        return *itertools.chain(*found), *([block.count()] if count else [])

    def as_usual(usual_part: Callable[[Block], State | None]) -> Callable[[Block], State | None]:
        """The plain accumulator's quick ways serve, for as long as its sums stay in range."""

        def attempt(block: Block) -> State | None:
            if (state := usual_part(block)) is None:
                return None
            totals = state[: len(terms)]
            if not all(np.isfinite(total).all() for total in totals):
                return None
            exponent = no_exponents(state[0].shape)
            if keeps_tiny:
                is_empty = block.count() == 0
                if not all(((np.abs(total) >= _TINY) | is_empty).all() for total in totals):
                    return None
                exponent[is_empty] = NO_EXPONENT
            return *(each for total in totals for each in (total, exponent.copy())), *state[len(terms) :]

        return attempt

    names = (*(each for name in terms for each in (name, f"{name}_exponent")), *count)
    in_place, by_group = (each and as_usual(each) for each in (plain.in_place, plain.by_group))
    safe = replace(plain, part=part, merge=_merge, finish=finish, state=names)
    safe = replace(safe, stand_in=None, in_place=in_place, by_group=by_group)
    return replace(plain, for_float64=safe)


def as_mean(total: Array, exponent: Array, n: Array) -> Array:
    return scaled(total / n, exponent)


_PLAIN_SUM = streamlined(sums(total=lambda block: block.sum(block.x), stand_in="sum"))
SUMMING = in_range(_PLAIN_SUM, scaled, total=lambda block: [block.x])
