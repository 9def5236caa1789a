"""The plan cache, which the app and the fast path share. It keeps no tensor's data and no result."""

from collections import Counter, OrderedDict, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from service.api.plans.frames import MOST_FRAME_BYTES, Frame, Head
from service.api.plans.plan import Plan
from service.api.plans.questions import FunctionQuestion, Operands, Question
from service.engine.jobs import COORDINATE_BYTES_PER_STEP, Input, Signature, signature_of
from service.wire.documents import Buffer

CAPACITY = 4096  # steps, in all the plans, their frames and their stacks
LARGEST_KEPT = 256  # steps
LARGEST_FUNCTION_KEPT = 1024  # as a function is there to be called again and again
MOST_OF_ONE_HEAD = 32  # frames, which are compared one by one

_Address: TypeAlias = Head | tuple[Head, str]  # of frames. Those that name files or uploads have their caller too.


def _largest_kept(question: Question) -> int:
    return LARGEST_FUNCTION_KEPT if isinstance(question, FunctionQuestion) else LARGEST_KEPT


def _steps_of(frame: Frame) -> int:
    return 1 + frame.label_bytes // COORDINATE_BYTES_PER_STEP


class _Share(NamedTuple):
    """The plans that one caller has made: either those that were used again, or those that were not."""

    caller: str
    is_reused: bool


@dataclass(slots=True)
class _Entry:
    """What is kept of one plan."""

    key: tuple[Question, Signature]
    share: _Share
    steps: int = 0  # with those of its frames and its stacks
    stacked_steps: int = 0
    frames: dict[Frame, _Address] = field(default_factory=dict)


class PlanCache:
    """A plan is found by its question and the signature of its inputs, or before any decoding, by a frame.

    When it is full, the largest share loses the plan that has been unused for longest. So a caller whose every call
    needs a new plan pushes out only those. Only the event loop may use it.
    """

    def __init__(self) -> None:
        self._plans: dict[tuple[Question, Signature], Plan] = {}
        self._frames: dict[_Address, list[Frame]] = {}
        self._entries: dict[Plan, _Entry] = {}
        self._shares = defaultdict[_Share, OrderedDict[Plan, None]](OrderedDict)  # each in order of use
        self._steps = Counter[_Share]()

    def find(self, question: Question, inputs: Sequence[Input]) -> Plan | None:
        if question.size(inputs) > _largest_kept(question):  # even to hash it might take long
            return None
        if plan := self._plans.get((question, signature_of(inputs))):
            self._note_use(plan)
        return plan

    def add(self, plan: Plan, inputs: Sequence[Input], caller: str = "") -> None:
        steps = max(plan.question.size(inputs), plan.job.size, 1)
        if steps > _largest_kept(plan.question):
            return
        if twin := self._plans.get(key := (plan.question, signature_of(inputs))):  # it was planned meanwhile
            self._drop(twin)
        self._shrink_to(CAPACITY - steps - 1)  # with room for a frame
        self._plans[key] = plan
        self._entries[plan] = entry = _Entry(key, _Share(caller, is_reused=False))
        self._shares[entry.share][plan] = None
        self._count(entry, steps)

    def count_stacks(self, plan: Plan) -> None:
        """After it has run in a stack, for which it may have gained a schedule."""
        entry = self._entries.get(plan)
        if entry and plan.stacks and (gained := plan.stacks.steps - entry.stacked_steps):
            entry.stacked_steps += gained
            self._count(entry, gained)
            self._shrink_to(CAPACITY)

    def recognise(self, head: Head, body: Buffer, caller: str = "") -> Frame | None:
        if frame := self._among(head, body) or self._among((head, caller), body):
            self._note_use(frame.plan)
        return frame

    def _among(self, address: _Address, body: Buffer) -> Frame | None:
        for frame in self._frames.get(address, ()):
            for place, text in frame.texts:
                if body[place] != text:
                    break
            else:
                return frame
        return None

    def learn(self, head: Head, body: Buffer, operands: Operands, plan: Plan, caller: str = "") -> None:
        """So that a body like this is recognised, if its plan is kept.

        One that names files or uploads is known only from this caller. To another it would show that they exist.
        """
        if len(head.url) + len(head.content_type) + len(head.accept) + len(head.json_length) > MOST_FRAME_BYTES:
            return
        if (entry := self._entries.get(plan)) and (frame := Frame.of(body, operands, plan, head.id_end)):
            entry.frames[frame] = address = (head, caller) if frame.has_references else head
            alike = self._frames.setdefault(address, [])
            alike.insert(0, frame)
            self._count(entry, _steps_of(frame))
            if len(alike) > MOST_OF_ONE_HEAD:
                self._forget(self._least_useful(alike[1:]))
            self._shrink_to(CAPACITY)

    def _least_useful(self, frames: Sequence[Frame]) -> Frame:
        """The oldest that has not led to its plan being used again, or else the oldest."""
        return min(reversed(frames), key=lambda frame: self._entries[frame.plan].share.is_reused)

    def _note_use(self, plan: Plan) -> None:
        entry = self._entries[plan]
        if entry.share.is_reused:
            self._shares[entry.share].move_to_end(plan)
            return
        del self._shares[entry.share][plan]
        self._steps[entry.share] -= entry.steps
        entry.share = _Share(entry.share.caller, is_reused=True)
        self._shares[entry.share][plan] = None
        self._steps[entry.share] += entry.steps

    def _count(self, entry: _Entry, steps: int) -> None:
        entry.steps += steps
        self._steps[entry.share] += steps

    def _shrink_to(self, steps: int) -> None:
        while self._entries and self._steps.total() > steps:
            largest = max(self._steps, key=self._steps.__getitem__)
            self._drop(next(iter(self._shares[largest])))

    def _drop(self, plan: Plan) -> None:
        for frame in list(self._entries[plan].frames):
            self._forget(frame)
        entry = self._entries.pop(plan)
        del self._plans[entry.key], self._shares[entry.share][plan]
        self._steps[entry.share] -= entry.steps

    def _forget(self, frame: Frame) -> None:
        entry = self._entries[frame.plan]
        address = entry.frames.pop(frame)
        self._frames[address].remove(frame)
        if not self._frames[address]:
            del self._frames[address]
        self._count(entry, -_steps_of(frame))
