"""What pyarrow can tell of a Parquet file: its columns, and their values.

It decodes a row group only from the start. So that a pass over a huge one takes linear time, a read leaves a cursor
where it stopped, and a later read goes on from the nearest one before it.
"""

import io
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from itertools import accumulate
from typing import Any, NamedTuple

import msgpack
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from service.core.dtypes import DTYPES, Array
from service.storage.helpers.child import ParentsFile, TaskError

BATCH = 2**17  # elements that are decoded at once
BUFFER_BYTES = 2**18
MOST_CURSORS = 8
KEPT_BYTES = 2**28  # of pages, past which a new cursor displaces the oldest
TEXT_WIDTH = 256  # the elements that a text counts as, in a batch

_NUMBERS = {pa.from_numpy_dtype(each): each for each in DTYPES if each.kind in "biuf" and each.name != "bfloat16"}
_STEPS = {"s": "seconds", "ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}
_TEXT = (pa.string(), pa.large_string(), pa.string_view())


class _Relay(io.RawIOBase):
    """The file of the task at hand, for readers that outlive a task. Each is used only by tasks with its file's key."""

    file: ParentsFile

    def readable(self) -> bool:
        return True

    def readinto(self, target: Any) -> int:
        return self.file.readinto(target)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self.file.seek(offset, whence)


_relay = _Relay()


def _reader(metadata: Any = None) -> Any:
    options = {"buffer_size": BUFFER_BYTES, "pre_buffer": False, "page_checksum_verification": True}
    return pq.ParquetFile(pa.PythonFile(_relay, "r"), metadata=metadata, **options).reader


class _Footer(NamedTuple):
    metadata: Any
    starts: list[int]  # the first row of each group, and then the number of rows


@lru_cache(2)
def _parsed(key: str) -> _Footer:
    metadata = _reader().metadata
    sizes = [metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)]
    if sum(sizes) != metadata.num_rows or min(sizes, default=0) < 0:
        raise TaskError("It is damaged: its row groups do not add up to its rows.")
    return _Footer(metadata, list(accumulate(sizes, initial=0)))


def _footer(file: ParentsFile, key: str) -> _Footer:
    _relay.file = file
    return _parsed(key)


def _is_list(kind: Any) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def _in_words(kind: Any) -> str:
    if _is_list(kind):
        return f"lists of {_in_words(kind.value_type)}"
    if pa.types.is_dictionary(kind):
        return _in_words(kind.value_type)
    words = "records" if pa.types.is_struct(kind) else "only nulls" if pa.types.is_null(kind) else str(kind)
    return "text" if kind in _TEXT else words


def _time_units(kind: Any) -> str | None:
    step = _STEPS[kind.unit] if pa.types.is_timestamp(kind) else "days" if pa.types.is_date32(kind) else None
    return step and f"{step} since 1970-01-01"


def _has_nulls(chunks: list[Any], footer: _Footer, width: int | None) -> bool | None:
    """None if the footer does not settle it. Not every writer counts a null row, but that takes just one level."""
    counts = [each.statistics.null_count if each.is_stats_set else None for each in chunks]
    if any(counts):
        return True
    rows, levels = footer.starts[-1], sum(each.num_values for each in chunks)
    is_full = levels == rows * width if width is not None else not rows
    return False if is_full and None not in counts else None


def _bounds(chunks: list[Any]) -> list[int] | None:
    """The least and the greatest integer, if the footer has them."""
    every = [each.statistics for each in chunks]
    if all(each is not None and (each.has_min_max or not each.num_values) for each in every):
        ends = [int(end) for each in every if each.has_min_max for end in (each.min, each.max)]
        return [min(ends, default=0), max(ends, default=0)]
    return None


def _chunks(footer: _Footer, leaf: int) -> list[Any]:
    groups = map(footer.metadata.row_group, range(footer.metadata.num_row_groups))
    return [group.column(leaf) for group in groups if group.num_rows]


def _about(field: Any, leaf: int, footer: _Footer) -> dict[str, Any]:
    is_list = _is_list(field.type)
    kind = field.type.value_type if is_list else field.type
    units, column = _time_units(kind), footer.metadata.schema.column(leaf)
    if extension := (field.metadata or {}).get(b"ARROW:extension:name"):
        return {"leaf": leaf, "holds": extension.decode(errors="replace")}
    if column.physical_type == "INT96":  # which pyarrow wraps round outside the years 1677 to 2262
        return {"leaf": leaf, "holds": "INT96 timestamps"}
    if not units and (isinstance(kind, pa.BaseExtensionType) or kind not in _NUMBERS):
        return {"leaf": leaf, "holds": _in_words(field.type)}
    chunks = _chunks(footer, leaf)
    if any(each.file_path for each in chunks):
        return {"fault": "Its values are in other files, and those are not followed."}
    width = getattr(field.type, "list_size", None) if is_list else 1
    has_nulls = bool(column.max_definition_level) and _has_nulls(chunks, footer, width)
    return {
        "leaf": leaf,
        "dtype": "int64" if units else _NUMBERS[kind].name,
        "units": units,
        "is_list": is_list,
        "width": width,
        "has_nulls": has_nulls,
        "bounds": _bounds(chunks) if has_nulls and pa.types.is_integer(kind) else None,
    }


def survey(file: ParentsFile, key: str) -> dict[str, Any]:
    """What the footer says. A column's `width` or `has_nulls` is None if only a `scan` can tell."""
    footer = _footer(file, key)
    reader = _reader(footer.metadata)
    leaves = {path[0]: leaf for leaf, path in enumerate(reader.column_paths)}
    schema = reader.schema_arrow
    counts, twice = Counter(schema.names), {"fault": "More than one column has that name."}
    columns = {
        each.name: _about(each, leaves[each.name], footer) if counts[each.name] == 1 else twice for each in schema
    }
    longest = int(np.diff(footer.starts).max(initial=0))
    return {"names": sorted(columns), "columns": columns, "rows": footer.starts[-1], "longest_group": longest}


def _batches(footer: _Footer, leaf: int, group: int, width: int | None) -> Iterator[Any]:
    """All of a row group, or an error."""
    about = footer.metadata.row_group(group)
    left = about.num_rows
    size = max(BATCH * left // max(about.column(leaf).num_values, left * (width or 1), 1), 1)
    for batch in _reader(footer.metadata).iter_batches(size, [group], [leaf], use_threads=False) if left else ():
        left -= len(batch)
        yield batch.column(0)
    if left:
        raise TaskError("It is damaged: a row group does not have the rows that it claims.")


def _flags(buffer: Any, array: Any) -> Array:
    bits = np.unpackbits(np.frombuffer(buffer, np.uint8), count=array.offset + len(array), bitorder="little")
    return bits[array.offset :].view(bool)


def _is_present(array: Any) -> Array:
    return _flags(array.buffers()[0], array) if array.null_count else np.ones(len(array), bool)


def _numbers(array: Any) -> Array:
    """With anything in place of a null. `to_numpy` would make floats of such integers, and round them."""
    dtype = _NUMBERS.get(array.type, np.dtype(f"i{max(array.type.bit_width // 8, 1)}"))
    if not len(array):
        return np.empty(0, dtype)
    data = array.buffers()[1]
    return (
        _flags(data, array)
        if dtype.kind == "b"
        else np.frombuffer(data, dtype, len(array), array.offset * dtype.itemsize)
    )


def _width(rows: Any, width: int | None) -> int | None:
    """The one length of these lists and of those before them."""
    if not isinstance(rows.type, pa.ListType | pa.LargeListType):
        return width
    sizes = np.diff(_numbers(rows.offsets))[_is_present(rows)]
    if width is None and len(sizes):
        width = int(sizes[0])
    if len(others := sizes[sizes != width]):
        raise TaskError(f"Its lists have {width} and {others[0]} values, and only lists of one length make a matrix.")
    return width


def scan(file: ParentsFile, key: str, leaf: int, width: int | None, has_nulls: bool | None) -> dict[str, Any]:
    """Reads a column only until both are known."""
    footer = _footer(file, key)
    for rows in (each for group in range(len(footer.starts) - 1) for each in _batches(footer, leaf, group, width)):
        was_known = width is not None
        try:
            width = _width(rows, width)
        except TaskError as error:  # The library has not failed, so this process can stay.
            return {"fault": str(error)}
        if rows.null_count or (_is_list(rows.type) and rows.flatten().null_count):
            has_nulls = True
        elif has_nulls is None and not was_known:
            has_nulls = _has_nulls(_chunks(footer, leaf), footer, width)
        if width is not None and has_nulls is not None:
            break
    if width is None and footer.starts[-1]:
        return {"fault": "All its lists are null, so they have no length."}
    return {"width": width or 0, "has_nulls": bool(has_nulls)}


class _Cursor:
    """A place in one column of one row group."""

    def __init__(self, owner: tuple[str, int, int], batches: Iterator[Any], start: int) -> None:
        self.owner, self._batches = owner, batches
        self.start = self.stop = start  # of the rows in `batch`
        self.batch: Any = None

    def move_to(self, row: int) -> None:
        while row >= self.stop:
            self.batch = next(self._batches)
            self.start, self.stop = self.stop, self.stop + len(self.batch)
            _relay.file.note_progress()  # a few bytes can hold very many equal values


_cursors: list[_Cursor] = []  # the latest last


def _cursor_at(row: int, key: str, footer: _Footer, leaf: int, width: int) -> _Cursor:
    group = bisect_right(footer.starts, row) - 1
    owner = key, leaf, group
    if before := [each for each in _cursors if each.owner == owner and each.start <= row]:
        _cursors.remove(cursor := max(before, key=lambda each: each.start))
    else:
        while _cursors and pa.total_allocated_bytes() > KEPT_BYTES:
            del _cursors[0]
        cursor = _Cursor(owner, _batches(footer, leaf, group, width), footer.starts[group])
    cursor.move_to(row)
    if cursor.stop > footer.starts[group + 1]:
        raise TaskError("It is damaged: a row group has more rows than it claims.")
    if cursor.stop < footer.starts[group + 1]:
        _cursors[:] = [*_cursors[1 - MOST_CURSORS :], cursor]
    return cursor


def _matrix(rows: Any, width: int, dtype: str, fill: float | None) -> Array:
    _width(rows, width)
    elements = rows.flatten() if _is_list(rows.type) else rows  # which leaves out the null rows
    values = _numbers(elements).astype(dtype, copy=False)
    if fill is None:
        if rows.null_count or elements.null_count:
            raise TaskError("It is damaged: it has a null, and its statistics say that it has none.")
        return values.reshape(len(rows), width)
    is_present = _is_present(elements)
    if ((values == fill) & is_present).any():
        raise TaskError(f"It has both nulls and {fill}, which is the value that would stand for those.")
    values = np.where(is_present, values, values.dtype.type(fill))
    if elements is rows or not rows.null_count:
        return values.reshape(len(rows), width)
    matrix = np.full((len(rows), width), fill, dtype)
    matrix[_is_present(rows)] = values.reshape(-1, width)
    return matrix


def read(file: ParentsFile, key: str, leaf: int, spans: list[list[int]], width: int, **form: Any) -> bytes:
    """`spans` are the start, stop and step of the rows, and of the places in each."""
    footer, rows, parts = _footer(file, key), range(*spans[0]), []
    while rows:
        cursor = _cursor_at(rows[0], key, footer, leaf, width)
        count = bisect_left(rows, cursor.stop)
        wanted = cursor.batch[rows[0] - cursor.start : rows[count - 1] - cursor.start + 1]
        parts.append(_matrix(wanted, width, **form)[:: rows.step, slice(*spans[1])].tobytes())
        rows = rows[count:]
    return b"".join(parts)


def texts(file: ParentsFile, key: str, leaf: int, row: int) -> tuple[int, bytes]:
    """Some rows from this one on: how many, and each in UTF-8 as msgpack."""
    cursor = _cursor_at(row, key, _footer(file, key), leaf, TEXT_WIDTH)
    found = [each if each is None else each.encode() for each in cursor.batch[row - cursor.start :].to_pylist()]
    return len(found), b"".join(map(msgpack.Packer().pack, found))
