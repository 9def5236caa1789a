"""Accumulators that count elements, or find the first or last that meets a condition."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from service.core.dtypes import INT64, UINT64, Array
from service.kernels.accumulator import Accumulator, State, counter, fieldwise
from service.kernels.blocks import Block
from service.kernels.masks import first_true, last_true


def _count_integers(block: Block) -> State | None:
    """NumPy counts a whole array of aligned integers at full vector width, and others one at a time."""
    x = block.stored
    is_whole = x.shape[1] == x.size and x.dtype.kind in "iu" and x.flags.c_contiguous and x.flags.aligned
    return (np.array([[np.count_nonzero(x)]], INT64),) if is_whole else None


def _search(find: Callable[[Array], Array], merge: Callable[[Array, Array], Array]) -> Accumulator:
    def part(block: Block) -> State:
        assert block.chosen is not None  # the condition is required
        return (block.position(find(block.chosen)),)

    return Accumulator(part, fieldwise(merge), state=("position",), positions="position", cost=2)


def _sooner(a: Array, b: Array) -> Array:
    return np.asarray(np.minimum(a.view(UINT64), b.view(UINT64))).view(INT64)  # unsigned, -1 comes last


COUNTING_NON_ZEROS = replace(
    counter(lambda block: block.count(block.non_zero)), stand_in="non-zeros", in_place=_count_integers
)
FINDING_FIRST = _search(first_true, _sooner)
FINDING_LAST = _search(last_true, np.maximum)
