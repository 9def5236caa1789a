"""Cut one stage into spans, and work out the memory and the work that it needs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from service.core import costs
from service.core.dtypes import Shape
from service.core.specs import Spec
from service.engine.compile.tiling import Tiling, Tuning, consecutive_tiles, results_in, tile_shape
from service.engine.sources import ReadLayout
from service.ops.plan import WIDE_SCRATCH, Node, Selection, Sweep, Whole


class Resources(NamedTuple):
    tuning: Tuning
    threads: int
    scratch: int  # bytes past which a stage uses fewer threads

    def lanes(self, spans: Tiling, bytes_each: int) -> int:
        return max(min(self.threads, spans.count, self.scratch // bytes_each), 1)


class Operand(NamedTuple):
    node: Node
    layout: ReadLayout


@dataclass(frozen=True, eq=False)
class Stage:
    """One node, or several reductions that share one pass over their inputs."""

    nodes: tuple[Node, ...]
    inputs: tuple[Node, ...]
    visits: int
    scratch: int  # bytes, for all its lanes
    spans: Tiling | None = None
    lanes: int = 1  # spans that may be in work at once
    span_state: int = 0  # bytes
    is_one_span: bool = False  # of one sweep, with a small result, over arrays that need no broadcasting


def size_stage(nodes: tuple[Node, ...], operands: Sequence[Operand], resources: Resources) -> Stage:
    first, inputs, tuning = nodes[0], tuple(x.node for x in operands), resources.tuning
    if isinstance(first, Whole):
        # A result that is a view, or holds stray bool bytes, is copied once.
        return Stage(
            nodes, inputs, costs.PER_ACCUMULATOR + 8 * first.spec.size, first.spec.nbytes + first.scratch_bytes
        )
    if isinstance(first, Selection):
        return _size_selection(first, operands, resources)

    sweeps = [node for node in nodes if isinstance(node, Sweep)]
    spans = _spans(sweeps, operands, tuning)
    span_state = _state_bytes(sweeps, spans.tile)
    each = max(_block_bytes(sweep, spans.tile, tuning) for sweep in sweeps)
    each += 4 * span_state + _reading_bytes(spans, operands, tuning)
    lanes = 1 if any(x.layout.sequential for x in operands) else resources.lanes(spans, each)
    unfinished = sum(sweep.spec.size * sweep.state_bytes for sweep in sweeps if spans.splits(sweep.axes))
    visits = sum(
        costs.PER_ACCUMULATOR + int(sweep.cost * math.prod(sweep.domain)) + sweep.state_bytes * sweep.spec.size // 4
        for sweep in sweeps
    )
    is_one_span = (
        len(sweeps) == spans.count == 1
        and first.spec.size <= tuning.block_results
        and all(x.layout.loaded and x.node.shape == spans.domain for x in operands)
    )
    return Stage(nodes, inputs, visits, each * lanes + unfinished, spans, lanes, span_state, is_one_span)


def picking_bytes(node: Selection) -> int:
    """Scratch for each element: a mask's temporaries, and three copies of its coordinates."""
    return WIDE_SCRATCH + 24 * len(node.domain)


def _size_selection(node: Selection, operands: Sequence[Operand], resources: Resources) -> Stage:
    """Rows come in C order, which may cut across chunks. Spans then grow, so that chunks are decoded less often."""
    domain, tuning = node.domain, resources.tuning
    block = tuning.block_size(picking_bytes(node))
    row_bytes = Spec(node.dtype, node.shape[1:]).nbytes
    layer = max((layout.chunk[0] * math.prod(x.shape[1:]) for x, layout in operands if layout.chunk), default=0)
    size = max(block, min(layer, resources.scratch // (row_bytes + sum(x.dtype.itemsize for x, _ in operands))))
    spans = consecutive_tiles(domain, size)
    size = math.prod(spans.tile)
    each = min(block, size) * picking_bytes(node) + size * row_bytes + _reading_bytes(spans, operands, tuning)
    lanes, visits = resources.lanes(spans, each), costs.PER_ACCUMULATOR + node.cost * math.prod(domain)
    return Stage((node,), tuple(x.node for x in operands), visits, each * lanes, spans, lanes)


def _spans(sweeps: list[Sweep], operands: Sequence[Operand], tuning: Tuning) -> Tiling:
    """Spans follow the layout of the input that is dearest to read."""
    domain, axes = sweeps[0].domain, sweeps[0].axes
    full = [x for x in operands if x.node.shape == domain]
    lead, layout = max(full, key=lambda x: x.layout.chunk_bytes, default=Operand(operands[0].node, ReadLayout()))
    cost = max(sweep.cost for sweep in sweeps)
    size = max(int(min(tuning.span / min(cost, 1), tuning.span_visits / cost)), 1)
    run: int | None = tuning.memory_run
    if layout.sequential:
        size, run = min(size, max(tuning.stream_span // lead.dtype.itemsize, 1)), None
    elif layout.on_disk:
        size = min(size, math.prod(layout.chunk or ()) * max(tuning.disk_span // layout.chunk_bytes, 1))
        run = tuning.disk_run
    size = max(size // max(len(sweeps) // 4, 1), 1)  # so that a turn on a thread stays short
    if any(sweep.axes != axes for sweep in sweeps):
        axes = tuple(range(len(domain)))  # no direction suits them all, so take the one that reads best

    results = max(tuning.span_state // sum(sweep.state_bytes for sweep in sweeps), 1)
    while True:
        tile = tile_shape(domain, axes, layout.fortran, size, results, run, layout.chunk)
        if size == 1 or _state_bytes(sweeps, tile) <= tuning.span_state:
            return Tiling(domain, tile, layout.fortran, layout.phase)
        size //= 2


def _state_bytes(sweeps: list[Sweep], span: Shape) -> int:
    return sum(results_in(span, sweep.axes) * sweep.state_bytes for sweep in sweeps)


def _block_bytes(sweep: Sweep, span: Shape, tuning: Tuning) -> int:
    size = min(tuning.block_size(sweep.scratch_per_element), math.prod(span))
    results = min(results_in(span, sweep.axes), tuning.block_results)
    return size * sweep.scratch_per_element + results * (4 * sweep.state_bytes + 32)


def _reading_bytes(spans: Tiling, operands: Sequence[Operand], tuning: Tuning) -> int:
    """One span of each input that is not in memory, and the chunks that are decoded to fill it."""
    total = 0
    for x, layout in operands:
        if not layout.loaded:
            size = min(math.prod(spans.tile), x.spec.size)
            total += size * x.dtype.itemsize * (2 if layout.sequential else 1)
            if layout.on_disk:
                chunks = -(-size // math.prod(layout.chunk or ()))
                total += 2 * max(min(chunks * layout.chunk_bytes, tuning.disk_span), layout.chunk_bytes)
    return total
