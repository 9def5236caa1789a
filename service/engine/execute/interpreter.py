"""The one loop over a schedule. Its caller runs each stage: right here, or as `execution.py` decides."""

from collections.abc import Iterator, Sequence

from service.core.dtypes import Array
from service.engine.compile.schedule import Schedule
from service.engine.compile.stages import Stage
from service.engine.execute.executors import Slots, run_here
from service.engine.loops.readers import Bound
from service.engine.loops.sources import Tensor


def each_stage(schedule: Schedule, slots: Slots) -> Iterator[Stage]:
    """A stage reads some slots, and the caller puts its results in others. A slot is emptied after its last use."""
    for stage in schedule.stages:
        yield stage
        for slot in schedule.spent[stage]:
            del slots[slot]


def run_now(schedule: Schedule, tensors: Sequence[Tensor]) -> list[Array]:
    """All the outputs of a schedule that `needs_no_run`, for a caller that has reserved its memory and cannot wait."""
    slots: Slots = dict(enumerate(tensors))
    bound = Bound(slots, _never_stop)
    for stage in each_stage(schedule, slots):
        slots |= run_here(stage, bound)
    return [slots[slot] for slot in schedule.outputs]


def _never_stop() -> None:
    pass
