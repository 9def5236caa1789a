"""The values along one axis: numbers, times or text."""

import hashlib
from collections.abc import Hashable
from functools import cached_property
from typing import Any, Literal, TypeAlias

import numpy as np

from service.core.calendars import Dates, as_text, dates_of
from service.core.dtypes import Array
from service.core.errors import Refusal, show

Positions: TypeAlias = range | Array
Kind: TypeAlias = Literal["numbers", "times", "text"]


class Coordinates:
    """A vector that never changes. It is a value, so plans can be cached by it.

    `values` are numbers of any of our dtypes, NumPy's fixed-width text, or with a `calendar` int64 instants.
    `origin` names the axis that they were cut from, since two cuts of one axis meet by position. A file gives its own
    name and the axis's. Without one, they are a whole axis that only its values tell from others.
    """

    is_read = True

    def __init__(
        self, values: Array, *, calendar: str | None = None, units: str | None = None, origin: Hashable = None
    ) -> None:
        self._values = values
        self.calendar = calendar
        self.units = units
        self._origin = origin

    @property
    def origin(self) -> Hashable:
        return self._content if self._origin is None else self._origin

    @property
    def values(self) -> Array:
        return self._values

    @property
    def kind(self) -> Kind:
        if self.calendar:
            return "times"
        return "text" if self.values.dtype.kind == "U" else "numbers"

    def __len__(self) -> int:
        return len(self._values)

    @property
    def nbytes(self) -> int:
        return self._values.nbytes

    @cached_property
    def dates(self) -> Dates:
        assert self.calendar
        return dates_of(self.values, self.calendar)

    def at(self, positions: Positions) -> "Coordinates":
        """A cut of the same axis."""
        if not isinstance(positions, range):
            return self.with_values(self._values[positions], self.origin)
        if positions == range(len(self)):
            return self
        return self.with_values(self._values[positions.start :: positions.step][: len(positions)], self.origin)

    def with_values(self, values: Array, origin: Hashable = None) -> "Coordinates":
        return Coordinates(values, calendar=self.calendar, units=self.units, origin=origin)

    def as_list(self) -> list[Any]:
        """Numbers, or text. Times are in ISO 8601, and a float32 has the fewest digits that tell it apart."""
        if self.calendar:
            return as_text(self.values, self.calendar)
        values = self.values.astype(str).astype(np.float64) if self.values.dtype == np.float32 else self.values
        listed: list[Any] = values.tolist()
        return listed

    def show(self, position: int) -> str:
        """One of them, for a message."""
        (value,) = self.at(np.array([position])).as_list()
        return value.removesuffix("T00:00:00") if self.calendar else show(value)

    @cached_property
    def _content(self) -> Hashable:
        """The same numbers are other coordinates in another calendar, or in other units."""
        digest = hashlib.blake2b(self._values.tobytes(), digest_size=16).digest()
        return digest, self._values.dtype, self.calendar, self.units

    @cached_property
    def _key(self) -> Hashable:
        return self._content, self.origin

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Coordinates) and self._key == other._key)


class Unread(Coordinates):
    """Coordinates that a file has, but that are damaged or too large. Only work that needs them is refused."""

    is_read = False

    def __init__(self, size: int, refusal: Refusal, origin: Hashable) -> None:
        super().__init__(np.broadcast_to(False, size), origin=origin)
        self.refusal = refusal

    @property
    def values(self) -> Array:
        raise Refusal(self.refusal.code, self.refusal.detail)

    @property
    def nbytes(self) -> int:
        return 0

    def at(self, positions: Positions) -> "Unread":
        return Unread(len(positions), self.refusal, self.origin)

    @cached_property
    def _key(self) -> Hashable:
        return len(self), self.refusal.detail, self.origin
