"""Turn a round of tasks into stages, each with the memory and the work that it needs."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from service.core import costs
from service.core.dtypes import Array, Shape
from service.core.specs import Spec
from service.engine.compile.fusion import Task
from service.engine.compile.ordering import connected
from service.engine.compile.sharing import SharedPass, shared_passes
from service.engine.compile.spans import (
    MOST_PARTS,
    cut_up,
    decoding_bytes,
    most_parts,
    parts_in,
    span_bytes,
    state_bytes,
)
from service.engine.compile.values import Value, program_for
from service.engine.loops.copying import Copying
from service.engine.loops.layouts import in_memory
from service.engine.loops.passes import Loop, Pass, Picking
from service.engine.loops.readers import NO_SLOT, Access, Stored
from service.engine.loops.scanning import scanning_bytes
from service.engine.loops.tiling import Tiling, consecutive_tiles, results_in
from service.engine.loops.tuning import Tuning
from service.graph.forms import Reduction, Scan, Selection, Whole
from service.kernels.folds import Unreduced
from service.kernels.grouping import Fold

MOST_AHEAD = 16  # spans that are fetched ahead
MOST_AHEAD_BYTES = 2**26  # on their way for them


class Resources(NamedTuple):
    """What a schedule may count on."""

    tuning: Tuning
    threads: int
    memory: int
    spare: int  # bytes that may be held only to save reading something again
    scratch: int = 0  # bytes on disk

    def concurrency(self, spans: Tiling, bytes_each: int) -> int:
        return max(min(self.threads, spans.count, self.memory // 4 // max(bytes_each, 1)), 1)


class Result(NamedTuple):
    """A value that a stage leaves in a slot. From a pass, it is one function of one fold's state."""

    slot: int
    spec: Spec
    loop: int = 0
    fold: int = 0
    finish: Callable[..., Array] | Scan = np.asarray
    is_cut: bool = False  # whether several spans have a part in one of its elements


class Read(NamedTuple):
    """How often a stage may fetch one value by this way."""

    access: Access
    times: int


@dataclass(frozen=True, eq=False)
class Stage:
    """One step of a schedule."""

    work: Pass | Picking | Copying | Whole
    results: tuple[Result, ...]
    needs: frozenset[int]  # slots
    reads: tuple[Read, ...]
    visits: int
    temporaries: int  # bytes of memory, for all the spans in work
    whole_inputs: tuple[int, ...] = ()  # slots
    concurrency: int = 1  # spans that may be in work at once
    span_state: int = 0  # bytes
    ahead: int = 0  # spans after those, whose reads from a remote store may have begun


def stages_for(tasks: Sequence[Task], stored: Mapping[int, Stored], resources: Resources) -> Iterator[Stage]:
    folding = [task for task in tasks if not isinstance(task.form, Whole | Selection)]
    linked = connected(folding, lambda task: [(task.domain, _lines(task), access) for access in task.main_accesses])
    members = {_loop(each, resources.tuning): each for each in linked}
    for group in shared_passes(list(members), stored, resources.tuning):
        work = cut_up(group, resources.memory)
        if group.followers and not _followers_fit(work, group, resources):
            for alone in (SharedPass(loop, stored) for loop in work.loops if loop.folds):
                yield _pass_stage(cut_up(alone, resources.memory), alone, members, resources)
        else:
            yield _pass_stage(work, group, members, resources)
    for task in tasks:
        if isinstance(task.form, Whole):
            yield _whole_stage(task, task.form)
        elif isinstance(task.form, Selection):
            yield _picking_stage(task, task.form, resources)


def _fold_of(task: Task) -> tuple[Fold, tuple[Value, ...]]:
    if isinstance(task.form, Scan):
        return Unreduced(Spec(task.operands[0].dtype, task.domain), in_order=True), task.operands
    return task.form.fold if isinstance(task.form, Reduction) else Unreduced(task.node.spec), task.operands


def _finish_of(task: Task) -> Callable[..., Array] | Scan:
    if isinstance(task.form, Scan):
        return task.form
    return task.form.finish if isinstance(task.form, Reduction) else np.asarray


def _lines(task: Task) -> Shape:
    """Folds that need whole lines along different axes would need the whole tensor, if they were in one loop."""
    return _fold_of(task)[0].whole_axes


def _folds_of(tasks: Iterable[Task]) -> dict[tuple[Fold, tuple[Value, ...]], int]:
    """Numbered. Tasks that differ only in how they finish have one."""
    return {fold: index for index, fold in enumerate(dict.fromkeys(map(_fold_of, tasks)))}


def _loop(tasks: Sequence[Task], tuning: Tuning) -> Loop:
    folds = _folds_of(tasks)
    outputs = {value: index for index, value in enumerate(dict.fromkeys(x for _, own in folds for x in own))}
    operands = tuple(tuple(outputs[x] for x in own) for _, own in folds)
    writes = any(task.is_written for task in tasks)
    return Loop(tasks[0].domain, program_for(list(outputs)), tuple(fold for fold, _ in folds), operands, tuning, writes)


def _followers_fit(work: Pass, group: SharedPass, resources: Resources) -> bool:
    return most_parts(work) <= MOST_PARTS and span_bytes(work, group) <= resources.memory * 3 // 4


def _pass_stage(work: Pass, group: SharedPass, members: Mapping[Loop, Sequence[Task]], resources: Resources) -> Stage:
    results, needs, visits, unfinished = [], set[int](), 0.0, 0
    for index, (loop, part) in enumerate(zip(work.loops, parts_in(work), strict=True)):
        tasks, program = members.get(loop, ()), loop.program
        numbers = _folds_of(tasks)
        for task in tasks:
            fold, number = _fold_of(task)[0], numbers[_fold_of(task)]
            is_cut = not part.cut_axes.isdisjoint(fold.axes)
            results.append(Result(task.slot, task.node.spec, index, number, _finish_of(task), is_cut))
            state = results_in(loop.domain, fold.axes) * fold.state_bytes
            unfinished += is_cut * (state + results_in(loop.domain, fold.axes))
            visits += costs.PER_ACCUMULATOR * part.rectangles + state // 4
            if isinstance(task.form, Scan):
                unfinished += scanning_bytes(task.form, loop)
                visits += 16 * math.prod(task.domain)
        visits += (program.cost + sum(fold.cost for fold in loop.folds)) * math.prod(loop.domain)
        visits += costs.PER_STEP * part.rectangles * (len(program.instructions) + len(program.accesses))
        needs.update(access.slot for access in program.accesses if access.slot != NO_SLOT)

    reads = [Read(access, access.layout.times_read(work.spans)) for access in group.accesses]
    reads += [Read(access, 1) for access in group.unshared]
    each = span_bytes(work, group)
    concurrency = 1 if any(read.access.layout.sequential for read in reads) else resources.concurrency(work.spans, each)
    temporaries = each * concurrency + unfinished
    stage = Stage(
        work,
        tuple(results),
        frozenset(needs),
        tuple(reads),
        int(visits),
        temporaries,
        (),
        concurrency,
        state_bytes(work),
    )
    return reading_ahead(stage, work, resources)


def reading_ahead(stage: Stage, work: Pass | Picking | Copying, resources: Resources) -> Stage:
    """With room for what is on its way, and for the arrays that it will go into."""
    tile = work.spans.tile
    layouts = [read.access.layout for read in stage.reads if read.access.layout.remote]
    if not (sizes := [layout.in_flight_bytes(tile) * (1 if layout.chunk else 2) for layout in layouts]):
        return stage
    in_work = stage.temporaries + stage.concurrency * (sum(sizes) - max(sizes))  # all of a span's reads begin at once
    room = min(max(MOST_AHEAD_BYTES, 2 * sum(sizes)), resources.memory * 3 // 4 - in_work)
    ahead = min(MOST_AHEAD, work.spans.count - 1, room // sum(sizes))
    return replace(stage, ahead=ahead, temporaries=in_work + ahead * sum(sizes)) if ahead > 0 else stage


def _whole_stage(task: Task, form: Whole) -> Stage:
    reads = tuple(Read(Access(slot, in_memory(0)), 1) for slot in task.whole_inputs)
    visits = costs.PER_ACCUMULATOR + int(form.cost)
    results = (Result(task.slot, task.node.spec),)
    return Stage(form, results, task.needs, reads, visits, form.temporaries, task.whole_inputs)


def _picking_stage(task: Task, form: Selection, resources: Resources) -> Stage:
    """Rows come in C order, which may cut across chunks. Spans then grow, so that chunks are decoded less often."""
    domain, tuning, program = task.domain, resources.tuning, program_for(task.operands)
    layouts = [access.layout for access in program.accesses]
    per_element = program.temporaries + 16 + 24 * len(domain)  # three copies of the coordinates
    block = tuning.block_size(per_element)
    row_bytes = Spec(task.node.dtype, task.node.shape[1:]).nbytes
    layer = max((layout.chunk[0] * math.prod(domain[1:]) for layout in layouts if layout.chunk), default=0)
    spans = consecutive_tiles(
        domain, max(block, min(layer, resources.memory // 4 // (row_bytes + 8 * len(layouts) + 1)))
    )
    size = math.prod(spans.tile)
    each = min(block, size) * per_element + size * row_bytes + program.reading_bytes(size)
    each += decoding_bytes(layouts, spans.tile, tuning)
    concurrency = resources.concurrency(spans, each)
    visits = costs.PER_ACCUMULATOR + int((program.cost + 16) * math.prod(domain))
    reads = tuple(Read(access, access.layout.times_read(spans)) for access in program.accesses)
    work = Picking(form.pick, program, spans, block)
    results = (Result(task.slot, task.node.spec),)
    stage = Stage(work, results, task.needs, reads, visits, each * concurrency, task.whole_inputs, concurrency)
    return reading_ahead(stage, work, resources)
