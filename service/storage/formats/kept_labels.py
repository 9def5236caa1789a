"""How the safetensors files that we write keep a tensor's labels.

The metadata has them as JSON, and each vector of coordinates is a tensor of its own, so the header stays short.
Those tensors come first, each in a multiple of 8 bytes, so that the values after them are aligned.
"""

import sys
from collections.abc import Callable, Hashable
from functools import partial
from typing import Annotated, Literal

import numpy as np
from pydantic import BaseModel, Field, ValidationError

from service.core.calendars import FURTHEST, read_calendar
from service.core.coordinates import Coordinates, Unread
from service.core.dtypes import FLOAT64, INT64, UINT64, Array, DType, is_float, name_of, read_dtype
from service.core.errors import Refusal, show
from service.core.labels import TEXT, Axis, Labels, labels_from
from service.core.specs import MAX_RANK
from service.runtime.requester import requester
from service.storage.arrays import StoredArray
from service.storage.coordinates import most_bytes, unread
from service.storage.formats.format import parsing
from service.storage.stores.store import damaged

PREFIX = "opserve."  # of the tensors that hold coordinates
LABELS = f"{PREFIX}labels"  # in the metadata

_CODE_POINT = np.dtype(np.uint32)


class _Vector(BaseModel):
    tensor: str
    dtype: str
    units: str | None = None
    calendar: str | None = None


class _Axis(BaseModel):
    name: str | None = None
    coordinates: _Vector | None = None
    # Why its source's coordinates could not be read. Work that needs them is still refused for that.
    unread: tuple[Literal["unreadable_file", "exceeds_memory"], str] | None = None


class _Document(BaseModel):
    tensor: str
    axes: Annotated[list[_Axis], Field(max_length=MAX_RANK)] = []
    units: str | None = None
    calendar: str | None = None
    codebook: _Vector | None = None


def _wide(dtype: DType) -> DType:
    return FLOAT64 if is_float(dtype) else UINT64 if dtype == UINT64 else INT64


def to_keep(key: str, labels: Labels) -> tuple[str, dict[str, Array]]:
    """The JSON for the labels of the tensor `key`, and the tensors that it names."""
    tensors: dict[str, Array] = {}

    def vector(name: str, coordinates: Coordinates) -> _Vector:
        values = np.ascontiguousarray(coordinates.values)
        if coordinates.kind == "text":
            width = -(-values.itemsize // 8) * 2
            dtype = TEXT
            kept = values.astype(f"U{width}").view(_CODE_POINT).reshape(len(values), width)
        else:
            dtype, kept = name_of(values.dtype), values.astype(_wide(values.dtype), copy=False)
        tensors[PREFIX + name] = kept
        return _Vector(tensor=PREFIX + name, dtype=dtype, units=coordinates.units, calendar=coordinates.calendar)

    def axis(number: int, name: str | None, coordinates: Coordinates | None) -> _Axis:
        if isinstance(coordinates, Unread):
            code = "exceeds_memory" if coordinates.refusal.code == "exceeds_memory" else "unreadable_file"
            return _Axis.model_validate({"name": name, "unread": (code, coordinates.refusal.detail)})
        return _Axis(name=name, coordinates=None if coordinates is None else vector(f"axis{number}", coordinates))

    requester().reserve(4 * labels.nbytes)
    document = _Document(
        tensor=key,
        axes=[axis(number, each.name, each.coordinates) for number, each in enumerate(labels.axes)],
        units=labels.units,
        calendar=labels.calendar,
        codebook=None if labels.codebook is None else vector("codebook", labels.codebook),
    )
    return document.model_dump_json(exclude_none=True), tensors


class KeptLabels:
    """Those in one file. `open_tensor` opens another of its tensors, and `identity` is that of the file's version."""

    def __init__(self, text: object, name: str, open_tensor: Callable[[str], StoredArray], identity: Hashable) -> None:
        try:
            self._document = _Document.model_validate_json(str(text))
        except ValidationError:
            raise damaged(name, f"{LABELS} in its metadata does not describe labels") from None
        self._name, self._open, self._identity = name, open_tensor, identity
        self.key = self._document.tensor

    def give_to(self, array: StoredArray, *, transposed: bool) -> None:
        """No coordinates are read yet."""
        document = self._document
        axes = document.axes[::-1] if transposed else document.axes
        if len(axes) not in (0, len(array.spec.shape)) or (document.codebook and array.spec.dtype != INT64):
            raise damaged(self._name, f"its labels do not fit {array.spec}")
        array.labels = labels_from([Axis(each.name or None) for each in axes], document.units, document.calendar)
        array.find_labels = partial(self._labels, array, axes, self._whole)
        array.find_extents = partial(self._labels, array, axes, self._ends)

    def _labels(
        self, array: StoredArray, axes: list[_Axis], read: Callable[[_Vector, StoredArray], Coordinates]
    ) -> Labels:
        def along(axis: _Axis, size: int) -> Coordinates | None:
            if axis.unread:
                return Unread(size, Refusal(*axis.unread), (self._identity, axis.name))
            if not (axis.name and axis.coordinates):
                return None
            try:
                if (stored := self._open(axis.coordinates.tensor)).spec.shape[:1] != (size,):
                    raise damaged(self._name, f"it has {stored.spec} for {size} places")
                return read(axis.coordinates, stored)
            except Refusal as refusal:
                if refusal.code not in ("unreadable_file", "exceeds_memory"):
                    raise
                return unread(axis.name, size, refusal, (self._identity, axis.name))

        document = self._document
        found = [Axis(each.name or None, along(each, size)) for each, size in zip(axes, array.spec.shape, strict=False)]
        codebook = read(document.codebook, self._open(document.codebook.tensor)) if document.codebook else None
        return labels_from(found, document.units, document.calendar, codebook)

    def _whole(self, vector: _Vector, stored: StoredArray) -> Coordinates:
        def weighed() -> tuple[Coordinates, int]:
            with requester().holding(3 * stored.spec.nbytes):
                found = self._read(vector, stored, is_whole=True)
                hash(found)  # which is kept, so that the event loop does not have to work it out
            return found, found.nbytes

        if stored.spec.nbytes > most_bytes():
            raise Refusal("exceeds_memory", f"{show(vector.tensor)} of {show(self._name)} is too large for --memory.")
        return requester().remembered((self._identity, vector.tensor), weighed)

    def _ends(self, vector: _Vector, stored: StoredArray) -> Coordinates:
        return self._read(vector, stored, is_whole=False)

    def _read(self, vector: _Vector, stored: StoredArray, *, is_whole: bool) -> Coordinates:
        with parsing(self._name):
            dtype = None if vector.dtype == TEXT else read_dtype(vector.dtype)
            calendar = vector.calendar and read_calendar(vector.calendar)
        expected = (_CODE_POINT, 2) if dtype is None else (_wide(dtype), 1)
        shape = stored.spec.shape
        if (stored.spec.dtype, len(shape)) != expected or 0 in shape[1:] or (calendar and dtype != INT64):
            raise damaged(self._name, f"{show(vector.tensor)} is {stored.spec}, which holds no {show(vector.dtype)}")

        rows = range(0, shape[0], 1 if is_whole else max(shape[0] - 1, 1))
        values = stored.read((rows, *map(range, shape[1:]))) if rows else np.empty(shape, stored.spec.dtype)
        origin = self._name, vector.tensor  # not its identity, which a file just written does not yet have
        if dtype is None:
            if ((values > sys.maxunicode) | (values >> 11 == 0xD800 >> 11)).any():
                raise damaged(self._name, f"{show(vector.tensor)} is not Unicode")
            return Coordinates(
                np.ascontiguousarray(values).view(f"U{shape[1]}")[:, 0], units=vector.units, origin=origin
            )
        if calendar and ((values >= FURTHEST) | (values <= -FURTHEST)).any():
            raise damaged(self._name, f"{show(vector.tensor)} has a time over 100,000 years away")
        return Coordinates(
            values.astype(dtype, copy=False), calendar=calendar or None, units=vector.units, origin=origin
        )
