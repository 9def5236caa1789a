"""From a job to the pieces of its reply. All that could refuse the reply is checked before the work is done."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

from service.api import tracing
from service.api.exchange import Exchange
from service.api.reply import Reply
from service.engine.jobs import Job
from service.ops.dtypes import Array
from service.wire.documents import Buffer
from service.wire.formats import Format, reply_format
from service.wire.replies import JSON_BYTES_PER_VALUE, JSON_VISITS_PER_VALUE, Encoding, check_json_size

T = TypeVar("T")

VISITS_TO_PLAN_A_STEP = 200_000
MSGPACK_ADVICE = f"Send Accept: {Format.MSGPACK.value}."


def accepted(exchange: Exchange, default: Format) -> Format:
    accept = exchange.header(b"accept")
    return reply_format(accept, default) if accept else default


async def plan(exchange: Exchange, steps: int, planning: Callable[[], T]) -> T:
    """Planning takes no data, but for a long graph it still takes too long for the event loop."""
    return await exchange.ticket.run(planning, inline=exchange.ticket.is_light(steps * VISITS_TO_PLAN_A_STEP))


async def compute(exchange: Exchange, job: Job, json_advice: str | None) -> list[Array]:
    """`json_advice` is for a reply in JSON that would be too long, and None for a binary one."""
    engine = exchange.backend.engine
    if job.steps == 1:
        schedule = engine.schedule(job)
    else:
        schedule = await plan(exchange, job.steps, partial(engine.schedule, job))
    if json_advice:
        check_json_size(schedule.output_values, exchange.settings.max_values, json_advice)
    with tracing.span("opserve.run", exchange):
        return await engine.run(job, schedule, exchange.ticket)


async def write(
    exchange: Exchange, arrays: list[Array], writer: Callable[[Sequence[Array]], list[Buffer]], json_advice: str | None
) -> list[Buffer]:
    if not json_advice:
        return writer(arrays)
    ticket, values = exchange.ticket, sum([array.size for array in arrays])
    check_json_size(values, exchange.settings.max_values, json_advice)  # a selection's size is known only now
    await ticket.reserve(values * JSON_BYTES_PER_VALUE)
    return await ticket.run(partial(writer, arrays), inline=ticket.is_light(values * JSON_VISITS_PER_VALUE))


async def answer(exchange: Exchange, job: Job, encoding: Encoding) -> Reply:
    encoding.check(job.outputs)
    advice = MSGPACK_ADVICE if encoding.format is Format.JSON else None
    arrays = await compute(exchange, job, advice)
    return Reply(await write(exchange, arrays, encoding.write, advice), encoding.format.value)
