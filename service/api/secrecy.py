"""A function's steps and the names of its data are its author's, so its callers' errors do not have them."""

from service.api.problems import CODES
from service.api.telemetry.logs import log
from service.core.errors import Refusal
from service.graph.syntax import SPOT
from service.wire.functions import Function

_OF_READING = ("unreadable_file", "storage_unavailable", "file_not_found", "tensor_not_found")


def for_callers(function: Function, refusal: Refusal, request_id: bytes) -> Refusal:
    field = refusal.field or ""
    is_of_load = CODES[refusal.code].status in (503, 504) and refusal.code not in _OF_READING
    is_of_data = field.startswith("data.") or (refusal.code in _OF_READING and not field.startswith("inputs"))
    if function.data and is_of_data and not is_of_load:
        fields = {"request_id": request_id.decode(), "op": function.name, "code": refusal.code, "cause": refusal.detail}
        log.warning("a function's data cannot be read", extra={"fields": fields})
        detail = f"The data of {function.name} cannot be read now. The server's log has the cause, under X-Request-Id."
        return Refusal("storage_unavailable", detail)
    if field.startswith(("steps", "data.")):
        return Refusal(refusal.code, SPOT.sub("", refusal.detail))
    return refusal
