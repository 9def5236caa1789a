"""The safetensors header. (The library of that name maps files and cannot write a tensor as it arrives.)"""

import json
from contextlib import ExitStack
from functools import lru_cache
from typing import Annotated

from pydantic import BaseModel, Field, TypeAdapter

from service.core.dtypes import SPELLINGS
from service.core.errors import Refusal, show
from service.core.specs import Spec, check_shape
from service.storage.formats.flat import FlatArray
from service.storage.formats.format import FileFormat, Found
from service.storage.stores.disk import File, unreadable
from service.wire.tensors import Header

MAX_HEADER_BYTES = 2**24
METADATA = "__metadata__"

_DTYPES = {row.safetensors_name: dtype for dtype, row in SPELLINGS.items()}

_Count = Annotated[int, Field(strict=True, ge=0)]


class _Entry(BaseModel):
    dtype: str
    shape: tuple[_Count, ...]
    data_offsets: tuple[_Count, _Count]


_ENTRIES = TypeAdapter(dict[str, _Entry])
_TEXT_MAP = TypeAdapter[dict[str, str] | None](dict[str, str] | None)


@lru_cache(maxsize=2)  # a listing or a graph opens one checkpoint once for each of its tensors
def _parse(text: bytes) -> tuple[dict[str, str], dict[str, _Entry]]:
    header = {**json.loads(text)}
    return _TEXT_MAP.validate_python(header.pop(METADATA, None)) or {}, _ENTRIES.validate_python(header)


class Safetensors:
    """A safetensors file whose header has been read."""

    def __init__(self, file: File) -> None:
        self._file = file
        length = int.from_bytes(file.read(0, 8), "little")
        if length > min(MAX_HEADER_BYTES, file.size):
            raise unreadable(file.name, f"It is not a safetensors file: its header claims to be {length} bytes long.")
        self._data_start = 8 + length
        text = file.read(8, length)
        try:
            self.metadata, self.entries = _parse(text)
        except (ValueError, TypeError, RecursionError):
            raise unreadable(file.name, "It is not a safetensors file: its header is damaged.") from None

    def open(self, key: str, name: str, *, transposed: bool = False) -> FlatArray:
        entry = self.entries[key]
        if entry.dtype not in _DTYPES:
            raise unreadable(name, f"It holds {show(entry.dtype)}, which is not one of our dtypes.")
        try:
            spec = Spec(_DTYPES[entry.dtype], check_shape(entry.shape[:: -1 if transposed else 1]))
        except Refusal as refusal:
            raise unreadable(name, refusal.detail) from None
        start, end = entry.data_offsets
        if end - start != spec.nbytes:
            raise unreadable(name, f"{spec} takes {spec.nbytes} bytes, but the header gives it {end - start}.")
        return FlatArray(name, self._file, self._data_start + start, Header(spec, transposed))


def write_header(key: str, spec: Spec, metadata: dict[str, str]) -> bytes:
    entry = {"dtype": SPELLINGS[spec.dtype].safetensors_name, "shape": spec.shape, "data_offsets": (0, spec.nbytes)}
    text = json.dumps({METADATA: metadata, key: entry}, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)  # so that the data is aligned
    return len(text).to_bytes(8, "little") + text


def _open(found: Found, member: str, files: ExitStack) -> FlatArray | None:
    stored = Safetensors(files.enter_context(File(found.path, found.name)))
    return stored.open(member, f"{found.name}/{member}") if member in stored.entries else None


def _members(found: Found) -> list[str]:
    with File(found.path, found.name) as file:
        return sorted(Safetensors(file).entries)


SAFETENSORS = FileFormat(
    "model.safetensors/<tensor name>",
    lambda found: found.name.endswith(".safetensors") and not found.path.is_dir(),
    _open,
    _members,
)
