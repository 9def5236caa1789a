"""Results as bytes. A large tensor's data is a view of the result, never a copy."""

import base64
import json
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import msgpack

from service.core.dtypes import BFLOAT16, Array, Shape, is_float, name_of, raw_bytes
from service.core.errors import Refusal
from service.core.limits import check_values
from service.core.specs import Spec
from service.graph.expr import Expr
from service.storage.formats import npy
from service.wire.documents import Buffer
from service.wire.formats import Format

JSON_BYTES_PER_VALUE = 26  # -2.2250738585072014e-308 and a comma
_JSON_PIECE = 2**12  # values: the encoder holds the GIL, and Python floats are large
_BASE64_PIECE = 3 * 2**16  # bytes
VIEW_FROM = 4096  # bytes from which data is sent as a view of the result
MAX_BIN = 2**32 - 1


def check_json_size(values: int, max_values: int, advice: str) -> None:
    check_values("The JSON reply would have", values, max_values, advice)


def json_number(value: float) -> float | str:
    return value if math.isfinite(value) else json.dumps(value)


def json_list(array: Array) -> Iterator[bytes]:
    """A flat list in strict JSON. A float is written as its exact float64 value, which any reader gets right."""
    flat = array.reshape(-1)
    yield b"["
    for start in range(0, flat.size, _JSON_PIECE):
        piece = flat[start : start + _JSON_PIECE]
        values = piece.tolist()
        if is_float(piece.dtype) and not all(map(math.isfinite, values)):
            values = list(map(json_number, values))
        yield b"," * bool(start) + json.dumps(values, separators=(",", ":"))[1:-1].encode()
    yield b"]"


class StoredOutput(NamedTuple):
    """What stands in a reply for an output that was stored."""

    ref: str
    dtype: str
    shape: Shape


Output: TypeAlias = Array | StoredOutput


def _base64(array: Array) -> Iterator[bytes]:
    data = raw_bytes(array)
    yield b'"'
    for start in range(0, len(data), _BASE64_PIECE):
        yield base64.b64encode(data[start : start + _BASE64_PIECE])
    yield b'"'


def _json_tensor(array: Output, write_data: Callable[[Array], Iterator[bytes]] = json_list) -> Iterator[Buffer]:
    if isinstance(array, StoredOutput):
        yield write_document(array._asdict(), Format.JSON)
        return
    yield f'{{"dtype":"{name_of(array.dtype)}","shape":[{",".join(map(str, array.shape))}],"data":'.encode()
    yield from write_data(array)
    yield b"}"


def _msgpack_tensor(array: Output, numpy_layout: bool) -> list[Buffer]:
    if isinstance(array, StoredOutput):
        return [write_document(array._asdict(), Format.MSGPACK)]
    data = array.tobytes() if array.nbytes < VIEW_FROM else b""
    fields: dict[Any, Any] = {"dtype": name_of(array.dtype), "shape": array.shape, "data": data}
    if numpy_layout:
        code = name_of(BFLOAT16) if array.dtype == BFLOAT16 else array.dtype.str
        shape = {b"kind": b"", b"shape": array.shape} if array.ndim else {}
        fields = {b"nd": array.ndim > 0, b"type": code, **shape, b"data": data}
    packed = msgpack.Packer(buf_size=256).pack(fields)
    if array.nbytes < VIEW_FROM:
        return [packed]
    if array.nbytes > MAX_BIN:
        raise Refusal("output_too_large", f"A msgpack bin holds under 4 GiB. Send Accept: {Format.NPY.value}.")
    return [packed[:-2] + b"\xc6" + array.nbytes.to_bytes(4), raw_bytes(array)]  # the empty bin gives way to a bin 32


class Encoding(NamedTuple):
    """How a reply is to be written. Outputs are a list, a map if they have `names`, or one `bare` tensor."""

    format: Format
    numpy_layout: bool = False
    names: Sequence[str] | None = None
    bare: bool = False
    stored: Sequence[str | None] = ()  # for each output, the upload that it goes to, if any do

    def check(self, outputs: Sequence[Expr]) -> None:
        if self.format is Format.NPY and any(self.stored):
            raise Refusal("not_acceptable", f"A stored output is no .npy file. Send Accept: {Format.JSON.value}.")
        if self.format is Format.NPY and (len(outputs) != 1 or outputs[0].dtype == BFLOAT16):
            fault = (
                "has no code for bfloat16" if len(outputs) == 1 else f"holds one tensor, but there are {len(outputs)}"
            )
            raise Refusal("not_acceptable", f"A .npy file {fault}. Send Accept: {Format.MSGPACK.value}.")

    def write(self, arrays: Sequence[Output]) -> list[Buffer]:
        if self.format is Format.NPY:
            array = arrays[0]
            assert not isinstance(array, StoredOutput)
            return [npy.write_header(Spec(array.dtype, array.shape)), raw_bytes(array)]
        return list(self._json(arrays, json_list)) if self.format is Format.JSON else self._msgpack(arrays)

    def in_base64(self, arrays: Sequence[Output]) -> Iterator[Buffer]:
        """JSON on one line, made as it is taken."""
        return self._json(arrays, _base64)

    def _json(self, arrays: Sequence[Output], write_data: Callable[[Array], Iterator[bytes]]) -> Iterator[Buffer]:
        if self.bare:
            yield from _json_tensor(arrays[0])
            return
        opening, closing = (b"[", b"]") if self.names is None else (b"{", b"}")
        yield b'{"outputs":' + opening
        for index, array in enumerate(arrays):
            key = "" if self.names is None else json.dumps(self.names[index]) + ":"
            yield b"," * bool(index) + key.encode()
            yield from _json_tensor(array, write_data)
        yield closing + b"}"

    def _msgpack(self, arrays: Sequence[Output]) -> list[Buffer]:
        if self.bare:
            return _msgpack_tensor(arrays[0], self.numpy_layout)
        packer = msgpack.Packer(buf_size=256)
        count = packer.pack_array_header if self.names is None else packer.pack_map_header
        pieces: list[Buffer] = [b"\x81\xa7outputs" + count(len(arrays))]
        for index, array in enumerate(arrays):
            if self.names is not None:
                pieces.append(packer.pack(self.names[index]))
            pieces += _msgpack_tensor(array, self.numpy_layout)
        return pieces


def write_document(document: Any, format: Format) -> bytes:
    if format is Format.NPY:
        raise Refusal("not_acceptable", f"This reply is no tensor. Send Accept: {Format.JSON.value}.")
    return json.dumps(document, separators=(",", ":")).encode() if format is Format.JSON else msgpack.packb(document)
