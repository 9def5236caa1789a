"""A response made of pieces, sent in slices so that the client's pace holds the server back."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Sequence

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from service.wire.documents import Buffer

SLICE_BYTES = 2**18


class Reply(Response):
    """A response in pieces, so that a large result is sent without being copied."""

    def __init__(
        self, pieces: Sequence[Buffer], media_type: str, status: int = 200, headers: Iterable[tuple[bytes, bytes]] = ()
    ) -> None:
        self.pieces = pieces
        self.size = sum(map(len, pieces))
        self.status_code = status
        self.background = None
        self.raw_headers = [(b"content-type", media_type.encode()), (b"content-length", b"%d" % self.size), *headers]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await send({"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers})
        if self.size <= SLICE_BYTES:
            await send({"type": "http.response.body", "body": b"".join(self.pieces)})
            return
        await send_in_slices(send, self.pieces)
        await send({"type": "http.response.body"})


class Flowing(Reply):
    """A response of a known length, whose pieces are made as the client takes them."""

    def __init__(self, pieces: AsyncIterator[Buffer], size: int, media_type: str) -> None:
        super().__init__((), media_type)
        self._flow = pieces
        self.headers["content-length"] = str(size)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await send({"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers})
        async for piece in self._flow:
            await send_in_slices(send, [piece])
        await send({"type": "http.response.body"})


async def send_in_slices(send: Send, pieces: Iterable[Buffer]) -> None:
    """They are copies: a view that waited in the socket's buffer would keep the whole result alive, uncounted."""
    for piece in pieces:
        for start in range(0, len(piece), SLICE_BYTES):
            body = bytes(memoryview(piece)[start : start + SLICE_BYTES])
            await send({"type": "http.response.body", "body": body, "more_body": True})
            await asyncio.sleep(0)  # a client that reads as fast as we write would never make us wait
