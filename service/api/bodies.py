"""Reading a request's body: as it arrives, whole, or decoded. Memory is reserved before it is taken."""

from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import Any, TypeVar

import numpy as np

from service.api.exchange import Exchange
from service.limits import check_body, check_stream
from service.ops.errors import Refusal
from service.wire import documents
from service.wire.compression import PIECE_BYTES, Inflater
from service.wire.documents import Buffer, Survey
from service.wire.formats import Format
from service.wire.streams import TensorStream
from service.wire.tensors import Header

T = TypeVar("T")

_VISITS_PER_INFLATED_BYTE = 16
_BEST_DEFLATE_RATIO = 1032


def _encoding(exchange: Exchange) -> str:
    encoding = exchange.header(b"content-encoding").lower()
    return "" if encoding == "identity" else encoding


def _known_length(exchange: Exchange) -> int | None:
    length = exchange.headers.get(b"content-length")
    return None if length is None or _encoding(exchange) else int(length)


async def _arriving(exchange: Exchange) -> AsyncIterator[bytes]:
    seconds = exchange.allowed_seconds()
    while (message := await exchange.receive())["more_body"]:
        yield message["body"]
    exchange.ticket.allow(seconds)
    yield message["body"]


async def _inflated(exchange: Exchange, inflater: Inflater, check_size: Callable[[int], None]) -> AsyncIterator[bytes]:
    ticket = exchange.ticket
    await ticket.reserve(2 * PIECE_BYTES, is_body=True)
    async for chunk in _arriving(exchange):
        check_size(exchange.received.nbytes // 2)  # empty blocks inflate to nothing, and could go on for ever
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
    await ticket.reserve(length, is_body=True)
    message = await exchange.receive()
    body: Buffer = message["body"]
    if message["more_body"]:
        filled, buffer = (
            len(body),
            np.empty(length, np.uint8).data,
        )  # NumPy asks for huge pages, and does not clear them
        buffer[:filled] = body
        while message["more_body"]:
            message = await exchange.receive()
            start, filled = filled, filled + len(message["body"])
            buffer[start:filled] = message["body"]
        body = buffer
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
    exchange.allowed_seconds()
    stream = await TensorStream.open(_chunks(exchange, check_size), raw, length)
    stream.check_declared_length()
    check_size(stream.spec.nbytes)
    return stream
