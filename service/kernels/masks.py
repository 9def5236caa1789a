"""Reductions of masks that are laid out as [outer, reduced, inner]."""

import numpy as np

from service.core.dtypes import INT64, Array


def count_true(mask: Array) -> Array:
    outer, reduced, inner = mask.shape
    if outer == inner == 1:
        return np.array([[np.count_nonzero(mask)]], INT64)
    if inner == 1:
        return np.asarray(np.add.reduce(np.bitwise_count(np.packbits(mask[..., 0], axis=1)), 1, INT64, keepdims=True))
    ones = mask.view(np.uint8)  # bytes add at full vector width, for up to 255 rows at a time
    counts: Array = np.add.reduce(ones[:, :255], 1, np.uint8).astype(INT64)
    for start in range(255, reduced, 255):
        counts += np.add.reduce(ones[:, start : start + 255], 1, np.uint8)
    return counts


def last_true(mask: Array) -> Array:
    """The last index along the reduced axis where the mask holds, or -1."""
    reduced = mask.shape[1]
    ranks = np.arange(1, reduced + 1, dtype=np.min_scalar_type(reduced))[:, None]
    last: Array = np.maximum.reduce(mask.view(np.uint8) * ranks, 1).astype(INT64)
    last -= 1
    return last


def first_true(mask: Array) -> Array:
    """The first index along the reduced axis where the mask holds, or -1."""
    _, reduced, inner = mask.shape
    if inner == 1:
        first: Array = mask.argmax(1)
        first -= (first == 0) & ~mask[:, 0]
        return first
    ranks = np.arange(reduced, 0, -1, dtype=np.min_scalar_type(reduced))[:, None]
    best = np.maximum.reduce(mask.view(np.uint8) * ranks, 1)
    first = np.subtract(reduced, best, dtype=INT64)
    return first if best.all() else np.where(best, first, -1)
