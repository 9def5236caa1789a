"""How a loop reads a block: a short run of a line at a time, as float32.

Every value of the 16-bit floats and the small integers is a float32. So one loop serves them all: float32 is read where
it lies, and the others are widened into a buffer that stays in the nearest cache.
"""

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic
from numba.np.arrayobj import populate_array

from service.core.dtypes import BFLOAT16, FLOAT16, FLOAT32, Array
from service.kernels.compiled.jit import array, shared_loop, step

RUN = 4096  # elements

_DTYPES = (FLOAT32, BFLOAT16, FLOAT16, *map(np.dtype, ("int16", "uint16", "int8", "uint8")))
_KINDS = {dtype: kind for kind, dtype in enumerate(_DTYPES)}
_FLOAT32, _BFLOAT16, _FLOAT16, _INT16, _UINT16, _INT8, _UINT8 = _KINDS.values()

# What `lines_of` gives, as a type for signatures.
LINES = types.Tuple((array(types.uint8, 3, "A", readonly=True), types.int64, types.int64, array(types.float32, 1)))


def can_widen(x: Array) -> bool:
    return x.dtype in _KINDS


def lines_of(x: Array) -> tuple[Array, int, int, Array] | None:
    """The bytes of an array of three axes, its kind, its width and a buffer. None if a loop cannot read it."""
    kind = _KINDS.get(x.dtype)
    if kind is None or not x.size or (x.strides[2] != x.itemsize and x.shape[2] > 1):
        return None
    return x.view(np.uint8), kind, x.itemsize, np.empty(min(RUN, x.shape[2]), FLOAT32)


def is_along_rows(x: Array) -> bool:
    """Whether a block [outer, reduced, inner] is reduced along its lines, and not down its columns."""
    return bool(x.shape[2] == 1)


def lines_of_block(x: Array) -> tuple[Array, int, int, Array] | None:
    """As [outer, 1, reduced] if it is reduced along its rows, and else as it is."""
    return lines_of(x.transpose(0, 2, 1) if is_along_rows(x) else x)


@intrinsic  # type: ignore[untyped-decorator]
def viewed(_context: Any, line: Any, dtype: Any) -> Any:
    """`line.view(dtype)` for a line that is known to have no gaps, which Numba cannot see in a strided block."""
    item = dtype.instance_type
    result = array(item, 1, readonly=True)

    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        given, made = (
            context.make_array(line)(context, builder, arguments[0]),
            context.make_array(result)(context, builder),
        )
        width = context.get_constant(types.intp, item.bitwidth // 8)
        length = builder.udiv(builder.mul(given.nitems, given.itemsize), width)
        data = builder.bitcast(given.data, made.data.type)
        populate_array(made, data=data, shape=[length], strides=[width], itemsize=width, meminfo=None)
        return made._getvalue()

    return result(line, dtype), generate


@step
def _from_float16(bits: Any) -> Any:
    """Move the bits into place, and let a multiplication rebias the exponent."""
    moved = np.int32((bits << 13) & ~0x70000000)
    is_finite = (bits & 0x7C00) != 0x7C00
    return moved.view(np.float32) * np.float32(2.0**112) if is_finite else np.int32(moved | 0x7F800000).view(np.float32)


@step
def _copy(values: Array, buffer: Array) -> None:
    for k in range(len(values)):
        buffer[k] = values[k]


@shared_loop(array(types.uint8, 1, readonly=True), types.int64, array(types.float32, 1))
def _widen(stored: Array, kind: int, buffer: Array) -> None:
    halves = viewed(stored, np.int16)
    if kind == _BFLOAT16:
        for k in range(len(halves)):
            buffer[k] = np.int32(halves[k] << 16).view(np.float32)
    elif kind == _FLOAT16:
        for k in range(len(halves)):
            buffer[k] = _from_float16(halves[k])
    elif kind == _INT16:
        _copy(halves, buffer)
    elif kind == _UINT16:
        _copy(viewed(stored, np.uint16), buffer)
    elif kind == _INT8:
        _copy(viewed(stored, np.int8), buffer)
    else:
        _copy(stored, buffer)


@step
def shape_of(lines: Any) -> tuple[int, int, int]:
    stored, _, width, _ = lines
    return stored.shape[0], stored.shape[1], stored.shape[2] >> (width >> 1)


@step
def run_of(lines: Any, i: int, j: int, start: int) -> Array:
    """`x[i, j, start : start + RUN]` as float32. It lasts until the next run of these lines is taken."""
    stored, kind, width, buffer = lines
    part = viewed(stored[i, j, start * width : (start + RUN) * width], np.uint8)
    if kind == _FLOAT32:
        return viewed(part, np.float32)  # type: ignore[no-any-return]
    _widen(part, kind, buffer)
    return viewed(buffer[: len(part) >> (width >> 1)], np.float32)  # type: ignore[no-any-return]


@step
def with_buffer(lines: Any, buffer: Array) -> Any:
    """The same lines, for a loop that holds several of their runs at once."""
    return lines[0], lines[1], lines[2], buffer
