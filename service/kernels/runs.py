"""The longest run of true values. A run may go on from one block into the next, so a state has those at both ends."""

import numpy as np

from service.core.dtypes import INT64, Array
from service.kernels.accumulator import Accumulator, State
from service.kernels.blocks import Block
from service.kernels.masks import count_true


def _runs_so_far(mask: Array) -> Array:
    """How long the run is that ends at each element. Each round doubles how far back it has looked.

    mask   1 1 1 0 1
    by 2   1 2 2 0 1      an element that has reached the limit adds what the one that far back has
    by 4   1 2 3 0 1
    """
    runs = mask.astype(np.min_scalar_type(mask.shape[1]))
    reach = 1
    while reach < mask.shape[1] and (goes_on := runs[:, reach:] == reach).any():
        runs[:, reach:] += runs[:, :-reach] * goes_on.view(np.uint8)
        reach *= 2
    return runs


def _part(block: Block) -> State:
    runs = _runs_so_far(block.non_zero if block.kept is None else block.non_zero & block.kept)
    length = runs.shape[1]
    leading = count_true(runs == np.arange(1, length + 1, dtype=runs.dtype)[:, None])
    return np.full(leading.shape, length, INT64), leading, runs[:, -1].astype(INT64), runs.max(1).astype(INT64)


def _merge(earlier: State, later: State) -> State:
    length_a, leading_a, trailing_a, longest_a = earlier
    length_b, leading_b, trailing_b, longest_b = later
    leading = leading_a + leading_b * (leading_a == length_a)
    trailing = trailing_b + trailing_a * (trailing_b == length_b)
    longest = np.maximum(np.maximum(longest_a, longest_b), trailing_a + leading_b)
    return length_a + length_b, leading, trailing, longest


LONGEST_RUN = Accumulator(
    _part,
    _merge,
    finish=lambda _length, _leading, _trailing, longest: longest,
    state=("length", "leading", "trailing", "longest"),
    cost=4,
    temporaries=20,
    consecutive=True,
)
