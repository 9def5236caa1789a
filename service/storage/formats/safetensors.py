"""The safetensors format. (The library of that name maps files and cannot write a tensor as it arrives.)"""

import json
from collections import ChainMap
from functools import partial
from typing import Annotated, Any

import ml_dtypes
import numpy as np
from pydantic import BaseModel, Field, ValidationError

from service.core.dtypes import SPELLINGS, Array, is_float, raw_bytes
from service.core.errors import Refusal, show
from service.core.labels import UNLABELLED, Labels
from service.core.specs import Spec, check_shape
from service.engine.loops.sources import spec_of
from service.graph.marks import UNMARKED, Marks
from service.storage.arrays import Quantization, StoredArray, widened
from service.storage.documents import json_map
from service.storage.flat import FlatArray, Header
from service.storage.formats.format import Contents, FileFormat, Found, Verbatim, foreign_dtype, named_with, parsing
from service.storage.formats.kept_labels import LABELS, PREFIX, KeptLabels, to_keep
from service.storage.formats.scales import cannot_scale, quantization_of, scale_keys
from service.storage.formats.shard_index import Index, beside, index_of_shard, is_one_of_several
from service.storage.stores.store import Blob, damaged, unreadable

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
        if LABELS in self.metadata:
            self.keys = [key for key in self.keys if not key.startswith(PREFIX)]

    def open(self, key: str, name: str, *, transposed: bool = False) -> StoredArray:
        array = self._unlabelled(key, name, transposed=transposed)
        if LABELS in self.metadata:
            kept = KeptLabels(self.metadata[LABELS], name, partial(self._unlabelled, name=name), self._file.identity)
            if kept.key == key:
                kept.give_to(array, transposed=transposed)
        return array

    def verbatim(self, key: str, name: str) -> Verbatim:
        entry = self._entry(key, name)
        start, end = entry.data_offsets
        if entry.dtype in _DTYPES:
            self._unlabelled(key, name)  # which checks its size
        elif not start <= end <= self._file.size - self._data_start:
            raise damaged(name, "its data_offsets are not within the file")
        return Verbatim(entry.dtype, entry.shape, end - start, self._file, self._data_start + start, self.metadata)

    def _entry(self, key: str, name: str) -> _Entry:
        try:
            return _Entry.model_validate(self.entries.get(key))
        except ValidationError:
            raise damaged(name, "its entry in the header has no sound dtype, shape and data_offsets") from None

    def _unlabelled(self, key: str, name: str, *, transposed: bool = False) -> StoredArray:
        entry = self._entry(key, name)
        if entry.dtype not in _DTYPES:
            raise foreign_dtype(name, show(entry.dtype))
        with parsing(name):
            spec = Spec(_DTYPES[entry.dtype], check_shape(entry.shape[:: -1 if transposed else 1]))
        start, end = entry.data_offsets
        if end - start != spec.nbytes:
            raise damaged(name, f"{spec} takes {spec.nbytes} bytes, but the header gives it {end - start}")
        array = FlatArray(name, self._file, self._data_start + start, Header(spec, transposed))
        array.has_missing_values = self.metadata.get("missing") == "NaN"
        array.is_from_search = self.metadata.get("notFound") == "-1"
        if (narrow := _EIGHT_BIT_FLOATS.get(entry.dtype)) is not None:
            return widened(array, narrow)
        return array


def write_header(
    key: str, spec: Spec, metadata: dict[str, str], marks: Marks = UNMARKED, labels: Labels = UNLABELLED
) -> bytes:
    """All that comes before the values, which includes any coordinates."""
    if marks.has_missing_values:
        metadata = metadata | {"missing": "NaN"}
    if marks.is_from_search and not is_float(spec.dtype):
        metadata = metadata | {"notFound": "-1"}
    vectors: dict[str, Array] = {}
    if labels != UNLABELLED:
        document, vectors = to_keep(key, labels)
        metadata = metadata | {LABELS: document}

    header: dict[str, Any] = {METADATA: metadata}
    start = 0
    for name, each in [*((name, spec_of(vector)) for name, vector in vectors.items()), (key, spec)]:
        offsets = start, start + each.nbytes
        header[name] = {"dtype": SPELLINGS[each.dtype].safetensors_name, "shape": each.shape, "data_offsets": offsets}
        start += each.nbytes
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)  # so that the data is aligned
    return b"".join([len(text).to_bytes(8, "little"), text, *map(raw_bytes, vectors.values())])


class Checkpoint:
    """The tensors of one file, or of the shards of an index. An 8-bit weight is opened together with its scale."""

    def __init__(self, found: Found, *, own: Safetensors | None = None, index: Index | None = None) -> None:
        self._found = found
        self._own = own
        self._index = index
        self._shards: dict[str, Safetensors] = {}

    def open(self, key: str) -> StoredArray:
        array = self._open_as_stored(key)
        if array.stored_dtype or array.spec.dtype == np.int8:
            try:
                array.quantization = self._quantization(array, key)
            except Refusal as refusal:
                if refusal.code != "unreadable_file":
                    raise
                array.quantization = refusal  # it can still be read as it is stored
        return array

    def verbatim(self, key: str) -> Verbatim:
        return self._file_with(key).verbatim(key, f"{self._found.file.name}/{key}")

    def _open_as_stored(self, key: str) -> StoredArray:
        return self._file_with(key).open(key, f"{self._found.file.name}/{key}")

    def _file_with(self, key: str) -> Safetensors:
        if self._own and key in self._own.entries:
            return self._own
        name = f"{self._found.file.name}/{key}"
        path = self._index and self._index.shards[key]
        if not (isinstance(path, str) and (shard := self._shard_at(path))):
            raise unreadable(name, f"Its shard {show(path)} is not in the index's folder.")
        if key not in shard.entries:
            raise unreadable(name, f"Its shard {show(path)} does not have it.")
        return shard

    def _shard_at(self, path: str) -> Safetensors | None:
        if path not in self._shards and (entry := beside(self._found.folder, path)):
            self._shards[path] = Safetensors(self._found.files.enter_context(entry.open()))
        return self._shards.get(path)

    def _quantization(self, weight: StoredArray, key: str) -> Quantization | None:
        # A shard may be named by itself, and have its scales in the next.
        self._index = self._index or index_of_shard(self._found, key)
        file = self._file_with(key)
        keys = ChainMap(file.entries, self._index.shards if self._index else {})
        is_comfy = "_quantization_metadata" in file.metadata or f"{key.removesuffix('.weight')}.comfy_quant" in keys
        found = quantization_of(weight, key, keys, self._open_as_stored, is_comfy=is_comfy)
        if not (found or self._index) and is_one_of_several(self._found) and _lacks_its_scale(file, key):
            raise cannot_scale(weight, "Its scale seems to be in another shard, and there is no index beside this one")
        return found


def _lacks_its_scale(file: Safetensors, key: str) -> bool:
    """Whether others of its kind have one."""
    kind = "." + key.rpartition(".")[2]
    return any(scale in file.entries for other in file.keys if other.endswith(kind) for scale in scale_keys(other))


def _open(found: Found) -> Contents:
    stored = Safetensors(found.file, found.head)
    checkpoint = Checkpoint(found, own=stored)
    return Contents(stored.keys, checkpoint.open, verbatim=checkpoint.verbatim)


FORMAT = FileFormat(
    "safetensors",
    "model.safetensors/<tensor name>",
    _open,
    lambda head: head[4:9] == b"\0\0\0\0{",
    named_with(".safetensors"),
)
