"""The plan cache, which the app and the fast path share. It keeps no tensor's data and no result."""

from collections.abc import Sequence

from service.api.plans.frames import MOST_FRAME_BYTES, Frame, Head
from service.api.plans.plan import Plan
from service.api.plans.questions import FunctionQuestion, Operands, Question
from service.engine.jobs import COORDINATE_BYTES_PER_STEP, Input, Signature, signature_of
from service.wire.documents import Buffer

CAPACITY = 2048  # steps, in all the plans. A frame counts as one, and more if it has long coordinates.
LARGEST_KEPT = 256  # steps
MOST_OF_ONE_HEAD = 32  # frames, which are compared one by one


def _largest_kept(question: Question) -> int:
    """A function is there to be called again and again."""
    return CAPACITY // 2 if isinstance(question, FunctionQuestion) else LARGEST_KEPT


class PlanCache:
    """A plan is found by its question and the signature of its inputs, or before any decoding, by a frame.

    A full cache is emptied. What is still in use then costs no more to plan again than what filled it did, and a hit
    needs no bookkeeping. Only the event loop may use it.
    """

    def __init__(self) -> None:
        self._plans: dict[tuple[Question, Signature], Plan] = {}
        self._kept: set[Plan] = set()
        self._frames: dict[Head | tuple[Head, str], list[Frame]] = {}
        self._steps = 0

    def find(self, question: Question, inputs: Sequence[Input]) -> Plan | None:
        if question.size(inputs) > _largest_kept(question):  # even to hash it might take long
            return None
        return self._plans.get((question, signature_of(inputs)))

    def add(self, plan: Plan, inputs: Sequence[Input]) -> None:
        steps = max(plan.question.size(inputs), plan.job.size, 1)
        if steps <= _largest_kept(plan.question):
            self._make_room(steps)
            self._plans[plan.question, signature_of(inputs)] = plan
            self._kept.add(plan)

    def recognise(self, head: Head, body: Buffer, caller: str = "") -> Frame | None:
        return self._among(head, body) or self._among((head, caller), body)

    def _among(self, key: Head | tuple[Head, str], body: Buffer) -> Frame | None:
        for frame in self._frames.get(key, ()):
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
        if plan in self._kept and (frame := Frame.of(body, operands, plan, head.id_end)):
            key = (head, caller) if frame.has_references else head
            older = self._frames.get(key, [])
            self._frames[key] = [frame, *older[: MOST_OF_ONE_HEAD - 1]]
            self._make_room(1 + frame.label_bytes // COORDINATE_BYTES_PER_STEP)

    def _make_room(self, steps: int) -> None:
        if self._steps + steps > CAPACITY:
            self._plans.clear()
            self._kept.clear()
            self._frames.clear()
            self._steps = 0
        self._steps += steps
