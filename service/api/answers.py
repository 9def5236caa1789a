"""From a plan to the pieces of its reply. All that could refuse the reply is checked before the work is done."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from starlette.responses import Response

from service.api.context import RequestContext
from service.api.events import Events
from service.api.plans.plan import Plan
from service.api.reply import Reply
from service.api.storing import Storing
from service.api.telemetry import tracing
from service.core import costs
from service.core.dtypes import Array
from service.engine.compile.schedule import Schedule
from service.engine.jobs import Input, Job, tensors_of
from service.wire.documents import Buffer
from service.wire.exports import Export
from service.wire.formats import Format, reply_format
from service.wire.replies import JSON_BYTES_PER_VALUE, Listed, check_json_size

MSGPACK_ADVICE = f"Send Accept: {Format.MSGPACK.value}."


def accepted(context: RequestContext, default: Format) -> Format:
    accept = context.header(b"accept")
    return reply_format(accept, default) if accept and not context.is_long else default


async def compute(
    context: RequestContext, job: Job, schedule: Schedule, json_advice: str | None, storing: Storing | None = None
) -> list[Array]:
    """`json_advice` is for a reply in JSON that would be too long, and None for a binary one."""
    engine = context.state.engine
    engine.check_output(job, schedule)
    if json_advice:
        check_json_size(schedule.output_values, context.settings.max_values, json_advice)
    if storing:
        await storing.claim_room()
    with tracing.span("opserve.run", context):
        async with context.state.admission.admit(job, schedule, context.run):
            return await engine.execute(job, schedule, context.run, storing.writer if storing else None)


async def write(
    context: RequestContext,
    arrays: list[Array],
    writer: Callable[[Sequence[Array]], list[Buffer]],
    json_advice: str | None,
    listed_values: int = 0,
) -> list[Buffer]:
    run = context.run
    cost = listed_values * costs.PER_LISTED_VALUE
    if not json_advice:
        return await run.threads.do(partial(writer, arrays), cost) if cost else writer(arrays)
    values = sum([array.size for array in arrays])
    check_json_size(values, context.settings.max_values, json_advice)  # a selection's size is known only now
    await run.memory.reserve(values * JSON_BYTES_PER_VALUE)
    return await run.threads.do(partial(writer, arrays), cost + values * costs.PER_WRITTEN_VALUE)


async def make_room_to_list(context: RequestContext, listed: Listed, json_advice: str | None) -> None:
    if json_advice:
        check_json_size(listed.values, context.settings.max_values, json_advice)
    if listed.nbytes:
        await context.run.memory.reserve(listed.nbytes)


async def answer(context: RequestContext, plan: Plan, inputs: Sequence[Input]) -> Response:
    if context.is_long:
        return Events(context, partial(_for_an_event, context, plan, inputs))
    encoding = plan.question.encoding
    if plan.is_light:
        return Reply([await _light_reply(context, plan, inputs)], encoding.format.value)
    job = plan.job_for(inputs)
    encoding.check(job)
    if encoding.format.is_export:
        return await _exported(context, plan, job)
    storing = Storing(context, job)
    advice = MSGPACK_ADVICE if encoding.format is Format.JSON else None
    await make_room_to_list(context, plan.listed, advice)
    arrays = await compute(context, job, plan.schedule, advice, storing)
    outputs = storing.among(arrays, encoding.stored)
    pieces = await write(
        context, arrays, lambda _: encoding.write(outputs, job.labels, job.outputs), advice, plan.listed.values
    )
    await storing.commit()
    return Reply(pieces, encoding.format.value)


async def _exported(context: RequestContext, plan: Plan, job: Job) -> Response:
    encoding, threads = plan.question.encoding, context.run.threads
    export = await threads.do(partial(Export, encoding, job, context.settings.max_output), costs.BLOCKING)
    arrays = await compute(context, job, plan.schedule, None)
    pieces = await threads.do(partial(export.write, arrays), costs.BLOCKING)
    charset = "; charset=utf-8" if encoding.format is Format.CSV else ""
    return Reply(pieces, encoding.format.value + charset)


async def _light_reply(context: RequestContext, plan: Plan, inputs: Sequence[Input]) -> bytes:
    """As the fast path makes it."""
    with tracing.span("opserve.run", context):
        await context.run.memory.reserve(plan.nbytes)
        return await context.run.threads.do(partial(plan.reply, tensors_of(inputs)), plan.schedule.visits)


async def _for_an_event(context: RequestContext, plan: Plan, inputs: Sequence[Input]) -> Iterator[Buffer]:
    job, encoding = plan.job_for(inputs), plan.question.encoding
    storing = Storing(context, job)
    await make_room_to_list(context, plan.listed, None)
    arrays = await compute(context, job, plan.schedule, None, storing)
    begin = partial(encoding.in_base64, storing.among(arrays, encoding.stored), job.labels, job.outputs)
    pieces = await context.run.threads.do(begin, plan.listed.values * costs.PER_LISTED_VALUE)
    await storing.commit()
    return pieces
