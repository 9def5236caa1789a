"""A block of a tensor as an accumulator sees it."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from service.core.dtypes import FLOAT32, FLOAT64, INT64, UINT64, Array, Shape, is_half
from service.kernels import halves
from service.kernels.masks import count_true
from service.kernels.numeric import blend, working


@dataclass(slots=True)
class BlockPlace:
    """Where a block lies."""

    domain: Shape
    axes: Shape  # the reduced ones
    shape: Shape  # the block's own, before it was arranged
    origin: Shape
    rows_joined: int = 1

    def position(self, index: Array) -> Array:
        """Indices along the block's reduced axis, as positions in the reduced sub-tensor. -1 stays -1."""
        if (joined := self.rows_joined) > 1:
            row_within = np.arange(index.shape[1]) // (index.shape[1] // joined)
            row_within = row_within.reshape(-1, *[1] * (index.ndim - 2))
            index = np.where(index < 0, -1, index * joined + row_within)
        start, stride, runs = 0, 1, [[1, 1]]  # runs of consecutive positions, as [length, stride], innermost first
        for axis in reversed(self.axes):
            start += self.origin[axis] * stride
            if math.prod(runs[-1]) == stride:
                runs[-1][0] *= self.shape[axis]
            elif self.shape[axis] > 1:
                runs.append([self.shape[axis], stride])
            stride *= self.domain[axis]
        if start == 0 and len(runs) == 1:
            return index
        position, rest = start, index
        for length, step in runs[:-1]:
            rest, digit = np.divmod(rest, length)
            position += digit * step
        return np.where(index < 0, -1, position + rest * runs[-1][1])


@dataclass(slots=True)
class Block:
    """Part of a tensor as [outer, reduced, inner]. Accumulators reduce it along axis 1."""

    stored: Array  # in the tensor's own dtype
    y: Array  # the second input of a pair op, in its working dtype
    skip_nan: bool
    place: BlockPlace
    chosen: Array | None = None  # where the condition holds
    _x: Array | None = None

    @property
    def x(self) -> Array:
        """The values in their working dtype."""
        if self._x is None:
            self._x = working(self.stored)
        return self._x

    @property
    def is_half(self) -> bool:
        return is_half(self.stored.dtype)

    @property
    def non_zero(self) -> Array:
        return halves.non_zero(self.stored) if self.is_half else np.asarray(working(self.stored) != 0)

    @property
    def kept(self) -> Array | None:
        """Which elements take part, or None if all do."""
        if self.skip_nan:
            self.chosen, self.skip_nan = self.among_chosen(self.x == self.x), False
        return self.chosen

    def among_chosen(self, mask: Array) -> Array:
        return mask if self.chosen is None else mask & self.chosen

    def filled(self, values: Array, filler: Any) -> Array:
        """The values, with `filler` in place of the elements that take no part."""
        kept = self.kept
        return values if kept is None or kept.all() else blend(kept, values, filler)

    def count(self, mask: Array | None = None) -> Array:
        """How many elements take part, of all or of those in a mask."""
        if (kept := self.kept) is not None:
            return count_true(kept if mask is None else mask & kept)
        if mask is not None:
            return count_true(mask)
        outer, reduced, inner = self.stored.shape
        return np.full((outer, inner), reduced, INT64)

    def extreme(self, pick: np.ufunc, values: Array, worst: Any) -> Array:
        return np.asarray(pick.reduce(self.filled(values, worst), 1))

    def any(self, mask: Array) -> Array:
        return np.asarray(self.among_chosen(mask).any(1))

    def sum(self, values: Array) -> Array:
        """Accumulated in 64 bits of the values' own kind."""
        if values.dtype.kind not in "biu":
            return self.float_sum(values)
        return np.asarray(np.add.reduce(self.filled(values, 0), 1, INT64 if values.dtype.kind == "i" else UINT64))

    def float_sum(self, values: Array) -> Array:
        values = self.filled(values, 0)
        if values.size > 4096 and values.dtype == FLOAT32 and values.shape[2] == 1:
            # A third faster, as it does not add in pairs. With 29 bits to spare, that is not needed.
            return np.asarray(np.einsum("ijk->ik", values, dtype=FLOAT64))
        return np.asarray(np.add.reduce(values, 1, FLOAT64))

    def sum_of_products(self, a: Array, b: Array, out: Array | None = None) -> Array:
        """In float64. The products may be put in `out`."""
        if self.x.dtype == FLOAT32 and self.y.dtype != FLOAT64 and a.shape[2] == 1 and a.size > 4096:
            # Twice as fast, as it keeps no products and does not add in pairs. The result has bits to spare for that.
            wide = self.filled(a, 0).astype(FLOAT64, copy=False)
            other = wide if b is a else self.filled(b, 0).astype(FLOAT64, copy=False)
            return np.asarray(np.vecdot(wide[..., 0], other[..., 0]))[:, None]
        return self.float_sum(np.multiply(a, b, out=out, dtype=FLOAT64))

    def sum_of_squares(self, values: Array, *, overwrite: bool = False) -> Array:
        return self.sum_of_products(values, values, values if overwrite else None)

    def position(self, index: Array) -> Array:
        return self.place.position(index)
