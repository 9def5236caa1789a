"""In a call of a function that has data, what tells the caller's own files from that data."""

from collections.abc import Callable

from service.core.coordinates import Unread
from service.core.dtypes import Array, Shape
from service.core.errors import Refusal, at_field
from service.core.regions import Ranges
from service.engine.loops.sources import Source


class CallersSource(Source):
    """A file or an upload that the caller named. Its faults have its field."""

    def __init__(self, source: Source, field: str) -> None:
        self._source, self.field = source, field
        self.spec, self.layout, self.labels, self.shared = source.spec, source.layout, source.labels, source.shared
        self.has_missing_values, self.is_from_search = source.has_missing_values, source.is_from_search

    def __getstate__(self) -> dict[str, object]:
        """A cluster's workers go by position."""
        return {key: value for key, value in vars(self).items() if key != "labels"}

    def read(self, ranges: Ranges) -> Array:
        return self.begin(ranges)()

    def begin(self, ranges: Ranges) -> Callable[[], Array]:
        with at_field(self.field):
            finish = self._source.begin(ranges)
        return at_field(self.field)(finish)

    def reshape(self, shape: Shape) -> Array | Source:
        with at_field(self.field):
            found = self._source.reshape(shape)
        return CallersSource(found, self.field) if isinstance(found, Source) else found

    @property
    def faults_of_coordinates(self) -> list[Refusal]:
        """These are met in planning, and not in a read."""
        return [axis.coordinates.refusal for axis in self.labels.axes if isinstance(axis.coordinates, Unread)]
