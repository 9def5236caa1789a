"""The safetensors format. (The library of that name maps files and cannot write a tensor as it arrives.)"""

import json
from typing import Annotated, Any

import ml_dtypes
import numpy as np
from pydantic import BaseModel, Field, ValidationError

from service.core.dtypes import FLOAT32, SPELLINGS, Array
from service.core.errors import show
from service.core.specs import Spec, check_shape
from service.storage.arrays import Converted, StoredArray
from service.storage.documents import json_map
from service.storage.flat import FlatArray
from service.storage.formats.format import Contents, FileFormat, Found, foreign_dtype, named_with, parsing
from service.storage.stores.store import Blob, damaged, unreadable
from service.wire.tensors import Header

METADATA = "__metadata__"

_EIGHT_BIT_FLOATS = {
    "F8_E4M3": np.dtype(ml_dtypes.float8_e4m3fn),
    "F8_E5M2": np.dtype(ml_dtypes.float8_e5m2),
    "F8_E4M3FNUZ": np.dtype(ml_dtypes.float8_e4m3fnuz),
    "F8_E5M2FNUZ": np.dtype(ml_dtypes.float8_e5m2fnuz),
    "F8_E8M0": np.dtype(ml_dtypes.float8_e8m0fnu),
}
_DTYPES = {row.safetensors_name: dtype for dtype, row in SPELLINGS.items()}
_DTYPES |= dict.fromkeys(_EIGHT_BIT_FLOATS, np.dtype(np.uint8))

_Count = Annotated[int, Field(strict=True, ge=0)]


class _Entry(BaseModel):
    dtype: str
    shape: tuple[_Count, ...]
    data_offsets: tuple[_Count, _Count]


class _Widening:
    """Bytes to float32, by a table of all 256."""

    def __init__(self, dtype: np.dtype[Any]) -> None:
        with np.errstate(invalid="ignore"):
            self._table = np.arange(256, dtype=np.uint8).view(dtype).astype(FLOAT32)

    def __call__(self, block: Array, result: Array) -> None:
        self._table.take(block, out=result, mode="wrap")


def _sorted(header: dict[str, Any]) -> tuple[Any, list[str], dict[str, Any]]:
    return header.pop(METADATA, None), sorted(header), header


class Safetensors:
    """A safetensors file whose header has been read."""

    def __init__(self, file: Blob, head: bytes | None = None) -> None:
        self._file = file
        length = int.from_bytes(head[:8] if head else file.read(0, 8), "little")
        if length > file.size - 8:
            fault = f"It is cut short, or is no safetensors file: its header claims to be {length} bytes long."
            raise unreadable(file.name, fault)
        self._data_start = 8 + length
        metadata, self.keys, self.entries = json_map(file, _sorted, 8, length)
        self.metadata = metadata if isinstance(metadata, dict) else {}

    def open(self, key: str, name: str, *, transposed: bool = False) -> StoredArray:
        try:
            entry = _Entry.model_validate(self.entries[key])
        except ValidationError:
            raise damaged(name, "its entry in the header has no sound dtype, shape and data_offsets") from None
        if entry.dtype not in _DTYPES:
            raise foreign_dtype(name, show(entry.dtype))
        with parsing(name):
            spec = Spec(_DTYPES[entry.dtype], check_shape(entry.shape[:: -1 if transposed else 1]))
        start, end = entry.data_offsets
        if end - start != spec.nbytes:
            raise damaged(name, f"{spec} takes {spec.nbytes} bytes, but the header gives it {end - start}")
        array: StoredArray = FlatArray(name, self._file, self._data_start + start, Header(spec, transposed))
        if (narrow := _EIGHT_BIT_FLOATS.get(entry.dtype)) is not None:
            array = Converted(array, FLOAT32, _Widening(narrow))
            array.stored_dtype = narrow.name
        return array


def write_header(key: str, spec: Spec, metadata: dict[str, str]) -> bytes:
    entry = {"dtype": SPELLINGS[spec.dtype].safetensors_name, "shape": spec.shape, "data_offsets": (0, spec.nbytes)}
    text = json.dumps({METADATA: metadata, key: entry}, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)  # so that the data is aligned
    return len(text).to_bytes(8, "little") + text


def _open(found: Found) -> Contents:
    stored = Safetensors(found.file, found.head)
    return Contents(stored.keys, lambda key: stored.open(key, f"{found.file.name}/{key}"))


FORMAT = FileFormat(
    "model.safetensors/<tensor name>", _open, lambda head: head[4:9] == b"\0\0\0\0{", named_with(".safetensors")
)
