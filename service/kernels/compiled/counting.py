"""Stand-ins that count the elements that pass a sieve."""

from typing import Any

import numpy as np
from numba import types

from service.core.dtypes import INT64, Array
from service.kernels.accumulator import State
from service.kernels.blocks import Block
from service.kernels.compiled.jit import array, loop
from service.kernels.compiled.lines import LINES, RUN, is_along_rows, lines_of_block, run_of, shape_of
from service.kernels.compiled.sifting import SIEVE, numbers_of, passes
from service.kernels.sieves import EVERYTHING, NON_ZEROS, Sieve
from service.kernels.stand_ins import sifting_stand_in, stand_in


@loop(LINES, SIEVE, types.boolean, array(types.int32, 2))
def _count(x: Any, sieve: Any, along_rows: bool, counts: Array) -> None:
    outer, rows, length = shape_of(x)
    for i in range(outer):
        for start in range(0, length, RUN):
            if along_rows:
                run, count = run_of(x, i, 0, start), np.int32(0)
                for k in range(len(run)):
                    count = np.int32(count + passes(run[k], sieve))
                counts[i, 0] += count
                continue
            of_columns = counts[i, start:]
            for j in range(rows):
                run = run_of(x, i, j, start)
                for k in range(len(run)):
                    of_columns[k] += passes(run[k], sieve)


@sifting_stand_in("matches")
def _count_matches(block: Block, sieve: Sieve = EVERYTHING) -> State | None:
    """With no sieve, there is a mask already, which is quicker to count."""
    x = block.stored
    if sieve == EVERYTHING or block.y is not x:  # a NaN in a second input leaves its partner out too
        return None
    if x.shape[1] >= 2**31 or (lines := lines_of_block(x)) is None:
        return None
    counts = np.zeros((x.shape[0], x.shape[2]), np.int32)
    _count(lines, numbers_of(sieve), is_along_rows(x), counts)
    return (counts.astype(INT64),)


@stand_in("non-zeros")
def _count_non_zeros(block: Block) -> State | None:
    """NumPy counts integers faster, as it does not widen them."""
    if block.chosen is not None or block.skip_nan or block.stored.dtype.kind in "iu":
        return None
    return _count_matches(block, NON_ZEROS)
