"""float16 and bfloat16 as bit patterns, which NumPy compares ten times as fast as it does their values.

As int16, the non-negative floats are in ascending order. As uint16, the negative ones follow them in descending order.
The NaNs of each sign lie just past its infinity.
"""

from collections.abc import Callable
from functools import reduce

import numpy as np

from service.core.dtypes import BFLOAT16, FLOAT16, Array
from service.core.specs import Spec
from service.kernels.numeric import blend, working

SIGN = 0x8000
MAGNITUDE = 0x7FFF
INFINITY = {FLOAT16: 0x7C00, BFLOAT16: 0x7F80}

_WORTH_A_TABLE = 2**20  # elements
_MOST_RUNS = 4


def non_zero(x: Array) -> Array:
    return np.asarray((x.view(np.uint16) & MAGNITUDE) != 0)


def extreme(x: Array, *, greatest: bool) -> Array | None:
    """The greatest or least along axis 1, or None if there is a NaN."""
    signed, infinity = x.view(np.int16), INFINITY[x.dtype]
    most_positive = np.maximum.reduce(signed, 1).view(np.uint16)
    most_negative = np.maximum.reduce(x.view(np.uint16), 1)
    if most_positive.view(np.int16).max() > infinity or most_negative.max() > SIGN | infinity:
        return None
    best, of_its_sign = (most_positive, most_positive < SIGN) if greatest else (most_negative, most_negative >= SIGN)
    if not of_its_sign.all():  # where all have the other sign, the one nearest to zero wins
        best = blend(of_its_sign, best, np.minimum.reduce(signed, 1).view(np.uint16))
    return np.asarray(best).view(x.dtype)


def equal(x: Array, value: Array) -> Array:
    """x == value, where neither has a NaN."""
    bits, wanted = x.view(np.uint16), value.view(np.uint16)
    is_zero = (wanted & MAGNITUDE) == 0
    if not is_zero.any():
        return np.asarray(bits == wanted)
    compared = np.where(is_zero, np.uint16(MAGNITUDE), np.uint16(SIGN | MAGNITUDE))
    return np.asarray((bits & compared) == (wanted & compared))


def tabulate(test: Callable[[Array], Array], spec: Spec) -> Callable[[Array], Array] | None:
    """The same test on bit patterns: try it on all 65,536, and keep the few runs of them for which it holds."""
    if spec.dtype not in INFINITY or spec.size < _WORTH_A_TABLE:
        return None
    with np.errstate(all="ignore"):
        holds = test(working(np.arange(2**16, dtype=np.uint16).view(spec.dtype)))
    runs = np.flatnonzero(np.diff(holds, prepend=False, append=False)).reshape(-1, 2).tolist()
    if not 0 < len(runs) <= _MOST_RUNS:
        return None
    # Unsigned subtraction wraps, so what lies below a run's start comes out too large.
    return lambda x: reduce(np.logical_or, (x.view(np.uint16) - start < end - start for start, end in runs))
