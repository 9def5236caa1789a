"""A frame is a body without its tensors' bytes. It tells that a new body asks the same, with no need to decode it.

A client in a loop sends bodies that differ only inside their tensors:

    {"op": "sum", "inputs": [{"dtype": "int8", "shape": [3], "data": 01 02 03}], "keepDims": true}
    <---------------------------- a text --------------------------><-a view-><---- a text ----->

A body of the same length and with the same texts would decode to the same request, with other values in its views.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias, cast

import numpy as np

from service.api.plans.plan import Plan
from service.api.plans.questions import Operands
from service.core.dtypes import DType, Shape
from service.core.errors import Refusal
from service.core.labels import Labels
from service.engine.jobs import Input, tensors_of
from service.engine.loops.sources import WithLabels
from service.graph.leaves import Bare
from service.wire.documents import Buffer
from service.wire.tensors import Reference

MOST_FRAME_BYTES = 2048


class Head(NamedTuple):
    """All of a request's head that bears on what its body means."""

    url: bytes
    content_type: bytes
    accept: bytes
    length: int
    json_length: bytes = b""  # under /v2, where binary tensors follow the JSON
    id_end: int = 0  # there too. A body may open with an id, which is only echoed, and so is no part of its frame.


class View(NamedTuple):
    """Where a tensor is in a body."""

    shape: Shape
    dtype: DType
    offset: int
    strides: Shape


class LabelledView(NamedTuple):
    """Its labels were read from the frame's texts, so a body with others has another frame."""

    view: View
    labels: Labels


Slot: TypeAlias = View | LabelledView | Reference | Bare


def _filled(slots: Sequence[Any], body: Buffer) -> list[Any]:
    return [
        np.ndarray(x.shape, x.dtype, body, x.offset, x.strides) if isinstance(x, View) else _other(x, body)
        for x in slots
    ]


def _other(slot: Any, body: Buffer) -> Any:
    return WithLabels(_filled([slot.view], body)[0], slot.labels) if isinstance(slot, LabelledView) else slot


class Frame:
    """The texts of a body that was validated, and the plan that it led to."""

    def __init__(self, texts: list[tuple[slice, bytes]], slots: list[Slot], plan: Plan) -> None:
        self.texts = texts
        self.slots = slots
        self.plan = plan
        self.has_references = any(isinstance(slot, Reference) for slot in slots)
        self.label_bytes = sum([slot.labels.nbytes for slot in slots if isinstance(slot, LabelledView)])

    @classmethod
    def of(cls, body: Buffer, operands: Operands, plan: Plan, start: int = 0) -> "Frame | None":
        """None unless the inline tensors are all plain views of the body, and little else is in it."""
        values = [x.values if isinstance(x, WithLabels) else x for x in operands]
        if len(body) - sum([x.nbytes for x in values if isinstance(x, np.ndarray)]) > MOST_FRAME_BYTES:
            return None
        address = np.frombuffer(body, np.uint8).ctypes.data
        gaps: list[slice] = []
        slots: list[Slot] = []
        end = start  # of the last tensor
        for x, operand in zip(values, operands, strict=True):
            if isinstance(x, Reference | Bare):
                slots.append(x)
            elif isinstance(x, np.ndarray) and end <= (offset := x.ctypes.data - address) < len(body):
                view = View(x.shape, x.dtype, offset, x.strides)
                slots.append(LabelledView(view, operand.labels) if isinstance(operand, WithLabels) else view)
                gaps.append(slice(end, offset))
                end = offset + x.nbytes
            else:
                return None
        gaps.append(slice(end, len(body)))
        return cls([(gap, bytes(body[gap])) for gap in gaps if gap.start < gap.stop], slots, plan)

    def operands(self, body: Buffer) -> Operands:
        return _filled(self.slots, body)

    def replies(self, bodies: Sequence[Buffer]) -> list[bytes | None]:
        """Of a light plan. They run in stacks if they can, and else one by one. None is for one that is refused."""
        if len(bodies) == 1:
            return [self._alone(bodies[0])]
        assert self.plan.stacks
        if len(bodies) > (most := self.plan.stacks.tallest):
            return [each for at in range(0, len(bodies), most) for each in self.replies(bodies[at : at + most])]
        data = {position: [body[place] for body in bodies] for position, place in self._places.items()}
        found = self.plan.replies_to_stack(data, len(bodies))
        return [reply or self._alone(body) for reply, body in zip(found, bodies, strict=True)]

    def _alone(self, body: Buffer) -> bytes | None:
        try:
            return self.plan.reply(_filled(self._tensors, body))
        except Refusal:
            return None

    @cached_property
    def _tensors(self) -> list[Any]:
        return tensors_of(cast("list[Input]", self.slots))

    @cached_property
    def _places(self) -> dict[int, slice]:
        """Where a body has each of the tensors that are stacked."""
        assert self.plan.stacks
        places = {}
        for position, spec in self.plan.stacks.inputs.items():
            slot = self._tensors[position]
            start = (slot.view if isinstance(slot, LabelledView) else slot).offset
            places[position] = slice(start, start + spec.nbytes)
        return places
