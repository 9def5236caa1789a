"""Rectangular parts of a tensor."""

import itertools
from collections.abc import Iterator
from typing import TypeAlias

import numpy as np

from service.core.dtypes import Array, Shape

Region: TypeAlias = tuple[slice, ...]
# As a region, but it may take every nth position. Each range ascends, and none is empty.
Ranges: TypeAlias = tuple[range, ...]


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


def ranges_of(region: Region) -> Ranges:
    return tuple([range(part.start, part.stop) for part in region])


def region_of(ranges: Ranges) -> Region:
    return tuple([slice(each.start, each[-1] + 1, each.step) for each in ranges])


def lengths(ranges: Ranges) -> Shape:
    return tuple(map(len, ranges))


def along(axis: int, part: slice) -> Region:
    """An index that cuts only this axis."""
    return (*[slice(None)] * axis, part)


def with_range(ranges: Ranges, axis: int, positions: range) -> Ranges:
    return (*ranges[:axis], positions, *ranges[axis + 1 :])


def place_in(ranges: Ranges, outer: Ranges) -> Region:
    """Where these positions lie in an array that holds the outer ones."""
    return tuple(
        [
            slice(around.index(each[0]), around.index(each[-1]) + 1, max(each.step // around.step, 1))
            for each, around in zip(ranges, outer, strict=True)
        ]
    )


def is_inside(ranges: Ranges, outer: Ranges) -> bool:
    pairs = zip(ranges, outer, strict=True)
    return all(all(position in around for position in (*each[:2], each[-1])) for each, around in pairs)


def innermost_first(rank: int, fortran: bool = False) -> Shape:
    """The axes of a tensor in C order or in Fortran's."""
    return tuple(range(rank)[:: 1 if fortran else -1])


def stretched(array: Array, shape: Shape) -> Array:
    return array if array.shape == shape else np.broadcast_to(array, shape)


def compact(array: Array) -> Array:
    """The reverse of `stretched`: size 1 along each axis that only repeats itself."""
    if 0 not in array.strides:
        return array
    return array[tuple([slice(None if stride else 1) for stride in array.strides])]


def slabs_of(positions: range, side: int, phase: int) -> Iterator[range]:
    """The positions, cut wherever one tile of this side and phase ends."""
    while positions:
        room = side - (positions[0] + phase) % side
        count = -(-room // positions.step)
        yield positions[:count]
        positions = positions[count:]


def in_parts(ranges: Ranges, grain: Shape) -> Iterator[Ranges]:
    """The ranges, cut along a grid."""
    return itertools.product(*(slabs_of(positions, side, 0) for positions, side in zip(ranges, grain, strict=True)))
