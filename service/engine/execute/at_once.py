"""A light job as a plain function, for a caller that has no run and cannot wait."""

from collections.abc import Callable
from typing import Any

from service.core.dtypes import Array
from service.engine.compile.schedule import Schedule
from service.engine.execute.executors import Sweep, in_turn
from service.engine.execute.sinks import FoldSink
from service.engine.loops.passes import Pass, Picking
from service.engine.loops.readers import Bound
from service.graph.forms import Whole


def as_function(schedule: Schedule, input_count: int) -> Callable[..., Array] | None:
    """From a job's tensors to its only result. None if the size of that is known only as it runs."""
    if any(isinstance(stage.work, Picking) for stage in schedule.stages):
        return None
    if schedule.lone_function and schedule.stages[0].whole_inputs == tuple(range(input_count)):
        return schedule.lone_function

    def function(*inputs: Any) -> Array:
        tensors: dict[int, Any] = dict(enumerate(inputs))
        for stage, spent in zip(schedule.stages, schedule.spent, strict=True):
            if isinstance(work := stage.work, Whole):
                found = [work.function(*[tensors[slot] for slot in stage.whole_inputs])]
            else:
                assert isinstance(work, Pass)
                found = in_turn(Sweep(stage, work, Bound(tensors, lambda: None), FoldSink(work, stage.results)))
            tensors.update(zip([result.slot for result in stage.results], found, strict=True))
            for slot in spent:
                del tensors[slot]
        result: Array = tensors[schedule.outputs[0]]
        return result

    return function
