"""gzip and deflate, inflated a bounded piece at a time."""

import zlib
from collections.abc import Callable, Sequence

from service.ops.errors import Refusal, show
from service.wire.documents import Buffer

PIECE_BYTES = 2**20

_WINDOW_BITS = {"gzip": 31, "x-gzip": 31, "deflate": 15}


class Inflater:
    def __init__(self, encoding: str) -> None:
        if encoding not in _WINDOW_BITS:
            raise Refusal("unsupported_encoding", f"Content-Encoding is {show(encoding)}, but must be gzip or deflate.")
        self._encoding = encoding
        self._stream = zlib.decompressobj(_WINDOW_BITS[encoding])
        self._input = b""

    def feed(self, chunk: bytes) -> None:
        self._input += chunk

    def next_piece(self) -> bytes:
        """Empty when more input is needed."""
        while True:
            if self._stream.eof:
                if not self._input:
                    return b""
                self._stream = zlib.decompressobj(_WINDOW_BITS[self._encoding])  # gzip files may be joined
            try:
                piece = self._stream.decompress(self._input, PIECE_BYTES)
            except zlib.error as error:
                raise Refusal("malformed_body", f"The body is not valid {self._encoding}: {error}.") from None
            self._input = self._stream.unused_data if self._stream.eof else self._stream.unconsumed_tail
            if piece or not self._input:
                return piece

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
