"""A body as plain Python values. It is surveyed first, so that what it would allocate is known before it does."""

import codecs
import json
import secrets
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any, TypeAlias

import msgpack

from service.core import costs
from service.core.errors import Refusal
from service.core.limits import check_size, check_values
from service.core.sizes import MIB
from service.core.text import read_json, unique_keys
from service.wire import long_texts
from service.wire.formats import Format

Buffer: TypeAlias = bytes | bytearray | memoryview

BYTES_PER_VALUE = 120  # a number, and its copies on the way into an array
BYTES_PER_NODE = 160  # more, for a container or a map's key
PARSED_PER_VALUE, LEAST_PARSED = 48, 48 * MIB  # bytes
LONGEST_INTEGER = 400  # digits
ALIGNMENT = 16  # what malloc gives

_JSON_PIECE = 2**18
_NO_SPACES = str.maketrans("", "", " \t\n\r")
_ADVICE = "Send tensor data as raw bytes: bin in msgpack, or base64 text in JSON."


@dataclass(slots=True)
class Survey:
    """What decoding a body would take, found without decoding it."""

    values: int
    nbytes: int  # to decode it
    cost: int
    bins: list[tuple[int, int, int]]  # where each bin or long text starts, and where its data starts and ends


def survey(body: Buffer, format: Format, max_values: int) -> Survey:
    if not body:
        raise Refusal("malformed_body", "The body is empty.")
    return _survey_msgpack(body, max_values) if format is Format.MSGPACK else _survey_json(body, max_values)


def decode(body: Buffer, format: Format, found: Survey) -> Any:
    return _decode_msgpack(body, found) if format is Format.MSGPACK else _decode_json(body, found)


def padding_to_align(start: bytes | bytearray) -> int:
    """How far into an aligned buffer to put a body that starts so, for its first large tensor to be aligned too."""
    marker = b"ata\xc6"  # the end of the key, and a bin 32, whose length takes four bytes
    return -(start.find(marker, 0, 4096) + len(marker) + 4) % ALIGNMENT


def _survey_json(body: Buffer, max_values: int) -> Survey:
    """A container's first value follows its bracket, and each other one a comma."""
    texts = list(long_texts.find(memoryview(body))) if len(body) > long_texts.PIECE else []
    lifted = sum(end - start for _, start, end in texts)
    _check_parsed_size(len(body) - lifted, max_values)
    values, nodes, is_ascii = 1, 0, True
    for piece in chain.from_iterable(map(_pieces, _around(body, texts))):
        containers = piece.count(b"[") + piece.count(b"{")
        values += containers + piece.count(b",")
        nodes += containers + piece.count(b":")
        is_ascii = is_ascii and piece.isascii() and b"\\u" not in piece
    if values > max_values:  # which is too many if some are in strings, or open empty containers
        values = _count_json_exactly(body, max_values)
    copies = 4 if is_ascii else 10  # one wide character makes Python's text of the whole take four bytes for each
    nbytes = lifted + copies * (len(body) - lifted) + values * BYTES_PER_VALUE + min(nodes, 2 * values) * BYTES_PER_NODE
    return Survey(values, nbytes, costs.PER_JSON_BYTE * len(body) + values * costs.PER_DECODED_VALUE, texts)


def _check_parsed_size(nbytes: int, max_values: int) -> None:
    """A parser holds the GIL, and so the event loop, for as long as it finds nothing to hand back."""
    limit, setting = max(PARSED_PER_VALUE * max_values, LEAST_PARSED), "what --max-values allows"
    check_size("Apart from tensors' bytes, the body takes", nbytes, limit, setting, "too_many_values", _ADVICE)


def _around(body: Buffer, texts: list[tuple[int, int, int]]) -> list[memoryview]:
    """What lies before, between and after some long texts, without their quotes."""
    starts = [0, *(end + 1 for *_, end in texts)]
    ends = [*(start for start, *_ in texts), len(body)]
    return [memoryview(body)[start:end] for start, end in zip(starts, ends, strict=True)]


def _decode_json(body: Buffer, found: Survey) -> Any:
    """Each long text is swapped for an integer that stands for its bytes."""
    if len(body) <= long_texts.PIECE:
        return read_json(bytes(body))
    mark = str(secrets.randbits(128))
    texts = (memoryview(body)[start:end] for _, start, end in found.bins)

    def integer(digits: str) -> Any:
        """Being Python, it also lets other threads run. No dtype holds so many digits, and more take long."""
        return long_texts.decode(next(texts)) if digits == mark else int(digits[:LONGEST_INTEGER])

    return read_json(f" {mark} ".encode().join(_around(body, found.bins)), integer)


def _pieces(body: Buffer) -> Iterator[bytes]:
    view = memoryview(body)
    for start in range(0, len(view), _JSON_PIECE):
        yield bytes(view[start : start + _JSON_PIECE])


def _count_json_exactly(body: Buffer, max_values: int) -> int:
    values, in_string, escape, last = 1, 0, "", ""
    # JSON may come in UTF-16 or UTF-32, where a letter can hold the byte of a quote. This is how json.loads tells.
    for piece in codecs.iterdecode(_pieces(body), json.detect_encoding(bytes(body[:4])), "replace"):
        text = (escape + piece).replace("\\\\", "").replace('\\"', "")
        escape, parts = "\\" * text.endswith("\\"), text.split('"')
        # Each string becomes a 0, so that a list of one string does not look empty.
        outline = "0".join(parts[in_string::2]).translate(_NO_SPACES)
        in_string ^= (len(parts) - 1) % 2
        outline = last + outline + "0" * in_string
        # An opening bracket at the very end waits for the next piece to show whether anything follows it.
        outline, last = (outline[:-1], outline[-1]) if outline.endswith(("[", "{")) else (outline, "")
        values += sum(map(outline.count, ",[{")) - outline.count("[]") - outline.count("{}")
        check_values("The body has at least", values, max_values, _ADVICE)
    return values


# By a value's first byte: the length of a value that needs no further look, else 0.
_PLAIN = bytearray([1] * 0x80 + [0] * 0x20 + list(range(1, 33)) + [0] * 0x20 + [1] * 0x20)
_PLAIN[0x80] = _PLAIN[0x90] = _PLAIN[0xC0] = _PLAIN[0xC2] = _PLAIN[0xC3] = 1  # {}, [], nil, false and true
_PLAIN[0xCA:0xD4] = (5, 9, 2, 3, 5, 9, 2, 3, 5, 9)
# The rest: their kind, and how many bytes give their size.
_SIZED = {
    **{0xC4 + i: ("bin", 1 << i) for i in range(3)},
    **{0xC7 + i: ("ext", 1 << i) for i in range(3)},
    **{0xD4 + i: ("ext", 0) for i in range(5)},
    **{0xD9 + i: ("str", 1 << i) for i in range(3)},
    **{0xDC + i: ("array", 2 << i) for i in range(2)},
    **{0xDE + i: ("map", 2 << i) for i in range(2)},
}
_UNDEFINED = b"\xd4\x00\x00"  # msgpackr's
_EXTENSION_ADVICE = {
    0x72: "It is a msgpackr record: create the Packr with useRecords: false.",
    0x74: "It is a msgpackr typed array: send a Uint8Array view of its buffer.",
    0xFF: "It is a timestamp, which no field takes.",
}


def _survey_msgpack(body: Buffer, max_values: int) -> Survey:
    """Walk the headers. msgpack's own limits are for each container, and it would copy every bin."""
    at, pending, values, nodes, bins, plain = 0, 1, 1, 0, [], _PLAIN
    try:
        while pending:
            pending -= 1
            tag = body[at]
            if length := plain[tag]:
                at += length
                continue
            if tag < 0xA0:
                kind, size, start = "map" if tag < 0x90 else "array", tag & 0x0F, at + 1
            else:
                kind, width = _SIZED[tag]
                start = at + 1 + width
                size = int.from_bytes(body[at + 1 : start])
            if kind in ("map", "array"):
                keys = size if kind == "map" else 0
                pending += keys + size
                nodes += keys + 1
                values += size
                if pending > len(body) - start:
                    raise IndexError
                check_values("The body has at least", values, max_values, _ADVICE)
                at = start
            elif kind == "ext":
                if body[at : at + 3] != _UNDEFINED:
                    advice = _EXTENSION_ADVICE.get(body[start], "Send plain maps, lists, numbers, text and bin.")
                    raise Refusal("unsupported_extension", f"The body has msgpack extension {body[start]}. {advice}")
                at += 3
            else:
                if kind == "bin":
                    bins.append((at, start, start + size))
                    nodes += 3  # its place here, its view, and its pieces of the skeleton
                at = start + size
        if at > len(body):
            raise IndexError
    except IndexError:
        raise _malformed(body, "is cut short") from None
    except KeyError:
        raise _malformed(body, f"has a byte at offset {at} that starts no value") from None
    if at < len(body):
        raise _malformed(body, f"has {len(body) - at} bytes after its first value")
    copied = len(body) - sum([end - start for _, start, end in bins]) if bins else len(body)
    _check_parsed_size(copied, max_values)
    nbytes = 3 * copied + values * BYTES_PER_VALUE + nodes * BYTES_PER_NODE
    return Survey(values, nbytes, costs.PER_COPIED_BYTE * copied + values * costs.PER_DECODED_VALUE, bins)


def _malformed(body: Buffer, fault: str) -> Refusal:
    hint = " It looks like JSON: send Content-Type: application/json." if body[:1] == b"{" else ""
    return Refusal("malformed_body", f"The msgpack body {fault}.{hint}")


def _decode_msgpack(body: Buffer, found: Survey) -> Any:
    """Each bin is swapped for an extension that stands for a view of it."""
    views: list[memoryview] = []
    skeleton = body
    if found.bins:
        pieces, at, whole = list[Buffer](), 0, memoryview(body)
        for header, start, end in found.bins:
            pieces += whole[at:header], b"\xd6\x01" + len(views).to_bytes(4)
            views.append(whole[start:end])
            at = end
        skeleton = b"".join([*pieces, whole[at:]])
    try:
        return msgpack.unpackb(
            skeleton,
            strict_map_key=False,
            object_pairs_hook=unique_keys,
            ext_hook=lambda code, index: views[int.from_bytes(index)] if code else None,
        )
    except UnicodeDecodeError:
        raise _malformed(body, "has a str that is not UTF-8. Write tensor data as bin") from None
    except msgpack.StackError:
        raise _malformed(body, "is nested too deeply to be a request") from None
