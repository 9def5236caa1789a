"""Calls that come again with new data, as prepared statements do.

A client in a loop sends bodies that differ only inside their tensors' bytes. The bytes around those are compared with
a body that was validated before, and if they are equal, so is the call. No tensor data and no result is kept.
"""

from typing import NamedTuple

import numpy as np

from service.core.dtypes import DType, Shape
from service.graph.leaves import Bare
from service.wire.documents import Buffer
from service.wire.requests import Call
from service.wire.tensors import Operand

MOST_FRAME_BYTES = 2048
MOST_LENGTHS = 256
MOST_OF_ONE_LENGTH = 8


class _Template(NamedTuple):
    frame: list[tuple[slice, bytes]]
    tensors: list[tuple[Shape, DType, int, Shape]]  # with the offset and strides of each
    call: Call


class Templates:
    """The msgpack calls that were validated lately, by the length of their bodies."""

    def __init__(self) -> None:
        self._by_length: dict[int, list[_Template]] = {}

    def match(self, body: Buffer) -> Call | None:
        for frame, tensors, call in self._by_length.get(len(body), ()):
            for place, expected in frame:
                if body[place] != expected:
                    break
            else:
                inputs: list[Operand | Bare] = [
                    np.ndarray(shape, dtype, body, at, step) for shape, dtype, at, step in tensors
                ]
                return Call(call.op, call.arguments, inputs, None, call.numpy_layout)
        return None

    def learn(self, body: Buffer, call: Call) -> None:
        """Keep a validated msgpack call, if its inputs are all views of the body and little else is in it."""
        arrays = [x for x in call.inputs if isinstance(x, np.ndarray)]
        if len(arrays) < len(call.inputs) or len(body) - sum(x.nbytes for x in arrays) > MOST_FRAME_BYTES:
            return
        start = np.frombuffer(body, np.uint8).ctypes.data
        frame, tensors, end = [], [], 0
        for x in arrays:
            at = x.ctypes.data - start
            if not end <= at < len(body):
                return
            frame.append(slice(end, at))
            tensors.append((x.shape, x.dtype, at, x.strides))
            end = at + x.nbytes
        texts = [(place, bytes(body[place])) for place in (*frame, slice(end, len(body))) if place.start < place.stop]

        if len(self._by_length) >= MOST_LENGTHS and len(body) not in self._by_length:
            del self._by_length[next(iter(self._by_length))]
        known = self._by_length.setdefault(len(body), [])
        known[:] = [_Template(texts, tensors, call._replace(inputs=[])), *known[: MOST_OF_ONE_LENGTH - 1]]
