"""The Open Inference Protocol, version 2."""

from functools import partial
from typing import Any

from fastapi import APIRouter, Request

from service.api import bodies
from service.api.answers import compute, make_room_to_list, write
from service.api.context import CurrentContext, RequestContext
from service.api.functions.trials import MOST_TRIALS, outputs_of
from service.api.planning import opened, planned, planning
from service.api.plans.questions import FunctionQuestion, inference_question
from service.api.reply import Reply
from service.api.routes import health
from service.api.spec import openapi
from service.calls.all_ops import OPS
from service.calls.registry import find_op
from service.core import costs
from service.core.errors import Refusal, show
from service.engine.jobs import Input
from service.ops.op import Op
from service.wire import inference
from service.wire.compression import compress, reply_encoding
from service.wire.formats import Format
from service.wire.functions import Function
from service.wire.inference_replies import HEADER_LENGTH, VERSION, addressed, opening_with
from service.wire.replies import Encoding

router = APIRouter(prefix="/v2", tags=["open inference protocol"], responses=openapi.errors())


def _model(request: Request, context: RequestContext) -> Op | Function:
    name = request.path_params["model"]
    context.function = context.functions.get(name)
    model = context.function or find_op(name, in_path=True)
    if (version := request.path_params.get("version", VERSION)) != VERSION:
        raise Refusal("op_not_found", f"{model.name} has no version {show(version)}. Its only one is {VERSION}.")
    return model


async def _data_of(function: Function, context: RequestContext) -> dict[str, Input]:
    context.run.clock.allow(context.allowed_seconds())
    question = FunctionQuestion.of(function, Encoding(Format.JSON), function.data)
    return dict(zip(function.data, await opened(context, question, list(function.data.values())), strict=True))


@router.get("", **openapi.inference_reply("ServerMetadata"))
@router.get("/", include_in_schema=False)
async def server_metadata(request: Request) -> dict[str, Any]:
    """The server's name, version and protocol extensions."""
    return {"name": "opserve", "version": request.app.version, "extensions": inference.EXTENSIONS}


@router.get("/health/live", **openapi.HEALTH)
async def server_live() -> dict[str, Any]:
    """200 while the process answers at all."""
    return {**await health.live(), "live": True}


@router.get("/health/ready", **openapi.READINESS)
async def server_ready(context: CurrentContext) -> dict[str, Any]:
    """200 whenever /health/ready is."""
    return {**await health.ready(context), "ready": True}


@router.post("/repository/index", **openapi.inference_reply("RepositoryIndex"))
async def repository_index(context: CurrentContext) -> list[dict[str, str]]:
    """Every op and every function, as a model."""
    names = [*(op.name for op in OPS), *context.functions]
    return [{"name": name, "version": VERSION, "state": "READY", "reason": ""} for name in names]


@router.get("/models/{model}", **openapi.inference_reply("ModelMetadata", of_a_model=True))
@router.get("/models/{model}/versions/{version}", include_in_schema=False)
async def model_metadata(request: Request, context: CurrentContext) -> dict[str, Any]:
    """A function's inputs and outputs. Or an op's for a float32 call, where other dtypes and ranks work too."""
    if isinstance(model := _model(request, context), Op):
        return inference.model_metadata(model)
    data = await _data_of(model, context)
    outputs = await planning(context, MOST_TRIALS * model.size, partial(outputs_of, model, data))
    return inference.function_metadata(model, outputs)


@router.get("/models/{model}/ready", **openapi.inference_reply("ModelReadiness", of_a_model=True))
@router.get("/models/{model}/versions/{version}/ready", include_in_schema=False)
async def model_ready(request: Request, context: CurrentContext) -> dict[str, Any]:
    """200 if the op exists, or if the function does and its data can be opened."""
    if isinstance(model := _model(request, context), Function):
        await _data_of(model, context)
    return {"name": model.name, "ready": True}


@router.post("/models/{model}/infer", **openapi.INFER)
@router.post("/models/{model}/versions/{version}/infer", include_in_schema=False)
async def infer(request: Request, context: CurrentContext) -> Reply:
    """Call a function, or run an op.

    An op's inputs go by the names input0, input1 and so on, or else by position. `parameters` has its arguments.
    """
    model, run = _model(request, context), context.run
    context.op = model.name
    text, binary = inference.split_body(await bodies.whole(context), context.header(HEADER_LENGTH))
    read = partial(inference_question, model, binary=binary)
    question, operands, asked = await bodies.decoded(context, text, Format.JSON, read)
    if asked.timeout:
        run.clock.allow(asked.timeout)
    inputs = await opened(context, question, operands)
    plan = await planned(context, question, inputs)
    advice = "Ask for a binary output." if question.encoding.format is Format.JSON else None
    await make_room_to_list(context, plan.listed, advice)
    arrays = await compute(context, plan.job_for(inputs), plan.schedule, advice)
    writer = partial(question.encoding.write, labels=plan.job.labels)
    pieces = await write(context, arrays, writer, advice, plan.listed.values)
    pieces[0], json_length = addressed(bytes(pieces[0]), opening_with(asked.id))

    media_type, headers = Format.JSON.value, []
    if json_length:
        media_type, headers = Format.RAW.value, [(HEADER_LENGTH, b"%d" % json_length)]
    is_as_on_the_fast_path = isinstance(model, Function) and plan.is_light
    if not is_as_on_the_fast_path and (encoding := reply_encoding(context.header(b"accept-encoding"))):
        size = sum(map(len, pieces))
        await run.memory.reserve(2 * size)
        pieces = await run.threads.do(
            partial(compress, pieces, encoding, run.clock.check), size * costs.PER_COMPRESSED_BYTE
        )
        headers.append((b"content-encoding", encoding.encode()))
    return Reply(pieces, media_type, headers=headers)
