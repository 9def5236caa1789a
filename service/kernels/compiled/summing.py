"""The two loops behind every sum: one along rows, and one down columns."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba import types

from service.core.dtypes import FLOAT32, FLOAT64, INT64, Array
from service.kernels.compiled.jit import array, loop, step, step_with
from service.kernels.compiled.lines import LINES, RUN, is_along_rows, lines_of_block, run_of, shape_of, viewed
from service.kernels.compiled.sifting import SIEVE, leaves_some_out, numbers_of, sift, sifted_row
from service.kernels.sieves import EVERYTHING, Sieve

_CENTRES, _TOTALS, _COUNTS = array(types.float32, 2, readonly=True), array(types.float64, 3), array(types.int32, 2)


class Sums(NamedTuple):
    totals: Array  # [count, outer, inner]
    n: Array  # how many elements passed the sieve


@step_with("reassoc")
def _added(a: float, b: float) -> float:
    return a + b


@step
def _band(lines: Any, i: int, j: int, start: int, sieve: Any, fillers: Array, counts: Array, buffers: Array) -> Any:
    """Four rows, so that the totals of their columns are fetched and stored a quarter as often."""
    return (
        sifted_row(lines, i, j, start, sieve, fillers, counts, buffers[0]),
        sifted_row(lines, i, j + 1, start, sieve, fillers, counts, buffers[1]),
        sifted_row(lines, i, j + 2, start, sieve, fillers, counts, buffers[2]),
        sifted_row(lines, i, j + 3, start, sieve, fillers, counts, buffers[3]),
    )


class Summing:
    """Adds up terms over axis 1 of a block, in float64.

    `terms` takes an element, and its partner in a second block or else the centre of its line. It gives three terms, of
    which the first `count` are wanted. They must be zero for an element at the centre, which stands for any that is
    left out.
    """

    def __init__(self, terms: Callable[[float, float], Any], count: int = 1, *, is_pair: bool = False) -> None:
        self._count, self.is_pair = count, is_pair
        name, terms = terms.__name__, step(terms)

        def along_rows(
            x: Any, y: Any, sieve: Any, centres: Array, totals: Array, counts: Array, buffers: Array
        ) -> None:
            rows, _, length = shape_of(x)
            buffer = buffers[0, 0]
            for i in range(rows):
                centre = centres[i, 0]
                first = second = third = 0.0
                for start in range(0, length, RUN):
                    own = run_of(x, i, 0, start)
                    if not is_pair and leaves_some_out(sieve):
                        counts[i, 0] += sift(own, sieve, centre, buffer)
                        own = viewed(buffer[: len(own)], np.float32)
                    other = run_of(y, i, 0, start) if is_pair else own
                    for k in range(len(own)):
                        a, b, c = terms(np.float64(own[k]), np.float64(other[k] if is_pair else centre))
                        first, second, third = _added(first, a), _added(second, b), _added(third, c)
                totals[0, i, 0] = first
                if count > 1:
                    totals[1, i, 0] = second
                if count > 2:
                    totals[2, i, 0] = third

        def down_columns(
            x: Any, y: Any, sieve: Any, centres: Array, totals: Array, counts: Array, buffers: Array
        ) -> None:
            outer, rows, columns = shape_of(x)
            for i in range(outer):
                for start in range(0, columns, RUN):
                    centre, n = centres[i, start : start + RUN], counts[i, start:]
                    first, second, third = totals[0, i, start:], totals[count // 2, i, start:], totals[-1, i, start:]
                    for j in range(0, rows, 4):
                        own = _band(x, i, j, start, sieve, centre, n, buffers[0])
                        other = _band(y, i, j, start, sieve, centre, n, buffers[1]) if is_pair else own
                        for k in range(len(centre)):
                            p = terms(np.float64(own[0][k]), np.float64(other[0][k] if is_pair else centre[k]))
                            q = terms(np.float64(own[1][k]), np.float64(other[1][k] if is_pair else centre[k]))
                            r = terms(np.float64(own[2][k]), np.float64(other[2][k] if is_pair else centre[k]))
                            s = terms(np.float64(own[3][k]), np.float64(other[3][k] if is_pair else centre[k]))
                            first[k] += (p[0] + q[0]) + (r[0] + s[0])
                            if count > 1:
                                second[k] += (p[1] + q[1]) + (r[1] + s[1])
                            if count > 2:
                                third[k] += (p[2] + q[2]) + (r[2] + s[2])

        for function in (along_rows, down_columns):
            function.__qualname__ = f"{name}.{function.__name__}"  # which names its files in the cache
        compiled = loop(LINES, LINES, SIEVE, _CENTRES, _TOTALS, _COUNTS, array(types.float32, 3))
        self._along_rows, self._down_columns = compiled(along_rows), compiled(down_columns)

    def __call__(
        self, x: Array, y: Array | None = None, *, sieve: Sieve = EVERYTHING, centres: Array | None = None
    ) -> Sums | None:
        """None if the blocks cannot be read. A pair has no sieve, and the centres are float32."""
        own = lines_of_block(x)
        other = own if y is None else lines_of_block(y)
        outer, reduced, inner = x.shape
        if own is None or other is None or reduced >= 2**31:
            return None
        totals, counts = np.zeros((self._count, outer, inner), FLOAT64), np.zeros((outer, inner), np.int32)
        centres = np.zeros((outer, inner), FLOAT32) if centres is None else centres
        add_up = self._along_rows if is_along_rows(x) else self._down_columns
        band = (1, min(RUN, reduced)) if is_along_rows(x) else (4, min(RUN, inner))
        add_up(own, other, numbers_of(sieve), centres, totals, counts, np.empty((1 + self.is_pair, *band), FLOAT32))
        return Sums(totals, np.full(counts.shape, reduced, INT64) if sieve == EVERYTHING else counts.astype(INT64))
