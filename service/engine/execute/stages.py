"""The work of one stage, as plain functions that any thread or machine can call."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from service.core.dtypes import Array
from service.core.errors import Refusal
from service.core.regions import Region, all_of, cut, moved, origin_of, shape_of
from service.engine.compile.stage_sizes import picking_bytes
from service.engine.compile.tiling import Tiling, Tuning, consecutive_tiles, tile_shape
from service.engine.execute.folding import Partial, Total, conclude, fold_span
from service.engine.sources import Source, read_region
from service.kernels.numeric import canonical
from service.kernels.states import State
from service.ops.plan import Selection, Sweep, Whole


def run_whole(node: Whole, arrays: Sequence[Array]) -> list[Array]:
    if not node.spec.size:
        return [np.empty(node.shape, node.dtype)]
    result = canonical(node.function(*arrays))
    return [result if result.flags.owndata and result.flags.c_contiguous else result.copy()]


def run_span(sweep: Sweep, arrays: Sequence[Array], tuning: Tuning, check: Callable[[], None]) -> list[Array]:
    if 2 * arrays[0].size * sweep.scratch_per_element <= tuning.block_scratch:  # it is one block
        state = sweep.part(list(map(canonical, arrays)), (0,) * len(sweep.domain))
    else:
        state = fold_span(sweep, arrays, all_of(sweep.domain), tuning, check)
    return [conclude(sweep, state).copy().reshape(sweep.spec.shape)]


def run_empty(sweeps: Sequence[Sweep]) -> list[Array]:
    return [np.full(sweep.shape, sweep.empty, sweep.dtype) for sweep in sweeps]


@dataclass
class Pass:
    """Sweeps that read the same operands, and so read each span once."""

    sweeps: Sequence[Sweep]
    operands: Sequence[Array | Source]
    tuning: Tuning

    def fold(self, span: Region, check: Callable[[], None] = lambda: None) -> list[State]:
        """A flat file is read a piece at a time, so that the piece is still in the cache when it is folded."""
        flat = next((x for x in self.operands if isinstance(x, Source) and x.layout.is_flat_file), None)
        if flat is None:
            return self._read_and_fold(span, check)
        shape, tuning, axes = shape_of(span), self.tuning, self.sweeps[0].axes
        size = max(tuning.disk_piece // flat.spec.dtype.itemsize, 1)
        tile = tile_shape(shape, axes, flat.layout.fortran, size, size, tuning.disk_run)
        partials = [Partial(sweep, shape) for sweep in self.sweeps]
        for piece in Tiling(shape, tile, flat.layout.fortran):
            check()
            for partial, state in zip(partials, self._read_and_fold(moved(piece, span), check), strict=True):
                partial.add(piece, state)
        return [partial.state for partial in partials]

    def _read_and_fold(self, region: Region, check: Callable[[], None]) -> list[State]:
        return self.fold_arrays([read_region(operand, region) for operand in self.operands], region, check)

    def fold_arrays(self, arrays: Sequence[Array], span: Region, check: Callable[[], None]) -> list[State]:
        return [fold_span(sweep, arrays, span, self.tuning, check) for sweep in self.sweeps]


class Totals:
    def __init__(self, sweeps: Sequence[Sweep], spans: Tiling, tuning: Tuning) -> None:
        self._totals = [Total(sweep, spans, tuning) for sweep in sweeps]

    def add(self, span: Region, states: Sequence[State]) -> None:
        for total, state in zip(self._totals, states, strict=True):
            total.add(span, state)

    def results(self) -> list[Array]:
        return [total.result() for total in self._totals]


class Gathering:
    """A selection's rows, collected in order into a result whose size has been counted."""

    def __init__(self, node: Selection, operands: Sequence[Array | Source], rows: int, tuning: Tuning) -> None:
        self._node = node
        self._operands = operands
        self._block_size = tuning.block_size(picking_bytes(node))
        self._filled = 0
        self.result = np.empty((rows, *node.shape[1:]), node.dtype)

    def pick(self, span: Region, check: Callable[[], None]) -> list[Array]:
        shape, picked = shape_of(span), []
        arrays = [np.broadcast_to(read_region(operand, span), shape) for operand in self._operands]
        for block in consecutive_tiles(shape, self._block_size):
            check()
            origin = origin_of(moved(block, span))
            picked.append(self._node.pick([canonical(cut(array, block)) for array in arrays], origin))
        return picked

    def add(self, _: Region, picked: list[Array]) -> None:
        for rows in picked:
            start, self._filled = self._filled, self._filled + len(rows)
            if self._filled > len(self.result):
                raise changed_while_read()
            self.result[start : self._filled] = rows

    def results(self) -> list[Array]:
        if self._filled < len(self.result):
            raise changed_while_read()
        return [self.result]


def changed_while_read() -> Refusal:
    return Refusal("unreadable_file", "An input file changed between two passes over it. Try again.")
