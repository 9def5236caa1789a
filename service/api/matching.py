"""A graph with `{n}` in an input's name. All its matches are planned and checked, and then run as one request."""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from starlette.responses import Response

from service.api.answers import MSGPACK_ADVICE, make_room_to_list, write
from service.api.context import RequestContext
from service.api.events import Events
from service.api.explaining import document_of
from service.api.planning import Asked, planning
from service.api.plans.plan import Plan
from service.api.plans.questions import GraphQuestion
from service.api.references import open_reference
from service.api.reply import Reply
from service.api.telemetry import tracing
from service.core import costs
from service.core.errors import Refusal, at_field, show
from service.core.limits import check_output
from service.engine.jobs import Input
from service.graph.expr import METER
from service.runtime.run import Run
from service.runtime.side_by_side import concurrency_for
from service.storage.matches import Match, Matching, Varying
from service.storage.templates import PLACEHOLDER
from service.wire import matches as replies
from service.wire.documents import Buffer
from service.wire.formats import Format
from service.wire.matches import Answered
from service.wire.replies import Listed, check_json_size
from service.wire.tensors import Reference

PLANNED_AT_ONCE = 64  # matches, after which other requests get the thread
BYTES_PER_ENTRY = 1024  # for a match, and for each of its outputs apart from the values
BYTES_PER_PLANNED_STEP = 4096
MOST_PLANS_SHOWN = 8


async def matched(
    context: RequestContext, asked: Asked, on_planned: Callable[[Plan, list[Input]], None] = lambda *_: None
) -> Matching[Plan] | None:
    """None for a graph that is asked only once."""
    question, engine = asked.question, context.state.engine
    if not (varying := await _varying(context, asked)):
        return None
    assert isinstance(question, GraphQuestion)
    for index, step in enumerate(question.steps):
        if step.store:
            detail = f"A graph with {PLACEHOLDER} cannot store a step. Store each match by a request of its own."
            raise Refusal("invalid_graph", detail, f"steps[{index}].store")
    replies.check_format(question.encoding.format)

    inputs: list[Input | Varying] = []
    for index, x in enumerate(asked.operands):
        if isinstance(x, Reference):
            inputs.append(varying.get(index) or await open_reference(context, x, question.field(index), context.caller))
        else:
            inputs.append(x)

    def make_plan(opened: list[Input]) -> Plan:
        job = question.job(opened)
        METER.get().count((job.size + question.size(opened)) * BYTES_PER_PLANNED_STEP)
        on_planned(plan := Plan(question, job, engine.schedule(job), engine), opened)
        return plan

    matching = Matching(inputs, make_plan, only_floats=question.only_floats)
    names = await context.run.threads.on_disk(matching.find)
    await context.run.memory.reserve(len(names) * (1 + len(question.outputs)) * BYTES_PER_ENTRY)
    for start in range(0, len(names), PLANNED_AT_ONCE):
        await planning(context, None, partial(matching.plan, names[start : start + PLANNED_AT_ONCE]))
    return matching


async def _varying(context: RequestContext, asked: Asked) -> dict[int, Varying]:
    found = {}
    for index, x in enumerate(asked.operands):
        if isinstance(x, Reference) and PLACEHOLDER in x.name:
            field = asked.question.field(index)
            with at_field(f"{field}.{x.kind}"):
                folder = context.store if x.kind == "ref" else context.data
                if template := await context.run.hold(folder.template(x.name)):
                    found[index] = Varying(template, x.slice, x.decode, field, x.kind)
    return found


def _counts(matching: Matching[Plan]) -> Counter[Plan]:
    return Counter([match.plan for match in matching.matches])


def _listed(counts: Counter[Plan]) -> Listed:
    return Listed(
        sum([count * plan.listed.values for plan, count in counts.items()]),
        sum([count * plan.listed.nbytes for plan, count in counts.items()]),
    )


def _output_bytes(counts: Counter[Plan]) -> int:
    return sum([count * plan.schedule.output_bytes for plan, count in counts.items()])


async def answer_matches(context: RequestContext, matching: Matching[Plan]) -> Response:
    encoding = matching.matches[0].plan.question.encoding
    threads, max_output = context.run.threads, context.settings.max_output

    async def for_an_event() -> Iterator[Buffer]:
        found = await _computed(context, matching, None)
        return await threads.do(partial(replies.in_base64, encoding, found), costs.BLOCKING)

    if context.is_long:
        return Events(context, for_an_event)
    if encoding.format is Format.CSV:
        planned = [Answered(name, plan.job) for name, plan in matching.matches]
        await threads.do(partial(replies.check_csv, encoding, planned, max_output), costs.BLOCKING)
        found = await _computed(context, matching, None)
        pieces = await threads.do(partial(replies.write_csv, encoding, found, max_output), costs.BLOCKING)
        return Reply(pieces, f"{Format.CSV.value}; charset=utf-8")
    advice = MSGPACK_ADVICE if encoding.format is Format.JSON else None
    found = await _computed(context, matching, advice)
    arrays = [array for each in found for array in each.arrays]
    entries = _listed(_counts(matching)).values + len(arrays) * costs.PER_PLANNED_STEP // costs.PER_LISTED_VALUE
    pieces = await write(context, arrays, lambda _: replies.write_matches(encoding, found), advice, entries)
    return Reply(pieces, encoding.format.value)


async def _computed(context: RequestContext, matching: Matching[Plan], json_advice: str | None) -> list[Answered]:
    engine, settings, run = context.state.engine, context.settings, context.run
    counts = _counts(matching)
    check_output(nbytes := _output_bytes(counts), settings.max_output)
    if json_advice:
        values = sum([count * plan.schedule.output_values for plan, count in counts.items()])
        check_json_size(values, settings.max_values, json_advice)
    await make_room_to_list(context, _listed(counts), json_advice)

    async def work(match: Match[Plan], inputs: list[Input], part: Run) -> Answered:
        nonlocal nbytes
        job, schedule = match.plan.job, match.plan.schedule
        arrays = await engine.execute(match.plan.job_for(inputs), schedule, part)
        # A selection's size is known only now.
        if selected := sum([x.nbytes for x, node in zip(arrays, job.outputs, strict=True) if node.op.is_selection]):
            check_output(nbytes := nbytes + selected, settings.max_output)
            await run.memory.reserve(selected)
        return Answered(match.name, job, arrays)

    jobs = [(plan.schedule, plan.is_remote, count) for plan, count in counts.items()]
    with tracing.span("opserve.run", context):
        async with context.state.admission.admit_many(jobs, run):
            await run.memory.reserve(nbytes)
            return await matching.run(run, work, engine.resources.threads)


async def explained_matches(context: RequestContext, asked: Asked) -> dict[str, Any] | None:
    """As for one graph, of all the matches together. `outputs` are the first one's."""
    engine = context.state.engine
    documents: dict[Plan, dict[str, Any]] = {}

    def explain(plan: Plan, inputs: list[Input]) -> None:
        METER.get().count(plan.listed.nbytes)
        documents[plan] = document_of(engine, plan, inputs)

    if not (matching := await matched(context, asked, explain)):
        return None
    counts = _counts(matching)
    if asked.question.encoding.with_labels:
        await make_room_to_list(context, _listed(counts), "Leave out labels.")
    each = list(documents.values())
    most = max([document["memory"] for document in documents.values()])
    at_once = concurrency_for(context.run, min(engine.resources.threads, len(matching.matches)), most)
    firsts = {plan: name for name, plan in reversed(matching.matches)}
    lines = [f"Matches of {PLACEHOLDER}: {len(matching.matches):,}, up to {at_once} at a time. Plans: {len(counts):,}."]
    for plan, count in counts.most_common(MOST_PLANS_SHOWN):
        lines.append(f"For {show(firsts[plan])}" + f" and {count - 1:,} more" * (count > 1) + ":")
        lines += [f"  {line}" for line in documents[plan]["plan"]]
    if len(counts) > MOST_PLANS_SHOWN:
        lines.append(f"Plans that are not shown: {len(counts) - MOST_PLANS_SHOWN:,}.")
    return {
        "outputs": each[0]["outputs"],
        "passes": {name: max([document["passes"][name] for document in each]) for name in each[0]["passes"]},
        "memory": at_once * most + _output_bytes(counts),
        "bytesRead": sum([count * documents[plan]["bytesRead"] for plan, count in counts.items()]),
        "scratch": sum([count * documents[plan]["scratch"] for plan, count in counts.items()]),
        "plan": lines,
        "matches": [
            {"name": replies.as_text(name), "outputs": documents[plan]["outputs"]} for name, plan in matching.matches
        ],
    }
