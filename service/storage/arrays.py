"""An array on disk, and a slice of one, as sources for the engine."""

from typing import Any

from service.core.dtypes import Array, Shape, name_of
from service.core.regions import Ranges
from service.core.slices import read_slice
from service.core.specs import Spec
from service.engine.loops.sources import Source


class DiskArray(Source):
    """What every format opens."""

    name: str

    def describe(self) -> dict[str, Any]:
        return {"name": self.name, "dtype": name_of(self.spec.dtype), "shape": list(self.spec.shape)}


class Slice(Source):
    """The part of an array that a reference asks for."""

    def __init__(self, array: Source, text: str | None = None, *, shared: bool = False) -> None:
        self._array, self._view, self.shared = array, read_slice(text or "...", array.spec.shape), shared
        self.spec, self.layout = Spec(array.spec.dtype, self._view.shape), array.layout.through(self._view)

    def read(self, ranges: Ranges) -> Array:
        if self.layout is self._array.layout:  # it is all of the array
            return self._array.read(ranges)
        return self._view.arrange(self._array.read(self._view.image(ranges)))

    def reshape(self, shape: Shape) -> Array | Source:
        return self._array.reshape(shape)
