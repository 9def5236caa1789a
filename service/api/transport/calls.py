"""Validating a whole small request without waiting for anything. It uses the routes' own readers."""

from typing import Any, NamedTuple

from service.api.transport.prepared import Prepared
from service.core.errors import Refusal
from service.engine.engine import Engine
from service.engine.jobs import SMALL_PLAN, call_size, op_job
from service.ops.registry import find_op
from service.storage.formats import npy
from service.wire import documents
from service.wire.documents import Buffer
from service.wire.formats import Format, reply_format, request_format
from service.wire.queries import query_pairs, read_stream_query
from service.wire.replies import Encoding
from service.wire.requests import Call, read_call
from service.wire.tensors import FileBody, Reference

EXECUTE, OPS = b"/v1/execute", b"/v1/ops/"
MOST_VALUES = 2000  # in a body, which take about as long to decode as inline work may
LONGEST_JSON = 2**16


class Head(NamedTuple):
    """All of a request's head that bears on what its body means."""

    url: bytes
    content_type: bytes
    accept: bytes
    length: int


def _in_a_document(head: Head, body: Buffer, engine: Engine) -> tuple[Call, Format, int] | None:
    format = request_format(head.content_type.decode("latin-1"))
    if format is Format.JSON and len(body) > LONGEST_JSON:
        return None
    found = documents.survey(body, format, min(MOST_VALUES, engine.settings.max_values))
    if found.cost >= engine.settings.inline_below:
        return None
    return read_call(documents.decode(body, format, found), format), format, found.nbytes


def _in_a_query(head: Head, body: Buffer) -> tuple[Call, Format, int] | None:
    name, _, query = head.url.removeprefix(OPS).partition(b"?")
    if not name.replace(b"_", b"").isalnum() or b"#" in query:  # the router has more to do for any other
        return None
    op = find_op(name.decode(), in_path=True)
    (arguments, header), start = read_stream_query(op, query_pairs(query)), 0
    if isinstance(header, FileBody):
        start = npy.header_bytes(bytes(body[: npy.PREFIX_BYTES]))
        header = npy.read_header(bytes(body[:start]))._replace(has_missing_values=header.has_missing_values)
    if len(body) != start + header.spec.nbytes:
        return None
    return Call(op, arguments, [header.view(memoryview(body)[start:], header.spec.shape)]), Format.JSON, 0


def prepare(head: Head, body: Buffer, engine: Engine) -> tuple[Prepared, list[Any], list[Any]] | None:
    """With its inputs as they were given and as its function takes them. None for what only the app can answer."""
    is_execute = head.url == EXECUTE
    try:
        if not (found := _in_a_document(head, body, engine) if is_execute else _in_a_query(head, body)):
            return None
        call, format, nbytes = found
        inputs: list[Any] = call.inputs
        if (
            call.store
            or any(isinstance(x, Reference) for x in inputs)
            or call_size(call.arguments, inputs) > SMALL_PLAN
        ):
            return None
        format = reply_format(head.accept.decode("latin-1"), format) if head.accept else format
        job, encoding = op_job(call.op, call.arguments, inputs), Encoding(format, call.numpy_layout)
        route = "/v1/execute" if is_execute else "/v1/ops/{op}"
        return Prepared(route, call, job, encoding, engine, nbytes), inputs, list(job.tensors)
    except Refusal:
        return None
