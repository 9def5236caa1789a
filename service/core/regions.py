"""Rectangular parts of a tensor."""

from typing import TypeAlias

from service.core.dtypes import Array, Shape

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
