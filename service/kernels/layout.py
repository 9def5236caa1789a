"""Put a block into a shape that NumPy reduces quickly.

NumPy pays for each call of its inner loop, so a reduction is fast only if that loop is long. Every block becomes
[outer, reduced, inner] with a long last axis: either `inner` is long, or it is 1 and `reduced` is long.
"""

import math
from dataclasses import dataclass, replace
from functools import lru_cache

from service.core.dtypes import Array, Shape
from service.kernels.accumulator import Merge, State

LONG = 64
WIDE_ROW = 1024
TOO_SMALL_TO_MATTER = 512


def is_fortran(x: Array) -> bool:
    """Whether the first axis runs fastest in memory."""
    if x.flags.c_contiguous:
        return False
    strides = [abs(stride) for size, stride in zip(x.shape, x.strides, strict=True) if size > 1 and stride]
    return len(strides) > 1 and strides[0] < strides[-1]


@dataclass(frozen=True, slots=True)
class Layout:
    """How blocks of one shape become [outer, reduced, inner], and how their states get their axes back."""

    order: Shape | None  # of the block's axes. None if they stay as they are.
    shape: Shape
    transposes: bool  # whether the values move in memory too
    result_shape: Shape
    result_order: Shape
    rows_joined: int  # short rows laid side by side as one long row, whose results have still to be merged

    def arrange(self, block: Array) -> Array:
        if self.order:
            block = block.transpose(self.order)
        return (block.copy() if self.transposes else block).reshape(self.shape)

    def view(self, block: Array) -> Array | None:
        """As `arrange`, if that takes no copy. It may be unaligned: ufuncs cope, but `take` would copy it all."""
        if self.transposes:
            return None
        try:
            return (block.transpose(self.order) if self.order else block).reshape(self.shape, copy=False)
        except ValueError:
            return None

    def stacked(self, height: int) -> "Layout":
        """For so many such blocks along a new first axis. Each is laid out as it was."""
        outer, reduced, inner = self.shape
        return replace(
            self,
            order=self.order and (0, *(axis + 1 for axis in self.order)),
            shape=(height * outer, reduced, inner),
            result_shape=(height, *self.result_shape),
            result_order=(0, *(axis + 1 for axis in self.result_order)),
        )

    def restore(self, state: State, merge: Merge) -> State:
        """A state of [outer, inner] arrays in the block's own axes, with size 1 along the reduced ones."""
        joined = self.rows_joined
        while joined > 1:
            half = state[0].shape[1] // 2
            state = merge(tuple([field[:, :half] for field in state]), tuple([field[:, half:] for field in state]))
            joined //= 2
        restored: State = ()
        for field in state:
            own_axis = field.shape[2:]
            shaped = field.reshape(self.result_shape + own_axis)
            if self.order:
                shaped = shaped.transpose((*self.result_order, -1) if own_axis else self.result_order)
            restored += (shaped,)
        return restored


@lru_cache(maxsize=1024)
def choose_layout(
    shape: Shape, axes: Shape, fortran: bool, ordered: bool, in_rows: bool = False, unjoined: bool = False
) -> Layout:
    """With `ordered`, the reduced elements stay in C order. With `in_rows`, they make a row for each result.

    Joining short rows deals a line's elements out among several states. With `unjoined`, that is not done.
    """

    def size(group: list[int]) -> int:
        return math.prod(shape[axis] for axis in group)

    stored = list(range(len(shape)))[:: -1 if fortran else 1]
    reduced = [axis for axis in stored if axis in axes and shape[axis] > 1]
    split = stored.index(reduced[-1]) if reduced else 0
    outer, inner = ([axis for axis in side if axis not in reduced] for side in (stored[:split], stored[split:]))
    if ordered:
        reduced.sort()

    if in_rows:
        outer, inner = outer + inner, []

    inner_loop = size(inner) if size(inner) > 1 else size(reduced)
    transposes = not in_rows and inner_loop < LONG and math.prod(shape) > TOO_SMALL_TO_MATTER
    joined = math.gcd(size(reduced), 1 << (WIDE_ROW // size(inner)).bit_length()) if transposes else 1
    if unjoined or size(inner) == 1 or joined * size(inner) < 2 * LONG or size(reduced) < 8 * joined:
        joined = 1
    if joined > 1:
        transposes = False
    elif transposes and size(reduced) >= LONG:
        outer, inner = outer + inner, []
    elif transposes:
        outer, inner = [], inner + outer if size(outer) > size(inner) else outer + inner

    order = outer + reduced + inner
    return Layout(
        order=None if order == sorted(order) else tuple(order),
        shape=(size(outer), size(reduced) // joined, joined * size(inner)),
        transposes=transposes,
        result_shape=tuple(1 if axis in reduced else shape[axis] for axis in order),
        result_order=tuple(order.index(axis) for axis in range(len(shape))),
        rows_joined=joined,
    )
