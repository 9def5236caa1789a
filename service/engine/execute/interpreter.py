"""The one loop that runs a schedule. Its caller says how a stage is run: right here, or as `execution.py` decides."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeAlias

from service.core.dtypes import Array
from service.engine.compile.schedule import Schedule
from service.engine.compile.stages import Stage
from service.engine.execute.executors import run_here
from service.engine.loops.readers import Bound
from service.engine.loops.sources import Tensor

Slots: TypeAlias = dict[int, Any]  # first a job's own tensors, then the results that are held
RunStage: TypeAlias = Callable[[Stage, Bound], Awaitable[list[Array]]]


async def run_stages(
    schedule: Schedule, tensors: Sequence[Tensor], run_stage: RunStage, check: Callable[[], None]
) -> Slots:
    """Each stage reads some slots and fills others. A slot is emptied after its last use."""
    slots: Slots = dict(enumerate(tensors))
    bound = Bound(slots, check)
    for stage in schedule.stages:
        for index, values in enumerate(await run_stage(stage, bound)):
            slots[stage.results[index].slot] = values
        for slot in schedule.spent[stage]:
            del slots[slot]
    return slots


def run_now(schedule: Schedule, tensors: Sequence[Tensor]) -> list[Array]:
    """All the outputs of a schedule that `needs_no_run`, for a caller that has reserved its memory and cannot wait."""
    try:
        run_stages(schedule, tensors, _without_waiting, _never_stop).send(None)
    except StopIteration as end:  # a coroutine that never waits is over at its first step
        return [end.value[slot] for slot in schedule.outputs]
    raise AssertionError("no stage waits")


async def _without_waiting(stage: Stage, bound: Bound) -> list[Array]:
    return run_here(stage, bound)


def _never_stop() -> None:
    pass
