"""A tensor's dtype and shape, which is all that planning knows of it."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from service.core.dtypes import DType, Shape, name_of
from service.core.errors import Refusal, shorten

MAX_RANK = 32
# NumPy refuses a shape whose non-zero sizes multiply past its address range, even for an empty array.
MAX_EXTENT = 2**57


class Spec(NamedTuple):
    """A dtype and a shape."""

    dtype: DType
    shape: Shape

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def __str__(self) -> str:
        return f"{name_of(self.dtype)}{list(self.shape)}"


def check_shape(shape: Shape) -> Shape:
    if len(shape) > MAX_RANK:
        raise Refusal("invalid_shape", f"A tensor has at most {MAX_RANK} axes, but this has {len(shape)}.")
    if shape and min(shape) < 0:
        raise Refusal("invalid_shape", f"Shape {shorten(str(list(shape)))} has a negative size. Give each in full.")
    return check_extent(shape)


def check_extent(shape: Shape) -> Shape:
    """For a value on the way to a result, which may have an axis or two more than a tensor."""
    if math.prod(filter(None, shape)) > MAX_EXTENT:
        detail = f"Shape {shorten(str(list(shape)))} overflows: its non-zero sizes multiply to more than 2^57."
        raise Refusal("invalid_shape", detail)
    return shape


def padded(shape: Shape, rank: int) -> Shape:
    return (1,) * (rank - len(shape)) + shape


def collapsed(shape: Shape, axes: Shape) -> Shape:
    return tuple(1 if axis in axes else size for axis, size in enumerate(shape))


def broadcast_shape(shapes: Sequence[Shape]) -> Shape:
    rank = max(map(len, shapes))
    columns = [set(sizes) - {1} for sizes in zip(*(padded(shape, rank) for shape in shapes), strict=True)]
    if any(len(sizes) > 1 for sizes in columns):
        listed = " and ".join(str(list(shape)) for shape in shapes)
        detail = f"Shapes {listed} do not broadcast: from the last axis on, sizes must be equal or 1."
        raise Refusal("shape_mismatch", detail, "inputs")
    return check_extent(tuple(min(sizes, default=1) for sizes in columns))


def strides_of(shape: Shape) -> Shape:
    """In elements, and in C order."""
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
