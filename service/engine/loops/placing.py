"""The reader for a tensor that is put together from parts, as a concatenation is."""

from collections.abc import Sequence

import numpy as np

from service.core.dtypes import Array
from service.core.regions import Ranges, cut, lengths, place_in
from service.core.specs import Spec
from service.core.views import View
from service.engine.loops.readers import Bound, Reader


def _corners(ranges: Ranges) -> list[list[int]]:
    """The first position along each axis, and the last."""
    return [[each[0] for each in ranges], [each[-1] for each in ranges]]


class Placing(Reader):
    """Zeros, with each of several readers written to its own view of them."""

    def __init__(self, parts: Sequence[Reader], views: Sequence[View]) -> None:
        self.spec = Spec(parts[0].spec.dtype, views[0].base)
        self._parts = [(part, view) for part, view in zip(parts, views, strict=True) if part.spec.size]
        self.cost = 1 + sum(part.cost * part.spec.size for part in parts) / self.spec.size
        self.accesses = tuple(access.placed_at(view) for part, view in self._parts for access in part.accesses)
        boxes = [_corners(view.image(tuple(map(range, view.shape)))) for _, view in self._parts]
        self._boxes = np.array(boxes, np.int64).reshape(len(boxes), 2, len(self.spec.shape))

    def parts_near(self, ranges: Ranges) -> list[tuple[Reader, View]]:
        """The parts whose bounding boxes meet that of the ranges. There may be hundreds of others."""
        first, last = np.array(_corners(ranges), np.int64)
        meets = ((self._boxes[:, 0] <= last) & (self._boxes[:, 1] >= first)).all(1)
        return [self._parts[index] for index in np.flatnonzero(meets)]

    def read(self, ranges: Ranges, bound: Bound) -> Array:
        result = np.zeros(lengths(ranges), self.spec.dtype)
        for part, view in self.parts_near(ranges):
            if (own := view.preimage(ranges)) is not None:
                target = view.arrange(cut(result, place_in(view.image(own), ranges)))
                target.flags.writeable = True  # NumPy locks the diagonals that it gives
                target[...] = part.read(own, bound)
        return result

    def temporaries(self, size: int) -> int:
        reading = max((part.temporaries(size) for part, _ in self._parts), default=0)
        return min(size, self.spec.size) * self.spec.dtype.itemsize + reading
