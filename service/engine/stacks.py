"""Running many calls of one small job as one. graph/stacking.py has the rules, and this the heights and schedules."""

from collections.abc import Mapping, Sequence

import numpy as np

from service.core.dtypes import Array, is_float
from service.core.specs import Spec
from service.engine.compile.schedule import Schedule
from service.engine.engine import Engine
from service.engine.execute.interpreter import run_now
from service.engine.jobs import Job
from service.engine.loops.sources import layout_of
from service.graph.expr import BadValues, walk
from service.graph.leaves import INPUT
from service.graph.stacking import stacked

HEIGHTS = (2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64)  # a stack is padded to one of these, so that few need planning
LARGEST = 2**16  # elements, in any one value of a stack
MOST_NODES = 100  # as each height is planned on the event loop, and kept

_UNREAD: Array = np.zeros(())


class Stacks:
    """The schedules for stacks of one job, each made when it is first needed. It holds no tensor."""

    def __init__(self, job: Job, schedule: Schedule, engine: Engine) -> None:
        nodes = walk(job.outputs)
        self.inputs: dict[int, Spec] = {node.arguments[0]: node.spec for node in nodes if node.op is INPUT}
        self._input_count = len(job.tensors)
        self._outputs = job.outputs
        self._engine = engine
        self._schedules: dict[int, Schedule | None] = {}  # by height
        self._node_count = len(nodes)

        largest = max([node.spec.size for node in nodes], default=1)
        is_in_c_order = all(layout_of(job.tensors[position]).contiguous for position in self.inputs)
        can_stack = self.inputs and is_in_c_order and schedule.is_uncut and len(nodes) <= MOST_NODES
        self.tallest = max([each for each in HEIGHTS if can_stack and each * largest <= LARGEST], default=1)

    @property
    def steps(self) -> int:
        """Roughly, those of the schedules that it has made so far."""
        return self._node_count * len(self._schedules)

    def run(self, data: Mapping[int, Sequence[bytes | bytearray | memoryview]], count: int) -> list[Array] | None:
        """From the bytes of each of the `inputs` in each call, a stack of each output. `count` is at most `tallest`.

        None if the calls must run one by one, as when the values of one are refused.
        """
        height = next(each for each in HEIGHTS if each >= count)
        if not (schedule := self._schedule(height)):
            return None
        tensors = [_UNREAD] * self._input_count
        for position, (dtype, shape) in self.inputs.items():
            padding = [data[position][0]] * (height - count)  # zeros might be refused, as a divisor is
            tensors[position] = np.ndarray((height, *shape), dtype, b"".join([*data[position], *padding]))
        try:
            return [stack[:count] for stack in run_now(schedule, tensors)]
        except BadValues:
            return None

    def _schedule(self, height: int) -> Schedule | None:
        if height not in self._schedules:
            self._schedules[height] = self._planned(height)
        return self._schedules[height]

    def _planned(self, height: int) -> Schedule | None:
        if not (outputs := stacked(self._outputs, height)):
            return None
        tensors = [_UNREAD] * self._input_count
        for position, (dtype, shape) in self.inputs.items():
            tensors[position] = np.empty((height, *shape), dtype)
        schedule = self._engine.schedule(Job(outputs, tensors))
        return schedule if schedule.needs_no_run and schedule.is_uncut else None


def with_nans(outputs: Sequence[Array]) -> set[int]:
    """The calls that must run again alone: which of two NaNs a sum keeps depends on their place in a vector."""
    found: set[int] = set()
    for stack in outputs:
        if is_float(stack.dtype) and np.count_nonzero(is_nan := stack != stack):
            found.update(np.flatnonzero(is_nan.reshape(len(stack), -1).any(1)).tolist())
    return found
