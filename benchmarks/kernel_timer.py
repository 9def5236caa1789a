"""Times one kernel case for each line of standard input, with whichever tree of opserve is on the path."""

import json
import math
import sys
from functools import lru_cache

import numpy as np

from benchmarks.host import pinned
from benchmarks.kernels import at_odd_address
from benchmarks.local import local_engine
from benchmarks.rig import sample
from service.machine import reuse_freed_memory


@lru_cache(maxsize=1)
def _values(size: int, dtype: str, aligned: bool) -> np.ndarray:
    return sample(size, dtype) if aligned else at_odd_address(sample(size, dtype))


if __name__ == "__main__":
    reuse_freed_memory()
    with pinned(), local_engine(threads=1) as run:
        for op, dtype, aligned, shape, axis in map(json.loads, sys.stdin):
            x = _values(math.prod(shape), dtype, aligned).reshape(shape)
            run(op, x, axis)  # the other tree's turn has emptied the cache
            print(run(op, x, axis).seconds, flush=True)
