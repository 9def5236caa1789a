"""What a graph would give and what it would take."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from service.api.context import RequestContext
from service.api.planning import planning
from service.api.plans.plan import Plan
from service.api.plans.questions import GraphQuestion
from service.core.dtypes import name_of
from service.engine.explain.forecast import MOST_FOLLOWED, forecast
from service.engine.explain.text import PlanText
from service.engine.jobs import Input
from service.graph.expr import Expr

READS_IN_A_STEP = 8  # following this many takes about as long as planning one step


async def explanation(context: RequestContext, plan: Plan, inputs: Sequence[Input]) -> dict[str, Any]:
    steps = plan.job.size + plan.schedule.on_disk * MOST_FOLLOWED // READS_IN_A_STEP
    return await planning(context, steps, partial(_document, plan, inputs, context.state.engine.resources.memory))


def _document(plan: Plan, inputs: Sequence[Input], memory: int) -> dict[str, Any]:
    question = plan.question
    assert isinstance(question, GraphQuestion)
    job = plan.job_for(inputs)
    schedule = plan.schedule
    held = iter(job.outputs)
    nodes = [job.stored[name] if name else next(held) for name in question.encoding.stored]
    outputs = dict(zip(question.outputs, nodes, strict=True))
    reads = forecast(schedule, job.tensors)
    return {
        "outputs": {name: _described(node) for name, node in outputs.items()},
        "passes": dict(zip(question.input_names, reads.passes, strict=True)),
        "memory": schedule.peak_bytes + sum(node.spec.nbytes for node in job.outputs if node.op.is_selection),
        "bytesRead": reads.bytes_read,
        "scratch": schedule.scratch_bytes,
        "plan": PlanText(job, schedule, reads, list(question.input_names), outputs, memory).lines(),
    }


def _described(node: Expr) -> dict[str, Any]:
    """A length that depends on the data is -1."""
    return {"dtype": name_of(node.dtype), "shape": [-1, *node.shape[1:]] if node.op.is_selection else node.shape}
