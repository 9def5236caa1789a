"""From a job to the pieces of its reply. All that could refuse the reply is checked before the work is done."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TypeVar

from starlette.responses import Response

from service.api.context import RequestContext
from service.api.events import Events
from service.api.reply import Reply
from service.api.storing import Storing
from service.api.telemetry import tracing
from service.core import costs
from service.core.dtypes import Array
from service.engine.compile.schedule import Schedule
from service.engine.jobs import SMALL_PLAN, Input, Job, call_size, op_job
from service.ops.arguments import Arguments
from service.ops.op import Op
from service.wire.documents import Buffer
from service.wire.formats import Format, reply_format
from service.wire.replies import JSON_BYTES_PER_VALUE, Encoding, check_json_size

T = TypeVar("T")

MSGPACK_ADVICE = f"Send Accept: {Format.MSGPACK.value}."


def accepted(context: RequestContext, default: Format) -> Format:
    accept = context.header(b"accept")
    return reply_format(accept, default) if accept and not context.is_long else default


async def plan(context: RequestContext, steps: int, planning: Callable[[], T]) -> T:
    """Planning takes no data, but for a long graph it still takes too long for the event loop."""
    return await context.run.threads.do(planning, steps * costs.PER_PLANNED_STEP)


async def plan_call(context: RequestContext, size: int, planning: Callable[[], Job]) -> Job:
    return planning() if size <= SMALL_PLAN else await plan(context, size, planning)


async def planned_op(context: RequestContext, op: Op, arguments: Arguments, inputs: Sequence[Input]) -> Job:
    return await plan_call(context, call_size(arguments, inputs), partial(op_job, op, arguments, inputs))


async def scheduled(context: RequestContext, job: Job) -> Schedule:
    engine = context.state.engine
    if job.is_small and not job.steps:
        return engine.schedule(job)
    return await plan(context, job.size + len(job.tensors), partial(engine.schedule, job))


async def compute(
    context: RequestContext, job: Job, json_advice: str | None, storing: Storing | None = None
) -> list[Array]:
    """`json_advice` is for a reply in JSON that would be too long, and None for a binary one."""
    engine = context.state.engine
    schedule = await scheduled(context, job)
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
) -> list[Buffer]:
    if not json_advice:
        return writer(arrays)
    run, values = context.run, sum([array.size for array in arrays])
    check_json_size(values, context.settings.max_values, json_advice)  # a selection's size is known only now
    await run.memory.reserve(values * JSON_BYTES_PER_VALUE)
    return await run.threads.do(partial(writer, arrays), values * costs.PER_WRITTEN_VALUE)


async def answer(context: RequestContext, job: Job, encoding: Encoding) -> Response:
    if context.is_long:
        return Events(context, partial(_for_an_event, context, job, encoding))
    encoding.check(job.outputs)
    storing, advice = Storing(context, job), MSGPACK_ADVICE if encoding.format is Format.JSON else None
    arrays = await compute(context, job, advice, storing)
    pieces = await write(context, arrays, lambda _: encoding.write(storing.among(arrays, encoding.stored)), advice)
    await storing.commit()
    return Reply(pieces, encoding.format.value)


async def _for_an_event(context: RequestContext, job: Job, encoding: Encoding) -> Iterator[Buffer]:
    arrays = await compute(context, job, None, storing := Storing(context, job))
    await storing.commit()
    return encoding.in_base64(storing.among(arrays, encoding.stored))
