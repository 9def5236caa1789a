"""Long base64 in a JSON body. It is lifted out and decoded a piece at a time, as the parser would hold the GIL for all
of it, and would keep several copies.
"""

import binascii
import json
import re
from collections.abc import Iterator

import numpy as np

PIECE = 2**18  # bytes
SHORTEST = 2**12

_DATA_OPENS = re.compile(rb'(?i)[{,\s]"data"\s{0,64}:\s{0,64}"')
_LONGEST_OPENING = 160
_UNFINISHED_ESCAPE = re.compile(rb"\\(u[0-9a-fA-F]{0,3})?\Z")
_NO_BASE64 = "?"


def find(body: memoryview) -> Iterator[tuple[int, int, int]]:
    """For each: where its opening quote is, where its text starts, and where that ends."""
    at = 0
    while at < len(body):
        if not (opening := _DATA_OPENS.search(body, at, at + PIECE + _LONGEST_OPENING)):
            at += PIECE
            continue
        start = at = opening.end()
        step = SHORTEST
        while (quote := bytes(body[at : at + step]).find(b'"')) < 0 and at < len(body):
            at, step = at + step, PIECE
        at += quote + 1
        if quote >= 0 and at - start > SHORTEST and body[at - 2] != ord("\\"):
            yield start - 1, start, at - 1


def decode(text: memoryview) -> memoryview | str:
    """Its bytes, or a short text in its place if it is not base64, for the usual refusal."""
    data = np.empty(len(text) * 3 // 4, np.uint8).data
    filled = 0
    escape = digits = b""  # what the piece before left unfinished
    is_padded = False
    try:
        for start in range(0, len(text), PIECE):
            piece, escape = escape + text[start : start + PIECE], b""
            if b"\\" in piece:
                if unfinished := _UNFINISHED_ESCAPE.search(piece, max(len(piece) - 5, 0)):
                    piece, escape = piece[: unfinished.start()], unfinished[0]
                piece = json.loads(b'"%s"' % piece).encode("ascii").translate(None, b"\t\n\r")
            digits += piece.replace(b" ", b"")
            if is_padded and digits:
                return _NO_BASE64
            end = len(digits) // 4 * 4
            whole, digits = digits[:end], digits[end:]
            decoded = binascii.a2b_base64(whole, strict_mode=True)
            is_padded = is_padded or whole.endswith(b"=")
            data[filled : filled + len(decoded)] = decoded
            filled += len(decoded)
    except ValueError:
        return _NO_BASE64
    return _NO_BASE64 if digits or escape else data[:filled]
