"""NetCDF-3: the classic format, the one with 64-bit offsets, and the one with 64-bit data."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from service.core.dtypes import Array, DType, Shape
from service.core.specs import MAX_RANK, Spec, check_shape
from service.runtime.requester import UNCOUNTED, requester
from service.storage.conventions import netcdf_fill
from service.storage.coordinates import label
from service.storage.flat import FlatArray, Header
from service.storage.formats.format import Contents, FileFormat, Found, foreign_dtype, parsing
from service.storage.stores.blocks import Blocks
from service.storage.stores.store import Blob, check_header_size, cut_short, damaged, unreadable
from service.storage.variables import Scope, Text, Variable

T = TypeVar("T")

MOST_VALUES = 4096  # of one attribute, that a description shows
BYTES_PER_ITEM = 512  # of Python objects, for a dimension, an attribute or a variable

_DIMENSIONS, _VARIABLES, _ATTRIBUTES = 10, 11, 12  # the tags of lists
_CODES = ("i1", "S1", ">i2", ">i4", ">f4", ">f8", "u1", ">u2", ">u4", ">i8", ">u8")
_DTYPES = {number: np.dtype(code) for number, code in enumerate(_CODES, 1)}


class _Variable(NamedTuple):
    dtype: DType
    dimensions: tuple[str, ...]
    shape: Shape  # with 0 for the number of records
    attributes: dict[str, Any]
    offset: int

    @property
    def has_records(self) -> bool:
        return self.shape[:1] == (0,)

    @property
    def record_bytes(self) -> int:
        return math.prod(self.shape[1:]) * self.dtype.itemsize


class _Header:
    """All that comes before the values."""

    def __init__(self, file: Blob) -> None:
        self._file, self._bytes, self._position, self.weight = file, Blocks(file), 0, 0
        self._reserved = UNCOUNTED
        version = self._take(4)[3]
        self._count_bytes, self._offset_bytes = 8 if version == 5 else 4, 4 if version == 1 else 8
        self.records = self._count()
        self._dimensions = self._list(_DIMENSIONS, lambda: (self._text(), self._count()))
        self._list(_ATTRIBUTES, self._attribute)
        self.variables = dict(self._list(_VARIABLES, self._variable))
        self.names = sorted(self.variables)
        del self._file, self._bytes

        with_records = [each for each in self.variables.values() if each.has_records]
        sizes = [each.record_bytes for each in with_records]
        self.record_bytes = sizes[0] if len(sizes) == 1 else sum(size + -size % 4 for size in sizes)
        if self.records == 256**self._count_bytes - 1 and with_records:  # it was written as a stream
            self.records = max(file.size - min(each.offset for each in with_records), 0) // self.record_bytes
        if any(each.offset < self._position for each in self.variables.values()):
            raise damaged(file.name, "a variable's values start inside the header")

    def _take(self, size: int) -> bytes:
        """Everything is padded to four bytes."""
        start, self._position = self._position, self._position + size + -size % 4
        if self._position > self._file.size:
            raise cut_short(self._file.name, self._file.size)
        check_header_size(self._file.name, self._position)
        self._weigh(size)
        return self._bytes.at(start, size)

    def _weigh(self, nbytes: int) -> None:
        """Memory is reserved in steps, ahead of its use."""
        self.weight += nbytes
        if self.weight > self._reserved:
            requester().reserve(step := max(self.weight - self._reserved, 2 * UNCOUNTED))
            self._reserved += step

    def _number(self, size: int) -> int:
        return int.from_bytes(self._take(size), "big")

    def _count(self) -> int:
        return self._number(self._count_bytes)

    def _text(self) -> str:
        """Some writers count a name's padding in its length. netCDF-C ends it at the first NUL."""
        if not (text := self._take(self._count()).partition(b"\0")[0]):
            raise damaged(self._file.name, "a name in its header is empty")
        return text.decode(errors="replace")

    def _dtype(self) -> DType:
        if (number := self._number(4)) not in _DTYPES:
            raise damaged(self._file.name, f"its header has the type number {number}")
        return _DTYPES[number]

    def _list(self, tag: int, item: Callable[[], T]) -> list[T]:
        found, count = self._number(4), self._count()
        if (found != tag and (found or count)) or 8 * count > self._file.size:
            raise damaged(self._file.name, "a list in its header is not where it should be")
        check_header_size(self._file.name, 8 * count)
        self._weigh(count * BYTES_PER_ITEM)
        requester().check()
        return [item() for _ in range(count)]

    def _attribute(self) -> tuple[str, Any]:
        name, dtype, count = self._text(), self._dtype(), self._count()
        data = self._take(count * dtype.itemsize)
        if dtype.kind == "S":
            return name, data.rstrip(b"\0").decode(errors="replace")
        values = np.frombuffer(data, dtype)
        return name, f"({count} numbers)" if count > MOST_VALUES else values.reshape(()) if count == 1 else values

    def _variable(self) -> tuple[str, _Variable]:
        name, rank = self._text(), self._count()
        numbers = [self._count() for _ in range(min(rank, 32 * MAX_RANK))]
        if len(numbers) < rank or any(number >= len(self._dimensions) for number in numbers):
            raise damaged(self._file.name, "a variable has a dimension that does not exist")
        own = [self._dimensions[number] for number in numbers]
        names, shape = tuple(name for name, _ in own), tuple(size for _, size in own)
        if 0 in shape[1:]:
            raise damaged(self._file.name, "a variable's record dimension is not its first")
        attributes = dict(self._list(_ATTRIBUTES, self._attribute))
        dtype = self._dtype()
        self._count()  # its size, which follows from its shape
        return name, _Variable(dtype, names, shape, attributes, self._number(self._offset_bytes))


def _shape(header: _Header, variable: _Variable) -> Shape:
    return (header.records, *variable.shape[1:]) if variable.has_records else variable.shape


def _flat(file: Blob, header: _Header, member: str, dtype: DType) -> FlatArray:
    name, variable = f"{file.name}/{member}", header.variables[member]
    with parsing(name):
        spec = Spec(dtype, check_shape(_shape(header, variable)))
    row_bytes = header.record_bytes if variable.has_records else None
    return FlatArray(name, file, variable.offset, Header(spec, big_endian=True), row_bytes)


def _array(file: Blob, header: _Header, member: str) -> FlatArray:
    variable = header.variables[member]
    if variable.dtype.kind == "S":
        raise foreign_dtype(f"{file.name}/{member}", "text", whole=partial(_characters, file, header, member))
    array = _flat(file, header, member, np.dtype(variable.dtype.name))
    array.attributes = variable.attributes
    array.implied_fill = netcdf_fill(array.spec.dtype, variable.attributes)
    label(array, variable.dimensions, Scope(partial(_named, file, header)))
    return array


def _characters(file: Blob, header: _Header, member: str, most_bytes: int) -> Array:
    array = _flat(file, header, member, np.dtype(np.uint8))
    if array.spec.nbytes > most_bytes:
        raise unreadable(array.name, f"Its text needs {array.spec.nbytes} bytes, and the limit is {most_bytes}.")
    shape = array.spec.shape
    return array.read(tuple(map(range, shape))).view("S1") if array.spec.size else np.empty(shape, "S1")


def _named(file: Blob, header: _Header, member: str) -> Variable | None:
    if not (found := header.variables.get(member)):
        return None
    name, shape = f"{file.name}/{member}", _shape(header, found)
    text = Text(partial(_characters, file, header, member), is_characters=len(shape) > 1)
    values = text if found.dtype.kind == "S" else partial(_array, file, header, member)
    origin = name, file.version
    return Variable(name, found.dimensions, shape, found.attributes, values, origin, lambda: (file.identity, member))


def _open(found: Found) -> Contents:
    file = found.file
    header = requester().remembered(("netcdf3", file.identity), lambda: (read := _Header(file), read.weight))
    return Contents(header.names, lambda member: _array(file, header, member), can_be_kept=True)


FORMAT = FileFormat("NetCDF-3", "sst.nc/<variable>", _open, lambda head: head[:4] in (b"CDF\1", b"CDF\2", b"CDF\5"))
