"""The one rule for layouts that conflict.

A pass wants its values in some order: whole lines for a median, squares for a product, C order for a stored result. An
input has an order of its own, and is read a chunk or a page at a time. If the pass would fetch each of those more than
four times, the input is first copied, in its own order, to where any order is cheap:

1. to memory, if the copy fits in half of the budget, and beside all else that the job holds;
2. or else to a scratch file of small tiles, which also comes first for a copy of over 256 MiB;
3. and with no room for either, spans are made as large as the budget allows, so that there are fewer of them.

Take the median over time of [3650, 252, 360] in float32, with one map in each chunk. A span of 16 MiB has the whole
lines of about 1,100 cells, and would decode every chunk: over 80 times each, in all. The 1.3 GB do not fit in half of
2 GiB, so 46 maps at a time are written to scratch, in tiles of about 256 KiB. A span of the median is then one column
of 80 tiles. Each chunk is decoded once, and each tile is written once and read once.

A gather's indices are not known yet, so they count as spread evenly. One that picks 500 of those maps fetches a
seventh of the chunks, and gets no copy.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from service.core.dtypes import Shape
from service.core.regions import Ranges, innermost_first, lengths
from service.core.reshapes import preimages
from service.core.sizes import KIB, MIB
from service.core.specs import Spec
from service.core.views import Pick, view_of
from service.engine.compile.fusion import Fusion
from service.engine.compile.reads import all_that_is_behind
from service.engine.compile.spans import decoding_bytes
from service.engine.compile.stages import Read, Resources, Result, Stage, reading_ahead
from service.engine.compile.values import program_for, value_read_by
from service.engine.loops.copying import Copying
from service.engine.loops.layouts import ReadLayout, dearest
from service.engine.loops.passes import Pass
from service.engine.loops.readers import Stored
from service.engine.loops.reshaping import rerouted
from service.engine.loops.tiling import Tiling, tile_shape
from service.graph.forms import Whole

MOST_FETCHES = 4
LARGE_COPY = 256 * MIB  # Tiles in the page cache are no slower for one, and leave the memory to other requests.
TILE_BYTES = (256 * KIB, 32 * KIB)
TILE_OVERHEAD = 64 * KIB  # bytes that could be copied in the time that one more tile takes
ROW_OVERHEAD = 64  # the same, for one more row of a tile
MOST_THIN_AXES = 4


class Draft(NamedTuple):
    """Stages for inputs of some layouts."""

    fusion: Fusion
    stages: tuple[Stage, ...]
    uncopied: tuple[Copying, ...] = ()  # the copies that it would make, if there were room

    @property
    def inputs(self) -> Mapping[int, Stored]:
        return self.fusion.stored


Drafting = Callable[[tuple[ReadLayout, ...], Resources], Draft]


def drafts_of(draft: Drafting, layouts: tuple[ReadLayout, ...], resources: Resources) -> Iterator[Draft]:
    """The best first. The later ones leave more memory for a job that holds large values of its own."""
    plain = draft(layouts, resources)
    if slots := _in_conflict(plain):
        for room in resources.memory // 2, 0:
            yield _settled(plain, draft, layouts, resources, room)
    yield plain._replace(uncopied=tuple(_copying(plain, slot, resources) for slot in sorted(slots)))


def _settled(first: Draft, draft: Drafting, layouts: tuple[ReadLayout, ...], resources: Resources, room: int) -> Draft:
    """The stages of a job, after those that copy its inputs. The copies may take `room` bytes of memory."""
    found = first
    slots: set[int] = set()
    wanted: list[Copying] = []
    copies: list[Copying] = []
    # Spans may follow the tiles of one input's copy, and only then cut across the chunks of another.
    while more := _in_conflict(found) - slots:
        slots |= more
        wanted = [_copying(first, slot, resources) for slot in sorted(slots)]
        in_memory, in_scratch = _room_for(wanted, room, resources.scratch)
        choices = ([*in_memory, *tiled] for tiled in _tilings(in_scratch))
        drafts = ((each, _with_copies(draft, layouts, each, resources)) for each in choices)
        copies, found = min(drafts, key=lambda choice: _tile_cost(*choice))
    copied = {copy.slot for copy in copies}
    uncopied = tuple(copy for copy in wanted if copy.slot not in copied)
    if uncopied or any(_times_written(stage) > 1 for stage in found.stages):
        found = _with_copies(draft, layouts, copies, _with_largest_spans(resources))
    return Draft(found.fusion, (*(_stage(copy, resources) for copy in copies), *found.stages), uncopied)


def _with_copies(
    draft: Drafting, layouts: tuple[ReadLayout, ...], copies: Sequence[Copying], resources: Resources
) -> Draft:
    changed = {copy.slot: copy.layout for copy in copies}
    left = resources._replace(memory=resources.memory - sum(copy.held_bytes for copy in copies))
    return draft(tuple(changed.get(slot, own) for slot, own in enumerate(layouts)), left)


def _in_conflict(draft: Draft) -> set[int]:
    """The slots of the inputs that some pass reads in an order that does not suit their layout."""
    slots = set()
    for stage in draft.stages:
        reads = [read for read in stage.reads if read.access.layout.on_disk]
        slots |= {read.access.slot for read in reads if _fetches(read, stage, draft) > MOST_FETCHES}
        # The spans follow the dearest input, and would follow a stored result if that input were cheap.
        if _times_written(stage) > MOST_FETCHES:
            layout = dearest((read.access.layout for read in reads), 0)
            slots |= {read.access.slot for read in reads if read.access.layout is layout}
    return slots


def _fetches(read: Read, stage: Stage, draft: Draft) -> float:
    """How often a stage fetches each chunk or page of an input."""
    work, access, layout = stage.work, read.access, read.access.layout
    assert not isinstance(work, Whole)  # whose inputs are in memory
    again: float = read.times if layout.chunk or layout.remote else 1
    if layout.leads and not access.is_direct:
        # Any span of a gather may want any chunk, but none fetches more chunks than it has indices.
        at_most = work.spans.count * layout.rereads * layout.touched_bytes(work.spans.tile)
        again = min(again, at_most / max(all_that_is_behind(access, draft.inputs[access.slot]).nbytes, 1))
    program = work.driver.program if isinstance(work, Pass) else work.program
    if not access.is_direct or all(layout != each.layout for each in program.accesses):
        return again
    return again * layout.times_paged(work.piece if isinstance(work, Pass) else work.spans.tile, work.spans.domain)


def _times_written(stage: Stage) -> float:
    """How many spans write to one page of a stored result, which is a flat file in C order."""
    work, times = stage.work, 1.0
    for result in stage.results:
        if isinstance(work, Pass) and (loop := work.loops[result.loop]).writes and result.spec.shape == loop.domain:
            file = ReadLayout(innermost_first(len(loop.domain)), chunk_bytes=result.spec.dtype.itemsize)
            times = max(times, file.times_paged(_part_of_a_span(work, result.loop), loop.domain))
    return times


def _part_of_a_span(work: Pass, loop: int) -> Shape:
    """The largest rectangle of one loop's domain that goes with the first span."""
    if loop == 0:
        return work.spans.tile
    follower = work.followers[loop - 1]
    shared = follower.shared_read.part(tuple(slice(0, side) for side in work.spans.tile))
    parts = preimages(follower.steps, shared) if shared else ()
    return max(map(lengths, parts), key=math.prod, default=follower.loop.domain)


def _wanted_part(draft: Draft, slot: int) -> Ranges:
    """The least part of an input that has all that the stages read of it."""
    accesses = (read.access for stage in draft.stages for read in stage.reads if read.access.slot == slot)
    parts = {all_that_is_behind(access, draft.inputs[slot]).ranges for access in accesses}
    return tuple(map(_union, zip(*parts, strict=True)))


def _union(ranges: Sequence[range]) -> range:
    start = min(each.start for each in ranges)
    step = math.gcd(*(position - start for each in ranges for position in each[:2]))
    return range(start, max(each[-1] for each in ranges) + 1, step or 1)


def _copying(draft: Draft, slot: int, resources: Resources) -> Copying:
    stored, part, tuning = draft.inputs[slot], _wanted_part(draft, slot), resources.tuning
    shape = lengths(part)
    view = view_of(stored.spec.shape, shape, (Pick(each.start, each.step, axis) for axis, each in enumerate(part)))
    reader = rerouted(stored, (view,), tuning.gap)
    layout, size = reader.layout, max(tuning.disk_span // stored.spec.dtype.itemsize, 1)
    tile = tile_shape(shape, (), (layout.order,), size, size, None, layout.chunk)
    spans = Tiling(shape, tile, layout.order, layout.phase)
    return Copying(slot, program_for([value_read_by(reader)]), spans, stored.spec, part)


def _room_for(copies: Sequence[Copying], memory: int, scratch: int) -> tuple[list[Copying], list[Copying]]:
    """Those that go to memory, and those that go to scratch space. There is no room for the rest."""
    in_memory, in_scratch = [], []
    for copy in copies:
        prefers_scratch = LARGE_COPY < copy.spec.nbytes <= scratch
        if copy.spec.nbytes <= memory and not prefers_scratch:
            memory -= copy.spec.nbytes
            in_memory.append(copy)
        elif copy.spec.nbytes <= scratch:
            scratch -= copy.spec.nbytes
            in_scratch.append(copy)
    return in_memory, in_scratch


def _tilings(copies: Sequence[Copying]) -> Iterator[list[Copying]]:
    """The copies in tiles of a few sizes: near to cubes, which suit most orders, and thin along each axis in turn."""
    if not copies:
        yield []
        return
    rank = min(max(len(copy.part) for copy in copies), MOST_THIN_AXES)
    for nbytes, thin in itertools.product(TILE_BYTES, (None, *range(rank))):
        yield [
            replace(copy, tile=_tile_in(copy.spans.tile, nbytes // copy.spec.dtype.itemsize, thin)) for copy in copies
        ]


def _tile_in(span: Shape, size: int, thin: int | None) -> Shape:
    tile = list(span)
    while math.prod(tile) > size:
        can_thin = thin is not None and thin < len(tile) and tile[thin] > 1
        axis = thin if thin is not None and can_thin else tile.index(max(tile))
        tile[axis] = -(-tile[axis] // 2)
    return tuple(tile)


def _tile_cost(copies: Sequence[Copying], draft: Draft) -> float:
    """Of writing and reading the scratch files, in bytes."""
    cost = 0.0
    for copy in copies:
        if copy.tile:
            reads = ((read, stage) for stage in draft.stages for read in stage.reads if read.access.slot == copy.slot)
            times = 1 + sum(_fetches(read, stage, draft) for read, stage in reads)
            tiles, rows = (copy.spec.size / size for size in (math.prod(copy.tile), copy.tile[-1]))
            cost += times * (copy.spec.nbytes + TILE_OVERHEAD * tiles + ROW_OVERHEAD * rows)
    return cost


def _stage(copy: Copying, resources: Resources) -> Stage:
    (access,), spans = copy.program.accesses, copy.spans
    each = copy.program.reading_bytes(math.prod(spans.tile))
    each += decoding_bytes([access.layout], spans.tile, resources.tuning)
    each += Spec(copy.spec.dtype, copy.tile).nbytes if copy.tile else 0
    concurrency = resources.concurrency(spans, each)
    reads = (Read(access, access.layout.times_read(spans)),)
    results = (Result(copy.slot, copy.spec),)
    stage = Stage(
        copy, results, frozenset([copy.slot]), reads, 4 * copy.spec.size, each * concurrency, concurrency=concurrency
    )
    return reading_ahead(stage, copy, resources)


def _with_largest_spans(resources: Resources) -> Resources:
    """`cut_up` halves them until they fit in memory."""
    most = resources.memory // 8
    sizes = ("span", "span_state", "disk_span", "disk_piece")
    larger = {name: max(getattr(resources.tuning, name), most) for name in sizes}
    tuning = replace(resources.tuning, span_visits=2**62, span_chunks=2**62, halo_spans=1, **larger)
    return resources._replace(tuning=tuning)
