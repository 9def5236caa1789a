"""From a request to its plan and its inputs. What the plan cache lacks is made on the request's clock and budget."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, TypeVar, cast

from service.api import bodies
from service.api.callers import OWNER
from service.api.callers_source import CallersSource
from service.api.context import RequestContext
from service.api.plans.frames import Frame, Head
from service.api.plans.plan import Plan
from service.api.plans.questions import Operands, Question, Reader
from service.api.references import open_reference
from service.core import costs
from service.core.errors import Refusal, at_field, shorten
from service.engine.jobs import Input
from service.engine.loops.sources import Source
from service.graph.expr import METER, Meter
from service.runtime.requester import UNCOUNTED, Requester, requester
from service.storage.quantized import check_scaled_once
from service.wire.documents import Buffer
from service.wire.formats import Format, request_format
from service.wire.tensors import Reference

T = TypeVar("T")


class Asked(NamedTuple):
    """A request whose body is a document, once that has been read."""

    question: Question
    operands: Operands
    head: Head
    body: Buffer
    frame: Frame | None  # by which it was recognised


def document_format(context: RequestContext) -> Format:
    if context.scope["query_string"] and (pairs := context.query_pairs()):
        raise Refusal("unknown_field", "This route takes no query. Put arguments in the body.", shorten(pairs[0][0]))
    return request_format(context.header(b"content-type"))


async def read_request(context: RequestContext, read: Reader) -> Asked:
    format = document_format(context)
    body = await bodies.whole(context)
    accept = b"" if context.is_long else context.headers.get(b"accept", b"")
    head = Head(context.path.encode(), context.headers[b"content-type"], accept, len(body))

    if frame := context.state.plans.recognise(head, body, context.caller.name):
        question, operands = frame.plan.question, frame.operands(body)
    else:
        question, operands = await bodies.decoded(
            context, body, format, lambda raw: read(raw, format, accept.decode("latin-1"))
        )
    context.op = context.op or question.name
    return Asked(question, operands, head, body, frame)


async def prepared(context: RequestContext, read: Reader) -> tuple[Plan, list[Input]]:
    return await plan_for(context, await read_request(context, read))


async def plan_for(context: RequestContext, asked: Asked, *, will_run: bool = True) -> tuple[Plan, list[Input]]:
    question, operands, head, body, frame = asked
    plans, caller = context.state.plans, context.caller.name
    if frame and not frame.has_references:
        return frame.plan, cast("list[Input]", operands)

    if frame and will_run:  # under overload, a refusal should not cost the opening of files
        context.state.admission.check(caller, frame.plan.schedule, frame.plan.is_remote, context.run.clock.seconds_left)
    inputs = await opened(context, question, operands)
    plan = await planned(context, question, inputs)
    if not frame or frame.plan is not plan:  # a file may have changed its shape or its layout
        plans.learn(head, body, operands, plan, caller)
    return plan, inputs


async def opened(context: RequestContext, question: Question, operands: Operands) -> list[Input]:
    inputs: list[Input] = []
    for index, x in enumerate(operands):
        if not isinstance(x, Reference):
            inputs.append(x)
        elif question.supplies(index):  # a function's data, which every call reads
            inputs.append(await open_reference(context, x, question.field(index), OWNER, retain=True))
        else:
            inputs.append(await open_reference(context, x, question.field(index), context.caller))
    own = [index for index, x in enumerate(operands) if isinstance(x, Reference) and not question.supplies(index)]
    check_scaled_once([inputs[index] for index in own])
    if context.function and context.function.data:
        with at_field("data"):
            check_scaled_once(inputs)
        for index in own:
            inputs[index] = source = CallersSource(cast("Source", inputs[index]), question.field(index))
            context.callers_sources.append(source)
    return inputs


async def planned(context: RequestContext, question: Question, inputs: Sequence[Input]) -> Plan:
    engine, plans = context.state.engine, context.state.plans
    if not (plan := plans.find(question, inputs)):
        job = await planning(context, question.size(inputs), partial(question.job, inputs))
        schedule = await planning(context, job.size, partial(engine.preferred_schedule, job))
        plan = Plan(question, job, schedule, engine)
        plans.add(plan, inputs, context.caller.name)
    if engine.has_scratch_for(plan.schedule):
        return plan
    job = plan.job_for(inputs)
    return Plan(question, job, await planning(context, job.size, partial(engine.without_scratch, job)), engine)


async def planning(context: RequestContext, steps: int | None, work: Callable[[], T]) -> T:
    """Planning takes no data, but for a long graph it still takes too long for the event loop, as `None` does."""
    cost = costs.BLOCKING if steps is None else steps * costs.PER_PLANNED_STEP
    return await context.run.threads.do(partial(_metered, work), cost)


def _metered(work: Callable[[], T]) -> T:
    token = METER.set(_RequestMeter(requester()))
    try:
        return work()
    finally:
        METER.reset(token)


class _RequestMeter(Meter):
    """It stops planning when its request ends, and reserves memory for nodes and coordinates as they are made."""

    def __init__(self, requester: Requester) -> None:
        self._requester = requester
        self._unreserved = 0  # bytes

    def check(self) -> None:
        self._requester.check()

    def count(self, nbytes: int) -> None:
        self.check()
        self._unreserved += nbytes
        if self._unreserved > UNCOUNTED:
            self._requester.reserve(self._unreserved)
            self._unreserved = 0
