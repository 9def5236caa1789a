"""Reading a request's body: as it arrives, whole, or decoded. Memory is reserved before it is taken."""

from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import Any, TypeVar

from service.api.context import RequestContext
from service.api.incoming import UNREAD_BYTES
from service.core import costs
from service.core.dtypes import Array
from service.core.errors import Refusal
from service.core.limits import check_body, check_stream
from service.engine.loops.sources import Source
from service.storage.flat import Header
from service.wire import documents
from service.wire.compression import PIECE_BYTES, Inflater
from service.wire.documents import Buffer, Survey
from service.wire.formats import Format
from service.wire.streams import ByteReader, ChunkReader, TensorStream
from service.wire.tensors import FileBody

T = TypeVar("T")


def _encoding(context: RequestContext) -> str:
    """The HTTP parser has undone the chunks, but no other transfer coding."""
    named = f"{context.header(b'content-encoding')},{context.header(b'transfer-encoding')}".lower().split(",")
    return ", ".join(each for each in map(str.strip, named) if each not in ("", "identity", "chunked"))


def _known_length(context: RequestContext) -> int | None:
    length = context.headers.get(b"content-length")
    return None if length is None or (b"content-encoding" in context.headers and _encoding(context)) else int(length)


class _SocketReader(ByteReader):
    """An uncompressed body, read straight into place."""

    def __init__(self, context: RequestContext) -> None:
        self._context = context
        self._seconds = context.allowed_seconds()
        self.position = 0

    async def fill(self, target: memoryview) -> bool:
        incoming = self._context.incoming
        filled = await incoming.fill(target, self._context.settings)
        self.position += filled
        if incoming.ended:
            self._context.run.clock.allow(self._seconds)
        return filled == len(target)

    async def at_end(self) -> bool:
        at_end = not await self._context.incoming.has_more(self._context.settings)
        self._context.run.clock.allow(self._seconds)
        return at_end


async def _arriving(context: RequestContext) -> AsyncIterator[bytes]:
    seconds = context.allowed_seconds()
    while await context.incoming.has_more(context.settings):
        if context.incoming.ended:
            context.run.clock.allow(seconds)
        yield bytes(context.incoming.take())
    context.run.clock.allow(seconds)


async def _inflated(
    context: RequestContext, inflater: Inflater, check_size: Callable[[int], None]
) -> AsyncIterator[bytes]:
    run = context.run
    await run.memory.reserve(2 * PIECE_BYTES, is_body=True)
    async for chunk in _arriving(context):
        check_size(context.incoming.nbytes // 2)  # empty blocks inflate to nothing, and could go on for ever
        inflater.feed(chunk)
        while piece := await run.threads.do(inflater.next_piece, len(chunk) * costs.PER_DEFLATED_BYTE):
            yield piece
    inflater.finish()


async def _chunks(context: RequestContext, check_size: Callable[[int], None]) -> AsyncIterator[bytes]:
    encoding, size = _encoding(context), 0
    async for chunk in _inflated(context, Inflater(encoding), check_size) if encoding else _arriving(context):
        size += len(chunk)
        check_size(size)
        yield chunk


async def whole(context: RequestContext) -> Buffer:
    length, run, limit = _known_length(context), context.run, context.settings.max_body
    if length is None:
        grown = bytearray()
        async for chunk in _chunks(context, partial(check_body, limit=limit)):
            await run.memory.reserve(len(chunk) + len(chunk) // 8, is_body=True)  # a bytearray keeps an eighth spare
            grown += chunk
        return grown

    check_body(length, limit)
    seconds = context.allowed_seconds()
    if not context.incoming.ended and length <= UNREAD_BYTES and b"expect" not in context.headers:
        await context.incoming.until_end(context.settings)  # it is buffered anyway
    # A body that is all here holds nothing at its client's pace, so slow uploads need not keep it out.
    await run.memory.reserve(length, is_body=not context.incoming.ended)
    body: Buffer
    if context.incoming.ended:
        body = context.incoming.take()
    else:
        await context.incoming.has_more(context.settings)
        start = documents.padding_to_align(context.incoming.peek())
        body = run.memory.buffer(length + documents.ALIGNMENT)[start : start + length]
        await context.incoming.fill(body, context.settings)
    run.clock.allow(seconds)
    return body


async def _survey(context: RequestContext, body: Buffer, format: Format) -> Survey:
    """A msgpack body of any size is usually a few values, so it is tried here under a small limit first."""
    run, max_values = context.run, context.settings.max_values
    light_values = context.settings.inline_below // costs.PER_DECODED_VALUE
    if light_values and (format is Format.MSGPACK or run.threads.is_light(len(body) * costs.PER_SURVEYED_BYTE)):
        try:
            return documents.survey(body, format, min(light_values, max_values))
        except Refusal as refusal:
            if refusal.code != "too_many_values":
                raise
    return await run.threads.do(partial(documents.survey, body, format, max_values), costs.BLOCKING)


async def decoded(context: RequestContext, body: Buffer, format: Format, read: Callable[[Any], T]) -> T:
    found = await _survey(context, body, format)
    await context.run.memory.reserve(found.nbytes)
    return await context.run.threads.do(lambda: read(documents.decode(body, format, found)), found.cost)


async def tensor_stream(context: RequestContext, raw: Header | FileBody) -> TensorStream:
    length = _known_length(context)
    check_size = partial(check_stream, limit=context.settings.max_stream)
    check_size(length or 0)
    reader = ChunkReader(_chunks(context, check_size)) if _encoding(context) else _SocketReader(context)
    stream = await TensorStream.open(reader, raw, length)
    stream.check_declared_length()
    check_size(stream.spec.nbytes)
    return stream


async def held(context: RequestContext, stream: TensorStream) -> Array | Source:
    """All of a stream, for work that one pass cannot do."""
    check_body(stream.spec.nbytes, context.settings.max_body)
    await context.run.memory.reserve(stream.spec.nbytes, is_body=True)
    tensor = await stream.read(stream.spec.shape)
    await stream.finish()
    return tensor
