"""What a graph would give and what it would take."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from service.api.answers import make_room_to_list
from service.api.context import RequestContext
from service.api.planning import planning
from service.api.plans.plan import Plan
from service.api.plans.questions import GraphQuestion
from service.core import costs
from service.engine.engine import Engine
from service.engine.explain.document import explain
from service.engine.explain.forecast import MOST_FOLLOWED
from service.engine.jobs import Input

READS_IN_A_STEP = 8  # following this many takes about as long as planning one step


def document_of(engine: Engine, plan: Plan, inputs: Sequence[Input]) -> dict[str, Any]:
    question = plan.question
    assert isinstance(question, GraphQuestion)
    job = plan.job_for(inputs)
    held = iter(job.outputs)
    nodes = [job.stored[name] if name else next(held) for name in question.encoding.stored]
    outputs = dict(zip(question.outputs, nodes, strict=True))
    names = list(question.input_names)
    found = explain(job, plan.schedule, names, outputs, engine.resources.memory, engine.scratch)
    sent = iter(job.labels)
    for (name, node), store in zip(outputs.items(), question.encoding.stored, strict=True):
        described = question.encoding.describe(node.spec, job.stored_labels[store] if store else next(sent))
        found["outputs"][name] = described | {"shape": found["outputs"][name]["shape"]}
    return found


async def explanation(context: RequestContext, plan: Plan, inputs: Sequence[Input]) -> dict[str, Any]:
    if plan.question.encoding.with_labels:
        await make_room_to_list(context, plan.listed, "Leave out labels.")
    steps = plan.job.size + plan.schedule.on_disk * MOST_FOLLOWED // READS_IN_A_STEP
    steps += plan.listed.values * costs.PER_LISTED_VALUE // costs.PER_PLANNED_STEP
    return await planning(context, steps, partial(document_of, context.state.engine, plan, inputs))
