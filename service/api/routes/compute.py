"""The routes that run ops."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar, cast

from fastapi import APIRouter

from service.api import bodies, openapi
from service.api.answers import accepted, answer, plan
from service.api.exchange import CurrentExchange, Exchange
from service.api.gateway import Shortcut
from service.api.reply import Reply
from service.engine.jobs import gradient_job, graph_job, op_job
from service.engine.sources import Tensor
from service.limits import check_body
from service.ops.arguments import AxisArguments
from service.ops.errors import Refusal, shorten
from service.ops.registry import find_op
from service.wire.formats import Format, request_format
from service.wire.replies import Encoding
from service.wire.requests import (
    QUERY_FIELDS,
    Call,
    read_arguments,
    read_call,
    read_graph,
    read_text_fields,
    take_raw_header,
)

T = TypeVar("T")

router = APIRouter(prefix="/v1", tags=["compute"])


def _format(exchange: Exchange) -> Format:
    if exchange.scope["query_string"] and (pairs := exchange.query_pairs()):
        raise Refusal("unknown_field", "This route takes no query. Put arguments in the body.", shorten(pairs[0][0]))
    return request_format(exchange.header(b"content-type"))


async def _document(exchange: Exchange, read: Callable[[Any, Format], T]) -> tuple[T, Format]:
    """The body, validated, and the format for the reply."""
    format = _format(exchange)
    request = await bodies.decoded(exchange, await bodies.whole(exchange), format, lambda raw: read(raw, format))
    return request, accepted(exchange, format)


async def _tensors(exchange: Exchange, call: Call) -> list[Tensor]:
    exchange.op = call.op.name
    resolve, ticket = exchange.backend.resolve, exchange.ticket
    return [await resolve(operand, f"inputs[{index}]", ticket) for index, operand in enumerate(call.inputs)]


@router.post("/execute", **openapi.EXECUTE)
async def execute(exchange: CurrentExchange) -> Reply:
    """Run one op on tensors in the body, or on uploads and files that it names."""
    format, templates = _format(exchange), exchange.backend.templates
    body = await bodies.whole(exchange)
    if format is Format.MSGPACK and (call := templates.match(body)):
        exchange.op, tensors = call.op.name, cast("list[Tensor]", call.inputs)
    else:
        call = await bodies.decoded(exchange, body, format, partial(read_call, format=format))
        tensors = await _tensors(exchange, call)
        if format is Format.MSGPACK:
            templates.learn(body, call)
    job = op_job(call.op, call.arguments, tensors)
    return await answer(exchange, job, Encoding(accepted(exchange, format), call.numpy_layout))


@router.post("/gradient", **openapi.GRADIENT)
async def gradient(exchange: CurrentExchange) -> Reply:
    """The vector-Jacobian product of one op: a tensor for each input, of that input's shape and dtype."""
    call, format = await _document(exchange, lambda raw, format: read_call(raw, format, for_gradient=True))
    tensors, g = await _tensors(exchange, call), call.output_gradient
    resolved = None if g is None else await exchange.backend.resolve(g, "outputGradient", exchange.ticket)
    job = gradient_job(call.op, call.arguments, tensors, resolved)
    return await answer(exchange, job, Encoding(format, call.numpy_layout))


@router.post("/graph", **openapi.GRAPH)
async def graph(exchange: CurrentExchange) -> Reply:
    """Run named steps over named tensors. Reductions of the same tensor share one pass over it."""
    exchange.op = "graph"
    request, format = await _document(exchange, read_graph)
    tensors = {
        name: await exchange.backend.resolve(operand, f"inputs.{shorten(name)}", exchange.ticket)
        for name, operand in request.inputs.items()
    }
    job = await plan(exchange, len(request.steps), partial(graph_job, tensors, request.steps, request.outputs))
    return await answer(exchange, job, Encoding(format, request.numpy_layout, request.outputs))


@router.post("/ops/{op}", **openapi.STREAM)
async def stream(op: str, exchange: CurrentExchange) -> Reply:
    """Run one op on the body: a .npy file, or raw bytes if the query has `dtype` and `shape`.

    A reduction folds the bytes as they arrive, so the body may be far larger than memory.
    """
    found = find_op(op, in_path=True)
    exchange.op = found.name
    query = read_text_fields(exchange.query_pairs(), QUERY_FIELDS)
    raw = take_raw_header(query)
    arguments = read_arguments(found, query)
    encoding = Encoding(accepted(exchange, Format.JSON))
    if found.input_counts == (0,) and not exchange.has_body:
        exchange.ticket.allow(exchange.allowed_seconds())
        return await answer(exchange, op_job(found, arguments, []), encoding)

    arriving = await bodies.tensor_stream(exchange, raw)
    job = op_job(found, arguments, [arriving])
    if not isinstance(arguments, AxisArguments):
        check_body(arriving.spec.nbytes, exchange.settings.max_body)
        await exchange.ticket.reserve(arriving.spec.nbytes, is_body=True)
        job = job._replace(tensors=[await arriving.read(arriving.spec.shape)])
        await arriving.finish()
    return await answer(exchange, job, encoding)


_SHORTCUTS = {
    path: Shortcut(path, handler)
    for path, handler in (("/v1/execute", execute), ("/v1/gradient", gradient), ("/v1/graph", graph))
}


def shortcut(path: str) -> Shortcut | None:
    """The route that FastAPI would find for a POST to this path, if it is one of these."""
    if found := _SHORTCUTS.get(path):
        return found
    folder, _, op = path.rpartition("/")
    return Shortcut("/v1/ops/{op}", partial(stream, op)) if folder == "/v1/ops" and op else None
