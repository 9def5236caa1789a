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
from service.core.dtypes import Array, DType, Shape
from service.core.labels import Labels
from service.engine.jobs import Input, tensors_of
from service.engine.loops.sources import WithLabels
from service.graph.leaves import Bare
from service.wire.documents import Buffer
from service.wire.tensors import Reference

MOST_FRAME_BYTES = 2048
MOST_STACKED_BYTES = 2**18


class Head(NamedTuple):
    """All of a request's head that bears on what its body means."""

    url: bytes
    content_type: bytes
    accept: bytes
    length: int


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
    def of(cls, body: Buffer, operands: Operands, plan: Plan) -> "Frame | None":
        """None unless the inline tensors are all plain views of the body, and little else is in it."""
        values = [x.values if isinstance(x, WithLabels) else x for x in operands]
        if len(body) - sum([x.nbytes for x in values if isinstance(x, np.ndarray)]) > MOST_FRAME_BYTES:
            return None
        address = np.frombuffer(body, np.uint8).ctypes.data
        gaps: list[slice] = []
        slots: list[Slot] = []
        end = 0  # of the last tensor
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

    def replies(self, bodies: Sequence[Buffer]) -> list[bytes]:
        """Of a light plan. The bodies run as one stack if they can, and otherwise one by one."""
        if len(bodies) > 1 and (stack := self._stack(bodies)) is not None:
            return self.plan.replies_to_stack(stack, len(bodies))
        return [self.plan.reply(_filled(self._tensors, body)) for body in bodies]

    @cached_property
    def _tensors(self) -> list[Any]:
        return tensors_of(cast("list[Input]", self.slots))

    def _stack(self, bodies: Sequence[Buffer]) -> Array | None:
        """Of a lone input. It is padded with zeros to a power of two, so that few heights need planning."""
        if len(self.slots) != 1 or not isinstance(view := self.slots[0], View):
            return None
        first: Array = np.ndarray(view.shape, view.dtype, bodies[0], view.offset, view.strides)
        height = 1 << (len(bodies) - 1).bit_length()
        if not first.flags.c_contiguous or height * first.nbytes > MOST_STACKED_BYTES:
            return None
        if not self.plan.can_stack(first, height):
            return None
        place = slice(view.offset, view.offset + first.nbytes)
        padding = bytes(first.nbytes * (height - len(bodies)))
        return np.ndarray((height, *view.shape), view.dtype, b"".join([*[body[place] for body in bodies], padding]))
