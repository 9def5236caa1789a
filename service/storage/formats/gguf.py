"""GGUF, in one file or split over several. The `gguf` package decodes the blocks.

Its reader is not used: that maps a local file, trusts every count, and makes arrays of each token in a vocabulary.
"""

import math
import re
import struct
from functools import cache, partial
from itertools import pairwise
from typing import NamedTuple

import ml_dtypes
import numpy as np

from service.core import extras
from service.core.dtypes import Array, Shape
from service.core.errors import show
from service.core.sizes import MIB, show_size
from service.core.specs import Spec, check_shape
from service.runtime.requester import requester
from service.storage.arrays import StoredArray
from service.storage.flat import FlatArray, Header
from service.storage.formats.format import Contents, FileFormat, Found, named_with, parsing, part_of
from service.storage.quantized import InBlocks
from service.storage.stores.blocks import Blocks
from service.storage.stores.store import Blob, Entry, changed, cut_short, damaged, unreadable

MOST_HEADER_BYTES = 64 * MIB  # more than for other formats, since a vocabulary is passed over and not kept
MOST_ITEMS = 2**17  # keys, arrays and tensors in one header
LONGEST_NAME = 256  # bytes
MOST_AXES = DEEPEST_ARRAY = 8
BYTES_PER_TENSOR = 2048  # of Python objects, with the longest name and shape
DEFAULT_ALIGNMENT = 32

_MAGIC = b"GGUF"
_PART_NAME = re.compile(r"(?P<stem>.*)-(?P<number>\d{5})-of-(?P<count>\d{5})(?P<suffix>\.gguf)", re.I | re.S)

# The types of metadata, by their numbers.
_INTEGER_BYTES = {0: 1, 1: 1, 2: 2, 3: 2, 4: 4, 5: 4, 10: 8, 11: 8}
_SCALAR_BYTES = _INTEGER_BYTES | {6: 4, 7: 1, 12: 8}
_STRING, _ARRAY = 8, 9
_SETTINGS = (b"general.alignment", b"split.no", b"split.count", b"split.tensors.count")

_PLAIN = {"F16": "f2", "F32": "f4", "F64": "f8", "I8": "i1", "I16": "i2", "I32": "i4", "I64": "i8"}
_DTYPES = {name: np.dtype(code) for name, code in _PLAIN.items()} | {"BF16": np.dtype(ml_dtypes.bfloat16)}


class _Type(NamedTuple):
    """A type of tensor. One that cannot be read has no bytes."""

    name: str
    block_size: int = 1  # values
    block_bytes: int = 0


def _decode(number: int, blocks: Array) -> Array:
    import gguf  # noqa: PLC0415

    with np.errstate(all="ignore"):  # a scale may be infinite
        return gguf.dequantize(blocks.reshape(1, -1), gguf.GGMLQuantizationType(number))  # one row is one step


@cache
def _types() -> dict[int, _Type]:
    import gguf  # noqa: PLC0415

    types = {}
    for known, (block_size, block_bytes) in gguf.GGML_QUANT_SIZES.items():
        try:
            if known.name not in _DTYPES:
                _decode(known.value, np.zeros(block_bytes, np.uint8))
            types[known.value] = _Type(known.name, block_size, block_bytes)
        except NotImplementedError:
            types[known.value] = _Type(known.name)
    return types


class _Tensor(NamedTuple):
    shape: Shape  # in NumPy's order
    type_number: int
    offset: int  # from the start of the data

    @property
    def type(self) -> _Type:
        return _types().get(self.type_number) or _Type(f"number {self.type_number}")

    @property
    def end(self) -> int:
        return self.offset + math.prod(self.shape) // self.type.block_size * self.type.block_bytes


class _Cursor:
    """A place in a header, which only moves on."""

    def __init__(self, file: Blob, blocks: Blocks) -> None:
        self._file, self._blocks = file, blocks
        self.position = self._items = 0

    def skip(self, size: int) -> None:
        self.position += size
        if self.position > self._file.size:
            raise cut_short(self._file.name, self._file.size)
        if self.position > MOST_HEADER_BYTES:
            raise unreadable(self._file.name, f"Its header is longer than the limit, {show_size(MOST_HEADER_BYTES)}.")

    def take(self, size: int) -> bytes:
        self.skip(size)
        return self._blocks.at(self.position - size, size)

    def number(self, size: int) -> int:
        return int.from_bytes(self.take(size), "little")

    def expect(self, items: int) -> int:
        self._items += items
        if self._items > MOST_ITEMS:
            raise damaged(self._file.name, f"its header claims over {MOST_ITEMS} keys, arrays and tensors")
        return items

    def setting(self) -> dict[str, int]:
        """One key with its value, if it is one that says where the tensors are."""
        length = self.number(8)
        key = self.take(min(length, LONGEST_NAME))
        self.skip(length - len(key))
        kind = self.number(4)
        if key not in _SETTINGS:
            self._skip_values(kind, 1)
            return {}
        if kind not in _INTEGER_BYTES:
            raise damaged(self._file.name, f"its {key.decode()} is not an integer")
        return {key.decode(): self.number(_INTEGER_BYTES[kind])}

    def _skip_values(self, kind: int, count: int, depth: int = 0) -> None:
        if kind in _SCALAR_BYTES:
            self.skip(count * _SCALAR_BYTES[kind])
        elif kind == _STRING:
            self._skip_strings(count)
        elif kind != _ARRAY:
            raise damaged(self._file.name, f"its metadata has the type number {kind}")
        elif depth == DEEPEST_ARRAY:
            raise damaged(self._file.name, f"its metadata has arrays over {DEEPEST_ARRAY} deep")
        else:
            for _ in range(self.expect(count)):
                self._skip_values(self.number(4), self.number(8), depth + 1)

    def _skip_strings(self, count: int) -> None:
        """A vocabulary has hundreds of thousands, so the inner loop does no more than it must."""
        length_at = struct.Struct("<Q").unpack_from
        while count:
            requester().check()
            window = self._blocks.at(self.position, min(64 * count, 2**16))
            at, last = 0, len(window) - 8
            if last < 0:
                raise cut_short(self._file.name, self._file.size)
            while count and at <= last:
                at += 8 + length_at(window, at)[0]
                count -= 1
            self.skip(at)

    def tensor(self) -> tuple[str, _Tensor]:
        if not 0 < (length := self.number(8)) <= LONGEST_NAME:
            raise damaged(self._file.name, f"a tensor's name has {length} bytes, and should have 1 to {LONGEST_NAME}")
        name = self.take(length).decode(errors="replace")
        if (rank := self.number(4)) > MOST_AXES:
            raise damaged(self._file.name, f"{show(name)} has {rank} axes, and the limit is {MOST_AXES}")
        *sizes, type_number, offset = struct.unpack(f"<{rank}QIQ", self.take(8 * rank + 12))
        return name, _Tensor(tuple(sizes[::-1]), type_number, offset)


class _Header:
    """What one file says of its tensors. A later part of a model is given the first one's alignment."""

    def __init__(self, file: Blob, cursor: _Cursor, inherited: int | None) -> None:
        _check_version(file.name, cursor.take(8))
        tensor_count, key_count = cursor.expect(cursor.number(8)), cursor.expect(cursor.number(8))
        settings: dict[str, int] = {}
        for _ in range(key_count):
            settings |= cursor.setting()
        self.part = settings.get("split.no", 0) + 1
        self.parts = settings.get("split.count") or 1  # a model that was merged again has 0
        if self.part > self.parts:
            raise damaged(file.name, f"it claims to be part {self.part} of {self.parts}")
        self.tensors_in_all = settings.get("split.tensors.count")

        self.weight = (tensor_count + 1) * BYTES_PER_TENSOR
        requester().reserve(self.weight)
        self.tensors = dict(cursor.tensor() for _ in range(tensor_count))
        if len(self.tensors) < tensor_count:
            raise damaged(file.name, "two tensors have one name")
        self.names = sorted(self.tensors)

        stated = settings.get("general.alignment")
        self.alignment = self._implied_alignment(file, cursor.position, inherited) if stated is None else stated
        if self.alignment.bit_count() != 1:
            raise damaged(file.name, f"its alignment, {self.alignment}, is not a power of two")
        self.data_start = _padded(cursor.position, self.alignment)
        if self.part == 1 or inherited:
            self._check_offsets(file)

    def _implied_alignment(self, file: Blob, header_bytes: int, inherited: int | None) -> int:
        """The `gguf` package pads every part alike, but says so only in the first. The size shows which it is."""
        if not inherited or inherited == DEFAULT_ALIGNMENT:
            return DEFAULT_ALIGNMENT
        data_bytes = max((each.end for each in self.tensors.values()), default=0)
        for alignment in DEFAULT_ALIGNMENT, inherited:
            fits = file.size == _padded(header_bytes, alignment) + _padded(data_bytes, alignment)
            if fits and not any(each.offset % alignment for each in self.tensors.values()):
                return alignment
        raise damaged(file.name, "it states no alignment, and its size fits neither the first part's nor the default")

    def _check_offsets(self, file: Blob) -> None:
        places = sorted((each.offset, each.end, name) for name, each in self.tensors.items())
        for offset, _, name in places:
            if offset % self.alignment:
                raise damaged(file.name, f"the offset of {show(name)} is not a multiple of {self.alignment}")
        for (_, end, name), (offset, _, following) in pairwise(places):
            if offset < end:
                raise damaged(file.name, f"{show(name)} and {show(following)} overlap")


def _padded(size: int, alignment: int) -> int:
    return size + -size % alignment


def _check_version(name: str, start: bytes) -> None:
    if start[:4] != _MAGIC:
        raise damaged(name, "it does not start as GGUF does")
    if int.from_bytes(start[4:], "big") in (2, 3):  # writers differ in whether they swap the bytes within a block
        mend = "Convert it with the gguf package: gguf-convert-endian model.gguf little"
        raise unreadable(name, f"It is big-endian GGUF, which is not supported. {mend}")
    if (version := int.from_bytes(start[4:], "little")) not in (2, 3):
        raise unreadable(name, f"It is GGUF of version {version}, and only 2 and 3 are supported.")


def _header_of(file: Blob, inherited: int | None = None) -> _Header:
    def parsed() -> tuple[_Header, int]:
        blocks = Blocks(file)
        with requester().holding(blocks.most_bytes):
            header = _Header(file, _Cursor(file, blocks), inherited)
        return header, header.weight

    return requester().remembered(("gguf", file.identity, inherited), parsed)


def _array(file: Blob, header: _Header, model: str, member: str) -> StoredArray:
    name, tensor = f"{model}/{member}", header.tensors[member]
    kind, offset = tensor.type, header.data_start + tensor.offset
    if not kind.block_bytes:
        raise unreadable(name, f"Its type is {kind.name}, which the installed gguf package cannot decode.")
    with parsing(name):
        shape = check_shape(tensor.shape)
    if kind.name in _DTYPES:
        return FlatArray(name, file, offset, Header(Spec(_DTYPES[kind.name], shape)))
    if not shape or shape[-1] % kind.block_size:
        raise damaged(name, f"its shape is {list(shape)}, but a row of {kind.name} has blocks of {kind.block_size}")
    stored = Spec(np.dtype(np.uint8), (*shape[:-1], shape[-1] // kind.block_size, kind.block_bytes))
    blocks = FlatArray(name, file, offset, Header(stored))
    array = InBlocks(blocks, kind.block_size, partial(_decode, tensor.type_number))
    array.stored_dtype = kind.name
    return array


def _part(found: Found, header: _Header, number: int) -> Entry:
    """As in llama.cpp, the parts of a model find each other by their names."""
    name, which = found.file.name, f"It is part {header.part} of {header.parts} of a model"
    own = _PART_NAME.fullmatch(name.rpartition("/")[2])
    if not own or (int(own["number"]), int(own["count"])) != (header.part, header.parts):
        raise unreadable(name, f"{which}, so its name must end in -{header.part:05}-of-{header.parts:05}.gguf.")
    wanted = f"{own['stem']}-{number:05}-of-{own['count']}{own['suffix']}"
    if not (entry := found.folder.file(wanted)):
        raise unreadable(name, f"{which}, and {show(wanted)} is not beside it.")
    return entry


def _whole_model(found: Found, first: _Header) -> Contents:
    """Every part is checked, and then is open only if one of its tensors is."""
    name = found.file.name
    if (total := first.tensors_in_all) is None or total > MOST_ITEMS:
        raise damaged(name, f"its split.tensors.count is missing, or is over {MOST_ITEMS}")
    requester().reserve(total * BYTES_PER_TENSOR)
    homes = dict.fromkeys(first.names, 1)
    for number in range(2, first.parts + 1):
        requester().check()
        with _part(found, first, number).open() as file:
            header = _header_of(file, first.alignment)
        is_in_place = (header.part, header.parts, header.tensors_in_all) == (number, first.parts, total)
        if not is_in_place or not homes.keys().isdisjoint(header.names):
            raise damaged(name, f"{show(file.name)} is not part {number} of the same model")
        if len(homes) + len(header.names) > total:
            raise damaged(name, f"its parts have more than the {total} tensors that it claims")
        homes |= dict.fromkeys(header.names, number)
    if len(homes) < total:
        raise damaged(name, f"its parts have {len(homes)} tensors, and should have {total}")

    @cache
    def opened(number: int) -> tuple[Blob, _Header]:
        if number == 1:
            return found.file, first
        file = found.files.enter_context(_part(found, first, number).open())
        return file, _header_of(file, first.alignment)

    def open_tensor(member: str) -> StoredArray:
        file, header = opened(homes[member])
        if member not in header.tensors:
            raise changed(file.name)
        return _array(file, header, name, member)

    return Contents(sorted(homes), open_tensor)


def _open(found: Found) -> Contents:
    file = found.file
    extras.require("gguf", f"{show(file.name)} is GGUF, and reading it")
    header = _header_of(file)
    if header.parts == 1:
        return Contents(header.names, partial(_array, file, header, file.name), can_be_kept=True)
    if header.part == 1:
        return _whole_model(found, header)
    return part_of(_part(found, header, 1).name)


FORMAT = FileFormat(
    "GGUF, versions 2 and 3",
    "model.gguf/<tensor name>",
    _open,
    lambda head: bool(re.match(rb"GGUF[\0-\x09]", head)),
    named_with(".gguf"),
)
