"""The routes that run ops."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from fastapi import APIRouter, Response

from service.api import bodies
from service.api.answers import accepted, answer, plan, plan_call, planned_op, scheduled
from service.api.context import CurrentContext, RequestContext
from service.api.references import resolve
from service.api.reply import Reply
from service.api.spec import openapi
from service.core.errors import Refusal, shorten
from service.engine.jobs import Input, Job, call_size, gradient_job, graph_job
from service.engine.loops.sources import layout_of
from service.ops.graphs import ExpressionStep
from service.ops.registry import find_op
from service.storage.quantized import check_scaled_once
from service.wire.formats import Format, request_format
from service.wire.queries import read_stream_query
from service.wire.replies import Encoding, explanation, write_document
from service.wire.requests import Call, Graph, read_call, read_graph

T = TypeVar("T")

router = APIRouter(prefix="/v1", tags=["compute"])


def _format(context: RequestContext) -> Format:
    if context.scope["query_string"] and (pairs := context.query_pairs()):
        raise Refusal("unknown_field", "This route takes no query. Put arguments in the body.", shorten(pairs[0][0]))
    return request_format(context.header(b"content-type"))


async def _document(context: RequestContext, read: Callable[[Any, Format], T]) -> tuple[T, Format]:
    """The body, validated, and the format for the reply."""
    format = _format(context)
    request = await bodies.decoded(context, await bodies.whole(context), format, lambda raw: read(raw, format))
    return request, accepted(context, format)


async def _tensors(context: RequestContext, call: Call) -> list[Input]:
    context.op = call.op.name
    tensors = [await resolve(context, operand, f"inputs[{index}]") for index, operand in enumerate(call.inputs)]
    check_scaled_once(tensors)
    return tensors


async def _answer_call(context: RequestContext, call: Call, job: Job, format: Format) -> Response:
    if not call.store:
        return await answer(context, job, Encoding(format, call.numpy_layout))
    if len(job.outputs) != 1:
        detail = f"store takes one result, but there are {len(job.outputs)}. In a graph, store a step for each grad."
        raise Refusal("invalid_field", detail, "store")
    return await answer(context, job.storing(call.store), Encoding(format, stored=[call.store]))


@router.post("/execute", **openapi.EXECUTE)
async def execute(context: CurrentContext) -> Response:
    """Run one op on tensors in the body, or on uploads and files that it names."""
    context.offer_events()
    call, format = await _document(context, read_call)
    job = await planned_op(context, call.op, call.arguments, await _tensors(context, call))
    return await _answer_call(context, call, job, format)


@router.post("/gradient", **openapi.GRADIENT)
async def gradient(context: CurrentContext) -> Response:
    """The vector-Jacobian product of one op: a tensor for each input, of that input's shape and dtype."""
    context.offer_events()
    call, format = await _document(context, lambda raw, format: read_call(raw, format, for_gradient=True))
    tensors, g = await _tensors(context, call), call.output_gradient
    resolved = None if g is None else await resolve(context, g, "outputGradient")
    check_scaled_once([*tensors, resolved])
    planning = partial(gradient_job, call.op, call.arguments, tensors, resolved)
    job = await plan_call(context, call_size(call.arguments, tensors), planning)
    return await _answer_call(context, call, job, format)


async def _graph_job(context: RequestContext) -> tuple[Graph, Job, Format]:
    request, format = await _document(context, read_graph)
    inputs = {
        name: await resolve(context, operand, f"inputs.{shorten(name)}") for name, operand in request.inputs.items()
    }
    check_scaled_once(inputs.values())
    # An op takes at least two characters.
    ops = sum(len(step.text) // 2 if isinstance(step, ExpressionStep) else 1 for step in request.steps)
    return request, await plan(context, ops, partial(graph_job, inputs, request.steps, request.outputs)), format


@router.post("/graph", **openapi.GRAPH)
async def graph(context: CurrentContext) -> Response:
    """Run named steps over named tensors. A step is an op or an expression, and steps are fused into few passes."""
    context.op = "graph"
    context.offer_events()
    request, job, format = await _graph_job(context)
    return await answer(context, job, Encoding(format, request.numpy_layout, request.outputs, stored=request.stored))


@router.post("/explain", **openapi.EXPLAIN)
async def explain(context: CurrentContext) -> Reply:
    """What a graph would give and what it would take. No stored values are read, and nothing is run."""
    context.op = "explain"
    request, job, format = await _graph_job(context)
    schedule = await scheduled(context, job)
    passes = await plan(context, len(job.steps), partial(schedule.passes, list(map(layout_of, job.tensors))))
    held = iter(job.outputs)
    nodes = [job.stored[name] if name else next(held) for name in request.stored]
    found = explanation(
        dict(zip(request.outputs, nodes, strict=True)),
        dict(zip(request.inputs, passes, strict=True)),
        schedule.peak_bytes + sum(node.spec.nbytes for node in job.outputs if node.op.is_selection),
    )
    return Reply([write_document(found, format)], format.value)


@router.post("/ops/{op}", **openapi.STREAM)
async def stream(op: str, context: CurrentContext) -> Response:
    """Run one op on the body: a .npy file, or raw bytes if the query has `dtype` and `shape`.

    A reduction folds the bytes as they arrive, so the body may be far larger than memory.
    """
    found = find_op(op, in_path=True)
    context.op = found.name
    arguments, raw = read_stream_query(found, context.query_pairs())
    encoding = Encoding(accepted(context, Format.JSON))
    if found.input_counts == (0,) and not context.has_body:
        context.run.clock.allow(context.allowed_seconds())
        return await answer(context, await planned_op(context, found, arguments, []), encoding)

    arriving = await bodies.tensor_stream(context, raw)
    job = await planned_op(context, found, arguments, [arriving])
    if not (await scheduled(context, job)).reduces_in_one_pass:
        job = job._replace(tensors=[await bodies.held(context, arriving)])
    return await answer(context, job, encoding)
