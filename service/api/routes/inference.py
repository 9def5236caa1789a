"""The Open Inference Protocol, version 2."""

from functools import partial
from typing import Any

from fastapi import APIRouter, Request

from service.api import bodies
from service.api.answers import compute, write
from service.api.context import CurrentContext
from service.api.planning import planned
from service.api.plans.questions import OpQuestion
from service.api.reply import Reply
from service.api.routes import health
from service.api.spec import openapi
from service.calls.registry import OPS, find_op
from service.core import costs
from service.core.errors import Refusal, show
from service.ops.op import Op
from service.wire import inference
from service.wire.compression import compress, reply_encoding
from service.wire.formats import Format
from service.wire.replies import Encoding

router = APIRouter(prefix="/v2", tags=["open inference protocol"], responses=openapi.errors())


def _model(request: Request) -> Op:
    op = find_op(request.path_params["model"], in_path=True)
    if (version := request.path_params.get("version", inference.VERSION)) != inference.VERSION:
        raise Refusal("op_not_found", f"{op.name} has no version {show(version)}. Its only one is {inference.VERSION}.")
    return op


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
async def repository_index() -> list[dict[str, str]]:
    """Every op, as a model."""
    return [{"name": op.name, "version": inference.VERSION, "state": "READY", "reason": ""} for op in OPS]


@router.get("/models/{model}", **openapi.inference_reply("ModelMetadata", of_a_model=True))
@router.get("/models/{model}/versions/{version}", include_in_schema=False)
async def model_metadata(request: Request) -> dict[str, Any]:
    """An op's inputs and output, for a float32 call. Other dtypes and ranks work as under /v1."""
    return inference.model_metadata(_model(request))


@router.get("/models/{model}/ready", **openapi.inference_reply("ModelReadiness", of_a_model=True))
@router.get("/models/{model}/versions/{version}/ready", include_in_schema=False)
async def model_ready(request: Request) -> dict[str, Any]:
    """200 if the op exists."""
    return {"name": _model(request).name, "ready": True}


@router.post("/models/{model}/infer", **openapi.INFER)
@router.post("/models/{model}/versions/{version}/infer", include_in_schema=False)
async def infer(request: Request, context: CurrentContext) -> Reply:
    """Run an op. Inputs go by the names input0, input1 and so on, or else by position.

    Arguments are `parameters` in their text forms.
    """
    op, run = _model(request), context.run
    context.op = op.name
    text, binary = inference.split_body(await bodies.whole(context), context.header(inference.HEADER_LENGTH))
    asked = await bodies.decoded(context, text, Format.JSON, partial(inference.read_inference, binary=binary, op=op))
    if asked.timeout:
        run.clock.allow(asked.timeout)
    advice = None if asked.binary else "Ask for a binary output."
    plan = await planned(context, OpQuestion(Encoding(Format.JSON), op, asked.arguments), asked.inputs)
    assert plan.job.labels[0].codebook is None, "this protocol has no labels, from which times or text could come"
    arrays = await compute(context, plan.job_for(asked.inputs), plan.schedule, advice)
    pieces = await write(context, arrays, asked.write, advice)

    media_type, headers = Format.JSON.value, []
    if asked.is_binary(arrays[0]):
        media_type, headers = "application/octet-stream", [(inference.HEADER_LENGTH, b"%d" % len(pieces[0]))]
    if encoding := reply_encoding(context.header(b"accept-encoding")):
        size = sum(map(len, pieces))
        await run.memory.reserve(2 * size)
        pieces = await run.threads.do(
            partial(compress, pieces, encoding, run.clock.check), size * costs.PER_COMPRESSED_BYTE
        )
        headers.append((b"content-encoding", encoding.encode()))
    return Reply(pieces, media_type, headers=headers)
