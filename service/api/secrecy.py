"""A function's steps and the names of its data are its author's, so its callers' errors do not have them."""

from collections.abc import Callable, Sequence

from service.api.problems import CODES
from service.api.telemetry.logs import log
from service.core.coordinates import Unread
from service.core.dtypes import Array, Shape
from service.core.errors import Refusal, at_field
from service.core.regions import Ranges
from service.engine.loops.sources import Source
from service.graph.syntax import SPOT
from service.wire.functions import Function

_OF_READING = ("unreadable_file", "storage_unavailable", "file_not_found", "tensor_not_found")


class CallersSource(Source):
    """A file or an upload that the caller named. Its faults have its field, which tells them from those of the data."""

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


def for_callers(function: Function, refusal: Refusal, sources: Sequence[CallersSource], request_id: bytes) -> Refusal:
    for source in sources:
        for fault in source.faults_of_coordinates:
            if fault.detail in refusal.detail:
                return fault.within(source.field)
    field = refusal.field or ""
    is_of_data = field.startswith("data.") or (refusal.code in _OF_READING and not field.startswith("inputs"))
    if function.data and is_of_data:
        fields = {"request_id": request_id.decode(), "op": function.name, "code": refusal.code, "cause": refusal.detail}
        log.warning("a function's data cannot be read", extra={"fields": fields})
        is_of_load = CODES[refusal.code].status in (503, 504) and refusal.code not in _OF_READING
        detail = f"The data of {function.name} cannot be read now. The server's log has the cause, under X-Request-Id."
        return Refusal(refusal.code if is_of_load else "storage_unavailable", detail)
    if field.startswith("steps"):
        return Refusal(refusal.code, SPOT.sub("", refusal.detail))
    return refusal
