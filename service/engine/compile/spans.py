"""Cut a pass into spans, and work out the memory that one span needs."""

import math
from collections.abc import Iterable
from functools import reduce
from typing import NamedTuple

from service.core.dtypes import Shape
from service.core.reshapes import Regrouping
from service.core.views import View
from service.engine.compile.sharing import Party
from service.engine.loops.layouts import ReadLayout, dearest, orders_of
from service.engine.loops.passes import Loop, Pass
from service.engine.loops.tiling import Tiling, results_in, tile_shape
from service.engine.loops.tuning import Tuning
from service.kernels.folds import Fold

MOST_PARTS = 2**13  # that a span falls into for a rider


class Part(NamedTuple):
    """What one span is to a loop, at most."""

    shape: Shape
    cut_axes: frozenset[int]
    rectangles: int = 1

    def after(self, step: View | Regrouping) -> "Part":
        if isinstance(step, View):
            shape, cut_axes = list(step.shape), set()
            for base_axis, (_, stride, axis) in enumerate(step.picks):
                if axis is not None and base_axis in self.cut_axes:
                    shape[axis] = min(shape[axis], -(-self.shape[base_axis] // abs(stride)))
                    cut_axes.add(axis)
            return Part(tuple(shape), frozenset(cut_axes), self.rectangles)
        old, new = step.old_axes, step.new_axes
        shape = [*self.shape[: old.start], *step.new, *self.shape[old.stop :]]
        cut_axes = {axis if axis < old.start else axis + len(new) - len(old) for axis in self.cut_axes - set(old)}
        if not (cut_here := self.cut_axes & set(old)):
            return Part(tuple(shape), frozenset(cut_axes), self.rectangles)
        runs = math.prod(self.shape[old.start : max(cut_here)])
        return Part(tuple(shape), frozenset(cut_axes | set(new)), self.rectangles * runs * (2 * len(new) - 1))


def parts_in(work: Pass) -> list[Part]:
    """For each loop."""
    span = Part(work.spans.tile, frozenset(work.spans.cut_axes))
    parts = [span]
    for _, share, steps in work.riders:
        seen = span.after(share.placement) if share.placement else span
        # How far a span reaches along each axis of the stored tensor.
        reach = [1 if axis is None else (seen.shape[axis] - 1) * abs(step) + 1 for _, step, axis in share.view.picks]
        cut_axes = [base for base, pick in enumerate(share.view.picks) if pick.axis in seen.cut_axes]
        parts.append(reduce(Part.after, steps, Part(tuple(reach), frozenset(cut_axes))))
    return parts


def state_bytes(work: Pass) -> int:
    """Of all that one span hands in."""
    size = math.prod(work.spans.tile)
    return sum(
        min(part.rectangles * results_in(part.shape, fold.axes), size) * fold.state_bytes
        for loop, part in zip(work.loops, parts_in(work), strict=True)
        for fold in loop.folds
    )


def decoding_bytes(layouts: Iterable[ReadLayout], tile: Shape, tuning: Tuning) -> int:
    """What a source takes on the way to its values. Only one is read at a time."""

    def of(layout: ReadLayout) -> int:
        if not layout.on_disk:
            return 8 * math.prod(tile) if layout.sequential else 0
        return 2 * max(min(layout.touched_bytes(tile), tuning.disk_span), layout.chunk_bytes)

    return max(map(of, layouts), default=0)


def span_bytes(work: Pass, party: Party) -> int:
    size, tuning = math.prod(work.piece), work.host.tuning
    shared = sum(party.stored[share.slot].scratch(size) for share in work.shares)
    decoding = decoding_bytes([access.layout for access in party.accesses], work.piece, tuning)
    loops = max(_loop_bytes(loop, part, size) for loop, part in zip(work.loops, parts_in(work), strict=True))
    return shared + decoding + loops + 4 * state_bytes(work)


def _loop_bytes(loop: Loop, part: Part, size: int) -> int:
    tuning, size = loop.tuning, min(size, math.prod(part.shape))
    block = min(size, loop.block) if loop.program.instructions else size

    def folding(fold: Fold) -> int:
        results = min(results_in(part.shape, fold.axes), tuning.block_results, block)
        return min(block, tuning.block_size(fold.scratch)) * fold.scratch + results * (4 * fold.state_bytes + 32)

    return loop.program.reading_bytes(size) + block * loop.program.scratch + max(map(folding, loop.folds), default=0)


def cut_up(party: Party, most_bytes: int) -> Pass:
    """Spans follow the layout of the input that is dearest to read, and shrink until one fits in `most_bytes`."""
    host, tuning = party.host, party.host.tuning
    layouts = [access.layout for access in party.accesses]
    lead, orders = dearest(layouts, len(host.domain)), orders_of(layouts, host.domain)
    unit = _common_unit(lead, layouts, tuning)
    loops = [host, *(rider.loop for rider in party.riders)]
    folds = [fold for loop in loops for fold in loop.folds]
    itemsize = max((party.stored[access.slot].spec.dtype.itemsize for access in party.accesses), default=1)

    cost = max(loop.program.cost for loop in loops) + max(fold.cost for fold in folds)
    size = max(int(min(tuning.span / min(cost, 1), tuning.span_visits / cost)), 1)
    run: int | None = tuning.memory_run
    if lead.sequential:
        size, run = min(size, max(tuning.stream_span // itemsize, 1)), None
    elif lead.on_disk:
        size, run = min(size, math.prod(lead.unit) * max(tuning.disk_span // lead.chunk_bytes, 1)), tuning.disk_run
    size = max(size // max(len(folds) // 4, 1), 1)  # so that a turn on a thread stays short
    axes = tuple(range(len(host.domain))) if party.riders else host.axes
    results = max(tuning.span_state // sum(fold.state_bytes for fold in folds), 1)

    files = [layout for layout in layouts if layout.on_disk]
    in_pieces = files and all(layout.reads_once for layout in files) and len(orders) == 1 and not party.shares
    piece_size = max(tuning.disk_piece // (itemsize * max(len(files), 1)), 1)
    while True:
        tile = tile_shape(host.domain, axes, orders, size, results, run, unit)
        piece = tile_shape(tile, axes, orders, piece_size, piece_size, run) if in_pieces else tile
        work = Pass(host, Tiling(host.domain, tile, orders[0], lead.phase), piece, party.shares, tuple(party.riders))
        if size == 1 or (state_bytes(work) <= tuning.span_state and span_bytes(work, party) <= most_bytes):
            return work
        size = max(min(size, math.prod(tile)) // 2, 1)


def _common_unit(lead: ReadLayout, layouts: Iterable[ReadLayout], tuning: Tuning) -> Shape | None:
    """Whole chunks of as many tensors as a span has room for."""
    unit = lead.chunk
    for layout in layouts:
        if unit and layout.chunk and layout.phase == lead.phase:
            joint = tuple(map(math.lcm, unit, layout.chunk))
            unit = joint if lead.touched_bytes(joint) <= tuning.disk_span else unit
    return unit
