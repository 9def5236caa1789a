"""A tensor's map, in our layout and in msgpack-numpy's."""

import base64
import math
from itertools import chain
from typing import Annotated, Any, Literal, NamedTuple, TypeAlias

import numpy as np
from pydantic import Field, PlainValidator, SkipValidation

from service.core.dtypes import INT64, Array, DType, Shape, name_of, native, read_dtype
from service.core.errors import Refusal, at_field, show
from service.core.fields import NON_FINITE, Fields, Flag, Model, Text, documented_as, integer, one_of
from service.core.labels import TEXT, UNLABELLED
from service.core.specs import MAX_RANK, Spec, check_shape
from service.engine.loops.sources import Source, WithLabels, spec_of
from service.kernels.listed import from_numbers
from service.storage.flat import Header
from service.wire.formats import Format
from service.wire.labels import LabelFields, read_texts


class Reference(NamedTuple):
    """A tensor that is on the server already."""

    kind: str  # "ref" or "file"
    name: str
    slice: str | None
    decode: bool | None = None


Operand: TypeAlias = Array | Source | Reference


_Sizes = Annotated[list[Annotated[int, Field(ge=0, json_schema_extra={"format": "int64"})]], Field(max_length=MAX_RANK)]
Slice = Annotated[Text | None, Field(description="NumPy's basic slicing, such as 0:10,:,5.")]


def _shape(value: object) -> Shape:
    if not isinstance(value, list):
        raise Refusal("invalid_shape", f"shape must be a list of sizes such as [2, 3], but is {show(value)}.")
    return check_shape(tuple(map(integer, value)))


class FileBody(NamedTuple):
    """A body that has a header of its own, and the one thing that this cannot say."""

    has_missing_values: bool = False


class TensorLayout(Model):
    """How the bytes or numbers of a tensor are to be read."""

    dtype: SkipValidation[str | int] = Field(
        description="A name such as float32, a NumPy code such as <f4, or ND4J's name or code."
    )
    shape: Annotated[Shape | None, PlainValidator(_shape, json_schema_input_type=_Sizes)] = Field(
        None, description="The size of each axis; [] is a scalar. Absent: a list's own nesting, or a scalar."
    )
    order: Annotated[str, one_of("C", "F")] = Field("C", description="How raw bytes or a flat list are laid out.")
    byte_order: Annotated[str | None, one_of("little", "big")] = Field(
        None, description="Of raw bytes. Absent: little, unless dtype is a NumPy code that says otherwise."
    )
    has_missing_values: Flag = Field(False, description="Its NaNs are missing values, which reductions leave out.")

    def header(self) -> Header:
        try:
            dtype = read_dtype(self.dtype)
        except Refusal as refusal:
            raise refusal.within("dtype") from None
        big = not dtype.isnative
        if self.byte_order:
            mark = str(self.dtype).strip()[0]
            if mark == {"little": ">", "big": "<"}[self.byte_order]:
                detail = f"dtype {show(self.dtype)} contradicts byteOrder {self.byte_order}. Give one of them."
                raise Refusal("invalid_field", detail, "byteOrder")
            big = self.byte_order == "big"
        return Header(Spec(native(dtype), self.shape or ()), self.order == "F", big, self.has_missing_values)


class InlineTensor(TensorLayout):
    data: Annotated[Any, documented_as("Data")] = None


class LabelledTensor(LabelFields, InlineTensor):
    is_from_search: Flag = Field(False, description="A negative index in it stands for a search that found nothing.")


class UploadReference(Model):
    ref: Text
    slice: Slice = None


class FileReference(Model):
    file: Text
    slice: Slice = None
    decode: Flag | None = Field(
        None, description="Apply fill values, packing and scales. Absent: yes, but a value that is in doubt is refused."
    )


_NON_FINITE_ADVICE = 'Put "NaN", "Infinity" or "-Infinity" inside a list.'
_INFINITY_AS_BASE64 = len(base64.b64decode("Infinity"))  # for a tensor of this many bytes, the word is data
_FIELDS = Fields((*LabelledTensor.fields.names, *UploadReference.fields.names, *FileReference.fields.names))
_UNSET: tuple[object, ...] = (0, [], b"", {})  # what `is_unset` knows, and empty data and coordinates
_LABEL_FIELDS = frozenset(LabelledTensor.fields.names) - frozenset(InlineTensor.fields.names)
_NUMPY_FIELDS = Fields(("nd", "type", "kind", "shape", "data"))


def is_numpy_layout(raw: object) -> bool:
    return isinstance(raw, dict) and (b"nd" in raw or "nd" in raw)


def read_tensor(raw: object, format: Format) -> Operand:
    if not isinstance(raw, dict):
        hint = " In Rust, write structs with rmp_serde::to_vec_named." if format is Format.MSGPACK else ""
        detail = f"A tensor is a map with dtype, shape and data, but got {_kind(raw)}."
        raise Refusal("invalid_field", detail + hint * isinstance(raw, list))
    present = _from_numpy_layout(raw) if is_numpy_layout(raw) else _FIELDS.read(raw)
    if "ref" in present or "file" in present or "slice" in present:
        return _reference(present)
    if present.pop("decode", None):  # a typed client may send its unset false
        raise Refusal("invalid_field", "Only a file takes decode.", "decode")
    if present.get("dtype") == TEXT:
        return _of_text(LabelledTensor.check(present))
    if _LABEL_FIELDS.isdisjoint(present):
        return read_data(InlineTensor.check(present), format)
    tensor = LabelledTensor.check(present)
    values = read_data(tensor, format)
    labels = tensor.labels(spec_of(values).shape)
    is_plain = labels == UNLABELLED and not tensor.is_from_search
    return values if is_plain else WithLabels(values, labels, is_from_search=tensor.is_from_search)


def _of_text(tensor: LabelledTensor) -> Source:
    """Times or text, such as an earlier reply had. It is held as positions in a codebook."""
    calendar = tensor.times_calendar()
    with at_field("data"):
        listed, shape, order = _unnested([] if tensor.data is None else tensor.data, tensor.shape, tensor.order == "F")
    if not all(each is None or type(each) is str for each in listed):
        detail = "The dtype text takes a list of text, with null for none. For numbers, use a dtype such as float32."
        raise Refusal("invalid_dtype", detail, "dtype")
    with at_field("data"):
        _check_count(listed, shape)
        distinct = [each for each in dict.fromkeys(listed) if each is not None]
        codebook = read_texts(distinct, calendar)
    places = {None: -1} | {text: place for place, text in enumerate(distinct)}
    positions = np.array([places[each] for each in listed], INT64).reshape(shape, order=order)
    return WithLabels(positions, tensor.labels(shape)._replace(codebook=codebook))


def _kind(value: object) -> str:
    """As `show`, for a value that may be tensor data."""
    return "text" if isinstance(value, str) else "a number" if isinstance(value, int | float) else show(value)


def _from_numpy_layout(raw: object) -> dict[str, Any]:
    present = _NUMPY_FIELDS.read(raw)
    if present.get("kind") or not isinstance(present.get("type"), str):
        detail = "This msgpack-numpy array is not of a plain numeric type. Send bfloat16 as dtype, shape and data."
        raise Refusal("invalid_dtype", detail, "type")
    return {"dtype": present["type"], "shape": present.get("shape", []), "data": present.get("data")}


def _reference(present: dict[str, Any]) -> Reference:
    """A typed client has one struct for all three kinds of tensor, and may send the other kinds' fields unset."""
    given = [name for name, value in present.items() if name not in ("slice", "decode") and value not in _UNSET]
    if given == ["file"]:
        file = FileReference.check(present, extra="allow")
        return Reference("file", file.file, file.slice, file.decode)
    if given != ["ref"]:
        rule = "A tensor is inline, or a ref, or a file, and only those two take a slice."
        raise Refusal("invalid_field", f"{rule} This has {', '.join(present)}.")
    upload = UploadReference.check(present, extra="allow")
    if present.get("decode"):
        raise Refusal("invalid_field", "Only a file takes decode. An upload has no attributes.", "decode")
    return Reference("ref", upload.ref, upload.slice)


def read_data(tensor: InlineTensor, format: Format) -> Array | Source:
    header = tensor.header()
    data = tensor.data
    try:
        if data is None:  # Go writes an empty slice as nil
            if header.spec.size:
                raise Refusal("missing_field", "data is required: raw bytes, a number, or a list of numbers.")
            data = b""
        elif isinstance(data, str):
            if data in NON_FINITE and header.spec.nbytes != _INFINITY_AS_BASE64:
                raise Refusal("invalid_data", f"Text in data stands for raw bytes. {_NON_FINITE_ADVICE}")
            data = _from_base64(data, format)
        if isinstance(data, (bytes, memoryview)):
            if len(data) != header.spec.nbytes:
                shape = "" if tensor.shape is not None else " With no shape, raw bytes are a scalar."
                raise Refusal(
                    "invalid_data", f"{header.spec} takes {header.spec.nbytes} bytes, but data has {len(data)}.{shape}"
                )
            return header.view(data, header.spec.shape)
        return header.marked(_from_list(data, header.spec.dtype, tensor.shape, header.fortran))
    except Refusal as refusal:
        raise refusal.within("data") from None


def _from_base64(text: str, format: Format) -> bytes:
    if format is Format.MSGPACK:
        raise Refusal("invalid_data", "data is a msgpack str. Write raw bytes as bin, and numbers as numbers.")
    try:
        return base64.b64decode(text.encode("ascii").translate(None, b" \t\n\r"), validate=True)
    except ValueError:
        raise Refusal("invalid_data", f"Text in data must be padded, standard base64. {_NON_FINITE_ADVICE}") from None


def _from_list(data: object, dtype: DType, shape: Shape | None, fortran: bool) -> Array:
    if isinstance(data, dict):
        raise Refusal(
            "invalid_data",
            "data is a map. In JavaScript, send Array.from(typedArray), or a Uint8Array view of its bytes.",
        )
    values, shape, order = _unnested(data, shape, fortran)
    _check_count(values, shape, dtype)
    return from_numbers(values, dtype).reshape(shape, order=order)


def _unnested(data: object, shape: Shape | None, fortran: bool) -> tuple[list[Any], Shape, Literal["C", "F"]]:
    values, nesting = _flatten(data)
    if shape is None:
        shape = check_shape(nesting)
    elif len(nesting) > 1 and nesting != (shape if values else shape[: len(nesting)]):
        raise Refusal("invalid_data", f"data is nested as {list(nesting)}, but shape is {list(shape)}.")
    return values, shape, "F" if fortran and len(nesting) == 1 else "C"


def _check_count(values: list[Any], shape: Shape, dtype: DType | None = None) -> None:
    if len(values) != (size := math.prod(shape)):
        hint = ""
        if dtype is not None and len(values) == size * dtype.itemsize:
            hint = f" If these are {name_of(dtype)} bytes, write them as bin: in Rust, with serde_bytes."
        raise Refusal("invalid_data", f"Shape {list(shape)} has {size} elements, but data has {len(values)}.{hint}")


def _flatten(data: object) -> tuple[list[Any], Shape]:
    level: list[Any] = [data]
    nesting: list[int] = []
    while level and isinstance(level[0], list):
        size = len(level[0])
        if not all(isinstance(item, list) and len(item) == size for item in level):
            raise Refusal(
                "invalid_data", f"data is ragged: not every item at depth {len(nesting)} is a list of {size}."
            )
        nesting.append(size)
        if len(nesting) > MAX_RANK:
            raise Refusal("invalid_shape", f"data is nested more than {MAX_RANK} deep, which is the most axes allowed.")
        level = level[0] if len(level) == 1 else list(chain.from_iterable(level))
    return level, tuple(nesting)
