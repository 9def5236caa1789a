"""The routes that look at every array of a file or a folder."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from fastapi import APIRouter, Response

from service.api import bodies
from service.api.answers import accepted
from service.api.context import CurrentContext, RequestContext
from service.api.events import Events
from service.api.planning import document_format
from service.api.reply import Reply
from service.api.spec import openapi
from service.api.telemetry import tracing
from service.core import costs
from service.core.errors import at_field
from service.surveys.diff import Rules, diff_of
from service.surveys.places import Place, in_files, in_uploads
from service.surveys.stats import stats_of
from service.surveys.survey import Survey, prepared
from service.wire.documents import Buffer
from service.wire.formats import Format
from service.wire.replies import write_document
from service.wire.surveys import DiffRequest, read_place
from service.wire.tensors import Reference

T = TypeVar("T")

router = APIRouter(prefix="/v1", tags=["uploads and files"])


@router.post("/stats", summary="Summarize each array", **openapi.STATS)
async def stats(context: CurrentContext) -> Response:
    """Each array's zeros, NaNs, extremes, mean, standard deviation and histogram."""
    context.op = "stats"
    reference, format = await _request(context, read_place)
    return await _answer(context, stats_of, [_place(context, reference, "")], format)


@router.post("/diff", summary="Compare arrays", **openapi.DIFF)
async def diff(context: CurrentContext) -> Response:
    """Compare two files, folders or uploads, array by array."""
    context.op = "diff"
    request, format = await _request(context, DiffRequest.read)
    rules = Rules(request.atol, request.rtol, request.strip_prefix, request.ignore_dtype)
    places = [_place(context, request.a, "a."), _place(context, request.b, "b.")]
    return await _answer(context, partial(diff_of, rules), places, format)


async def _request(context: RequestContext, read: Callable[[Any], T]) -> tuple[T, Format]:
    """With the format of its reply."""
    context.offer_events()
    sent = document_format(context)
    request = await bodies.decoded(context, await bodies.whole(context), sent, read)
    format = Format.JSON if context.is_long else accepted(context, sent)
    write_document({}, format)  # which refuses a format for tensors, before the work is done
    return request, format


def _place(context: RequestContext, reference: Reference, within: str) -> Place:
    field = within + reference.kind
    with at_field(field):
        if reference.kind == "ref":
            return in_uploads(context.store, reference.name, field)
        return in_files(context.data, reference.name, reference.decode, field)


async def _answer(
    context: RequestContext, make: Callable[..., Survey], places: list[Place], format: Format
) -> Response:
    state, run = context.state, context.run
    is_remote = isinstance(context.settings.data, str)  # a bucket

    async def pieces() -> list[Buffer]:
        survey = await prepared(run, make, places)
        with tracing.span("opserve.run", context):
            async with state.admission.admit_reading(sum(survey.visits), is_remote, run):
                document = await survey.answer(state.engine, run)
        return [await run.threads.do(partial(write_document, document, format), costs.BLOCKING)]

    return Events(context, pieces) if context.is_long else Reply(await pieces(), format.value)
