"""The Euclidean norm as an accumulator, safe from overflow and underflow in its squares."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from service.core.dtypes import FLOAT64, Array
from service.kernels import slabs
from service.kernels.accumulator import Accumulator, State, for_whole_blocks, single
from service.kernels.blocks import Block


def scaled_squares(block: Block, values: Array) -> tuple[Array, Array | None]:
    """The sum of (values / scale)^2, and that scale: a power of two, or None where the plain sum is well in range."""
    total = block.sum_of_squares(values)
    if block.x.dtype != FLOAT64 or not np.any((total > 1e140) | (total < 1e-140)):
        return total, None
    _, exponent = np.frexp(block.filled(np.abs(values), 0).max(1))
    scale = np.ldexp(0.5, exponent)
    return block.sum_of_squares(values / scale[:, None]), scale


def _norm(block: Block, values: Array) -> Array:
    total, scale = scaled_squares(block, values)
    return np.asarray(np.sqrt(total) if scale is None else np.sqrt(total) * scale)


def _hypot(a: Array, b: Array) -> Array:
    return np.where(np.isnan(a + b), np.nan, np.hypot(a, b))  # C's hypot lets an infinity hide a NaN


def euclidean_norm(of: Callable[[Block], Array], stand_in: str) -> Accumulator:
    return replace(single(lambda block: _norm(block, of(block)), _hypot, cost=6), stand_in=stand_in)


@for_whole_blocks
def _norm_in_slabs(block: Block) -> State | None:
    found = slabs.sum_of_squares(block.stored)
    return found and (np.sqrt(found[0]),)


NORM = replace(euclidean_norm(lambda block: block.x, "norm2"), wide_temporaries=5, in_place=_norm_in_slabs)


def over(numerator: Array, norm: Array) -> Array:
    """A quotient that is 0 at the kink where the norm is."""
    return np.where(norm == 0, 0, numerator / norm)
