"""Where a tensor's values come from: memory, somewhere that is read by region, or a stream."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from service.core.dtypes import Array, Shape
from service.core.regions import Region, cut
from service.core.specs import Spec
from service.kernels.layout import is_fortran


class ReadLayout(NamedTuple):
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
    layout: ReadLayout
    shared = False  # whether other machines can read it too

    @abstractmethod
    def read(self, region: Region) -> Array:
        """Safe to call from several threads at once."""


class Stream(ABC):
    spec: Spec
    layout: ReadLayout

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
        self.layout = ReadLayout(is_fortran(self.unswapped), loaded=False)

    def read(self, region: Region) -> Array:
        return swap_bytes(cut(self.unswapped, region))


_C_ORDER, _F_ORDER = ReadLayout(), ReadLayout(fortran=True)


def spec_of(tensor: Tensor) -> Spec:
    return Spec(tensor.dtype, tensor.shape) if isinstance(tensor, np.ndarray) else tensor.spec


def layout_of(tensor: Tensor) -> ReadLayout:
    if isinstance(tensor, np.ndarray):
        return _F_ORDER if is_fortran(tensor) else _C_ORDER
    return tensor.layout


def read_region(tensor: Array | Source, region: Region) -> Array:
    """A region of the domain that the tensor is broadcast to. An axis of size 1 stays so."""
    shape = tensor.shape if isinstance(tensor, np.ndarray) else tensor.spec.shape
    own = region[len(region) - len(shape) :]
    if 1 in shape:
        own = tuple([slice(0, 1) if size == 1 else part for size, part in zip(shape, own, strict=True)])
    return cut(tensor, own) if isinstance(tensor, np.ndarray) else tensor.read(own)
