"""What `Nd4j.write` and `Nd4j.saveBinary` write: a buffer that describes the array, then one with its values.

Each buffer starts with a name for how it was allocated, its length and its dtype. All of it is big-endian.
"""

import struct
from typing import NamedTuple

from service.core.dtypes import SPELLINGS, Shape
from service.core.errors import Refusal, show
from service.core.regions import innermost_first
from service.core.specs import MAX_RANK, Spec, check_shape, strides_of
from service.core.views import permuting
from service.storage.arrays import StoredArray, ViewedArray
from service.storage.flat import Header
from service.storage.formats.format import FileFormat, Found, lone, parsing
from service.storage.formats.npy import filling


def _java_text(text: str) -> bytes:
    return len(text).to_bytes(2, "big") + text.encode()


_MODE = _java_text("MIXED_DATA_TYPES")
_OLD_MODES = tuple(_java_text(mode) for mode in ("LONG_SHAPE", "JAVACPP", "DIRECT", "HEAP"))
_SHAPE_DTYPE = _java_text("LONG")
_BUFFER_START = struct.Struct(f">{len(_MODE)}sqH")  # the mode, the length, and the length of the dtype's name
_DTYPES = {row.nd4j_name: dtype for dtype, row in SPELLINGS.items()}
_LONGEST_DTYPE = 16


class Saved(NamedTuple):
    """An array as it lies in the file. ND4J saves a permuted one without putting its elements in order."""

    spec: Spec
    order: Shape  # its axes, from the one that runs fastest

    def header(self) -> Header | None:
        """None if it is in neither C nor F order."""
        shape = self.spec.shape
        long_axes = [axis for axis in self.order if shape[axis] > 1]
        for fortran in (False, True):
            if long_axes == [axis for axis in innermost_first(len(shape), fortran) if shape[axis] > 1]:
                return Header(self.spec, fortran, big_endian=True)
        return None


def _malformed(fault: str) -> Refusal:
    return Refusal("malformed_body", f"This ND4J array cannot be taken: {fault}.")


def is_nd4j(prefix: bytes) -> bool:
    return prefix.startswith((_MODE[:12], *_OLD_MODES))


def header_bytes(start: bytes) -> int:
    """How long the header is, as far as its start tells. Ask again with that much, until the answer stays."""
    if start.startswith(_OLD_MODES):
        raise _malformed("it is in the format of an early release. Load it and save it again")
    end = _BUFFER_START.size
    if len(start) >= end:
        mode, count, name_bytes = _BUFFER_START.unpack_from(start)
        if mode != _MODE or not 4 <= count <= 2 * MAX_RANK + 4 or name_bytes != len(_SHAPE_DTYPE) - 2:
            raise _malformed(f"its shape is damaged, or has over {MAX_RANK} axes")
        end += name_bytes + 8 * count + _BUFFER_START.size
    if len(start) >= end:
        end += min(_BUFFER_START.unpack_from(start, end - _BUFFER_START.size)[2], _LONGEST_DTYPE)
    return end


def read_header(header: bytes) -> Saved:
    if len(header) < header_bytes(header):
        raise _malformed("its header is cut short")
    count, at = _BUFFER_START.unpack_from(header)[1], _BUFFER_START.size - 2 + len(_SHAPE_DTYPE)
    rank, *sizes = struct.unpack_from(f">{count}q", header, at)
    mode, length, _ = _BUFFER_START.unpack_from(header, at + 8 * count)
    if count != 2 * rank + 4 or mode != _MODE:
        raise _malformed("its shape is damaged")
    if (name := header[at + 8 * count + _BUFFER_START.size :].decode(errors="replace")) not in _DTYPES:
        raise Refusal("invalid_dtype", f"This ND4J array holds {show(name)}, which is not one of our dtypes.")
    spec, strides = Spec(_DTYPES[name], check_shape(tuple(sizes[:rank]))), sizes[rank : 2 * rank]
    outermost_first = sorted(range(rank), key=lambda axis: -strides[axis])
    dense = strides_of(tuple(spec.shape[axis] for axis in outermost_first))
    has_gaps = any(
        spec.shape[axis] > 1 and strides[axis] != step for axis, step in zip(outermost_first, dense, strict=True)
    )
    if length != spec.size or has_gaps:
        raise _malformed(f"its {length} values and its strides do not make one {spec}. Save x.dup('c')")
    return Saved(spec, tuple(reversed(outermost_first)))


def _open(found: Found) -> StoredArray:
    with parsing(found.file.name):
        length = header_bytes(found.head)
        spec, order = read_header(found.head[:length])
    axes = order[::-1]
    stored = Spec(spec.dtype, tuple(spec.shape[axis] for axis in axes))
    array = filling(found.file.name, found.file, length, Header(stored, big_endian=True))
    return ViewedArray(array, permuting(stored.shape, tuple(map(axes.index, range(len(axes))))))


FORMAT = FileFormat("ND4J's saveBinary and write", "weights.bin", lambda found: lone(lambda: _open(found)), is_nd4j)
