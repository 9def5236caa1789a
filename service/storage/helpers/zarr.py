"""Rare codecs and text, through the zarr package. For a codec, the metadata is that of an array of a single chunk."""

import json
from typing import Any

import zarr
from zarr.core.buffer import cpu
from zarr.storage import MemoryStore

from service.storage.helpers.child import TaskError
from service.storage.helpers.text import check_fits, packed_text


def _array(metadata: str, chunks: dict[str, bytes]) -> "zarr.Array[Any]":
    is_v2 = json.loads(metadata)["zarr_format"] == 2
    files = {".zarray" if is_v2 else "zarr.json": metadata.encode(), **chunks}
    store = MemoryStore({name: cpu.Buffer.from_bytes(data) for name, data in files.items()}, read_only=True)
    return zarr.open_array(store, mode="r", zarr_format=2 if is_v2 else 3)


def check(metadata: str, codecs: str) -> None:
    """Whether its codecs are installed. Some of them are looked up only once they have a chunk."""
    try:
        array = _array(metadata, {})
        for codec in getattr(array.metadata, "codecs", ()):
            getattr(codec, "_codec", None)
    except Exception as error:
        cause = str(error)[:200].strip(".")
        raise TaskError(f"It uses {codecs}, which the zarr package here does not have or take ({cause}).") from None


def decode(metadata: str, chunk: bytes) -> bytes:
    """Little-endian, and in C order."""
    key = ".".join("0" * len(json.loads(metadata)["shape"])) or "0"
    values: Any = _array(metadata, {key: chunk})[...]
    return bytes(values.astype(values.dtype.newbyteorder("<")).tobytes())


def text(metadata: str, files: dict[str, bytes], most: int) -> dict[str, Any]:
    array = _array(metadata, files)
    check_fits(array.size * array.dtype.itemsize, most)
    return packed_text(array[...], most)
