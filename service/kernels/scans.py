"""Scans along the last axis. Each takes what the block before it left, and leaves its own."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from service.core.dtypes import FLOAT64, INT64, Array, DType, Shape, is_float
from service.kernels.numeric import working
from service.kernels.overflow import Fitting
from service.kernels.products import SAFE_RUN
from service.kernels.scaled_sums import scaled

Carry: TypeAlias = tuple[Array, Array]  # for each line, a value and a power of two to scale it by
CARRY_BYTES = 16


class Scanner(NamedTuple):
    """A running sum, product or extreme, as a step from one block and what was carried into it."""

    join: np.ufunc
    advance: Callable[[Array, Carry], tuple[Array, Carry]]

    def first_carry(self, lines: Shape, dtype: DType) -> Carry:
        wide = FLOAT64 if is_float(dtype) else INT64  # unsigned ones wrap to the same bits
        return np.full(lines, self.join.identity or 0, wide), np.zeros(lines, INT64)

    def scan(self, x: Array, axis: int, carry: Carry) -> Array:
        """A block along any axis. The carry is moved on in place."""
        start, exponent = (each.swapaxes(axis, -1) for each in carry)
        found, (start[...], exponent[...]) = self.advance(working(x).swapaxes(axis, -1), (start, exponent))
        return found.swapaxes(axis, -1)


def packed(carry: Carry) -> Array:
    """As one int64 array, with a last axis of 2."""
    return np.stack([carry[0].view(INT64), carry[1]], -1)


def unpack(pairs: Array, carry: Carry) -> None:
    carry[0].view(INT64)[...], carry[1][...] = pairs[..., 0], pairs[..., 1]


def _last(values: Array) -> Array:
    return values[..., -1:]


def _running(ufunc: np.ufunc, values: Array, start: Array) -> Array:
    """Strictly from left to right, so that where the blocks end cannot show. The values are overwritten."""
    ufunc(start, values[..., :1], out=values[..., :1])
    return np.asarray(ufunc.accumulate(values, -1, out=values))


def _running_sum(x: Array, carry: Carry) -> tuple[Array, Carry]:
    start, exponent = carry
    sums = _running(np.add, x.astype(start.dtype), start)
    if x.dtype != FLOAT64 or (np.isfinite(_last(sums)).all() and not exponent.any()):
        return sums, (_last(sums), exponent)
    # Where a line has overflowed, it goes on at a smaller scale, and may come back.
    small = _running(np.add, x * 2.0**-64, scaled(start, exponent - 64))
    is_lost = ~np.isfinite(sums) | (exponent != 0)
    carry = np.where(_last(is_lost), _last(small), _last(sums)), 64 * _last(is_lost)
    return np.where(is_lost, small * 2.0**64, sums), carry


def _running_product(x: Array, carry: Carry) -> tuple[Array, Carry]:
    start, exponent = carry
    if x.dtype.kind != "f":
        products = _running(np.multiply, x.astype(start.dtype), start)
        return products, (_last(products), exponent)
    products, powers = np.frexp(x.astype(FLOAT64))
    for begin in range(0, x.shape[-1], SAFE_RUN):
        run = _running(np.multiply, products[..., begin : begin + SAFE_RUN], start)
        exponents = exponent + np.cumsum(powers[..., begin : begin + SAFE_RUN], -1, INT64)
        start, power = np.frexp(_last(run))
        run[...], exponent = scaled(run, exponents), _last(exponents) + power
    return products, (start, exponent)


def running_extreme(pick: np.ufunc) -> Scanner:
    """It has no value to start from, so in place of a power of two it carries whether a line has begun."""

    def advance(x: Array, carry: Carry) -> tuple[Array, Carry]:
        start, has_begun = carry
        values = x + 0  # a copy, in which each zero is positive and no NaN signals
        found = _running(pick, values, np.where(has_begun, start.astype(x.dtype), values[..., :1]))
        return found, (_last(found), np.ones_like(has_begun))

    return Scanner(pick, advance)


def checked(scanner: Scanner, dtype: DType, fitting: Fitting) -> Scanner:
    """The same scan of integers, whose results may not fit in their 64-bit dtype."""

    def advance(x: Array, carry: Carry) -> tuple[Array, Carry]:
        estimate = _running(scanner.join, x.astype(FLOAT64), carry[0].view(dtype).astype(FLOAT64))
        wrapped, carry = scanner.advance(x, carry)
        return fitting(wrapped, estimate), carry

    return scanner._replace(advance=advance)


RUNNING_SUM = Scanner(np.add, _running_sum)
RUNNING_PRODUCT = Scanner(np.multiply, _running_product)
