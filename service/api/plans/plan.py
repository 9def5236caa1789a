"""A prepared plan: a question's job and schedule, ready for any inputs of the same signature."""

from collections.abc import Sequence

import numpy as np

from service.api.plans.questions import Question
from service.core.dtypes import Array
from service.core.errors import Refusal
from service.engine.compile.schedule import Schedule
from service.engine.engine import Engine
from service.engine.execute.interpreter import run_now
from service.engine.jobs import Input, Job, stacked_job, tensors_of
from service.engine.loops.sources import Tensor, layout_of
from service.graph.expr import BadValues
from service.wire.formats import Format
from service.wire.replies import JSON_BYTES_PER_VALUE

LONGEST_LIGHT_REPLY = 2**16  # bytes


class Plan:
    """It holds no tensor and no open file.

    A light plan takes less time than a thread would, and gives a short reply, so it can be answered without waiting.
    """

    def __init__(self, question: Question, job: Job, schedule: Schedule, engine: Engine) -> None:
        self.question = question
        self.job = job._replace(tensors=())
        self.schedule = schedule
        self.is_remote = any(layout_of(tensor).remote for tensor in job.tensors)
        self._engine = engine
        self._stacks: dict[int, Schedule | None] = {}  # by height
        self._reply_start: bytes | None = None

        self._is_json = question.encoding.format is Format.JSON
        reply_bytes = schedule.output_values * JSON_BYTES_PER_VALUE if self._is_json else schedule.output_bytes
        self.listed = question.encoding.listed(job)
        reply_bytes += self.listed.nbytes
        self.nbytes = schedule.peak_bytes + reply_bytes
        self.is_light = self._runs_at_once(schedule) and reply_bytes <= LONGEST_LIGHT_REPLY and self._is_allowed()

    def _runs_at_once(self, schedule: Schedule) -> bool:
        return self._engine.is_inline(schedule) and schedule.needs_no_run

    def _is_allowed(self) -> bool:
        if self.question.encoding.format.is_export:
            return False
        try:
            self.question.encoding.check(self.job)
            self._engine.check_output(self.job, self.schedule)
        except Refusal:
            return False
        if self.nbytes > self._engine.memory.capacity // 2:  # the engine says which step is too large
            return False
        values = self.schedule.output_values + self.listed.values
        return not self._is_json or values <= self._engine.settings.max_values

    def job_for(self, inputs: Sequence[Input]) -> Job:
        return self.job._replace(tensors=tensors_of(inputs))

    def reply(self, tensors: Sequence[Tensor]) -> bytes:
        """Of a light plan. The caller has reserved `nbytes`."""
        try:
            return self._write(run_now(self.schedule, tensors))
        except BadValues as refusal:
            raise self.job.in_its_step(refusal) from None

    def can_stack(self, like: Array, height: int) -> bool:
        """Whether so many such inputs can be one run. Not if that might change a result, or is too slow."""
        if height not in self._stacks:
            job = stacked_job(self.job, np.empty((height, *like.shape), like.dtype))
            schedule = job and self._engine.schedule(job)
            self._stacks[height] = schedule if schedule and self._runs_at_once(schedule) else None
        return self._stacks[height] is not None

    def replies_to_stack(self, stack: Array, count: int) -> list[bytes]:
        """For the first `count` inputs along axis 0."""
        schedule = self._stacks[len(stack)]
        assert schedule
        outputs = run_now(schedule, [stack])
        if (start := self._reply_start) is None:
            return [self._write([output[index, ...] for output in outputs]) for index in range(count)]
        values = outputs[0].tobytes()
        size = len(values) // len(stack)
        return [start + values[index * size : (index + 1) * size] for index in range(count)]

    def _write(self, outputs: Sequence[Array]) -> bytes:
        """In a binary format a lone output's values come last, and what comes before them is always the same."""
        if self._reply_start is not None:
            return self._reply_start + outputs[0].tobytes()
        whole = b"".join(self.question.encoding.write(outputs, self.job.labels))
        if len(outputs) == 1 and not self._is_json and self.job.labels[0].codebook is None:
            self._reply_start = whole[: len(whole) - outputs[0].nbytes]
        return whole
