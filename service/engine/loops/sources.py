"""Where a tensor's values come from: memory, somewhere that is read by region, or a stream."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from service.core.dtypes import Array, Shape
from service.core.labels import UNLABELLED, Labels
from service.core.regions import Ranges, cut, is_inside, place_in, region_of
from service.core.specs import Spec
from service.engine.loops.layouts import ReadLayout, in_memory
from service.graph.marks import UNMARKED, Marks
from service.kernels.layout import is_fortran


class Source(ABC):
    """A tensor that is not an array, but gives any part of itself as one."""

    spec: Spec
    layout: ReadLayout
    shared = False  # whether other machines can read it too
    labels: Labels = UNLABELLED
    has_missing_values = False  # whether a NaN in it stands for a value that is missing, and not for a fault
    is_from_search = False  # whether a negative index in it stands for a search that found nothing

    @abstractmethod
    def read(self, ranges: Ranges) -> Array:
        """Safe to call from several threads at once."""

    def begin(self, ranges: Ranges) -> Callable[[], Array]:
        """Send for what a read needs, if that is far away. The function that it gives does the rest, once."""
        return partial(self.read, ranges)

    def reshape(self, shape: Shape) -> "Array | Source":
        """Asked only of a source whose layout is contiguous."""
        raise NotImplementedError


class Stream(ABC):
    """A tensor that arrives once, in storage order."""

    spec: Spec
    layout: ReadLayout
    labels: Labels = UNLABELLED
    has_missing_values = is_from_search = False

    @abstractmethod
    async def read(self, shape: Shape) -> "Array | Source":
        """The next elements. They are valid until the next call."""

    @abstractmethod
    async def finish(self) -> None:
        """Refuse if anything is left over."""


Tensor: TypeAlias = Array | Source | Stream


def swap_bytes(array: Array) -> Array:
    return array.view(f"u{array.itemsize}").byteswap().view(array.dtype)


@dataclass
class BigEndian(Source):
    """Bytes that are swapped a region at a time, so that no copy of the whole is made."""

    unswapped: Array

    def __post_init__(self) -> None:
        self.spec = spec_of(self.unswapped)
        self.layout = layout_of(self.unswapped)._replace(loaded=False)

    def read(self, ranges: Ranges) -> Array:
        return swap_bytes(read_part(self.unswapped, ranges))

    def reshape(self, shape: Shape) -> "BigEndian":
        return BigEndian(self.unswapped.reshape(shape))


@dataclass
class WithMissingValues(Source):
    """An inline tensor whose sender says that its NaNs are missing values."""

    values: Array | Source
    has_missing_values = True

    def __post_init__(self) -> None:
        self.spec = spec_of(self.values)
        self.layout = layout_of(self.values)._replace(loaded=False)

    def read(self, ranges: Ranges) -> Array:
        return read_part(self.values, ranges)

    def reshape(self, shape: Shape) -> Array | Source:
        return self.values.reshape(shape)


class WithLabels(Source):
    """An inline tensor whose sender says what its axes and values are called."""

    def __init__(self, values: Array | Source, labels: Labels, *, is_from_search: bool = False) -> None:
        self.values = values
        self.labels = labels
        self.spec = spec_of(values)
        self.layout = layout_of(values)._replace(loaded=False)
        self.has_missing_values = marks_of(values).has_missing_values
        self.is_from_search = is_from_search or marks_of(values).is_from_search or labels.codebook is not None

    def read(self, ranges: Ranges) -> Array:
        return read_part(self.values, ranges)

    def reshape(self, shape: Shape) -> Array | Source:
        return self.values.reshape(shape)


@dataclass
class Window(Source):
    """A tensor of which one part has been read already, for all the loops that want some of it."""

    whole: Any
    ranges: Ranges
    values: Array

    def read(self, ranges: Ranges) -> Array:
        if ranges == self.ranges:
            return self.values
        if is_inside(ranges, self.ranges):
            return cut(self.values, place_in(ranges, self.ranges))
        return read_part(self.whole, ranges)


class Begun(Source):
    """A tensor of which one part has been sent for already."""

    def __init__(self, whole: Source, ranges: Ranges) -> None:
        self._whole, self._waiting = whole, {ranges: whole.begin(ranges)}

    def read(self, ranges: Ranges) -> Array:
        finish = self._waiting.pop(ranges, None)
        return finish() if finish else self._whole.read(ranges)

    def reshape(self, shape: Shape) -> Array | Source:
        return self._whole.reshape(shape)


def spec_of(tensor: Tensor) -> Spec:
    return Spec(tensor.dtype, tensor.shape) if isinstance(tensor, np.ndarray) else tensor.spec


def marks_of(tensor: Tensor) -> Marks:
    return UNMARKED if isinstance(tensor, np.ndarray) else Marks(tensor.has_missing_values, tensor.is_from_search)


def labels_of(tensor: Tensor) -> Labels:
    return UNLABELLED if isinstance(tensor, np.ndarray) else tensor.labels


def layout_of(tensor: Tensor) -> ReadLayout:
    if not isinstance(tensor, np.ndarray):
        return tensor.layout
    return in_memory(tensor.ndim) if tensor.flags.c_contiguous else in_memory(tensor.ndim, is_fortran(tensor), False)


def read_part(tensor: Array | Source, ranges: Ranges) -> Array:
    return cut(tensor, region_of(ranges)) if isinstance(tensor, np.ndarray) else tensor.read(ranges)


def read_all(tensor: Array | Source) -> Array:
    if isinstance(tensor, np.ndarray):
        return tensor
    dtype, shape = tensor.spec
    return np.empty(shape, dtype) if 0 in shape else tensor.read(tuple(map(range, shape)))
