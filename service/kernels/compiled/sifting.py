"""How a loop leaves elements out: as it reads a run, it puts a filler in their place, and counts the others."""

from typing import Any

import numpy as np
from numba import types

from service.core.dtypes import Array
from service.kernels.compiled.jit import array, shared_loop, step
from service.kernels.compiled.lines import run_of, shape_of, viewed, with_buffer
from service.kernels.sieves import Sieve

SIEVE = types.UniTuple(types.uint32, 3)  # what `numbers_of` gives

_RUN, _BUFFER = array(types.float32, 1, readonly=True), array(types.float32, 1)


def numbers_of(sieve: Sieve) -> tuple[np.uint32, ...]:
    return tuple(map(np.uint32, sieve[:3]))


@step
def leaves_some_out(sieve: Any) -> Any:
    return sieve[2] != 0xFFFFFFFF


@step
def passes(value: Any, sieve: Any) -> Any:
    counted, start, reach = sieve
    bits = np.int32(np.float32(value).view(np.uint32) & counted)
    return np.uint32((bits ^ ((bits >> 31) & 0x7FFFFFFF)) - start) <= reach


@shared_loop(_RUN, SIEVE, types.float32, _BUFFER)
def sift(run: Array, sieve: Any, filler: Any, buffer: Array) -> Any:
    """Into the buffer. It gives how many passed."""
    count = np.int32(0)
    for k in range(len(run)):
        value = run[k]
        is_kept = passes(value, sieve)
        buffer[k] = value if is_kept else filler
        count = np.int32(count + is_kept)
    return count


@shared_loop(_RUN, SIEVE, _RUN, array(types.int32, 1), _BUFFER)
def _sift_columns(run: Array, sieve: Any, fillers: Array, counts: Array, buffer: Array) -> None:
    for k in range(len(run)):
        value, filler = run[k], fillers[k]
        is_kept = passes(value, sieve)
        buffer[k] = value if is_kept else filler
        counts[k] += is_kept


@step
def sifted_row(lines: Any, i: int, j: int, start: int, sieve: Any, fillers: Array, counts: Array, buffer: Array) -> Any:
    """As `run_of`, with a filler and a count for each column. A row past the last is all fillers."""
    if j >= shape_of(lines)[1]:
        return viewed(fillers, np.float32)
    run = run_of(lines if leaves_some_out(sieve) else with_buffer(lines, buffer), i, j, start)
    if not leaves_some_out(sieve):
        return run
    _sift_columns(run, sieve, fillers, counts, buffer)
    return viewed(buffer[: len(run)], np.float32)
