"""Find in float32 which rows may be among a query's k best, so that only those are worked out in float64.

A **merit** orders a query's rows as their results do, and is greatest for the nearest. Say that each is known to within
e. If k rows have `merit - e` above a row's `merit + e`, their results are strictly better than its own, so it is not
among the k best, whatever wins a tie. It gets the worst value that there is, and every other row gets its result.

**The bound.** Let u = 2^-24, and let a query and a row have n elements and the norms a and b. With both rounded to
float32, and the terms added in any order, their dot product is off by at most (n + 2) u a b, to first order (Higham,
Accuracy and Stability of Numerical Algorithms, section 3.1). So are their squares. Rounding the result can make a tie,
so it counts as error too:

    result      merit            off by                        rounding       scale
    dot         q.x              (n + 2) u a b                 u a b          a b
    cosine      q.x / b          (1.5 n + 5) u a               u a            a
    euclidean   q.x - b^2 / 2    (n + 3) u (a b + b^2 / 2)     u (a + b)^2    (a + b)^2

So e = (2 n + 32) u scale is enough. With n <= 2^13, what is left over covers the higher orders, float64's own error and
the rounding of `merit - e`. With both norms within 2^-30 to 2^30, nothing overflows, and underflow adds under u^2
scale. Any other row, such as one with a NaN, gets NaN as its merit. It is never dropped, and never counts against
another.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from service.core.dtypes import FLOAT32, Array
from service.kernels.numeric import working

LONGEST_ROW = 2**13

_GROUPS = 128  # of a query's rows. The best of each stands for them all, in the search for the k best.


class Merit(NamedTuple):
    """A row of the table above."""

    of: Callable[[Array, Array], Array]  # from the dot products, which it may write over, and the rows' squares
    scale: Callable[[Array, Array], Array]  # from a and b. It never falls as b grows.
    is_distance: bool = False  # whether the least result has the greatest merit


BY_DOT = Merit(lambda dots, _: dots, np.multiply)
BY_COSINE = Merit(lambda dots, squares: np.divide(dots, np.sqrt(squares), out=dots), lambda a, _: a)
BY_ANGLE = BY_COSINE._replace(is_distance=True)
BY_DISTANCE = Merit(lambda dots, squares: np.subtract(dots, squares / 2, out=dots), lambda a, b: (a + b) ** 2, True)


def _in_float32(x: Array) -> Array:
    return working(x).astype(FLOAT32, copy=False)


def _squares(x: Array) -> tuple[Array, Array]:
    """Of each row, and whether the bound holds for it."""
    squares = np.vecdot(x, x)
    return squares, (squares > 2.0**-60) & (squares < 2.0**60)


class Screen:
    """Takes the rows a block at a time, and remembers how good the k best so far are at least."""

    def __init__(self, merit: Merit, queries: Array, k: int, smallest: bool) -> None:
        self._merit = merit
        self._wants_farthest = smallest != merit.is_distance
        self._queries = _in_float32(queries)
        squares, is_usual = _squares(self._queries)
        self._norms = np.where(is_usual, np.sqrt(squares), np.nan)[:, None]
        self._best = np.full((len(queries), k), -np.inf, FLOAT32)

    def candidates(self, rows: Array, wanted: Array | None) -> Array:
        """A mask of [queries, rows]. Only `wanted` cells take part."""
        merits, error = self._estimate(_in_float32(rows))
        if wanted is not None:
            merits += np.where(wanted, np.float32(0), np.float32(-np.inf))
        passed = ~(merits < self._kth_best(merits, error) - error)
        return passed if wanted is None else passed & wanted

    def _estimate(self, rows: Array) -> tuple[Array, Array]:
        """The merits, and e for each query."""
        dots = self._queries @ rows.T
        squares, is_usual = _squares(rows)
        merits = self._merit.of(dots, squares)
        if self._wants_farthest:
            np.negative(merits, out=merits)
        if not is_usual.all():
            merits[:, ~is_usual] = np.nan
            squares[~is_usual] = 0
        scale = self._merit.scale(self._norms, np.sqrt(squares.max()))
        return merits, (2 * rows.shape[1] + 32) * 2.0**-24 * scale

    def _kth_best(self, merits: Array, error: Array) -> Array:
        """A merit that k rows are known to reach."""
        queries, rows = merits.shape
        groups, k = min(_GROUPS, rows), self._best.shape[1]
        leaders = np.fmax.reduce(merits[:, : rows - rows % groups].reshape(queries, -1, groups), 1)
        known = np.concatenate([self._best, np.fmax(leaders - error, -np.inf)], 1)
        known.partition(-k)
        self._best = known[:, -k:]
        return self._best[:, :1]
