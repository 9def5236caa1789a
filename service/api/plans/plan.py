"""A prepared plan: a question's job and schedule, ready for any inputs of the same signature."""

from collections.abc import Mapping, Sequence
from functools import cached_property

from service.api.plans.questions import Question
from service.api.plans.templates import template_of
from service.core.dtypes import Array
from service.core.errors import Refusal
from service.engine.compile.schedule import Schedule
from service.engine.engine import Engine
from service.engine.execute.interpreter import run_now
from service.engine.jobs import Input, Job, tensors_of
from service.engine.loops.sources import Tensor, layout_of
from service.engine.stacks import Stacks, with_nans
from service.graph.expr import BadValues
from service.wire.documents import Buffer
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
        self._has_replied = False

        self._is_json = question.encoding.format is Format.JSON
        reply_bytes = schedule.output_values * JSON_BYTES_PER_VALUE if self._is_json else schedule.output_bytes
        self.listed = question.encoding.listed(job)
        reply_bytes += self.listed.nbytes
        self.nbytes = schedule.peak_bytes + reply_bytes
        runs_at_once = engine.is_inline(schedule) and schedule.needs_no_run
        self.is_light = runs_at_once and reply_bytes <= LONGEST_LIGHT_REPLY and self._is_allowed()
        self.stacks = Stacks(job, schedule, engine) if self.is_light else None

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

    def replies_to_stack(self, data: Mapping[int, Sequence[Buffer]], count: int) -> list[bytes | None]:
        """As `Stacks.run`. A call that gets None has still to run alone."""
        assert self.stacks
        if (outputs := self.stacks.run(data, count)) is None:
            return [None] * count
        replies: list[bytes | None]
        if template := self._template:
            replies = [template % values for values in zip(*map(_bytes_of_each, outputs), strict=True)]
        else:
            replies = [self._written([stack[index, ...] for stack in outputs]) for index in range(count)]
        for index in with_nans(outputs):
            replies[index] = None
        return replies

    def _write(self, outputs: Sequence[Array]) -> bytes:
        if self._has_replied and (template := self._template):
            return template % tuple([output.tobytes() for output in outputs])
        self._has_replied = True  # a plan that is used once is not worth a template
        return self._written(outputs)

    def _written(self, outputs: Sequence[Array]) -> bytes:
        return b"".join(self.question.encoding.write(outputs, self.job.labels, self.job.outputs))

    @cached_property
    def _template(self) -> bytes | None:
        if self._is_json or any(labels.codebook is not None for labels in self.job.labels):
            return None
        return template_of(self._written, [node.spec for node in self.job.outputs])


def _bytes_of_each(stack: Array) -> list[bytes]:
    values = stack.tobytes()
    size = len(values) // len(stack)
    return [values[start : start + size] for start in range(0, len(values), size)]
