"""A scan's result, built from its input's blocks. They come in order along the axis, and each carries into the next."""

import math

from service.core.dtypes import Array
from service.core.regions import Region, moved, place_in, ranges_of, region_of, slabs_of, with_range
from service.core.specs import collapsed
from service.engine.loops.folding import result_region
from service.engine.loops.passes import Loop
from service.engine.loops.tiling import consecutive_tiles
from service.engine.loops.writing import Canvas
from service.graph.forms import Scan
from service.kernels.accumulator import State
from service.kernels.folds import WIDE_TEMPORARIES
from service.kernels.numeric import as_result
from service.kernels.scans import CARRY_BYTES, Carry, packed


def scanning_bytes(form: Scan, loop: Loop) -> int:
    lines, size = math.prod(collapsed(loop.domain, (form.axis,))), math.prod(loop.domain)
    return CARRY_BYTES * lines + WIDE_TEMPORARIES * min(loop.tuning.block_size(WIDE_TEMPORARIES), size)


class Scanning:
    """A scan in progress: it goes through blocks in order, and carries each line's total to the next."""

    def __init__(self, form: Scan, values: Canvas, loop: Loop) -> None:
        self._form, self._block = form, loop.tuning.block_size(WIDE_TEMPORARIES)
        self.values = values
        self._carry = form.scanner.first_carry(collapsed(loop.domain, (form.axis,)), form.dtype)

    def add(self, region: Region, state: State) -> None:
        form, (values,) = self._form, state
        for block in consecutive_tiles(values.shape, self._block):
            place = moved(block, region)
            lines = result_region(place, (form.axis,))
            carry = self._carry[0][lines], self._carry[1][lines]
            if form.run:
                self._keep_carries(values[block], place, carry)
            else:
                self.values[place] = as_result(form.scanner.scan(values[block], form.axis, carry), form.dtype)

    def _keep_carries(self, block: Array, place: Region, carry: Carry) -> None:
        scanner, axis, run = self._form.scanner, self._form.axis, self._form.run
        ranges = ranges_of(place)
        for positions in slabs_of(ranges[axis], run, 0):
            number, into_it = divmod(positions[0], run)
            if not into_it:
                self.values[region_of(with_range(ranges, axis, range(number, number + 1)))] = packed(carry)
            scanner.scan(block[place_in(with_range(ranges, axis, positions), ranges)], axis, carry)

    def end(self) -> None:
        """Each block was finished as it came."""
