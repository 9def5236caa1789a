"""Sums in float64 of narrower values, as fast as NumPy alone can make them.

A ufunc widens a few thousand elements at a time, and then adds them slowly. Here a slab of the block is widened into a
buffer that stays in the cache, and BLAS adds that up. So a block of any size needs next to no temporaries.
"""

import itertools
from collections.abc import Callable, Sequence

import numpy as np

from service.core.dtypes import FLOAT16, FLOAT32, FLOAT64, Array
from service.kernels.numeric import working

_LEAST, _MOST = 2**13, 2**16  # elements in a slab. With fewer, the calls cost more than the cache saves.
_SHARE = 32  # a slab is at most one part in this many of its block
_LONGEST = 2**12  # elements along either side, so that a longer row is taken as several
_ONES = np.ones(_LONGEST)


def suit(x: Array) -> bool:
    """Whether a block is narrow, and large enough for slabs to pay."""
    return x.size >= _SHARE * _LEAST and np.can_cast(x.dtype, FLOAT32)


def total(slab: Array) -> Array:
    _, reduced, inner = slab.shape
    if inner > 1:
        return np.asarray(_ONES[:reduced] @ slab)
    if reduced <= _LONGEST:
        return np.asarray(slab[..., 0] @ _ONES[:reduced])[:, None]
    whole = reduced - reduced % _LONGEST
    runs = slab[:, :whole].reshape(len(slab), -1, _LONGEST) @ _ONES
    return np.asarray(runs.sum(1, keepdims=True) + (total(slab[:, whole:]) if whole < reduced else 0))


def products(a: Array, b: Array) -> Array:
    """The sum of a b. It may overwrite a."""
    if a.shape[2] == 1:
        return np.asarray(np.vecdot(a[..., 0], b[..., 0]))[:, None]
    return total(np.multiply(a, b, out=a))


def sums_in_slabs(
    terms: Callable[..., Sequence[Array]], *inputs: Array, centres: Array | None = None
) -> tuple[Array, ...] | None:
    """`terms` takes a float64 slab of each input, less the centres of its lines, and gives sums over its axis 1."""
    if not all(map(suit, inputs)):
        return None
    outer, reduced, inner = inputs[0].shape
    size = min(inputs[0].size // _SHARE, _MOST)
    width = min(inner, _LONGEST)
    height = min(reduced, size if inner == 1 else min(size // width, _LONGEST))
    depth = min(outer, size // (width * height))
    buffers = np.empty((len(inputs), depth, height, width), FLOAT64)
    sums: tuple[Array, ...] = ()
    for i, k, j in itertools.product(range(0, outer, depth), range(0, inner, width), range(0, reduced, height)):
        lines, slabs = np.s_[i : i + depth, k : k + width], []
        for x, buffer in zip(inputs, buffers, strict=True):
            narrow = x[i : i + depth, j : j + height, k : k + width]
            slab = buffer[: narrow.shape[0], : narrow.shape[1], : narrow.shape[2]]
            slab[...] = working(narrow) if x.dtype == FLOAT16 else narrow  # NumPy widens that one slowly
            if centres is not None:
                slab -= centres[lines][:, None]
            slabs.append(slab)
        found = terms(*slabs)
        sums = sums or tuple([np.zeros((outer, inner), FLOAT64) for _ in found])
        for so_far, more in zip(sums, found, strict=True):
            so_far[lines] += more
    return sums


def sum_of_magnitudes(x: Array) -> tuple[Array, ...] | None:
    return sums_in_slabs(lambda slab: [total(np.abs(slab, out=slab))], x)


def sum_of_squares(x: Array) -> tuple[Array, ...] | None:
    return sums_in_slabs(lambda slab: [products(slab, slab)], x)


def sum_of_products(x: Array, y: Array) -> tuple[Array, ...] | None:
    return sums_in_slabs(lambda a, b: [products(a, b)], x, y)


def sums_of_deviations(x: Array, centres: Array) -> tuple[Array, ...] | None:
    """Of the deviations from each line's centre, and of their squares."""
    return sums_in_slabs(lambda slab: [total(slab), products(slab, slab)], x, centres=centres.astype(FLOAT64))
