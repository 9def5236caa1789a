"""gzip and deflate, inflated a bounded piece at a time."""

import zlib
from collections.abc import Callable, Sequence

from service.core.errors import Refusal, show
from service.wire.documents import Buffer

PIECE_BYTES = 2**20
_SIP_BYTES = 2**14  # zlib copies the input that it leaves, at the end of each gzip member too

_WINDOW_BITS = {"gzip": 31, "x-gzip": 31, "deflate": 15}


class Inflater:
    """Decompresses a body a bounded piece at a time."""

    def __init__(self, encoding: str) -> None:
        if encoding not in _WINDOW_BITS:
            raise Refusal(
                "unsupported_encoding", f"The body's encoding is {show(encoding)}, but must be gzip or deflate."
            )
        self._encoding = encoding
        self._stream = zlib.decompressobj(_WINDOW_BITS[encoding])
        self._input = memoryview(b"")

    def feed(self, chunk: bytes) -> None:
        self._input = memoryview(bytes(self._input) + chunk)

    def next_piece(self) -> bytes:
        """Empty when more input is needed."""
        parts, room = [], PIECE_BYTES
        while room and (self._input or not self._stream.eof):
            parts.append(part := self._inflate(room))
            room -= len(part)
            if not (part or self._input):
                break
        return b"".join(parts)

    def _inflate(self, at_most: int) -> bytes:
        if self._stream.eof:
            if self._encoding == "deflate":
                raise Refusal("malformed_body", "The deflate body has more bytes after the end of its stream.")
            self._stream = zlib.decompressobj(_WINDOW_BITS[self._encoding])  # gzip files may be joined
        sip = self._input[:_SIP_BYTES]
        try:
            part = self._stream.decompress(sip, at_most)
        except zlib.error as error:
            hint = " HTTP's deflate is the zlib format, with its header and checksum." * (self._encoding == "deflate")
            raise Refusal("malformed_body", f"The body is not valid {self._encoding}: {error}.{hint}") from None
        left = self._stream.unused_data if self._stream.eof else self._stream.unconsumed_tail
        self._input = self._input[len(sip) - len(left) :]
        return part

    def finish(self) -> None:
        if not self._stream.eof:
            raise Refusal("malformed_body", f"The {self._encoding} body is cut short.")


def reply_encoding(accept_encoding: str) -> str | None:
    entries = (entry.replace(" ", "").partition(";q=") for entry in accept_encoding.lower().split(","))
    return next(
        (name for name, _, weight in entries if name in _WINDOW_BITS and (not weight or weight.strip("0."))), None
    )


def compress(pieces: Sequence[Buffer], encoding: str, check: Callable[[], None]) -> list[Buffer]:
    stream = zlib.compressobj(1, wbits=_WINDOW_BITS[encoding])  # higher levels gain little on numbers
    compressed: list[Buffer] = []
    for piece in pieces:
        for start in range(0, len(piece), PIECE_BYTES):
            check()
            compressed.append(stream.compress(memoryview(piece)[start : start + PIECE_BYTES]))
    return [*compressed, stream.flush()]
