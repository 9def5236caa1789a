"""One tensor as a body, read as it arrives."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator

import numpy as np

from service.core.dtypes import Array, Shape
from service.core.errors import Refusal
from service.core.regions import innermost_first
from service.core.specs import Spec
from service.engine.loops.layouts import ReadLayout
from service.engine.loops.sources import BigEndian, Source, Stream
from service.storage.flat import Header
from service.storage.formats import nd4j, npy
from service.wire.tensors import FileBody

_NOT_NPY = "For raw bytes, give dtype and shape in the query. JSON and msgpack go to /v1/execute."


class ByteReader(ABC):
    """A body's bytes, in reads of an exact size."""

    position: int

    @abstractmethod
    async def fill(self, target: memoryview) -> bool:
        """Whether there were enough bytes."""

    @abstractmethod
    async def at_end(self) -> bool: ...

    async def read(self, size: int) -> bytes:
        """Fewer bytes only at the end."""
        start, target = self.position, bytearray(size)
        await self.fill(memoryview(target))
        return bytes(target[: self.position - start])


class ChunkReader(ByteReader):
    """Chunks of any size, as reads of an exact size."""

    def __init__(self, chunks: AsyncIterator[bytes]) -> None:
        self._chunks = chunks
        self._rest = memoryview(b"")
        self.position = 0

    async def fill(self, target: memoryview) -> bool:
        filled = 0
        while filled < len(target):
            if await self.at_end():
                return False
            missing = len(target) - filled
            piece, self._rest = self._rest[:missing], self._rest[missing:]
            target[filled : filled + len(piece)] = piece
            filled += len(piece)
            self.position += len(piece)
        return True

    async def at_end(self) -> bool:
        while not self._rest:
            if (chunk := await anext(self._chunks, None)) is None:
                return True
            self._rest = memoryview(chunk)
        return False


async def _file_header(reader: ByteReader) -> Header | nd4j.Saved:
    start = await reader.read(npy.PREFIX_BYTES)
    if not nd4j.is_nd4j(start):
        return npy.read_header(start + await reader.read(npy.header_bytes(start, _NOT_NPY) - len(start)))
    while more := await reader.read(nd4j.header_bytes(start) - len(start)):
        start += more
    saved = nd4j.read_header(start)
    return saved.header() or saved


class TensorStream(Stream):
    """A file or raw bytes that are still arriving."""

    def __init__(
        self, reader: ByteReader, header: Header | nd4j.Saved, body_bytes: int | None, has_missing_values: bool
    ) -> None:
        self.is_permuted = isinstance(header, nd4j.Saved)  # in neither C nor F order
        if isinstance(header, nd4j.Saved):
            order = header.order
            header = Header(header.spec, big_endian=True)
        else:
            order = innermost_first(len(header.spec.shape), header.fortran)
        self.header = header._replace(has_missing_values=has_missing_values)
        self.spec = header.spec
        self.has_missing_values = has_missing_values
        self.layout = ReadLayout(order, loaded=False, sequential=True)
        self._reader = reader
        self._start = reader.position
        self._buffer = np.empty(0, np.uint8)
        self._declared_bytes = None if body_bytes is None else body_bytes - self._start

    @classmethod
    async def open(cls, reader: ByteReader, raw: Header | FileBody, body_bytes: int | None) -> "TensorStream":
        """Raw bytes if they are described, else a file of NumPy's or of ND4J's."""
        header = raw if isinstance(raw, Header) else await _file_header(reader)
        return cls(reader, header, body_bytes, raw.has_missing_values)

    def check_declared_length(self) -> None:
        if self._declared_bytes not in (None, self.spec.nbytes):
            raise self._wrong_length(str(self._declared_bytes))

    async def read(self, shape: Shape) -> Array | Source:
        nbytes = Spec(self.spec.dtype, shape).nbytes
        if len(self._buffer) < nbytes:
            self._buffer = np.empty(nbytes, np.uint8)
        target = self._buffer.data[:nbytes]
        if not await self._reader.fill(target):
            raise self._wrong_length(str(self._reader.position - self._start))
        return self._permuted(target, shape) if self.is_permuted else self.header.view(target, shape)

    def _permuted(self, data: memoryview, shape: Shape) -> Array | Source:
        outermost_first = self.layout.order[::-1]
        stored: Array = np.ndarray([shape[axis] for axis in outermost_first], self.spec.dtype, data)
        return self.header.marked(BigEndian(stored.transpose(np.argsort(outermost_first))))

    async def finish(self) -> None:
        if not await self._reader.at_end():
            raise self._wrong_length("more")

    def _wrong_length(self, got: str) -> Refusal:
        return Refusal("wrong_length", f"{self.spec} takes {self.spec.nbytes} bytes, but the body has {got} for it.")
