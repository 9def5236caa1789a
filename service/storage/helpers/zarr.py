"""Rare codecs, through the zarr package. Each task takes the metadata of an array that is a single chunk."""

import json
from typing import Any

import zarr
from zarr.core.buffer import cpu
from zarr.storage import MemoryStore

from service.storage.helpers.child import TaskError


def _array(metadata: str, chunk: bytes = b"") -> "zarr.Array[Any]":
    document = json.loads(metadata)
    is_v2 = document["zarr_format"] == 2
    key = ".".join("0" * len(document["shape"])) or "0"
    files = {".zarray" if is_v2 else "zarr.json": metadata.encode(), key: chunk}
    store = MemoryStore({name: cpu.Buffer.from_bytes(data) for name, data in files.items()}, read_only=True)
    return zarr.open_array(store, mode="r", zarr_format=2 if is_v2 else 3)


def check(metadata: str, codecs: str) -> None:
    """Whether its codecs are installed. Some of them are looked up only once they have a chunk."""
    try:
        array = _array(metadata)
        for codec in getattr(array.metadata, "codecs", ()):
            getattr(codec, "_codec", None)
    except Exception as error:
        cause = str(error)[:200].strip(".")
        raise TaskError(f"It uses {codecs}, which the zarr package here does not have or take ({cause}).") from None


def decode(metadata: str, chunk: bytes) -> bytes:
    """Little-endian, and in C order."""
    values: Any = _array(metadata, chunk)[...]
    return bytes(values.astype(values.dtype.newbyteorder("<")).tobytes())
