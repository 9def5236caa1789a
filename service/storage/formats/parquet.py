"""Parquet. A column of numbers is a vector, and one of lists of one length is a matrix. pyarrow runs in a helper."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import msgpack
import numpy as np

from service.core.dtypes import Array, greatest, is_float, least
from service.core.errors import show
from service.core.extras import require
from service.core.regions import Ranges, innermost_first, lengths
from service.core.sizes import MIB
from service.core.specs import Spec, check_shape
from service.engine.loops.layouts import ReadLayout
from service.runtime.requester import requester
from service.storage.arrays import StoredArray
from service.storage.coordinates import label
from service.storage.formats.format import Contents, FileFormat, Found, foreign_dtype, named_with, parsing
from service.storage.helpers.pool import HelperError, NoRoomError, ask
from service.storage.stores.store import Blob, check_header_size, damaged, unreadable

MAGIC = b"PAR1"
PIECE_BYTES = 4 * MIB  # of values that a helper is asked for at once
ROOMS = 12 * MIB, 64 * MIB, 320 * MIB  # for a helper. A page is decoded whole, and most have 1 MB, but some 100.
_USUAL_PAGE = 32 * MIB  # at most, which sets a helper's time, and what it may keep between tasks
_COPIES_IN_HELPER = 6  # of a piece
_BYTES_PER_PACKED_BYTE = 12  # of Python objects


def _ask(task: str, file: Blob, nbytes: int = 0, **arguments: Any) -> Any:
    """No footer tells the size of a page. So a helper gets more of --memory only once a file has proved to need it.

    The copies of the `nbytes` that are being read are in the plan already.
    """
    too_small: set[int] = requester().remembered(("parquet rooms", file.identity, task), lambda: (set(), 2**10))
    planned, most = _COPIES_IN_HELPER * nbytes, max(nbytes, _USUAL_PAGE)
    asking = partial(ask, f"parquet.{task}", file, nbytes=most, planned=planned, key=repr(file.identity), **arguments)
    for room in ROOMS[:-1]:
        if room not in too_small:
            try:
                return asking(room=planned + room)
            except NoRoomError:
                too_small.add(room)
    return asking(room=planned + ROOMS[-1])


def _learn(task: str, file: Blob, **arguments: Any) -> tuple[dict[str, Any], int]:
    """A fault is kept too, so that a file which hangs its library does so only once."""
    try:
        found = _ask(task, file, **arguments)
    except HelperError as error:
        found = {"fault": str(error)}
    return found, _BYTES_PER_PACKED_BYTE * len(msgpack.packb(found))


def _with_room_for_a_null(dtype: np.dtype[Any], bounds: list[int] | None) -> tuple[np.dtype[Any], int]:
    """A dtype for integers or bools, and its value that stands for a null. It is wider if they may have that value."""
    if dtype.kind == "b":
        return np.dtype("i1"), -128
    fill = int(least(dtype) if dtype.kind == "i" else greatest(dtype))
    if dtype.itemsize == 8 or (bounds and fill not in bounds):
        return dtype, fill
    wider = np.dtype(f"i{2 * dtype.itemsize}")
    return wider, int(least(wider))


class Column(StoredArray):
    """Row groups may have any sizes, so its chunks only advise on how much to read at once."""

    def __init__(self, name: str, file: Blob, about: dict[str, Any], rows: int, longest_group: int) -> None:
        self.name, self._file, self._leaf = name, file, about["leaf"]
        dtype = np.dtype(about["dtype"])
        self._fill: float | None = None
        if about["has_nulls"] and is_float(dtype):
            self._fill, self.has_missing_values = np.nan, True
        elif about["has_nulls"]:
            dtype, self._fill = _with_room_for_a_null(dtype, about["bounds"])
            self.implied_fill = self._fill
        row = (about["width"],) if about["is_list"] else ()
        with parsing(name):
            self.spec = Spec(dtype, check_shape((rows, *row)))
        self._width = about["width"]
        row_bytes = max(self._width, 1) * dtype.itemsize
        self._piece = max(PIECE_BYTES // row_bytes, 1)
        side = max(min(longest_group, self._piece), 1)
        self.layout = ReadLayout(
            innermost_first(1 + len(row)),
            loaded=False,
            on_disk=True,
            remote=file.is_remote,
            chunk=(side, *(max(size, 1) for size in row)),
            chunk_bytes=side * row_bytes,
            chunk_copies=4 + _COPIES_IN_HELPER,
        )
        if about["units"]:
            self.attributes = {"units": about["units"], "calendar": "proleptic_gregorian"}
            label(self, [None] * len(self.spec.shape))

    def begin(self, ranges: Ranges) -> Callable[[], Array]:
        return partial(self._read, ranges)

    def _read(self, ranges: Ranges) -> Array:
        values = np.empty(lengths(ranges), self.spec.dtype)
        rows, within = ranges[0], ranges[1] if len(ranges) > 1 else range(1)
        for start in range(0, len(rows) if values.size else 0, self._piece):
            piece = slice(start, start + self._piece)
            values[piece] = self._read_piece(rows[piece], within).reshape(values[piece].shape)
        return values

    def _read_piece(self, rows: range, within: range) -> Array:
        spans = [(each.start, each.stop, each.step) for each in (rows, within)]
        form = {"width": self._width, "dtype": self.spec.dtype.name, "fill": self._fill}
        try:
            data = _ask("read", self._file, self.layout.chunk_bytes, leaf=self._leaf, spans=spans, **form)
        except HelperError as error:
            raise unreadable(self.name, str(error)) from None
        return np.frombuffer(data, self.spec.dtype)


def _texts(name: str, file: Blob, leaf: int, rows: int) -> Iterator[tuple[int, bytes]]:
    row = 0
    while row < rows:
        try:
            count, packed = _ask("texts", file, leaf=leaf, row=row)
        except HelperError as error:
            raise unreadable(name, str(error)) from None
        row += count
        yield count, packed


def _column(file: Blob, survey: dict[str, Any], member: str) -> StoredArray:
    name, about = f"{file.name}/{member}", survey["columns"][member]
    if "holds" in about:
        raise foreign_dtype(name, about["holds"], batches=partial(_texts, name, file, about["leaf"], survey["rows"]))
    if "fault" not in about and None in (about["width"], about["has_nulls"]):
        scan = partial(_learn, "scan", file, leaf=about["leaf"], width=about["width"], has_nulls=about["has_nulls"])
        about = about | requester().remembered(("parquet", file.identity, member), scan)
    if "fault" in about:
        raise unreadable(name, about["fault"])
    return Column(name, file, about, survey["rows"], survey["longest_group"])


def _survey(file: Blob) -> tuple[dict[str, Any], int]:
    end = file.read(file.size - 8, 8) if file.size >= 12 else b""
    if end[4:] == b"PARE":
        raise unreadable(file.name, "It is encrypted.")
    if end[4:] != MAGIC:
        raise damaged(file.name, "it does not end as a Parquet file does, so it may be cut short")
    check_header_size(file.name, int.from_bytes(end[:4], "little"))
    return _learn("survey", file)


def _open(found: Found) -> Contents:
    file = found.file
    require("parquet", f"{show(file.name)} is Parquet, and reading it")
    survey = requester().remembered(("parquet", file.identity), partial(_survey, file))
    if "fault" in survey:
        raise unreadable(file.name, survey["fault"])
    return Contents(survey["names"], partial(_column, file, survey), can_be_kept=True)


def _claims(head: bytes) -> bool:
    """A page's header and the footer both start with this byte, which a text that starts with PAR1 does not have."""
    return head.startswith(MAGIC + b"\x15")


FORMAT = FileFormat("Parquet", "table.parquet/<column>", _open, _claims, named_with(".parquet"))
