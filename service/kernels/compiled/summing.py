"""The two loops behind every sum: one along rows, and one down columns."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types

from service.core.dtypes import FLOAT64, Array
from service.kernels.compiled.jit import array, loop, step, unordered_step
from service.kernels.compiled.lines import LINES, RUN, is_along_rows, lines_of_block, run_of, shape_of

_SIGNATURE = (LINES, LINES, array(types.float64, 2, readonly=True), array(types.float64, 3))


@unordered_step
def _added(a: float, b: float) -> float:
    return a + b


class Summing:
    """Adds up terms over axis 1 of a block, in float64.

    `terms` takes an element, and its partner in a second block or else the centre of its line. It gives three terms, of
    which the first `count` are wanted.
    """

    def __init__(self, terms: Callable[[float, float], Any], count: int = 1, *, is_pair: bool = False) -> None:
        self._count, self.is_pair = count, is_pair
        step(terms)

        def along_rows(x: Any, y: Any, centres: Array, totals: Array) -> None:
            rows, _, length = shape_of(x)
            for i in range(rows):
                centre = centres[i, 0]
                first = second = third = 0.0
                for start in range(0, length, RUN):
                    own = run_of(x, i, 0, start)
                    other = run_of(y, i, 0, start) if is_pair else own
                    for k in range(len(own)):
                        a, b, c = terms(np.float64(own[k]), np.float64(other[k]) if is_pair else centre)
                        first, second, third = _added(first, a), _added(second, b), _added(third, c)
                totals[0, i, 0] = first
                if count > 1:
                    totals[1, i, 0] = second
                if count > 2:
                    totals[2, i, 0] = third

        def down_columns(x: Any, y: Any, centres: Array, totals: Array) -> None:
            outer, rows, columns = shape_of(x)
            for i in range(outer):
                for start in range(0, columns, RUN):
                    centre = centres[i, start:]
                    first, second, third = totals[0, i, start:], totals[1 % count, i, start:], totals[-1, i, start:]
                    for j in range(rows):
                        own = run_of(x, i, j, start)
                        other = run_of(y, i, j, start) if is_pair else own
                        for k in range(len(own)):
                            a, b, c = terms(np.float64(own[k]), np.float64(other[k]) if is_pair else centre[k])
                            first[k] += a
                            if count > 1:
                                second[k] += b
                            if count > 2:
                                third[k] += c

        for function in (along_rows, down_columns):
            function.__qualname__ = f"{terms.__name__}.{function.__name__}"  # which names its files in the cache
        self._along_rows, self._down_columns = loop(*_SIGNATURE)(along_rows), loop(*_SIGNATURE)(down_columns)

    def __call__(self, x: Array, y: Array | None = None, centres: Array | None = None) -> Array | None:
        """The sums, as [count, outer, inner]. None if the blocks cannot be read."""
        own = lines_of_block(x)
        other = own if y is None else lines_of_block(y)
        if own is None or other is None:
            return None
        totals = np.zeros((self._count, x.shape[0], x.shape[2]), FLOAT64)
        add_up = self._along_rows if is_along_rows(x) else self._down_columns
        add_up(own, other, totals[0] if centres is None else centres, totals)
        return totals
