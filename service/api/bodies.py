"""Reading a request's body: as it arrives, whole, or decoded. Memory is reserved before it is taken."""

from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import Any, TypeVar

from service.api.exchange import Exchange
from service.api.inlet import UNREAD_BYTES
from service.limits import check_body, check_stream
from service.ops.errors import Refusal
from service.wire import documents
from service.wire.compression import PIECE_BYTES, Inflater
from service.wire.documents import Buffer, Survey
from service.wire.formats import Format
from service.wire.streams import ChunkReader, Reader, TensorStream
from service.wire.tensors import Header

T = TypeVar("T")

_VISITS_PER_INFLATED_BYTE = 16
_BEST_DEFLATE_RATIO = 1032


def _encoding(exchange: Exchange) -> str:
    encoding = exchange.header(b"content-encoding").lower()
    return "" if encoding == "identity" else encoding


def _known_length(exchange: Exchange) -> int | None:
    length = exchange.headers.get(b"content-length")
    return None if length is None or (b"content-encoding" in exchange.headers and _encoding(exchange)) else int(length)


class _SocketReader(Reader):
    """An uncompressed body, read straight into place."""

    def __init__(self, exchange: Exchange) -> None:
        self._exchange = exchange
        self._seconds = exchange.allowed_seconds()
        self.position = 0

    async def fill(self, target: memoryview) -> bool:
        inlet = self._exchange.inlet
        filled = await inlet.fill(target, self._exchange.settings)
        self.position += filled
        if inlet.ended:
            self._exchange.ticket.allow(self._seconds)
        return filled == len(target)

    async def at_end(self) -> bool:
        at_end = not await self._exchange.inlet.has_more(self._exchange.settings)
        self._exchange.ticket.allow(self._seconds)
        return at_end


async def _arriving(exchange: Exchange) -> AsyncIterator[bytes]:
    seconds = exchange.allowed_seconds()
    while await exchange.inlet.has_more(exchange.settings):
        if exchange.inlet.ended:
            exchange.ticket.allow(seconds)
        yield bytes(exchange.inlet.take())
    exchange.ticket.allow(seconds)


async def _inflated(exchange: Exchange, inflater: Inflater, check_size: Callable[[int], None]) -> AsyncIterator[bytes]:
    ticket = exchange.ticket
    await ticket.reserve(2 * PIECE_BYTES, is_body=True)
    async for chunk in _arriving(exchange):
        check_size(exchange.inlet.nbytes // 2)  # empty blocks inflate to nothing, and could go on for ever
        inflater.feed(chunk)
        inline = ticket.is_light(len(chunk) * _BEST_DEFLATE_RATIO * _VISITS_PER_INFLATED_BYTE)
        while piece := await ticket.run(inflater.next_piece, inline=inline):
            yield piece
    inflater.finish()


async def _chunks(exchange: Exchange, check_size: Callable[[int], None]) -> AsyncIterator[bytes]:
    encoding, size = _encoding(exchange), 0
    async for chunk in _inflated(exchange, Inflater(encoding), check_size) if encoding else _arriving(exchange):
        size += len(chunk)
        check_size(size)
        yield chunk


async def whole(exchange: Exchange) -> Buffer:
    length, ticket, limit = _known_length(exchange), exchange.ticket, exchange.settings.max_body
    if length is None:
        grown = bytearray()
        async for chunk in _chunks(exchange, partial(check_body, limit=limit)):
            await ticket.reserve(len(chunk) + len(chunk) // 8, is_body=True)  # a bytearray keeps an eighth spare
            grown += chunk
        return grown

    check_body(length, limit)
    seconds = exchange.allowed_seconds()
    if not exchange.inlet.ended and length <= UNREAD_BYTES and b"expect" not in exchange.headers:
        await exchange.inlet.until_end(exchange.settings)  # it is buffered anyway
    # A body that is all here holds nothing at its client's pace, so slow uploads need not keep it out.
    await ticket.reserve(length, is_body=not exchange.inlet.ended)
    body: Buffer
    if exchange.inlet.ended:
        body = exchange.inlet.take()
    else:
        await exchange.inlet.has_more(exchange.settings)
        start = documents.padding_to_align(exchange.inlet.peek())
        body = ticket.buffer(length + documents.ALIGNMENT)[start : start + length]
        await exchange.inlet.fill(body, exchange.settings)
    ticket.allow(seconds)
    return body


async def _survey(exchange: Exchange, body: Buffer, format: Format) -> Survey:
    """A msgpack body of any size is usually a few values, so it is tried here under a small limit first."""
    ticket, max_values = exchange.ticket, exchange.settings.max_values
    light_values = exchange.settings.inline_below // documents.VISITS_PER_VALUE
    if light_values and (format is Format.MSGPACK or ticket.is_light(4 * len(body))):
        try:
            return documents.survey(body, format, min(light_values, max_values))
        except Refusal as refusal:
            if refusal.code != "too_many_values":
                raise
    return await ticket.run(partial(documents.survey, body, format, max_values), inline=False)


async def decoded(exchange: Exchange, body: Buffer, format: Format, read: Callable[[Any], T]) -> T:
    found = await _survey(exchange, body, format)
    await exchange.ticket.reserve(found.nbytes)
    inline = exchange.ticket.is_light(found.visits)
    return await exchange.ticket.run(lambda: read(documents.decode(body, format, found)), inline=inline)


async def tensor_stream(exchange: Exchange, raw: Header | None) -> TensorStream:
    length, check_size = _known_length(exchange), partial(check_stream, limit=exchange.settings.max_stream)
    check_size(length or 0)
    reader = ChunkReader(_chunks(exchange, check_size)) if _encoding(exchange) else _SocketReader(exchange)
    stream = await TensorStream.open(reader, raw, length)
    stream.check_declared_length()
    check_size(stream.spec.nbytes)
    return stream
