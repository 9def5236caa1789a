"""Tensors as lists of Python numbers, for the reference ops: broadcasting, and how dtypes meet."""

import itertools
import math
import operator
from functools import reduce
from typing import NamedTuple

from tests.ops import reference_arithmetic as precise
from tests.ops.reference_numbers import FLOATS, INTEGERS, convert, limits


class Tensor(NamedTuple):
    dtype: str
    shape: tuple
    values: list  # in C order; a result of float arithmetic holds precise.Near
    is_bare: bool = False

    def cells(self):
        return dict(zip(places(self.shape), self.values, strict=True))


class RefusedError(Exception):
    """The service must answer 422."""


def places(shape):
    return itertools.product(*map(range, shape))


def tabulate(dtype, shape, value_at):
    return Tensor(dtype, tuple(shape), [value_at(*place) for place in places(shape)])


def broadcast(*tensors):
    rank = max(len(x.shape) for x in tensors)
    padded = [(1,) * (rank - len(x.shape)) + x.shape for x in tensors]
    shape = tuple(next((size for size in sizes if size != 1), 1) for sizes in zip(*padded, strict=True))

    if any(size not in (1, full) for own in padded for size, full in zip(own, shape, strict=True)):
        raise RefusedError

    def stretched(x, own):
        cells = x._replace(shape=own).cells()
        return tabulate(x.dtype, shape, lambda *place: cells[tuple(map(operator.mod, place, own))])

    return [x if x.shape == shape else stretched(x, own) for x, own in zip(tensors, padded, strict=True)]


def each(dtype, function, *tensors):
    tensors = broadcast(*tensors)
    return Tensor(dtype, tensors[0].shape, list(map(function, *(x.values for x in tensors))))


def _joint(a, b):
    """The least dtype that holds all values of two others, or else float64."""
    if a == b or "bool" in (a, b):
        return b if a == "bool" else a
    if a in INTEGERS and b in INTEGERS:
        low, high = min(INTEGERS[a][0], INTEGERS[b][0]), max(INTEGERS[a][1], INTEGERS[b][1])
        fitting = [name for name, (least, greatest) in INTEGERS.items() if least <= low and high <= greatest]
        return min(fitting, key=lambda name: INTEGERS[name][1], default="float64")
    digits = max(FLOATS[each][0] if each in FLOATS else INTEGERS[each][1].bit_length() for each in (a, b))
    return next((name for name in ("float16", "float32") if digits <= FLOATS[name][0]), "float64")


def promoted_dtype(*tensors):
    dtypes = {x.dtype for x in tensors if not x.is_bare} or {x.dtype for x in tensors}
    if len(dtypes) > 1:
        dtypes = {"float32" if name == "bfloat16" else name for name in dtypes}
    dtype = reduce(_joint, sorted(dtypes, key=lambda name: name not in FLOATS))
    for number in (x for x in tensors if x.is_bare):
        if dtype in FLOATS:
            break
        if number.dtype == "float64" or dtype == "bool" or not limits(dtype)[0] <= number.values[0] <= limits(dtype)[1]:
            dtype = _joint(dtype, number.dtype)
    return dtype


def converted(x, dtype):
    return Tensor(dtype, x.shape, x.values if x.dtype == dtype else [convert(value, dtype) for value in x.values])


def promote(*tensors):
    return [converted(x, promoted_dtype(*tensors)) for x in tensors]


def are_integers(*tensors):
    return all(x.dtype in INTEGERS for x in tensors)


def comparable(*tensors):
    """Python compares integers exactly as they are."""
    return [x._replace(is_bare=False) for x in tensors] if are_integers(*tensors) else promote(*tensors)


def reduced_axes(shape, dimensions):
    return sorted({axis % len(shape) for axis in dimensions}) if dimensions and shape else range(len(shape))


def over_axes(x, dtype, reduce, dimensions=(), keep_dims=False):
    axes = reduced_axes(x.shape, dimensions)
    kept = [axis for axis in range(len(x.shape)) if axis not in axes]
    groups = {place: [] for place in places([x.shape[axis] for axis in kept])}
    for place, value in x.cells().items():
        groups[tuple(place[axis] for axis in kept)].append(value)
    shape = tuple(size if axis in kept else 1 for axis, size in enumerate(x.shape) if keep_dims or axis in kept)
    return Tensor(dtype, shape, [reduce(group) for group in groups.values()])


def float_of(dtype):
    return "float32" if dtype in FLOATS and dtype != "float64" else "float64"


def sum_of(dtype):
    return float_of(dtype) if dtype in FLOATS else "uint64" if dtype.startswith("uint") else "int64"


def exact(x, dtype):
    least, greatest = INTEGERS[dtype]
    if not least <= x <= greatest:
        raise RefusedError
    return x


def divisor(y):
    if y == 0:
        raise RefusedError
    return y


def add_up(terms, dtype):
    return precise.total(terms) if dtype in FLOATS else exact(sum(terms), dtype)


def multiply_up(factors, dtype):
    return precise.product(factors) if dtype in FLOATS else exact(math.prod(factors), dtype)
