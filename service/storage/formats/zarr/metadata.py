"""The metadata of a Zarr array, as people's programs write it. That is looser than the zarr package allows."""

import json
import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from pydantic import BaseModel, BeforeValidator, Field, ValidationError

from service.core.dtypes import BFLOAT16, DTYPES, INT64, DType, Shape, is_float, name_of, native
from service.core.errors import either, shorten, show
from service.core.specs import Spec, check_shape
from service.storage.codecs import CODECS, Codec
from service.storage.formats.format import foreign_dtype, parsing
from service.storage.stores.store import damaged, unreadable

INDEX_ENTRY_BYTES = 16
MAX_INDEX_BYTES = 2**24
MOST_CODECS = 16

_Sizes = tuple[Annotated[int, Field(ge=0)], ...]
_BY_NAME = {name_of(dtype): dtype for dtype in DTYPES}
_NOT_A_TIME = -(2**63)
_NUMCODECS_WIDTH = 4  # of a shuffle that names none. In version 3, that is the width of an element.


class Shards(NamedTuple):
    """How chunks are packed into files."""

    grid: Shape  # of the chunks in one
    index_first: bool
    index_codecs: tuple[Codec, ...]

    @property
    def index_bytes(self) -> int:
        return INDEX_ENTRY_BYTES * math.prod(self.grid)


class ChunkEncoding(NamedTuple):
    """How a chunk became bytes, if we can undo that."""

    axes: Shape  # in the order in which they are stored, outermost first
    big_endian: bool
    codecs: tuple[Codec, ...]


class Rare(NamedTuple):
    """The same, if that takes the zarr package."""

    metadata: str  # of an array that is one such chunk
    codecs: str  # their names


class Metadata(NamedTuple):
    """What both versions come down to."""

    spec: Spec
    stored_dtype: str | None
    chunk: Shape
    fill: Any  # None if it has none
    key_prefix: str
    separator: str
    encoding: ChunkEncoding | Rare
    shards: Shards | None
    attributes: dict[str, Any]
    dimension_names: tuple[str | None, ...]
    marks_missing_by_fill: bool = False

    def key_of(self, place: Iterable[int]) -> str:
        """The name of the chunk or shard at this place in the grid."""
        return self.separator.join([*filter(None, [self.key_prefix]), *map(str, place)]) or "0"


class _Named(BaseModel):
    name: str
    configuration: dict[str, Any] = {}


_Extension = Annotated[_Named, BeforeValidator(lambda value: {"name": value} if isinstance(value, str) else value)]


class _Version2(BaseModel):
    zarr_format: Literal[2]
    shape: _Sizes
    chunks: _Sizes
    dtype: Any
    compressor: dict[str, Any] | None = None
    filters: list[dict[str, Any]] | None = Field(None, max_length=MOST_CODECS)
    fill_value: Any = None
    order: Literal["C", "F"] = "C"
    dimension_separator: Literal[".", "/"] | None = None


class _Grid(BaseModel):
    chunk_shape: _Sizes


class _Sharding(_Grid):
    codecs: list[_Extension] = Field(max_length=MOST_CODECS)
    index_codecs: list[_Extension] = Field(max_length=MOST_CODECS)
    index_location: Literal["start", "end"] = "end"


class _Keys(BaseModel):
    separator: Literal[".", "/"] | None = None


class _Version3(BaseModel, extra="allow"):
    zarr_format: Literal[3]
    node_type: Literal["array"]
    shape: _Sizes
    data_type: _Extension
    chunk_grid: _Extension
    chunk_key_encoding: _Extension
    fill_value: Any
    codecs: list[_Extension] = Field(min_length=1, max_length=MOST_CODECS)
    attributes: dict[str, Any] | None = None
    dimension_names: tuple[str | None, ...] | None = None
    storage_transformers: list[_Extension] | None = None


@contextmanager
def _checking(name: str) -> Iterator[None]:
    try:
        with parsing(name):
            yield
    except ValidationError as invalid:
        field = shorten(".".join(map(str, invalid.errors()[0]["loc"])))
        raise damaged(name, f"its metadata has no sound {field}") from None


def _chunk_for(name: str, shape: Shape, chunk: Shape) -> Shape:
    """Some programs give an empty axis chunks of no length."""
    if len(chunk) != len(shape) or (0 in chunk and 0 not in shape):
        raise damaged(name, f"chunks of {shorten(str(list(chunk)))} cannot make its shape")
    return check_shape(tuple(max(side, 1) for side in chunk))


def _fill(name: str, value: Any, dtype: DType) -> Any:
    with suppress(ValueError, TypeError, OverflowError), np.errstate(over="ignore"):
        if value is None:
            return None
        if value == "NaT":
            return dtype.type(_NOT_A_TIME)
        if is_float(dtype) and isinstance(value, str) and value.startswith("0x"):
            return np.array(int(value, 16), f"u{dtype.itemsize}").view(dtype)[()]
        if is_float(dtype):
            return dtype.type(float(value))
        if isinstance(value, str) or value == int(value):
            return dtype.type(int(value))
    raise damaged(name, f"its fill_value, {show(value)}, is no {name_of(dtype)}")


def _codec(name: object, configuration: dict[str, Any], usual_width: int) -> Codec | None:
    codec = CODECS.get(str(name).removeprefix("numcodecs."))
    if not codec or configuration.get("id", codec.name) != codec.name:
        return None
    if codec.name == "shuffle":
        width = usual_width if configuration.get("elementsize") is None else configuration["elementsize"]
        return codec._replace(width=max(width, 1)) if isinstance(width, int) and width <= 64 else None
    return codec if configuration.get("location") in (None, "end") else None


def _rare(name: str, document: dict[str, Any], names: list[object]) -> Rare:
    if "pickle" in (text := json.dumps(document)).lower():
        raise unreadable(name, "It uses the pickle codec, and nothing is ever unpickled.")
    unknown = [each for each in names if str(each).removeprefix("numcodecs.") not in (*CODECS, "bytes", "transpose")]
    return Rare(text, f"the codec {either(map(show, unknown or names))}")


def _dtype_of_version_2(name: str, code: object) -> DType:
    if code == "bfloat16":
        return BFLOAT16
    with suppress(TypeError, ValueError, SyntaxError):
        if isinstance(code, str) and code[:1] in ("<", ">", "|") and code[1:2] in "biufcSUOVMm" and "," not in code:
            dtype = np.dtype(code)
            if dtype.kind in "Mm" or native(dtype) in DTYPES:
                return dtype
            code = {"S": "text", "U": "text", "O": "text or objects"}.get(dtype.kind, dtype.name)
    raise foreign_dtype(name, "records" if isinstance(code, list) else code)


def _names(given: object, shape: Shape) -> tuple[str | None, ...]:
    if not (isinstance(given, list | tuple) and len(given) == len(shape)):
        return ()
    return tuple(each if isinstance(each, str) else None for each in given)


def from_version_2(name: str, document: dict[str, Any], attributes: dict[str, Any]) -> Metadata:
    with _checking(name):
        given = _Version2.model_validate(document)
        stored = _dtype_of_version_2(name, given.dtype)
        is_time, shape = stored.kind in "Mm", check_shape(given.shape)
        dtype = INT64 if is_time else np.dtype(stored.name)
        chunk = _chunk_for(name, shape, given.chunks)
    steps = [*(given.filters or ()), *([given.compressor] if given.compressor else ())]
    codecs = [_codec(step.get("id"), step, _NUMCODECS_WIDTH) for step in steps]
    encoding: ChunkEncoding | Rare
    if all(codecs):
        axes = tuple(range(len(shape)))[:: -1 if given.order == "F" else 1]
        encoding = ChunkEncoding(axes, not stored.isnative, tuple(filter(None, codecs)))
    else:
        code = "<u2" if stored == BFLOAT16 else stored.str
        one = {"zarr_format": 2, "shape": chunk, "chunks": chunk, "dtype": code, "order": given.order}
        filters = steps[: len(given.filters or ())] or None
        one |= {"fill_value": None, "filters": filters, "compressor": steps[-1] if given.compressor else None}
        encoding = _rare(name, one, [step.get("id") for step in steps])
    return Metadata(
        Spec(dtype, shape),
        stored.name if is_time else None,
        chunk,
        _fill(name, given.fill_value, dtype),
        "",
        given.dimension_separator or ".",
        encoding,
        None,
        attributes,
        _names(attributes.get("_ARRAY_DIMENSIONS"), shape),
        marks_missing_by_fill="_ARRAY_DIMENSIONS" in attributes,
    )


def _encoding(steps: list[_Named], dtype: DType, rank: int) -> ChunkEncoding | None:
    axes, rest = tuple(range(rank)), list(steps)
    while rest and rest[0].name == "transpose":
        order = rest.pop(0).configuration.get("order")
        if not (isinstance(order, list) and all(type(axis) is int for axis in order) and sorted(order) == sorted(axes)):
            return None
        axes = tuple(axes[axis] for axis in order)
    if not rest or rest[0].name != "bytes":
        return None
    if (endian := rest[0].configuration.get("endian")) not in (None, "little", "big"):
        return None
    codecs = [_codec(step.name, step.configuration, dtype.itemsize) for step in rest[1:]]
    return ChunkEncoding(axes, endian == "big", tuple(filter(None, codecs))) if all(codecs) else None


def _unpacked(name: str, chunk: Shape, steps: list[_Named]) -> tuple[Shape, list[_Named], Shards | None]:
    """The chunks inside a shard, and their codecs. An unusual shard is left whole, as one chunk."""
    if [step.name for step in steps] != ["sharding_indexed"]:
        return chunk, steps, None
    given = _Sharding.model_validate(steps[0].configuration)
    inner = _chunk_for(name, chunk, given.chunk_shape)
    if any(outer % side for outer, side in zip(chunk, inner, strict=True)):
        raise damaged(name, "its chunks do not divide its shards")
    index = _encoding(given.index_codecs, INT64, 0)
    if not index or index.big_endian or any(codec.copies for codec in index.codecs):
        return chunk, steps, None
    grid = tuple(outer // side for outer, side in zip(chunk, inner, strict=True))
    shards = Shards(grid, given.index_location == "start", index.codecs)
    if shards.index_bytes > MAX_INDEX_BYTES:
        most = MAX_INDEX_BYTES // INDEX_ENTRY_BYTES
        raise unreadable(name, f"Its shards have over {most} chunks, which is the limit.")
    return inner, given.codecs, shards


def _check_understood(name: str, given: _Version3) -> None:
    extras = (given.model_extra or {}).items()
    unknown = [key for key, value in extras if not (isinstance(value, dict) and value.get("must_understand") is False)]
    unknown += [each.name for each in given.storage_transformers or ()]
    unknown += {given.chunk_grid.name} - {"regular"} | {given.chunk_key_encoding.name} - {"default", "v2"}
    if unknown:
        raise unreadable(name, f"It uses {show(unknown[0])}, an extension of Zarr that is not supported.")


def _fill_of_one_chunk(fill: Any, dtype: DType, is_time: bool) -> Any:
    """The zarr package needs it for the gaps in a shard. It is given bfloat16 as uint16, and times as int64."""
    value = np.array((_NOT_A_TIME if is_time else 0) if fill is None else fill, dtype)
    if not is_float(dtype):
        return value.item()
    bits = value.view(f"u{dtype.itemsize}").item()
    return bits if dtype == BFLOAT16 else f"0x{bits:0{2 * dtype.itemsize}x}"


def from_version_3(name: str, document: dict[str, Any]) -> Metadata:
    with _checking(name):
        given = _Version3.model_validate(document)
        _check_understood(name, given)
        kind, shape = given.data_type, check_shape(given.shape)
        is_time = kind.name in ("numpy.datetime64", "numpy.timedelta64")
        if (dtype := INT64 if is_time else _BY_NAME.get(kind.name)) is None:
            raise foreign_dtype(name, kind.name)
        outer = _chunk_for(name, shape, _Grid.model_validate(given.chunk_grid.configuration).chunk_shape)
        chunk, steps, shards = _unpacked(name, outer, given.codecs)
        is_default = given.chunk_key_encoding.name == "default"
        separator = _Keys.model_validate(given.chunk_key_encoding.configuration).separator
    fill = _fill(name, given.fill_value, dtype)
    one = {
        "zarr_format": 3,
        "node_type": "array",
        "shape": chunk,
        "data_type": "uint16" if dtype == BFLOAT16 else name_of(dtype),
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": chunk}},
        "chunk_key_encoding": {"name": "v2"},
        "fill_value": _fill_of_one_chunk(fill, dtype, is_time),
        "codecs": [step.model_dump() for step in steps],
    }
    times, unit = kind.configuration.get("scale_factor", 1), kind.configuration.get("unit")
    return Metadata(
        Spec(dtype, shape),
        shorten(f"{kind.name.removeprefix('numpy.')}[{'' if times == 1 else times}{unit}]") if is_time else None,
        chunk,
        fill,
        "c" if is_default else "",
        separator or ("/" if is_default else "."),
        _encoding(steps, dtype, len(shape)) or _rare(name, one, [step.name for step in steps]),
        shards,
        given.attributes or {},
        _names(given.dimension_names, shape),
    )
