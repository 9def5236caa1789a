"""Where a tensor's values come from: memory, somewhere that is read by region, or a stream."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from service.ops.dtypes import Array, Shape
from service.ops.layout import is_fortran
from service.ops.plan import Spec

Region: TypeAlias = tuple[slice, ...]


def shape_of(region: Region) -> Shape:
    return tuple([part.stop - part.start for part in region])


def origin_of(region: Region) -> Shape:
    return tuple([part.start for part in region])


def all_of(shape: Shape) -> Region:
    return tuple([slice(0, size) for size in shape])


def moved(part: Region, whole: Region) -> Region:
    """A region that is given from another's origin, in the coordinates that the other is given in."""
    return tuple([slice(by.start + own.start, by.start + own.stop) for own, by in zip(part, whole, strict=True)])


def cut(array: Array, region: Region) -> Array:
    """A view, even of a scalar, which plain indexing would turn into a number."""
    return array[region] if region else array


class Grain(NamedTuple):
    """How a tensor is best cut up for reading."""

    fortran: bool = False
    loaded: bool = True  # whether it is an array already
    on_disk: bool = False
    sequential: bool = False  # whether it can be read only once, from first byte to last
    chunk: Shape | None = None  # the least that can be read, if more than an element
    phase: Shape | None = None  # how far into its chunk the first element lies
    chunk_bytes: int = 0  # what reading a chunk, or an element, really touches

    @property
    def is_flat_file(self) -> bool:
        return self.on_disk and self.chunk is None


class Source(ABC):
    spec: Spec
    grain: Grain
    shared = False  # whether other machines can read it too

    @abstractmethod
    def read(self, region: Region) -> Array:
        """Safe to call from several threads at once."""


class Stream(ABC):
    spec: Spec
    grain: Grain

    @abstractmethod
    async def read(self, shape: Shape) -> "Array | Source":
        """The next elements in storage order. They are valid until the next call."""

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
        self.grain = Grain(is_fortran(self.unswapped), loaded=False)

    def read(self, region: Region) -> Array:
        return swap_bytes(cut(self.unswapped, region))


_C_ORDER, _F_ORDER = Grain(), Grain(fortran=True)


def spec_of(tensor: Tensor) -> Spec:
    return Spec(tensor.dtype, tensor.shape) if isinstance(tensor, np.ndarray) else tensor.spec


def grain_of(tensor: Tensor) -> Grain:
    if isinstance(tensor, np.ndarray):
        return _F_ORDER if is_fortran(tensor) else _C_ORDER
    return tensor.grain


def read_region(tensor: Array | Source, region: Region) -> Array:
    """A region of the domain that the tensor is broadcast to. An axis of size 1 stays so."""
    shape = tensor.shape if isinstance(tensor, np.ndarray) else tensor.spec.shape
    own = region[len(region) - len(shape) :]
    if 1 in shape:
        own = tuple([slice(0, 1) if size == 1 else part for size, part in zip(shape, own, strict=True)])
    return cut(tensor, own) if isinstance(tensor, np.ndarray) else tensor.read(own)
