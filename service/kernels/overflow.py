"""Telling an integer result from one that has wrapped.

The work is done twice: in 64-bit integers, which is exact but for multiples of 2^64, and in float64, which is never
out by nearly so much. So 2^62 * 4 gives 0 and about 1.8e19, which disagree, while 2^62 + 1 gives two that agree.
"""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from service.core.dtypes import FLOAT64, INT64, Array
from service.kernels.accumulator import Accumulator, State, fieldwise
from service.kernels.blocks import Block
from service.kernels.numeric import magnitude
from service.kernels.pairs import dot_product

# From a result in 64 bits and its estimate, the result in its own dtype. It raises if they disagree.
Fitting: TypeAlias = Callable[[Array, Array], Array]

LARGEST_TERMS = 2.0**90  # together. Past this, rounding in float64 could hide a wrap.


def has_wrapped(result: Array, estimate: Array) -> bool:
    """An estimate is NaN only where a factor of 0 has met one that overflowed, and there 0 is right."""
    return bool((np.abs(estimate - result) > 2.0**63).any())


def dot_estimate(total: Array, size: Array) -> Array:
    return np.where(size > LARGEST_TERMS, np.inf, total)


def bounds_of(values: Array) -> tuple[int, int]:
    """The least and the greatest, with 0 between them."""
    return int(values.min(initial=0)), int(values.max(initial=0))


def _summing(terms: Callable[[Array], Array]) -> Accumulator:
    def part(block: Block) -> State:
        """Most blocks' terms are too small for their sum to wrap, and finding that out costs less than a float sum."""
        values = terms(block.x)
        total = block.sum(values)
        least, greatest = bounds_of(values)
        cannot_wrap = max(-least, greatest) * values.shape[1] < 2**63
        return total, total.astype(FLOAT64) if cannot_wrap else block.float_sum(values)

    merge = fieldwise(np.add, np.add)
    fields = ("total", "estimate")
    return Accumulator(part, merge, lambda _, estimate: estimate, fields, cost=6, temporaries=5, by_group=part)


def _product(block: Block) -> State:
    factors = block.filled(block.x, 1)
    return np.multiply.reduce(factors, 1, INT64), np.multiply.reduce(factors, 1, FLOAT64)


def _dot_product(block: Block) -> State:
    products = np.multiply(block.x, block.y, dtype=FLOAT64)
    return dot_product(block), block.float_sum(products), block.float_sum(np.abs(products, out=products))


# The first field of each state is the result in 64 bits, and `finish` gives its estimate.
SUM = _summing(np.asarray)
SUM_OF_SIZES = _summing(magnitude)
PRODUCT = Accumulator(
    _product, fieldwise(np.multiply, np.multiply), lambda _, estimate: estimate, ("product", "estimate"), cost=12
)
DOT_PRODUCT = Accumulator(
    _dot_product,
    fieldwise(np.add, np.add, np.add),
    lambda _, total, size: dot_estimate(total, size),
    ("total", "estimate", "size"),
    cost=16,
)
