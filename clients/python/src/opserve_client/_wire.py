"""Python values as bodies and queries, and replies as arrays. No large input is ever copied whole."""

import base64
import json
import operator
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote

import msgpack
import numpy as np
from numpy.typing import ArrayLike

from opserve_client._arrays import as_array, unmasked
from opserve_client._values import Array, File, Operand, Ref, Slice

MSGPACK = "application/vnd.msgpack"
BLOCK_BYTES = 2**20


class Body:
    """Bytes, arrays and files, read a block at a time. A retry reads them again."""

    def __init__(self, parts: Iterable[bytes | Array | Path], media_type: str = "application/octet-stream") -> None:
        self._parts = list(parts)
        self.size = sum(map(_size, self._parts))
        self.headers = {"content-type": media_type, "content-length": str(self.size)}

    def __iter__(self) -> Iterator[bytes]:
        for part in self._parts:
            if isinstance(part, bytes):
                yield part
            elif isinstance(part, Path):
                with part.open("rb") as file:
                    while block := file.read(BLOCK_BYTES):
                        yield block
            elif part.nbytes <= BLOCK_BYTES:
                yield part.tobytes("A")
            else:
                runs = np.nditer(
                    part, ["external_loop", "buffered"], order="A", buffersize=BLOCK_BYTES // part.itemsize
                )
                yield from (np.asarray(run).tobytes() for run in runs)


def _size(part: bytes | Array | Path) -> int:
    return len(part) if isinstance(part, bytes) else part.stat().st_size if isinstance(part, Path) else part.nbytes


def _layout(array: Array) -> dict[str, Any]:
    """Arrays go as they lie in memory, which spares a transpose or a byte swap."""
    byte_order = "big" if array.dtype.str[0] == ">" else "little"
    order = "F" if array.flags.f_contiguous else "C"  # what NumPy means by order "A"
    return {"dtype": array.dtype.name, "shape": array.shape, "order": order, "byteOrder": byte_order}


def tensor(value: Operand) -> object:
    if type(value) in (bool, float) or (type(value) is int and -(2**63) <= value < 2**64):
        return value  # a bare number, which follows the dtype of the tensors beside it
    if isinstance(value, Ref):
        return {"ref": value.name, "slice": slice_text(value.slice)}
    if isinstance(value, File):
        return given({"file": value.name, "slice": slice_text(value.slice), "decode": value.decode})
    array = as_array(value)
    if array.nbytes >= 2**32:
        raise ValueError(f"msgpack holds under 4 GiB, but this array has {array.nbytes} bytes. Use stream or upload.")
    return _layout(array) | {"data": array}


def slice_text(index: Slice) -> str | None:
    def whole(item: Any) -> str:
        if isinstance(item, bool | np.bool_) or np.ndim(item):
            raise TypeError("A slice has no lists, arrays or masks. To pick by those, use the op gather or choose.")
        return str(operator.index(item))

    def axis(item: object) -> str:
        if isinstance(item, slice):
            return ":".join("" if bound is None else whole(bound) for bound in (item.start, item.stop, item.step))
        return "..." if item is ... else str(item) if item is None or isinstance(item, str) else whole(item)

    return None if index is None else ",".join(map(axis, index if isinstance(index, tuple) else [index]))


def given(fields: Mapping[str, Any]) -> dict[str, Any]:
    """The fields that are set. A None further in stays, since a condition that lost its value would compare with 0."""
    return {name: plain(value) for name, value in fields.items() if value is not None}


def plain(value: Any) -> Any:
    """An argument in the types that msgpack and JSON know."""
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return list(map(plain, value))
    if isinstance(value, np.ndarray | np.generic):
        return unmasked(value).tolist()
    return np.dtype(value).name if isinstance(value, np.dtype | type) else value


def document(value: Mapping[str, Any]) -> Body:
    packer = msgpack.Packer(autoreset=False, buf_size=1024)
    parts: list[bytes | Array] = []

    def pack(item: object) -> None:
        if isinstance(item, np.ndarray):
            parts.extend([packer.bytes() + b"\xc6" + item.nbytes.to_bytes(4), item])  # a bin 32
            packer.reset()
        elif isinstance(item, Mapping):
            packer.pack_map_header(len(item))
            for key, entry in item.items():
                packer.pack(key)
                pack(entry)
        elif isinstance(item, list):
            packer.pack_array_header(len(item))
            for entry in item:
                pack(entry)
        else:
            packer.pack(item)

    pack(value)
    return Body([*parts, packer.bytes()], MSGPACK)


def bare(source: ArrayLike | os.PathLike[str]) -> tuple[Body, dict[str, Any]]:
    """One tensor as a whole body, and the query that describes it."""
    if isinstance(source, str | os.PathLike):
        return Body([Path(source)]), {}
    array = as_array(source)
    return Body([array]), _layout(array)


def query(fields: Mapping[str, Any]) -> dict[str, str]:
    return {name: value if isinstance(value, str) else json.dumps(value) for name, value in given(fields).items()}


def segment(name: str) -> str:
    if name in ("", ".", "..") or "/" in name:  # each would lead to another route
        raise ValueError(f"{name!r} cannot be a name.")
    return quote(name)


def array_of(output: Mapping[str, Any]) -> Array:
    if output["dtype"] == "bfloat16":
        try:
            import ml_dtypes  # noqa: F401, PLC0415 - optional; it teaches NumPy the name
        except ImportError as error:
            raise ImportError("The result is bfloat16, which needs ml_dtypes: install the bfloat16 extra.") from error
    data = base64.b64decode(output["data"]) if isinstance(output["data"], str) else output["data"]
    stored = np.frombuffer(data, np.dtype(output["dtype"]).newbyteorder("<"))
    return stored.reshape(output["shape"]).astype(output["dtype"])  # a copy, so writable and aligned
