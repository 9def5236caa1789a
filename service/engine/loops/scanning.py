"""A scan's result, built from its input's blocks. They come in order along the axis, and each carries into the next."""

import math

import numpy as np

from service.core.dtypes import FLOAT64, INT64, is_float
from service.core.regions import Region, moved
from service.core.specs import collapsed
from service.engine.loops.folding import result_region
from service.engine.loops.passes import Loop
from service.engine.loops.tiling import consecutive_tiles
from service.engine.loops.writing import Canvas
from service.graph.forms import Scan
from service.kernels.accumulator import State
from service.kernels.folds import WIDE_TEMPORARIES
from service.kernels.numeric import as_result, working


def scanning_bytes(form: Scan, loop: Loop) -> int:
    lines, size = math.prod(collapsed(loop.domain, (form.axis,))), math.prod(loop.domain)
    return 16 * lines + WIDE_TEMPORARIES * min(loop.tuning.block_size(WIDE_TEMPORARIES), size)


class Scanning:
    """A scan in progress: it goes through blocks in order, and carries each line's total to the next."""

    def __init__(self, form: Scan, values: Canvas, loop: Loop) -> None:
        self._form, self._block = form, loop.tuning.block_size(WIDE_TEMPORARIES)
        self.values, lines = values, collapsed(values.shape, (form.axis,))
        wide = FLOAT64 if is_float(values.dtype) else INT64  # unsigned ones wrap to the same bits
        self._carry = np.full(lines, form.scanner.join.identity or 0, wide), np.zeros(lines, INT64)

    def add(self, region: Region, state: State) -> None:
        (scanner, axis), (values,) = self._form, state
        for block in consecutive_tiles(values.shape, self._block):
            place = moved(block, region)
            start, exponent = (each[result_region(place, (axis,))].swapaxes(axis, -1) for each in self._carry)
            found, (start[...], exponent[...]) = scanner.advance(
                working(values[block]).swapaxes(axis, -1), (start, exponent)
            )
            self.values[place] = as_result(found.swapaxes(axis, -1), self.values.dtype)

    def end(self) -> None:
        """Each block was finished as it came."""
