"""Copies of an array that lie in memory as a request's tensors may."""

import numpy as np


def unaligned(x):
    moved = np.empty(x.nbytes + 1, np.uint8)[1:].view(x.dtype).reshape(x.shape)
    moved[...] = x
    return moved


def read_only(x):
    return np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape)
