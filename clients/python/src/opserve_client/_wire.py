"""Python values as bodies and queries, and replies as arrays. No large input is ever copied whole."""

import base64
import json
import math
import operator
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeAlias, cast
from urllib.parse import quote

import msgpack
import numpy as np
from numpy.typing import ArrayLike

from ._arrays import as_array, unmasked
from ._values import Answer, Array, Blocks, File, Labelled, Labels, Operand, Ref, Slice, WantsLabels
from ._xarray import data_array, is_data_array, labels_of

MSGPACK = "application/vnd.msgpack"
BLOCK_BYTES = 2**20

Source: TypeAlias = ArrayLike | Blocks | Labelled | os.PathLike[str]
_Part: TypeAlias = bytes | Array | Blocks | Path


class Body:
    """Bytes, arrays and files, read a block at a time. A retry reads them again."""

    def __init__(self, parts: Iterable[_Part], media_type: str = "application/octet-stream") -> None:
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
            elif isinstance(part, Blocks):
                yield from _bytes_of(part)
            elif part.nbytes <= BLOCK_BYTES:
                yield part.tobytes("A")
            else:
                runs = np.nditer(
                    part, ["external_loop", "buffered"], order="A", buffersize=BLOCK_BYTES // part.itemsize
                )
                yield from (np.asarray(run).tobytes() for run in runs)


def _size(part: _Part) -> int:
    if isinstance(part, Blocks):
        return math.prod(map(int, part.shape)) * np.dtype(part.dtype).itemsize
    return len(part) if isinstance(part, bytes) else part.stat().st_size if isinstance(part, Path) else part.nbytes


def _bytes_of(blocks: Blocks) -> Iterator[bytes]:
    """The last bytes wait until the count is known to be right, so that the server accepts no wrong tensor."""
    left = _size(blocks)
    last = b""
    for block in map(as_array, blocks.read()):
        if block.dtype != blocks.dtype:
            raise TypeError(f"The blocks were to be {np.dtype(blocks.dtype)}, but one is {block.dtype}.")
        left -= block.nbytes
        if left < 0:
            break
        data = block.ravel(blocks.order).view(np.uint8)
        for start in range(0, len(data), BLOCK_BYTES):
            if last:
                yield last
            last = data[start : start + BLOCK_BYTES].tobytes()
    if left:
        raise ValueError(f"The blocks hold {'fewer' if left > 0 else 'more'} values than shape {list(blocks.shape)}.")
    yield last


def _layout(values: Array | Blocks) -> dict[str, Any]:
    """Arrays go as they lie in memory, which spares a transpose or a byte swap."""
    dtype = np.dtype(values.dtype)
    layout = {"dtype": dtype.name, "byteOrder": "big" if dtype.str[0] == ">" else "little"}
    if isinstance(values, Blocks):
        own = {"shape": values.shape, "order": values.order, "hasMissingValues": values.has_missing_values or None}
        return layout | given(own)
    order = "F" if values.flags.f_contiguous else "C"  # what NumPy means by order "A"
    return {**layout, "shape": values.shape, "order": order}


def _described(value: ArrayLike | Blocks) -> tuple[Array | Blocks, dict[str, Any]]:
    values = value if isinstance(value, Blocks) else as_array(value)
    has_gaps = is_data_array(value) and np.dtype(values.dtype).kind not in "biu"  # xarray's reductions skip NaNs
    return values, _layout(values) | ({"hasMissingValues": True} if has_gaps else {})


def is_labelled(value: object) -> bool:
    return isinstance(value, Labelled) or is_data_array(value)


def tensor(value: Operand) -> Any:
    if type(value) in (bool, float) or (type(value) is int and -(2**63) <= value < 2**64):
        return value  # a bare number, which follows the dtype of the tensors beside it
    if isinstance(value, Ref):
        return {"ref": value.name, "slice": slice_text(value.slice)}
    if isinstance(value, File):
        return given({"file": value.name, "slice": slice_text(value.slice), "decode": value.decode})
    labels = value.labels if isinstance(value, Labelled) else labels_of(value) if is_data_array(value) else {}
    values, layout = _described(value.values if isinstance(value, Labelled) else value)
    if _size(values) >= 2**32:
        mend = "Use stream or upload, with no labels." if labels else "Use stream or upload."
        raise ValueError(f"msgpack holds under 4 GiB, but this array has {_size(values)} bytes. {mend}")
    return layout | given(labels) | {"data": values}


def graph_input(value: Operand) -> Any:
    """Text and dates are bounds of selections."""
    return plain(value) if isinstance(value, str | np.datetime64) or hasattr(value, "isoformat") else tensor(value)


def function_input(value: Operand) -> Any:
    """A list takes its dtype from the function's signature, and a NumPy scalar may be a parameter."""
    return plain(value) if isinstance(value, list | tuple | np.generic) else graph_input(value)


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
    if isinstance(value, np.dtype | type):
        return np.dtype(value).name
    if isinstance(value, slice):
        if value.step is not None:
            raise TypeError("A range of coordinates has no step. Select the range, and then slice by position.")
        return given({"from": value.start, "to": value.stop})
    if hasattr(value, "isoformat"):  # a date of Python's, pandas's or cftime's
        return value.isoformat()
    return _plain_array(unmasked(value)) if hasattr(value, "__array__") else value


def _plain_array(array: Array) -> Any:
    """`tolist` would turn times and durations into counts of nanoseconds."""
    if array.dtype.kind == "m":
        raise TypeError("An argument cannot be a timedelta. Give a number, or a date.")
    items = (array.astype(str) if array.dtype.kind == "M" else array).tolist()
    return plain(items) if array.dtype == object else items


def document(value: Mapping[str, Any]) -> Body:
    packer = msgpack.Packer(autoreset=False, buf_size=1024)
    parts: list[_Part] = []

    def pack(item: object) -> None:
        if isinstance(item, np.ndarray | Blocks):
            parts.extend([packer.bytes() + b"\xc6" + _size(item).to_bytes(4), item])  # a bin 32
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


def bare(source: Source) -> tuple[Body, dict[str, Any]]:
    """One tensor's values as a whole body, and the query that describes them."""
    if isinstance(source, str | os.PathLike):
        return Body([Path(source)]), {}
    values, layout = _described(source.values if isinstance(source, Labelled) else source)
    return Body([values]), layout


def query(fields: Mapping[str, Any]) -> dict[str, str]:
    return {name: value if isinstance(value, str) else json.dumps(value) for name, value in given(fields).items()}


def segment(name: str) -> str:
    if name in ("", ".", "..") or "/" in name:  # each would lead to another route
        raise ValueError(f"{name!r} cannot be a name.")
    return quote(name)


def answer_of(
    output: Mapping[str, Any], labels: WantsLabels, inputs: Iterable[object] = (), name: str | None = None
) -> Answer:
    if not labels:
        return array_of(output)
    own = {key: output[key] for key in Labels.__annotations__ if output.get(key) is not None}
    found = Labelled(array_of(output), cast(Labels, own))
    return found if labels is Labelled else data_array(found, inputs, name)


def array_of(output: Mapping[str, Any]) -> Array:
    if output["dtype"] == "text":
        return np.array(output["data"], object).reshape(output["shape"])
    if output["dtype"] == "bfloat16":
        try:
            import ml_dtypes  # noqa: F401, PLC0415 - optional; it teaches NumPy the name
        except ImportError as error:
            raise ImportError("The result is bfloat16, which needs ml_dtypes: install the bfloat16 extra.") from error
    data = base64.b64decode(output["data"]) if isinstance(output["data"], str) else output["data"]
    stored = np.frombuffer(data, np.dtype(output["dtype"]).newbyteorder("<"))
    return stored.reshape(output["shape"]).astype(output["dtype"])  # a copy, so writable and aligned
