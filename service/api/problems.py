"""Every error code, with its status. This is the one place where a refusal becomes HTTP."""

import json
from http import HTTPStatus
from typing import NamedTuple

from service.api.reply import Reply
from service.api.telemetry.logs import log
from service.core.errors import Refusal

MEDIA_TYPE = "application/problem+json"
RETRY_AFTER_SECONDS = 1


class Kind(NamedTuple):
    """What an error code stands for."""

    status: int
    meaning: str


CODES = {
    "malformed_request": Kind(400, "The request is not valid HTTP, or Request-Timeout is not a positive number."),
    "malformed_body": Kind(400, "The body does not parse, or is cut short."),
    "wrong_length": Kind(400, "A raw, .npy or binary body has too few or too many bytes for its shape."),
    "unauthorized": Kind(401, "The server has a key, and Authorization: Bearer is missing or wrong."),
    "forbidden": Kind(403, "The key lacks this right, or there is no key and the Host or Origin is not allowed."),
    "route_not_found": Kind(404, "There is no such route."),
    "op_not_found": Kind(404, "The op or model version in the path does not exist."),
    "function_not_found": Kind(404, "There is no such function in --functions."),
    "tensor_not_found": Kind(404, "There is no such upload."),
    "file_not_found": Kind(404, "There is no such array under --data."),
    "uploads_off": Kind(404, "The server was started without --store."),
    "files_off": Kind(404, "The server was started without --data."),
    "method_not_allowed": Kind(405, "The route does not take this method. Allow lists those that it does."),
    "not_acceptable": Kind(
        406, "Accept rules out every format, or asks for a .npy of what is not one tensor or is bfloat16."
    ),
    "client_stalled": Kind(408, "The client sent nothing for --idle-timeout, or averaged under --min-rate."),
    "precondition_failed": Kind(
        412, "If-Match or If-None-Match does not hold, or an input that is to be stored over has changed."
    ),
    "body_too_large": Kind(413, "The body, after decompression, is past --max-body."),
    "stream_too_large": Kind(413, "A streamed body is past --max-stream."),
    "too_many_values": Kind(413, "The body or the JSON reply has more than --max-values values."),
    "output_too_large": Kind(413, "The result is past --max-output."),
    "exceeds_memory": Kind(413, "The request could never fit in --memory."),
    "unsupported_media_type": Kind(415, "Content-Type is neither msgpack nor JSON."),
    "unsupported_encoding": Kind(415, "Content-Encoding, or a transfer coding, is neither gzip nor deflate."),
    "unknown_op": Kind(422, "The op in the body does not exist."),
    "unknown_field": Kind(422, "A map or query has a field that does not exist."),
    "duplicate_field": Kind(422, "A field is given twice."),
    "missing_field": Kind(422, "A required field is absent."),
    "invalid_field": Kind(422, "A field has the wrong type or value, or contradicts another."),
    "unexpected_argument": Kind(422, "An argument belongs to another op."),
    "unsupported_extension": Kind(422, "The body has a msgpack extension type."),
    "invalid_dtype": Kind(422, "The dtype does not exist, or the op does not take it."),
    "invalid_shape": Kind(422, "The shape is negative, overflows, has over 32 axes, or does not suit the op."),
    "invalid_data": Kind(422, "The data does not agree with its shape or dtype, or an index is out of range."),
    "invalid_axis": Kind(422, "An axis is out of range."),
    "invalid_condition": Kind(422, "The condition is not valid, or has over 64 terms."),
    "invalid_graph": Kind(422, "A graph's names do not connect."),
    "invalid_expression": Kind(422, "An expression is not in the syntax, names what does not exist, or is too large."),
    "invalid_name": Kind(422, "The name is not one that an upload may have, or another file has it."),
    "axis_mismatch": Kind(422, "Axes that meet have different coordinates, or names that are in other places."),
    "unit_mismatch": Kind(422, "Inputs that are added, compared or joined are in different units, such as K and degC."),
    "invalid_selection": Kind(422, "sel selects nothing, or asks for a value that the axis does not have."),
    "invalid_slice": Kind(422, "The slice does not parse, or does not fit the shape."),
    "wrong_input_count": Kind(422, "The op takes another number of inputs."),
    "missing_match": Kind(422, "An input with {n} in its name lacks an array that the first such input has."),
    "shape_mismatch": Kind(422, "Shapes that must broadcast or agree do not."),
    "empty_reduction": Kind(422, "An index of an extreme was asked for along an axis of length 0."),
    "unreadable_file": Kind(422, "A file is damaged, unsupported, or changed while it was read."),
    "headers_too_large": Kind(431, "The request line and headers are past 64KiB."),
    "internal_error": Kind(500, "A bug of ours. The log has it under the request's id."),
    "outcome_unknown": Kind(500, "A write failed or was cut short once it had begun, so it may have happened."),
    "overloaded": Kind(503, "The backlog would make the request late, or there is no room for it."),
    "shutting_down": Kind(503, "The server is stopping."),
    "cluster_unavailable": Kind(503, "The Dask scheduler does not answer, or has no workers."),
    "storage_unavailable": Kind(503, "The folder or bucket of --store or --data is gone, fails or stalls."),
    "deadline_exceeded": Kind(504, "The work was not done within --timeout, --long-timeout or Request-Timeout."),
    "store_full": Kind(507, "--store-quota or the disk is full."),
}

_TITLES = {413: "Content Too Large", 422: "Unprocessable Content"}  # RFC 9110's, which Python has only from 3.13
_HEADERS = {
    401: [(b"www-authenticate", b"Bearer")],
    408: [(b"connection", b"close")],
    503: [(b"retry-after", b"%d" % RETRY_AFTER_SECONDS)],
}


def problem(refusal: Refusal, path: str = "") -> Reply:
    status = CODES[refusal.code].status
    if path == "/v2" or path.startswith("/v2/"):
        media_type = "application/json"
        body: dict[str, object] = {"error": f"{refusal.field}: {refusal}" if refusal.field else refusal.detail}
    else:
        media_type = MEDIA_TYPE
        title = _TITLES.get(status) or HTTPStatus(status).phrase
        body = {"status": status, "title": title, "code": refusal.code, "detail": refusal.detail}
        if refusal.field:
            body["field"] = refusal.field
    return Reply([json.dumps(body).encode()], media_type, status, _HEADERS.get(status, ()))


def internal_error(request_id: bytes) -> Refusal:
    """Called while the exception is being handled, which it logs."""
    log.exception("request failed", extra={"fields": {"request_id": request_id.decode()}})
    return Refusal("internal_error", "This is a bug in opserve. Quote X-Request-Id.")
