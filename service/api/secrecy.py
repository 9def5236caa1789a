"""A function's steps and the names of its data are its author's, so its callers' errors do not have them."""

from collections.abc import Sequence

from service.api.callers_source import CallersSource
from service.api.problems import CODES
from service.api.telemetry.logs import log
from service.core.errors import Refusal
from service.graph.syntax import SPOT
from service.wire.functions import Function

_OF_READING = ("unreadable_file", "storage_unavailable", "file_not_found", "tensor_not_found")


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
