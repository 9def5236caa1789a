"""Results as bytes. A large tensor's data is a view of the result, never a copy."""

import base64
import json
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import msgpack

from service.core.dtypes import BFLOAT16, Array, is_float, name_of, raw_bytes
from service.core.errors import Refusal
from service.core.labels import UNLABELLED, Labels
from service.core.limits import check_values
from service.core.specs import Spec
from service.core.text import json_number
from service.engine.jobs import Job
from service.graph.expr import Expr
from service.graph.marks import UNMARKED, Marks
from service.storage.formats import npy
from service.wire.documents import Buffer
from service.wire.formats import Format
from service.wire.labels import bytes_to_list, label_fields, mark_fields, texts_of

JSON_BYTES_PER_VALUE = 26  # -2.2250738585072014e-308 and a comma
_JSON_PIECE = 2**12  # values: the encoder holds the GIL, and Python floats are large
_BASE64_PIECE = 3 * 2**16  # bytes
VIEW_FROM = 4096  # bytes from which data is sent as a view of the result
MAX_BIN = 2**32 - 1


def check_json_size(values: int, max_values: int, advice: str) -> None:
    check_values("The JSON reply would have", values, max_values, advice)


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
    spec: Spec
    labels: Labels


Output: TypeAlias = Array | StoredOutput


class _Described(NamedTuple):
    """An output that is more than an array of numbers."""

    fields: dict[str, Any]
    data: Array | None = None  # numbers, which come after the fields


class Listed(NamedTuple):
    """The coordinates and the text in a reply, which are written one by one in any format."""

    values: int = 0
    nbytes: int = 0


def _base64(array: Array) -> Iterator[bytes]:
    data = raw_bytes(array)
    yield b'"'
    for start in range(0, len(data), _BASE64_PIECE):
        yield base64.b64encode(data[start : start + _BASE64_PIECE])
    yield b'"'


def _json_value(value: Any) -> Iterator[bytes]:
    """With long lists in pieces."""
    if isinstance(value, dict):
        yield b"{"
        yield from _json_fields(value)
        yield b"}"
    elif isinstance(value, list):
        yield b"["
        for start in range(0, len(value), _JSON_PIECE):
            yield b"," * bool(start) + write_document(value[start : start + _JSON_PIECE], Format.JSON)[1:-1]
        yield b"]"
    else:
        yield write_document(value, Format.JSON)


def _json_fields(fields: dict[str, Any]) -> Iterator[bytes]:
    for index, (name, value) in enumerate(fields.items()):
        yield b"," * bool(index) + json.dumps(name).encode() + b":"
        yield from _json_value(value)


def _json_tensor(
    output: Array | _Described, write_data: Callable[[Array], Iterator[bytes]] = json_list
) -> Iterator[Buffer]:
    if isinstance(output, _Described):
        yield b"{"
        yield from _json_fields(output.fields)
        if output.data is not None:
            yield b',"data":'
            yield from write_data(output.data)
    else:
        yield f'{{"dtype":"{name_of(output.dtype)}","shape":[{",".join(map(str, output.shape))}],"data":'.encode()
        yield from write_data(output)
    yield b"}"


def _msgpack_tensor(output: Array | _Described, numpy_layout: bool) -> list[Buffer]:
    """Only a plain array can be in msgpack-numpy's layout, whose reader would drop any other fields."""
    described, array = output if isinstance(output, _Described) else ({}, output)
    if array is None:
        return [write_document(described, Format.MSGPACK)]
    data = array.tobytes() if array.nbytes < VIEW_FROM else b""
    fields: dict[Any, Any] = {"dtype": name_of(array.dtype), "shape": array.shape, **described, "data": data}
    if numpy_layout and not described:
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
    with_labels: bool = False
    protocol: Callable[[Any, Sequence[Labels]], list[Buffer]] | None = None  # that writes it, if it is not ours
    with_marks: bool = False  # for a caller who cannot see the steps, and so cannot work them out

    def check(self, job: Job) -> None:
        if self.format.is_export and (any(self.stored) or not job.outputs):
            detail = f"A reply in {self.format.value} has no place for a stored output, and needs one that is sent."
            raise Refusal("not_acceptable", f"{detail} Send Accept: {Format.JSON.value}.")
        if self.format is not Format.NPY:
            return
        if any(self.stored):
            raise Refusal("not_acceptable", f"A stored output is no .npy file. Send Accept: {Format.JSON.value}.")
        if len(job.outputs) != 1:
            fault = f"holds one tensor, but there are {len(job.outputs)}"
        elif job.outputs[0].dtype == BFLOAT16:
            fault = "has no code for bfloat16"
        elif (codebook := job.labels[0].codebook) is not None:
            fault = f"holds numbers, but this result is {codebook.kind}"
        elif self.with_labels:
            fault = "has no place for labels"
        else:
            return
        raise Refusal("not_acceptable", f"A .npy file {fault}. Send Accept: {Format.MSGPACK.value}.")

    def listed(self, job: Job) -> Listed:
        """It refuses coordinates that are asked for and cannot be read."""
        lists = [
            (labels.codebook, node.spec.size)
            for node, labels in zip(job.outputs, job.labels, strict=True)
            if labels.codebook is not None
        ]
        if self.with_labels:
            every = [*job.labels, *(job.stored_labels[name] for name in self.stored if name)]
            along = [axis.coordinates for labels in every for axis in labels.axes]
            lists += [(coordinates, len(coordinates)) for coordinates in along if coordinates is not None]
        return Listed(sum([count for _, count in lists]), sum([bytes_to_list(*each) for each in lists]))

    def write(
        self, outputs: Sequence[Output], labels: Sequence[Labels] = (), nodes: Sequence[Expr] = ()
    ) -> list[Buffer]:
        """`labels` and `nodes` are those of the outputs that are arrays."""
        if self.protocol:
            return self.protocol(outputs, labels)
        if self.format is Format.NPY:
            array = outputs[0]
            assert not isinstance(array, StoredOutput)
            return [npy.write_header(Spec(array.dtype, array.shape)), raw_bytes(array)]
        described = self._described(outputs, labels, nodes)
        return list(self._json(described, json_list)) if self.format is Format.JSON else self._msgpack(described)

    def in_base64(
        self, outputs: Sequence[Output], labels: Sequence[Labels], nodes: Sequence[Expr] = ()
    ) -> Iterator[Buffer]:
        """JSON on one line. The labels are listed now, and the rest is made as it is taken."""
        return self._json(self._described(outputs, labels, nodes), _base64)

    def _described(
        self, outputs: Sequence[Output], labels: Sequence[Labels], nodes: Sequence[Expr]
    ) -> list[Array | _Described]:
        rest = iter(labels)
        marks = (node.marks for node in nodes if self.with_marks)
        return [
            self._stored(output)
            if isinstance(output, StoredOutput)
            else self._sent(output, next(rest, UNLABELLED), next(marks, UNMARKED))
            for output in outputs
        ]

    def _stored(self, output: StoredOutput) -> _Described:
        return _Described({"ref": output.ref} | self.describe(output.spec, output.labels))

    def _sent(self, array: Array, labels: Labels, marks: Marks) -> Array | _Described:
        if labels.codebook is None and not self.with_labels:
            return array
        fields = self.describe(Spec(array.dtype, array.shape), labels)
        if labels.codebook is None:
            return _Described(fields | mark_fields(marks), array)
        return _Described(fields | {"data": texts_of(array, labels.codebook)})

    def describe(self, spec: Spec, labels: Labels) -> dict[str, Any]:
        """All of an output but its values."""
        fields = {"dtype": labels.dtype_name(spec.dtype), "shape": spec.shape}
        return fields | label_fields(labels, len(spec.shape)) if self.with_labels else fields

    def _json(
        self, arrays: Sequence[Array | _Described], write_data: Callable[[Array], Iterator[bytes]]
    ) -> Iterator[Buffer]:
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

    def _msgpack(self, arrays: Sequence[Array | _Described]) -> list[Buffer]:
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
    if format not in (Format.JSON, Format.MSGPACK):
        raise Refusal("not_acceptable", f"This reply is no tensor. Send Accept: {Format.JSON.value}.")
    return json.dumps(document, separators=(",", ":")).encode() if format is Format.JSON else msgpack.packb(document)
