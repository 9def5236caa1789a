"""Cut a pass into spans, and work out the memory that one span needs.

Take the mean over time of float32 [3650, 252, 360], in chunks of [10, 126, 180], which are 0.9 MB each.

1. The **unit** is the chunk of the input that is dearest to read. A span is made of whole units.
2. A span should be one short stretch of work for a thread: at most 16 MiB of chunks. Here that is 18 of them.
3. The unit grows along the axis that runs fastest, until reads are long, and then along the reduced axes, which leaves
   the least to merge. Here that gives [180, 126, 180].
4. While the span's memory is over half of the budget, or its state over 2 MiB, it is halved.

A span's memory is what it reads, what decoding takes, one block's temporaries, and four copies of its state.

A median needs whole lines, so its unit would be [3650, 126, 180], or 330 MB. No span may be that large. Its spans
then cut across the chunks, and `copies.py` settles the conflict.

With --scheduler, less is held to save reading it again, since what is held goes to the workers with each task.
Work with a large broadcast operand may then be cut otherwise, and round otherwise, than without the flag.
"""

import math
from collections.abc import Iterable, Sequence
from functools import reduce
from typing import NamedTuple

from service.core.dtypes import Shape
from service.core.regions import innermost_first, lengths
from service.core.reshapes import Regrouping
from service.core.views import View
from service.engine.compile.sharing import SharedPass
from service.engine.loops.folding import block_results, block_size, whole_lines
from service.engine.loops.layouts import ReadLayout, dearest, orders_of
from service.engine.loops.passes import Loop, Pass
from service.engine.loops.tiling import Tiling, results_in, tile_shape
from service.engine.loops.tuning import Tuning
from service.kernels.grouping import Fold

MOST_PARTS = 2**13  # that a span falls into for a follower
FEW_PARTS = 64
STATE_COPIES = 4  # two states, their merger, and its temporaries
_READS_IN_A_PIECE = 16  # at most, from files that lie side by side
_FINISHING = 32  # bytes of temporaries for one result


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
    for _, shared_read, steps in work.followers:
        seen = span.after(shared_read.placement) if shared_read.placement else span
        # How far a span reaches along each axis of the stored tensor.
        reach = [
            1 if axis is None else (seen.shape[axis] - 1) * abs(step) + 1 for _, step, axis in shared_read.view.picks
        ]
        cut_axes = [base for base, pick in enumerate(shared_read.view.picks) if pick.axis in seen.cut_axes]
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
        decoding = max(2 * min(layout.touched_bytes(tile), tuning.disk_span), layout.chunk_copies * layout.chunk_bytes)
        return decoding + layout.in_flight_bytes(tile)

    return max(map(of, layouts), default=0)


def span_bytes(work: Pass, group: SharedPass) -> int:
    size, tuning = math.prod(work.piece), work.driver.tuning
    shared = sum(group.stored[shared_read.slot].temporaries(size) for shared_read in work.shared_reads)
    decoding = decoding_bytes([access.layout for access in group.accesses], work.piece, tuning)
    sizes = [size, *(min(size, follower.piece) for follower in work.followers)]
    loops = max(map(_loop_bytes, work.loops, parts_in(work), sizes))
    return shared + decoding + loops + STATE_COPIES * state_bytes(work)


def _loop_bytes(loop: Loop, part: Part, size: int) -> int:
    tuning, size = loop.tuning, min(size, math.prod(part.shape))
    block = min(size, loop.block) if loop.program.instructions else size

    def folding(fold: Fold) -> int:
        results = min(results_in(part.shape, fold.axes), block_results(fold, tuning), block)
        return min(block, block_size(fold, tuning)) * fold.temporaries + results * (
            STATE_COPIES * fold.state_bytes + _FINISHING
        )

    return (
        loop.program.reading_bytes(size) + block * loop.program.temporaries + max(map(folding, loop.folds), default=0)
    )


def cut_up(group: SharedPass, memory: int) -> Pass:
    """Spans follow the layout of the dearest input, unless a reshape would then get many tiny parts."""
    domain, layouts = group.driver.domain, [access.layout for access in group.accesses]
    unit = _common_unit(dearest(layouts, len(domain)), layouts, group.driver.tuning)
    usual = _fitted(group, unit, memory // 2)
    if most_parts(usual) <= FEW_PARTS:
        return usual
    sides = unit or (1,) * len(domain)
    bands = (
        _fitted(group, (*domain[:axis], sides[axis], *domain[axis + 1 :]), memory // 2) for axis in range(len(domain))
    )
    return min([usual, *(band for band in bands if span_bytes(band, group) <= memory * 3 // 4)], key=most_parts)


def most_parts(work: Pass) -> int:
    return max(part.rectangles for part in parts_in(work))


def _fitted(group: SharedPass, unit: Shape | None, most_bytes: int) -> Pass:
    """With the largest spans of whole units that need at most this much memory, or else with the smallest."""
    driver = group.driver
    tuning = driver.tuning
    layouts = [access.layout for access in group.accesses]
    lead = dearest(layouts, len(driver.domain))
    orders = orders_of(layouts, driver.domain)
    if any(loop.writes for loop in group.loops):
        orders = tuple(dict.fromkeys((*orders, innermost_first(len(driver.domain)))))
    itemsize = max((group.stored[access.slot].spec.dtype.itemsize for access in group.accesses), default=1)
    axes = tuple(range(len(driver.domain))) if group.followers else driver.axes

    lines = whole_lines(driver.domain, driver.folds)
    piece_unit = lines
    in_pieces = _is_read_in_pieces(layouts) and len(orders) == 1 and not group.shared_reads
    if in_pieces and (part := _part_of_many(driver, orders[0], itemsize)):
        all_are_parts = all(access.placement for access in driver.program.accesses if access.layout.is_dear)
        if all_are_parts and not (lines or unit or driver.writes):
            unit = piece_unit = part
        else:
            in_pieces = False

    for_one_result = sum(fold.state_bytes for loop in group.loops for fold in loop.folds)
    # One chunk may have more state than a span should. More chunks along the reduced axes then add none.
    for_one_unit = for_one_result * (results_in(tuple(map(min, unit, driver.domain)), axes) if unit else 1)
    most_state = max(tuning.span_state, for_one_unit)
    results = most_state // for_one_result

    if lines:
        of_chunks = whole_lines(driver.domain, driver.folds, unit)
        is_small = of_chunks and itemsize * math.prod(of_chunks) <= 2 * max(tuning.disk_span, lead.chunk_bytes)
        unit = of_chunks if is_small else lines

    least = max(loop.least_block for loop in group.loops)
    size, run = _wanted_span(group.loops, lead, itemsize)
    size = max(size, least)
    # The pieces of all the readers of files should be in the cache together. A concatenation is one reader.
    readers = sum(any(access.layout.is_dear for access in reader.accesses) for reader in driver.program.readers)
    piece_size = max(tuning.disk_piece // max(readers, 1) // itemsize, least)
    if driver.keeps_all:  # pieces would be copied into one result, so most spans are better read whole
        piece_size *= 2
    while True:
        tile = tile_shape(driver.domain, axes, orders, size, results, run, unit)
        step = piece_unit or _block_in(tile, driver, orders, piece_size)
        piece = tile_shape(tile, axes, orders, piece_size, piece_size, run, step) if in_pieces else tile
        work = Pass(
            driver,
            Tiling(driver.domain, tile, orders[0], lead.phase),
            piece,
            group.shared_reads,
            tuple(group.followers),
        )
        if size == least or (state_bytes(work) <= most_state and span_bytes(work, group) <= most_bytes):
            return work
        size = max(min(size, math.prod(tile)) // 2, least)


def _block_in(span: Shape, loop: Loop, orders: tuple[Shape, ...], piece_size: int) -> Shape | None:
    """What a piece should be a multiple of. One of 341 rows would be blocks of 170, 170 and 1, each at full cost."""
    if not loop.program.instructions or len(loop.axes) < len(span) or loop.block >= piece_size:
        return None
    return tile_shape(span, loop.axes, orders, loop.block, loop.block, loop.tuning.memory_run)


def _is_read_in_pieces(layouts: Iterable[ReadLayout]) -> bool:
    """Flat files on this machine are. A piece is then folded while it is still in the cache."""
    files = [layout for layout in layouts if layout.is_dear]
    return bool(files) and all(layout.reads_once and not layout.remote for layout in files)


def _part_of_many(loop: Loop, order: Shape, itemsize: int) -> Shape | None:
    """A long run of one file, if a concatenation has many side by side. Whole rows would take a crumb of each."""
    outermost = next((axis for axis in reversed(order) if loop.domain[axis] > 1), None)
    first_slice = tuple(range(1 if axis == outermost else size) for axis, size in enumerate(loop.domain))
    places = [access.placement for access in loop.program.accesses if access.layout.is_dear and access.placement]
    side_by_side = [place for place in places if place.preimage(first_slice)]
    if len(side_by_side) <= _READS_IN_A_PIECE:
        return None
    place = side_by_side[0]
    size = max(loop.tuning.disk_piece // 4 // itemsize, 1)
    return tile_shape(lengths(place.image(tuple(map(range, place.shape)))), (), (order,), size, size, None)


def _wanted_span(loops: Sequence[Loop], lead: ReadLayout, itemsize: int) -> tuple[int, int | None]:
    """How many elements make a short turn on a thread, and how many of them should be consecutive. None is all."""
    tuning, folds = loops[0].tuning, [fold for loop in loops for fold in loop.folds]
    cost = max(loop.program.cost for loop in loops) + max(fold.cost for fold in folds)
    usual = tuning.span / min(cost, 1)  # narrow integers cost under one visit each, so a span has more of them
    run: int | None = tuning.memory_run
    if lead.sequential:
        usual, run = min(usual, tuning.stream_span / itemsize), None
    elif lead.is_dear and lead.leads:  # its reader fetches a little at a time by itself
        run = tuning.disk_run
    elif lead.is_dear:
        units = max(tuning.disk_span // lead.chunk_bytes, 1)
        units = min(units, tuning.span_chunks) if lead.chunk else units
        usual, run = min(usual, math.prod(lead.unit) * units), tuning.disk_run
    # A few folds are cheap beside the read that they share. More than that shorten the span.
    return max(int(min(usual, tuning.span_visits / cost)) // max(len(folds) // 4, 1), 1), run


def _common_unit(lead: ReadLayout, layouts: Iterable[ReadLayout], tuning: Tuning) -> Shape | None:
    """Whole chunks of as many tensors as a span has room for."""
    unit = lead.chunk
    for layout in layouts:
        if unit and layout.chunk and layout.phase == lead.phase:
            joint = tuple(map(math.lcm, unit, layout.chunk))
            unit = joint if lead.touched_bytes(joint) <= tuning.disk_span else unit
    return unit
