"""Order a plan's nodes into stages, cut each into spans, and work out the memory and work that they need."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from service.engine.sources import Grain
from service.engine.tiling import Tiling, Tuning, results_in, tile_shape
from service.ops.plan import WIDE_SCRATCH, Input, Node, Selection, Sweep, Whole, elementwise

_IN_MEMORY = Grain()


@dataclass(frozen=True, eq=False)
class Stage:
    """One node, or several reductions that share one pass over their inputs."""

    nodes: tuple[Node, ...]
    inputs: tuple[Node, ...]
    spans: Tiling | None
    visits: int
    scratch: int  # bytes, for all its threads
    span_state: int = 0  # bytes


@dataclass(frozen=True)
class Schedule:
    stages: tuple[Stage, ...]
    spent: tuple[tuple[Node, ...], ...]  # for each stage, the results that it is the last to read
    outputs: tuple[Node, ...]
    on_disk: bool
    visits: int
    peak_bytes: int
    output_bytes: int  # this and the next leave out selections, which are sized as they run
    output_values: int


def make_schedule(outputs: tuple[Node, ...], grains: tuple[Grain, ...], tuning: Tuning, threads: int) -> Schedule:
    copies: dict[Node, Node] = {}

    def grain(node: Node) -> Grain:
        return grains[node.index] if isinstance(node, Input) else _IN_MEMORY

    def copied(node: Node) -> Node:
        return copies.setdefault(node, elementwise(np.asarray, node.dtype, node, cost=2))

    def operands(node: Node) -> tuple[Node, ...]:
        return tuple(copied(x) if isinstance(node, Whole) and not grain(x).loaded else x for x in node.inputs)

    outputs = tuple(copied(node) if isinstance(node, Input) else node for node in outputs)
    groups: dict[object, list[Node]] = {}
    stack, seen = [(node, False) for node in reversed(outputs)], set()
    while stack:  # depth first, so that a result is used, and freed, soon after it is made
        node, ready = stack.pop()
        if ready:
            shared_pass = (node.inputs, node.domain) if isinstance(node, Sweep) and node.axes else None
            groups.setdefault(shared_pass or node, []).append(node)
        elif node not in seen and not isinstance(node, Input):
            seen.add(node)
            stack += [(node, True), *((x, False) for x in reversed(operands(node)))]

    stages = []
    for nodes in groups.values():
        inputs = operands(nodes[0])
        stages.append(_stage(tuple(nodes), inputs, [grain(x) for x in inputs], tuning, threads))
    return _account(tuple(stages), outputs, any(grain.on_disk for grain in grains))


cached_schedule = lru_cache(maxsize=512)(make_schedule)


def _held_bytes(node: Node) -> int:
    return 0 if isinstance(node, Input | Selection) else node.spec.nbytes


def _account(stages: tuple[Stage, ...], outputs: tuple[Node, ...], on_disk: bool) -> Schedule:
    last_reader = {node: stage for stage in stages for node in stage.inputs}
    spent = tuple(
        tuple({node for node in stage.inputs if last_reader[node] is stage and node not in outputs}) for stage in stages
    )
    live = peak = 0
    for stage, freed in zip(stages, spent, strict=True):
        live += sum(map(_held_bytes, stage.nodes))
        peak = max(peak, live + stage.scratch)
        live -= sum(map(_held_bytes, freed))
    sized = [node.spec for node in outputs if not isinstance(node, Selection)]
    visits = sum(stage.visits for stage in stages)
    return Schedule(
        stages, spent, outputs, on_disk, visits, peak, sum(x.nbytes for x in sized), sum(x.size for x in sized)
    )


def _stage(
    nodes: tuple[Node, ...], inputs: tuple[Node, ...], grains: list[Grain], tuning: Tuning, threads: int
) -> Stage:
    first = nodes[0]
    if isinstance(first, Whole):
        # A result that is a view, or holds stray bool bytes, is copied once.
        return Stage(nodes, inputs, None, 8 * first.spec.size, first.spec.nbytes + first.scratch_bytes)
    if isinstance(first, Selection):
        row_bytes = WIDE_SCRATCH + 24 * len(first.domain)
        size = tuning.block_size(row_bytes)
        spans = Tiling(first.domain, tile_shape(first.domain, (), False, size, size, None))
        each = math.prod(spans.tile) * row_bytes + _reading_bytes(spans, inputs, grains, tuning)
        return Stage(nodes, inputs, spans, first.cost * math.prod(first.domain), each * min(threads, spans.count))
    return _sweep_stage([node for node in nodes if isinstance(node, Sweep)], inputs, grains, tuning, threads)


def _sweep_stage(
    sweeps: list[Sweep], inputs: tuple[Node, ...], grains: list[Grain], tuning: Tuning, threads: int
) -> Stage:
    domain = sweeps[0].domain
    spans = _spans(sweeps, inputs, grains, tuning)
    span_size = math.prod(spans.tile)

    def block_bytes(sweep: Sweep) -> int:
        size = min(tuning.block_size(sweep.scratch_per_element), span_size)
        results = min(results_in(spans.tile, sweep.axes), tuning.block_results)
        return size * sweep.scratch_per_element + results * (4 * sweep.state_bytes + 32)

    span_state = sum(results_in(spans.tile, sweep.axes) * sweep.state_bytes for sweep in sweeps)
    each = max(map(block_bytes, sweeps)) + 4 * span_state + _reading_bytes(spans, inputs, grains, tuning)
    lanes = 1 if any(grain.sequential for grain in grains) else min(threads, spans.count)
    unfinished = sum(sweep.spec.size * sweep.state_bytes for sweep in sweeps if spans.splits(sweep.axes))
    visits = sum(sweep.cost * math.prod(domain) + sweep.state_bytes * sweep.spec.size // 4 for sweep in sweeps)
    return Stage(tuple(sweeps), inputs, spans, visits, each * lanes + unfinished, span_state)


def _spans(sweeps: list[Sweep], inputs: Sequence[Node], grains: list[Grain], tuning: Tuning) -> Tiling:
    """Spans follow the grain of the input that is dearest to read."""
    domain = sweeps[0].domain
    full = [(x, grain) for x, grain in zip(inputs, grains, strict=True) if x.shape == domain]
    lead, grain = max(full, key=lambda pair: pair[1].chunk_bytes, default=(inputs[0], _IN_MEMORY))
    size = max(min(tuning.span, tuning.span_visits // sum(sweep.cost for sweep in sweeps)), 1)
    run: int | None = tuning.memory_run
    if grain.sequential:
        size, run = min(size, max(tuning.stream_span // lead.dtype.itemsize, 1)), None
    elif grain.on_disk:
        size = min(size, math.prod(grain.chunk or ()) * max(tuning.disk_span // grain.chunk_bytes, 1))
        run = tuning.disk_run
    shared_axes = tuple(sorted(set.intersection(*(set(sweep.axes) for sweep in sweeps))))
    results = max(tuning.span_state // sum(sweep.state_bytes for sweep in sweeps), 1)
    tile = tile_shape(domain, shared_axes, grain.fortran, size, results, run, grain.chunk)
    return Tiling(domain, tile, grain.fortran, grain.phase)


def _reading_bytes(spans: Tiling, inputs: Sequence[Node], grains: list[Grain], tuning: Tuning) -> int:
    """One span of each input that is not in memory, and the chunks that are decoded to fill it."""
    total = 0
    for x, grain in zip(inputs, grains, strict=True):
        if not grain.loaded:
            size = min(math.prod(spans.tile), x.spec.size)
            total += size * x.dtype.itemsize * (2 if grain.sequential else 1)
            if grain.on_disk:
                chunks = -(-size // math.prod(grain.chunk or ()))
                total += 2 * max(min(chunks * grain.chunk_bytes, tuning.disk_span), grain.chunk_bytes)
    return total
