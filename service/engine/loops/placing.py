"""The reader for a tensor that is put together from parts, as a concatenation is."""

from collections.abc import Sequence

import numpy as np

from service.core.dtypes import Array
from service.core.regions import Ranges, cut, lengths, place_in
from service.core.specs import Spec
from service.core.views import View
from service.engine.loops.readers import Bound, Reader


class Placing(Reader):
    """Zeros, with each of several readers written to its own view of them."""

    def __init__(self, parts: Sequence[Reader], views: Sequence[View]) -> None:
        self.spec = Spec(parts[0].spec.dtype, views[0].base)
        self._parts = [(part, view) for part, view in zip(parts, views, strict=True) if part.spec.size]
        self.cost = 1 + sum(part.cost * part.spec.size for part in parts) / self.spec.size
        self.accesses = tuple(access.placed_at(view) for part, view in self._parts for access in part.accesses)

    def read(self, ranges: Ranges, bound: Bound) -> Array:
        result = np.zeros(lengths(ranges), self.spec.dtype)
        for part, view in self._parts:
            if (own := view.preimage(ranges)) is not None:
                target = view.arrange(cut(result, place_in(view.image(own), ranges)))
                target.flags.writeable = True  # NumPy locks the diagonals that it gives
                target[...] = part.read(own, bound)
        return result

    def scratch(self, size: int) -> int:
        return min(size, self.spec.size) * self.spec.dtype.itemsize + max(
            (part.scratch(size) for part, _ in self._parts), default=0
        )
