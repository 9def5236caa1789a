"""The routes that run ops."""

from functools import partial

from fastapi import APIRouter, Response

from service.api import bodies
from service.api.answers import accepted, answer
from service.api.context import CurrentContext
from service.api.explaining import explanation
from service.api.matching import answer_matches, explained_matches, matched
from service.api.planning import plan_for, planned, prepared, read_request
from service.api.plans.questions import OpQuestion, gradient_question, graph_question, op_question
from service.api.reply import Reply
from service.api.routing import DirectRoute, operation_id
from service.api.spec import openapi
from service.calls.registry import find_op
from service.core import costs
from service.engine.jobs import Input
from service.wire.formats import Format
from service.wire.queries import read_stream_query
from service.wire.replies import Encoding, write_document

router = APIRouter(prefix="/v1", tags=["compute"], route_class=DirectRoute, generate_unique_id_function=operation_id)


@router.post("/execute", summary="Run one op", **openapi.EXECUTE)
async def execute(context: CurrentContext) -> Response:
    """Run one op on tensors in the body, or on uploads and files that it names."""
    context.offer_events()
    return await answer(context, *await prepared(context, op_question))


@router.post("/gradient", summary="The gradient of one op", **openapi.GRADIENT)
async def gradient(context: CurrentContext) -> Response:
    """The vector-Jacobian product of one op: a tensor for each input, of that input's shape and dtype."""
    context.offer_events()
    return await answer(context, *await prepared(context, gradient_question))


@router.post("/graph", summary="Run expressions, or several ops", **openapi.GRAPH)
async def graph(context: CurrentContext) -> Response:
    """Run named steps over named tensors. A step is an op or an expression, and steps are fused into few passes.

    With `{n}` in the name of a file or an upload, the graph is run once for each match.
    """
    context.op = "graph"
    context.offer_events()
    asked = await read_request(context, graph_question)
    if matching := await matched(context, asked):
        return await answer_matches(context, matching)
    return await answer(context, *await plan_for(context, asked))


@router.post("/explain", summary="Plan a graph, and run nothing", **openapi.EXPLAIN)
async def explain(context: CurrentContext) -> Reply:
    """What a graph would give and what it would take. No stored values are read, and nothing is run."""
    context.op = "explain"
    asked = await read_request(context, graph_question)
    format = asked.question.encoding.format
    if document := await explained_matches(context, asked):
        body = await context.run.threads.do(partial(write_document, document, format), costs.BLOCKING)
        return Reply([body], format.value)
    plan, inputs = await plan_for(context, asked, will_run=False)
    return Reply([write_document(await explanation(context, plan, inputs), format)], format.value)


@router.post("/ops/{op}", summary="Run one op on a streamed tensor", **openapi.STREAM)
async def stream(op: str, context: CurrentContext) -> Response:
    """Run one op on the body: a .npy file, or raw bytes if the query has `dtype` and `shape`.

    A reduction folds the bytes as they arrive, so the body may be far larger than memory.
    """
    found = find_op(op, in_path=True)
    context.op = found.name
    arguments, raw, wants_labels = read_stream_query(found, context.query_pairs())
    question = OpQuestion(Encoding(accepted(context, Format.JSON), with_labels=wants_labels), found, arguments)
    inputs: list[Input] = []
    if found.input_counts == (0,) and not context.has_body:
        context.run.clock.allow(context.allowed_seconds())
    else:
        arriving = await bodies.tensor_stream(context, raw)
        as_it_arrives = await planned(context, question, [arriving])
        if as_it_arrives.schedule.reduces_in_one_pass:
            return await answer(context, as_it_arrives, [arriving])
        inputs = [await bodies.held(context, arriving)]
    return await answer(context, await planned(context, question, inputs), inputs)
