"""What /v1/explain and `opserve eval --explain` give."""

from collections.abc import Mapping, Sequence
from typing import Any

from service.core.dtypes import name_of
from service.engine.compile.schedule import Schedule
from service.engine.explain.forecast import forecast
from service.engine.explain.text import PlanText
from service.engine.jobs import Job
from service.graph.expr import Expr
from service.runtime.scratch import Scratch


def explain(
    job: Job, schedule: Schedule, input_names: Sequence[str], outputs: Mapping[str, Expr], memory: int, scratch: Scratch
) -> dict[str, Any]:
    """`memory` is the budget that the schedule was made for."""
    reads = forecast(schedule, job.tensors)
    return {
        "outputs": {name: _described(node) for name, node in outputs.items()},
        "passes": dict(zip(input_names, reads.passes, strict=True)),
        "memory": schedule.peak_bytes + sum(node.spec.nbytes for node in job.outputs if node.op.is_selection),
        "bytesRead": reads.bytes_read,
        "scratch": schedule.scratch_bytes,
        "plan": PlanText(job, schedule, reads, input_names, outputs, memory, scratch).lines(),
    }


def _described(node: Expr) -> dict[str, Any]:
    """A length that depends on the data is -1."""
    return {"dtype": name_of(node.dtype), "shape": [-1, *node.shape[1:]] if node.op.is_selection else node.shape}
