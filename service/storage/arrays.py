"""An array in a file, the same with its values converted, and a slice of either, as sources for the engine."""

import json
from abc import abstractmethod
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from service.core.coordinates import Coordinates
from service.core.dtypes import FLOAT32, Array, DType, Shape, name_of
from service.core.errors import Refusal
from service.core.labels import Labels
from service.core.regions import Ranges
from service.core.slices import read_slice
from service.core.specs import Spec
from service.core.views import View, everything
from service.engine.loops.sources import Source
from service.runtime.requester import requester

CONVERTED_AT_ONCE = 2**16  # elements, so that the steps of a conversion stay in the cache


class Quantization(NamedTuple):
    """The tensors that turn an 8-bit weight into the values that it stands for."""

    scale: "StoredArray"
    zero_point: "StoredArray | None"
    block: Shape  # of the elements that share one of each
    keys: tuple[str, ...]  # their names in the checkpoint


class StoredArray(Source):
    """What every format opens."""

    name: str
    shared = True
    attributes: Mapping[str, Any] | None = None  # if the format has any. Numbers may be arrays, with their dtype.
    e_tag: str | None = None  # of an upload
    stored_dtype: str | None = None  # if it is not one of ours
    held_bytes = 0  # that it keeps between reads
    implied_fill: Any = None  # the format's own `_FillValue` or `DefaultFill`, for when no attribute names one
    quantization: Quantization | Refusal | None = None  # or why its scale cannot be applied
    applied_unasked: tuple[str, ...] = ()  # the keys of a quantization that is applied although nobody set `decode`
    find_labels: Callable[[], Labels] | None = None  # with their coordinates, which `labels` lacks until they are read
    find_extents: Callable[[], Labels] | None = None  # the same with only the first and last, if those are quicker

    def __getstate__(self) -> dict[str, Any]:
        """A cluster's workers go by position, so a copy has no labels."""
        return {key: value for key, value in vars(self).items() if key not in ("labels", "find_labels", "find_extents")}

    @abstractmethod
    def begin(self, ranges: Ranges) -> Callable[[], Array]: ...

    def read(self, ranges: Ranges) -> Array:
        return self.begin(ranges)()

    def prepare(self) -> None:
        """Do what reads need and a description does not."""
        requester().reserve(self.held_bytes)

    def retain(self) -> None:
        """Later requests will read the same parts, so keep those in spare memory if that can be done."""

    def read_coordinates(self) -> None:
        """Into `labels`. It may read files, so it is for a thread."""
        if self.find_labels:
            self.labels, self.find_labels = self.find_labels(), None

    def describe(self) -> dict[str, Any]:
        labels = self.find_extents() if self.find_extents else self.labels
        dtype = labels.dtype_name(self.spec.dtype)
        found: dict[str, Any] = {"name": self.name, "dtype": dtype, "shape": list(self.spec.shape)}
        if self.stored_dtype:
            found["storedDtype"] = self.stored_dtype
        if self.has_missing_values:
            found["hasMissingValues"] = True
        if self.is_from_search and labels.codebook is None:
            found["isFromSearch"] = True
        found |= _described(labels)
        return found if self.attributes is None else found | {"attributes": as_json(self.attributes)}


def _described(labels: Labels) -> dict[str, Any]:
    read = {name: each for name, each, *_ in labels.axes if each is not None and each.is_read}
    found = {
        "dimensionNames": list(labels.names),
        "units": labels.units,
        "calendar": labels.any_calendar,
        "extents": {name: as_json(each.at(np.array([0, -1])).as_list()) for name, each in read.items() if len(each)},
        "coordinateTypes": {name: _type_of(each) for name, each in read.items() if each.kind == "numbers"},
    }
    return {key: value for key, value in found.items() if value}


def _type_of(coordinates: Coordinates) -> dict[str, str]:
    """What a list of numbers does not tell."""
    return {"dtype": name_of(coordinates.values.dtype)} | ({"units": coordinates.units} if coordinates.units else {})


class Composite(StoredArray):
    """An array in several files, each of which says for itself how it is decoded."""

    @abstractmethod
    def decoded(self, decode: bool | None) -> StoredArray: ...


def as_json(value: Any) -> Any:
    """With arrays as lists, and non-finite numbers as text."""
    return json.loads(json.dumps(value, default=lambda array: array.tolist()), parse_constant=str)


class Converted(StoredArray):
    """Another array's values, each put through a function as it is read. That takes a block, and where to write it."""

    def __init__(self, base: StoredArray, dtype: DType, convert: Callable[[Array, Array], Any]) -> None:
        self._base, self._convert = base, convert
        self.name, self.shared, self.labels = base.name, base.shared, base.labels
        self.spec, self.layout = Spec(dtype, base.spec.shape), base.layout._replace(contiguous=False)
        self.has_missing_values = base.has_missing_values
        self.is_from_search = base.is_from_search

    def prepare(self) -> None:
        self._base.prepare()

    def begin(self, ranges: Ranges) -> Callable[[], Array]:
        finish = self._base.begin(ranges)
        return lambda: self._converted(finish())

    def _converted(self, values: Array) -> Array:
        flat = values.reshape(-1)  # a new array of the reader's own, so it may be overwritten
        result = flat if flat.dtype == self.spec.dtype else np.empty(len(flat), self.spec.dtype)
        for start in range(0, len(flat), CONVERTED_AT_ONCE):
            self._convert(flat[start : start + CONVERTED_AT_ONCE], result[start : start + CONVERTED_AT_ONCE])
        return result.reshape(values.shape)


def _look_up(table: Array, block: Array, result: Array) -> None:
    table.take(block, out=result, mode="wrap")


def widened(codes: StoredArray, dtype: DType) -> StoredArray:
    """Bytes that are floats of this dtype, as float32, by a table of all 256."""
    with np.errstate(invalid="ignore"):
        table = np.arange(256, dtype=np.uint8).view(dtype).astype(FLOAT32)
    array = Converted(codes, FLOAT32, partial(_look_up, table))
    array.stored_dtype = dtype.name
    return array


class ViewedArray(StoredArray):
    """A slice or a transpose of another array."""

    def __init__(self, base: StoredArray, view: View) -> None:
        self.base, self._view, self.name, self.shared = base, view, base.name, base.shared
        self.spec, self.layout = Spec(base.spec.dtype, view.shape), base.layout.through(view)
        self.applied_unasked = base.applied_unasked
        self.has_missing_values = base.has_missing_values
        self.is_from_search = base.is_from_search

    def begin(self, ranges: Ranges) -> Callable[[], Array]:
        if self.layout is self.base.layout:  # it is all of the array
            return self.base.begin(ranges)
        finish = self.base.begin(self._view.image(ranges))
        return lambda: self._view.arrange(finish())

    def reshape(self, shape: Shape) -> Array | Source:
        return self.base.reshape(shape)  # a view is contiguous only if it is all of the array


def sliced(array: StoredArray, text: str | None) -> StoredArray:
    """The part that a reference asks for."""
    shape = array.spec.shape
    part = ViewedArray(array, read_slice(text, shape) if text else everything(shape))
    part.labels = array.labels.sliced(text, shape) if text else array.labels
    return part
