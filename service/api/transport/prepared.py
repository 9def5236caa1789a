"""A call that has been validated and planned, and is recognised when it comes again with new data.

A client in a loop sends bodies that differ only inside their tensors' bytes. The bytes around those are compared with
a body that was validated before, and if they are equal, so is the call. No tensor data and no result is kept.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from service.core.dtypes import Array, DType, Shape
from service.core.specs import Spec
from service.engine.compile.schedule import Schedule
from service.engine.engine import Engine
from service.engine.execute.interpreter import run_now
from service.engine.jobs import Job, op_job
from service.wire.documents import Buffer
from service.wire.formats import Format
from service.wire.replies import JSON_BYTES_PER_VALUE, Encoding
from service.wire.requests import Call

MOST_FRAME_BYTES = 2048
MOST_KEYS = 128
MOST_OF_ONE_KEY = 32
LONGEST_REPLY = 2**16  # bytes
MOST_STACKED_BYTES = 2**18


class Frame(NamedTuple):
    """A body without its tensors' bytes."""

    texts: list[tuple[slice, bytes]]
    tensors: list[tuple[Shape, DType, int, Shape]]  # with the offset and strides of each

    @classmethod
    def of(cls, body: Buffer, inputs: Sequence[Any]) -> "Frame | None":
        """None unless the inputs are all views of the body, and little else is in it."""
        arrays = [x for x in inputs if isinstance(x, np.ndarray)]
        if len(arrays) < len(inputs) or len(body) - sum([x.nbytes for x in arrays]) > MOST_FRAME_BYTES:
            return None
        start = np.frombuffer(body, np.uint8).ctypes.data
        places, tensors, end = [], [], 0
        for x in arrays:
            at = x.ctypes.data - start
            if not end <= at < len(body):
                return None
            places.append(slice(end, at))
            tensors.append((x.shape, x.dtype, at, x.strides))
            end = at + x.nbytes
        places.append(slice(end, len(body)))
        return cls([(place, bytes(body[place])) for place in places if place.start < place.stop], tensors)

    def inputs(self, body: Buffer) -> list[Array]:
        return [np.ndarray(shape, dtype, body, at, strides) for shape, dtype, at, strides in self.tensors]


def _as_function(schedule: Schedule) -> Callable[..., Array]:
    return lambda *inputs: run_now(schedule, inputs)[0]


class Prepared:
    """A call's schedule and, if that is light, its kernel and the frame of its reply."""

    frame: Frame | None = None
    _reply_start: bytes | None = None

    def __init__(
        self, route: str, call: Call, job: Job, encoding: Encoding, engine: Engine, decoding_bytes: int
    ) -> None:
        self.route, self.op, self.schedule = route, call.op, engine.schedule(job)
        self.media_type = encoding.format.value.encode()
        self._arguments, self._encoding, self._engine = call.arguments, encoding, engine
        self._stacked: dict[int, Callable[..., Array] | None] = {}
        encoding.check(job.outputs)
        engine.check_output(job, schedule := self.schedule)
        is_json = encoding.format is Format.JSON
        reply_bytes = schedule.output_values * JSON_BYTES_PER_VALUE if is_json else schedule.output_bytes
        is_allowed = not is_json or schedule.output_values <= engine.settings.max_values
        is_light = engine.is_inline(schedule) and reply_bytes <= LONGEST_REPLY and is_allowed
        self.function = _as_function(schedule) if is_light and schedule.needs_no_run else None
        self.nbytes = decoding_bytes + schedule.peak_bytes + reply_bytes

    def reply(self, result: Array) -> bytes:
        """In a binary format the values come last, and what comes before them is always the same."""
        if self._reply_start is not None:
            return self._reply_start + result.tobytes()
        whole = b"".join(self._encoding.write([result]))
        if self._encoding.format is not Format.JSON:
            self._reply_start = whole[: len(whole) - result.nbytes]
        return whole

    def replies(self, bodies: Sequence[Buffer]) -> list[bytes]:
        """Equal calls run as one if their op has a rule for that, and otherwise one by one."""
        assert self.frame
        assert self.function
        height = 1 << (len(bodies) - 1).bit_length()  # so that few heights need planning
        if len(bodies) == 1 or not (stacked := self._for_a_stack(height)):
            return [self.reply(self.function(*self.frame.inputs(body))) for body in bodies]
        ((shape, dtype, at, _),) = self.frame.tensors
        end = at + Spec(dtype, shape).nbytes
        data = b"".join([*[body[at:end] for body in bodies], bytes((end - at) * (height - len(bodies)))])
        results = stacked(np.ndarray((height, *shape), dtype, data))
        return [self.reply(results[index, ...]) for index in range(len(bodies))]

    def _for_a_stack(self, height: int) -> Callable[..., Array] | None:
        if height not in self._stacked:
            self._stacked[height] = self._plan_stack(height)
        return self._stacked[height]

    def _plan_stack(self, height: int) -> Callable[..., Array] | None:
        assert self.frame
        if len(self.frame.tensors) != 1:
            return None
        shape, dtype, _, strides = self.frame.tensors[0]
        if height * Spec(dtype, shape).nbytes > MOST_STACKED_BYTES:
            return None
        stack = np.empty((height, *shape), dtype)
        if stack.strides[1:] != strides or not (arguments := self.op.stacked(self._arguments, Spec(dtype, shape))):
            return None
        schedule = self._engine.schedule(op_job(self.op, arguments, [stack]))
        return _as_function(schedule) if self._engine.is_inline(schedule) and schedule.needs_no_run else None


class Known:
    """The calls that were prepared lately. The key is all that bears on a call and is not in its body."""

    def __init__(self) -> None:
        self._by_key: dict[Any, list[tuple[list[tuple[slice, bytes]], Prepared]]] = {}

    def match(self, key: Any, body: Buffer) -> Prepared | None:
        for texts, prepared in self._by_key.get(key, ()):
            for place, expected in texts:
                if body[place] != expected:
                    break
            else:
                return prepared
        return None

    def learn(self, key: Any, prepared: Prepared) -> None:
        assert prepared.frame
        if len(self._by_key) >= MOST_KEYS and key not in self._by_key:
            del self._by_key[next(iter(self._by_key))]
        known = self._by_key.setdefault(key, [])
        known[:] = [(prepared.frame.texts, prepared), *known[: MOST_OF_ONE_KEY - 1]]
