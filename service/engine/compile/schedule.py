"""A schedule is a computation's stages in order, with all that admission needs to know of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain

from service.engine.compile.copies import Draft, drafts_of
from service.engine.compile.fusion import Fusion, Task
from service.engine.compile.holding import Holding
from service.engine.compile.ordering import in_rounds
from service.engine.compile.reads import shares_of_the_work
from service.engine.compile.stages import Resources, Stage, stages_for
from service.engine.loops.copying import Copying
from service.engine.loops.layouts import ReadLayout
from service.engine.loops.passes import Pass, Picking
from service.graph.expr import Expr
from service.kernels.folds import Unreduced


@dataclass(frozen=True, eq=False)
class Schedule:
    """How one job is to be run, and what that takes."""

    stages: tuple[Stage, ...]
    spent: Mapping[Stage, tuple[int, ...]]  # the slots that each stage is the last to read
    outputs: tuple[int, ...]  # slots
    tasks: Mapping[int, Task]  # by slot
    progress: Mapping[Stage, float]  # each stage's part of all the work
    on_disk: bool
    streamed: bool
    visits: int
    peak_bytes: int
    largest: Expr | None  # at the peak: the largest value that is held, or if the work takes more, what that is for
    output_bytes: int  # this and the next leave out selections, which are sized as they run
    output_values: int
    stored: tuple[int, ...] = ()  # slots
    written: frozenset[int] = frozenset()  # those of them that are never held
    uncopied: tuple[Copying, ...] = ()  # the copies that it would make, if there were room

    @cached_property
    def needs_no_run(self) -> bool:
        """Whether it touches no file or stream, and has no selection, whose memory is reserved only as it runs."""
        return not (self.on_disk or self.streamed or any(isinstance(stage.work, Picking) for stage in self.stages))

    @cached_property
    def is_uncut(self) -> bool:
        """Whether each reduction gets all of its tensor as one block, so that no states are merged."""
        return all(stage.work.is_uncut for stage in self.stages if isinstance(stage.work, Pass))

    @cached_property
    def copies(self) -> dict[int, Copying]:
        """By the slot of the input that each stands in for. They are the first stages."""
        return {stage.work.slot: stage.work for stage in self.stages if isinstance(stage.work, Copying)}

    @cached_property
    def scratch_bytes(self) -> int:
        """On disk."""
        return sum(copy.spec.nbytes for copy in self.copies.values() if copy.tile)

    @cached_property
    def reduces_in_one_pass(self) -> bool:
        """Whether the only input is wanted once, in the order in which it is stored, and is not kept."""
        first, *later = self.stages
        if not isinstance(work := first.work, Pass) or work.followers or any(0 in stage.needs for stage in later):
            return False
        accesses = [(access.slot, access.route, access.is_direct) for access in work.driver.program.accesses]
        is_plain = accesses == [(0, (), True)]
        is_kept = any(isinstance(fold, Unreduced) and not fold.in_order for fold in work.driver.folds)
        return is_plain and work.spans.is_consecutive and not is_kept


def _draft(
    outputs: tuple[Expr, ...], stored: tuple[Expr, ...], layouts: tuple[ReadLayout, ...], resources: Resources
) -> Draft:
    fusion = Fusion(Holding(outputs, stored, layouts, resources.spare), layouts, resources.tuning)
    rounds = in_rounds(list(fusion.tasks.values()))
    return Draft(fusion, tuple(stage for tasks in rounds for stage in stages_for(tasks, fusion.stored, resources)))


def make_schedule(
    outputs: tuple[Expr, ...], stored: tuple[Expr, ...], layouts: tuple[ReadLayout, ...], resources: Resources
) -> Schedule:
    """The best that fits in memory. If none does, the refusal tells of the best."""
    drafts = drafts_of(partial(_draft, outputs, stored), layouts, resources)
    schedules = (_finished(draft, outputs, stored, layouts) for draft in drafts)
    best = next(schedules)
    return next((each for each in chain([best], schedules) if each.peak_bytes <= resources.memory), best)


def _finished(
    draft: Draft, outputs: tuple[Expr, ...], stored: tuple[Expr, ...], layouts: tuple[ReadLayout, ...]
) -> Schedule:
    fusion, stages, uncopied = draft
    tasks = list(fusion.tasks.values())
    slots, stored_slots = (tuple(fusion.tasks[node].slot for node in nodes) for nodes in (outputs, stored))
    last_reader = {slot: stage for stage in stages for slot in stage.needs if slot >= len(layouts)}
    spent = {
        stage: tuple(slot for slot in stage.needs.difference(slots, stored_slots) if last_reader.get(slot) is stage)
        for stage in stages
    }
    by_slot = {task.slot: task for task in tasks}
    peak_bytes, largest = _peak(stages, spent, by_slot)
    sized = [node.spec for node in outputs if not node.op.is_selection]
    return Schedule(
        stages,
        spent,
        slots,
        by_slot,
        progress=shares_of_the_work(stages, fusion.stored),
        on_disk=bool(stored) or any(layout.on_disk for layout in layouts),
        streamed=any(layout.sequential for layout in layouts),
        visits=sum(stage.visits for stage in stages),
        peak_bytes=peak_bytes,
        largest=largest,
        output_bytes=sum(spec.nbytes for spec in sized),
        output_values=sum(spec.size for spec in sized),
        stored=stored_slots,
        written=frozenset(task.slot for task in tasks if task.is_written),
        uncopied=uncopied,
    )


def _peak(
    stages: Sequence[Stage], spent: Mapping[Stage, Sequence[int]], tasks: Mapping[int, Task]
) -> tuple[int, Expr | None]:
    live: dict[int, int] = {}
    peak, largest, copied = 0, None, 0
    for stage in stages:
        if isinstance(stage.work, Copying):
            copied += stage.work.held_bytes
            peak = max(peak, copied + stage.temporaries)
            continue
        made = (tasks[result.slot] for result in stage.results)
        live |= {
            task.slot: task.node.spec.nbytes for task in made if not (task.node.op.is_selection or task.is_written)
        }
        if (held := copied + sum(live.values()) + stage.temporaries) > peak:
            is_for_work = stage.temporaries > 8 * sum(live.values()) or not live
            peak = held
            largest = tasks[stage.results[0].slot if is_for_work else max(live, key=live.__getitem__)].node
        for slot in spent[stage]:
            del live[slot]
    return peak, largest
