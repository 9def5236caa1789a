"""The other variables of a file, among which an array's coordinates are. Each format says how to find and read them."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np

from service.core.dtypes import Array, Shape
from service.storage.arrays import StoredArray


class Text(NamedTuple):
    """How to read a variable that no tensor can hold."""

    read: Callable[[int], Array]  # as NumPy's bytes or text. It is told the most bytes that those may take.
    is_characters: bool = False  # whether its last axis runs along each text, as in NetCDF-3


class Variable(NamedTuple):
    """Finding one reads none of its values."""

    name: str
    dimensions: tuple[str | None, ...]
    shape: Shape
    attributes: Mapping[str, Any]
    values: Callable[[], StoredArray] | Text
    origin: Hashable  # equal however often this version of it is found
    identity: Callable[[], Hashable]  # equal only for the same values

    @property
    def rank(self) -> int:
        return len(self.shape) - (isinstance(self.values, Text) and self.values.is_characters)


class Scope(NamedTuple):
    """What can be found from one array. Each gives None if there is no such variable."""

    named: Callable[[str], Variable | None]
    # By an axis's number, where a format links axes to variables. Elsewhere, they have their axes' names.
    linked: Callable[[int], Variable | None] | None = None


def joined(characters: Array) -> Array:
    """One text for each row."""
    count, width = characters.shape
    return np.ascontiguousarray(characters).view(f"S{width}").reshape(count) if width else np.zeros(count, "S1")


def unpacked_text(packed: dict[str, Any]) -> Array:
    """From a helper process."""
    values: Array = np.ndarray(packed["shape"], packed["dtype"], packed["data"])
    return values.astype(values.dtype.newbyteorder("="))
