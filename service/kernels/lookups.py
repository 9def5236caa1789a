"""Find values in a sorted vector, whose NaNs come last."""

from collections.abc import Callable
from typing import Literal

import numpy as np

from service.core.dtypes import INT64, Array

Side = Literal["left", "right"]


def comes_before(a: Array, b: Array) -> Array:
    return np.asarray((a < b) | ((b != b) & (a == a)))


def bisected(element_at: Callable[[Array], Array], length: int, values: Array, side: Side) -> Array:
    """As `np.searchsorted`, in a vector that is not at hand. It finds each position's bits, from the highest.

    In [1, 3, 5, 7, 9], 6 comes after 3 elements: not after the 4th, but after the 2nd, and then after the 3rd.
    """
    found = np.zeros(values.shape, INT64)
    for bit in reversed(range(length.bit_length())):
        further = found + (1 << bit)
        last = element_at(np.minimum(further, length) - 1)
        is_passed = comes_before(last, values) if side == "left" else ~comes_before(values, last)
        found = np.where(is_passed & (further <= length), further, found)
    return found
