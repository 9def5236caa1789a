"""The reply to a graph with `{n}`: each match's outputs, as a graph's are written, under its name."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import NamedTuple

import msgpack

from service.core.dtypes import Array
from service.core.errors import Refusal, show
from service.core.limits import check_output
from service.core.regions import cut
from service.core.specs import Spec
from service.engine.jobs import Job
from service.storage.exports.csv import Table
from service.storage.exports.results import Result
from service.wire.documents import Buffer
from service.wire.exports import within_limits
from service.wire.formats import Format
from service.wire.replies import VIEW_FROM, Encoding

FORMATS = (Format.JSON, Format.MSGPACK, Format.CSV)


class Answered(NamedTuple):
    name: str
    job: Job
    arrays: Sequence[Array] = ()  # none before the work


def as_text(name: str) -> str:
    """A name in a file may be no valid Unicode."""
    return name.encode(errors="backslashreplace").decode()


def check_format(format: Format) -> None:
    if format not in FORMATS:
        detail = f"A reply in {format.value} has no place for the matches of {{n}}."
        raise Refusal("not_acceptable", f"{detail} Accept JSON, msgpack or CSV.")


def write_matches(encoding: Encoding, matches: Sequence[Answered]) -> list[Buffer]:
    if encoding.format is Format.JSON:
        return list(_json(matches, encoding.write))
    return list(_gathered(_msgpack(encoding, matches)))


def in_base64(encoding: Encoding, matches: Sequence[Answered]) -> Iterator[Buffer]:
    """As `Encoding.in_base64`."""
    return _json(matches, encoding.in_base64)


def _json(matches: Sequence[Answered], write: Callable[..., Iterable[Buffer]]) -> Iterator[Buffer]:
    parts: list[Iterable[Buffer]] = [[b'{"matches":[']]
    for index, (name, job, arrays) in enumerate(matches):
        pieces = iter(write(arrays, job.labels))
        start = b"," * bool(index) + b'{"name":%s,' % json.dumps(as_text(name)).encode()
        parts += [start + bytes(next(pieces)).removeprefix(b"{")], pieces
    return _gathered(chain(*parts, [b"]}"]))


def _msgpack(encoding: Encoding, matches: Sequence[Answered]) -> Iterator[Buffer]:
    packer = msgpack.Packer(buf_size=256)
    yield b"\x81\xa7matches" + packer.pack_array_header(len(matches))
    for name, job, arrays in matches:
        first, *rest = encoding.write(arrays, job.labels)
        yield b"\x82\xa4name" + packer.pack(as_text(name)) + first[1:]  # the map of one entry gets a second
        yield from rest


def _gathered(pieces: Iterable[Buffer]) -> Iterator[Buffer]:
    """Short pieces are joined, as each would be sent by itself."""
    short = bytearray()
    for piece in pieces:
        if len(piece) < VIEW_FROM:
            short += piece
        if len(piece) >= VIEW_FROM or len(short) >= 16 * VIEW_FROM:
            yield bytes(short)
            short.clear()
        if len(piece) >= VIEW_FROM:
            yield piece
    yield bytes(short)


def _table(encoding: Encoding, match: Answered) -> Table:
    job = match.job
    specs = [Spec(x.dtype, x.shape) for x in match.arrays] or [node.spec for node in job.outputs]
    columns = zip(encoding.names or (), specs, job.labels, job.outputs, strict=True)
    return Table([Result(name, spec, labels, node.marks) for name, spec, labels, node in columns], match.name)


def check_csv(encoding: Encoding, matches: Sequence[Answered], max_output: int) -> None:
    """All that can be refused before the work."""
    header, least = _table(encoding, matches[0]).header, 0
    for match in matches:
        if (table := _table(encoding, match)).header != header:
            fault = f"{show(matches[0].name)} and {show(match.name)} have other axes"
            raise Refusal("not_acceptable", f"The matches in a CSV must share their columns, but {fault}. Accept JSON.")
        if not any(node.op.is_selection for node in match.job.outputs):
            least += table.least_bytes - len(header)
    check_output(least, max_output)


def write_csv(encoding: Encoding, matches: Sequence[Answered], max_output: int) -> list[Buffer]:
    rows = (_table(encoding, match).rows([partial(cut, x) for x in match.arrays]) for match in matches)
    pieces = chain([_table(encoding, matches[0]).header], chain.from_iterable(rows))
    return within_limits(_gathered(pieces), max_output)
