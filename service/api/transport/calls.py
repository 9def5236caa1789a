"""Validating and planning a whole small request without waiting for anything. It uses the routes' own readers."""

import re
from functools import lru_cache, partial
from typing import Any

from service.api.plans.frames import Head
from service.api.plans.plan import Plan
from service.api.plans.questions import (
    Operands,
    OpQuestion,
    Question,
    Reader,
    function_question,
    gradient_question,
    graph_question,
    inference_question,
    op_question,
)
from service.api.state import AppState
from service.calls.registry import find_op
from service.core import costs
from service.engine.jobs import tensors_of
from service.engine.loops.sources import Tensor
from service.settings import Settings
from service.storage.formats import npy
from service.wire import documents
from service.wire.documents import Buffer
from service.wire.formats import Format, reply_format, request_format
from service.wire.functions import Function
from service.wire.inference import split_body
from service.wire.inference_replies import VERSION
from service.wire.queries import query_pairs, read_stream_query
from service.wire.replies import Encoding
from service.wire.tensors import FileBody, Reference

MOST_VALUES = 2000  # in a body, which take about as long to decode as inline work may
LONGEST_JSON = 2**16
SHORTEST_TIMEOUT = 0.05  # seconds. Light work is not watched, so a nearer deadline is left to the app.

MODELS = b"/v2/models/"
_OPS = b"/v1/ops/"
_FUNCTIONS = b"/v1/functions/"
_INFER = re.compile(rb"/v2/models/([^/]+)(/versions/%s)?/infer" % VERSION.encode())
_READERS = {b"/v1/execute": op_question, b"/v1/gradient": gradient_question, b"/v1/graph": graph_question}


class ForTheApp(Exception):  # noqa: N818 - not an error
    """There may be nothing wrong with a request, but it would take waiting."""


@lru_cache(maxsize=64)
def route_of(url: bytes) -> str:
    """As the metrics name it. Empty for a route that only the app serves."""
    if url in _READERS:
        return url.decode()
    if found := _INFER.fullmatch(url):
        return "/v2/models/{model}/versions/{version}/infer" if found[2] else "/v2/models/{model}/infer"
    if function_in(url):
        return "/v1/functions/{function}"
    return "/v1/ops/{op}" if url.startswith(_OPS) and url.isascii() else ""


@lru_cache(maxsize=64)
def function_in(url: bytes) -> str:
    """The name that it calls, which may be no function's. Empty for any other route."""
    if url.startswith(_FUNCTIONS):
        return url.removeprefix(_FUNCTIONS).decode("latin-1")
    return found[1].decode("latin-1") if (found := _INFER.fullmatch(url)) else ""


def prepare(head: Head, body: Buffer, state: AppState, caller: str = "") -> tuple[Plan, list[Tensor]]:
    question, operands = _asked(head, body, state)
    inputs = [x for x in operands if not isinstance(x, Reference)]
    if len(inputs) < len(operands):
        raise ForTheApp
    if not (plan := state.plans.find(question, inputs)):
        _check_cost(question.size(inputs) * costs.PER_PLANNED_STEP, state.settings)
        job = question.job(inputs)
        _check_cost(job.size * costs.PER_PLANNED_STEP, state.settings)
        plan = Plan(question, job, state.engine.preferred_schedule(job), state.engine)
        state.plans.add(plan, inputs, caller)
    state.plans.learn(head, body, operands, plan)
    return plan, tensors_of(inputs)


def _check_cost(cost: int, settings: Settings) -> None:
    if cost >= settings.inline_below:
        raise ForTheApp


def _asked(head: Head, body: Buffer, state: AppState) -> tuple[Question, Operands]:
    if head.url in _READERS:
        return _in_a_document(head, body, _READERS[head.url], state.settings)
    if function := state.functions.get(function_in(head.url)):
        if head.url.startswith(MODELS):
            return _in_an_inference(head, body, function, state.settings)
        return _in_a_document(head, body, partial(function_question, function), state.settings)
    return _in_a_query(head, body)


def _in_a_document(head: Head, body: Buffer, read: Reader, settings: Settings) -> tuple[Question, Operands]:
    format = request_format(head.content_type.decode("latin-1"))
    return read(_decoded(body, format, settings), format, head.accept.decode("latin-1"))


def _in_an_inference(head: Head, body: Buffer, function: Function, settings: Settings) -> tuple[Question, Operands]:
    text, binary = split_body(body, head.json_length.decode("latin-1"))
    question, operands, asked = inference_question(function, _decoded(text, Format.JSON, settings), binary)
    if (asked.id and not head.id_end) or (asked.timeout and asked.timeout < SHORTEST_TIMEOUT):
        raise ForTheApp
    return question, operands


def _decoded(body: Buffer, format: Format, settings: Settings) -> Any:
    if format is Format.JSON and len(body) > LONGEST_JSON:
        raise ForTheApp
    found = documents.survey(body, format, min(MOST_VALUES, settings.max_values))
    _check_cost(found.cost, settings)
    return documents.decode(body, format, found)


def _in_a_query(head: Head, body: Buffer) -> tuple[Question, Operands]:
    name, _, query = head.url.removeprefix(_OPS).partition(b"?")
    if not name.replace(b"_", b"").isalnum() or b"#" in query:  # the router has more to do for any other
        raise ForTheApp
    op = find_op(name.decode(), in_path=True)
    arguments, header, wants_labels = read_stream_query(op, query_pairs(query))
    start = 0
    if isinstance(header, FileBody):
        start = npy.header_bytes(bytes(body[: npy.PREFIX_BYTES]))
        header = npy.read_header(bytes(body[:start]))._replace(has_missing_values=header.has_missing_values)
    if len(body) != start + header.spec.nbytes:
        raise ForTheApp
    encoding = Encoding(reply_format(head.accept.decode("latin-1"), Format.JSON), with_labels=wants_labels)
    return OpQuestion(encoding, op, arguments), [header.view(memoryview(body)[start:], header.spec.shape)]
