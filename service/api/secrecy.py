"""A function's steps, and its data's names and coordinates, are its author's. Its callers' errors leave them out."""

from collections.abc import Sequence

from service.api.callers_source import CallersSource
from service.api.problems import CODES
from service.api.telemetry.logs import log
from service.core.errors import Refusal
from service.graph.syntax import SPOT
from service.wire.functions import Function

_OF_READING = ("unreadable_file", "storage_unavailable", "file_not_found", "tensor_not_found")
_QUOTING_COORDINATES = ("invalid_selection", "axis_mismatch")
_SEE_THE_LOG = "The server's log has the cause, under X-Request-Id."


def _log(message: str, function: Function, refusal: Refusal, request_id: bytes) -> None:
    fields = {"request_id": request_id.decode(), "op": function.name, "code": refusal.code, "cause": refusal.detail}
    log.warning(message, extra={"fields": fields})


def for_callers(function: Function, refusal: Refusal, sources: Sequence[CallersSource], request_id: bytes) -> Refusal:
    for source in sources:
        for fault in source.faults_of_coordinates:
            if fault.detail in refusal.detail:
                return fault.within(source.field)
    field = refusal.field or ""
    is_of_data = field.startswith("data.") or (refusal.code in _OF_READING and not field.startswith("inputs"))
    if function.data and is_of_data:
        _log("a function's data cannot be read", function, refusal, request_id)
        is_of_load = CODES[refusal.code].status in (503, 504) and refusal.code not in _OF_READING
        detail = f"The data of {function.name} cannot be read now. {_SEE_THE_LOG}"
        return Refusal(refusal.code if is_of_load else "storage_unavailable", detail)
    if function.data and field.startswith("steps") and refusal.code in _QUOTING_COORDINATES:
        _log("a call does not fit a function's data", function, refusal, request_id)
        if refusal.code == "invalid_selection":
            cause, _, _ = SPOT.sub("", refusal.detail).partition(". Axis ")  # which goes on to give its range
        else:
            cause = f"The axes or coordinates of an input do not fit the data of {function.name}"
        return Refusal(refusal.code, f"{cause}. {_SEE_THE_LOG}")
    if field.startswith("steps"):
        return Refusal(refusal.code, SPOT.sub("", refusal.detail))
    return refusal
