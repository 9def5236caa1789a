"""How a request runs each stage: where its spans are worked on, and where their results go."""

import math
from collections.abc import Collection, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from service.core import costs
from service.core.dtypes import Array
from service.core.limits import check_output
from service.core.specs import Spec
from service.engine.compile.schedule import Schedule
from service.engine.compile.stages import Result, Stage
from service.engine.execute import executors
from service.engine.execute.executors import Slots, Sweep, by_slot
from service.engine.execute.interpreter import each_stage
from service.engine.execute.sinks import CopySink, Counting, FoldSink, RowSink, Sink
from service.engine.loops.copying import Copying, Tiles
from service.engine.loops.passes import Pass, Picking
from service.engine.loops.readers import Bound
from service.engine.loops.sources import Tensor, spec_of
from service.engine.loops.writing import Canvas, OpenWriter, Written
from service.graph.forms import Whole
from service.runtime.run import Run
from service.runtime.scratch import Scratch

if TYPE_CHECKING:
    from service.engine.execute.cluster import Cluster


class Execution:
    """One job's use of its request's threads, memory and files."""

    def __init__(
        self,
        schedule: Schedule,
        run: Run,
        *,
        is_inline: bool,
        max_output: int,
        cluster: "Cluster | None",
        scratch: Scratch,
        files: OpenWriter | None,
        file_names: Collection[str],
    ) -> None:
        """`files` takes what the schedule stores, under these names."""
        self._schedule = schedule
        self._run = run
        self._is_inline = is_inline
        self._max_output = max_output
        self._cluster = cluster
        self._scratch = scratch
        self._files = files
        self._file_names = file_names
        self._output_bytes = schedule.output_bytes

    async def outputs(self, tensors: Sequence[Tensor]) -> list[Array]:
        schedule, check = self._schedule, self._run.clock.check
        slots: Slots = dict(enumerate(tensors))
        for stage in each_stage(schedule, slots):
            slots |= await self._run_stage(stage, Bound(slots, check))
        for slot in sorted(set(schedule.stored) - schedule.written):
            file = await self._written(slot, spec_of(slots[slot]))
            await self._run.threads.do(partial(file.fill, slots[slot], check), costs.BLOCKING)
        return [slots[slot] for slot in schedule.outputs]

    async def _run_stage(self, stage: Stage, bound: Bound) -> Slots:
        work, run = stage.work, self._run
        share = self._schedule.progress[stage]
        cost = 0 if self._is_inline else costs.BLOCKING
        is_small = isinstance(work, Pass) and work.is_small
        if isinstance(work, Whole) or is_small or (self._is_inline and self._schedule.needs_no_run):
            results = await run.threads.do(partial(executors.run_here, stage, bound), cost)
            run.progress.advance(share)
            return results

        sink = await self._sink(stage, work, bound)
        counting = Counting(sink, run.progress, share / max(math.prod(work.spans.domain), 1))
        return by_slot(stage, await self._sweep(Sweep(stage, work, bound, counting), cost))

    async def _sweep(self, sweep: Sweep, cost: float) -> list[Array]:
        run = self._run
        if self._schedule.streamed and 0 in sweep.stage.needs:
            return await executors.as_it_arrives(sweep, run)
        if self._cluster and self._cluster.takes(sweep):
            return await self._cluster.execute(sweep, run)
        if self._is_inline or sweep.work.spans.count <= 1:
            return await run.threads.do(partial(executors.in_turn, sweep), cost)
        return await executors.on_threads(sweep, run)

    async def _sink(self, stage: Stage, work: Pass | Picking | Copying, bound: Bound) -> Sink:
        if isinstance(work, Copying):
            return CopySink(work, bound.tensors[work.slot], await self._room_for(work))
        if isinstance(work, Picking):
            (count,) = stage.whole_inputs
            return RowSink(await self._rows(stage.results[0], int(bound.tensors[count])))
        unheld = [each for each in stage.results if each.slot in self._schedule.written]
        return FoldSink(work, stage.results, {each.slot: await self._written(each.slot, each.spec) for each in unheld})

    async def _room_for(self, copy: Copying) -> Array | Tiles:
        if not copy.tile:
            return np.empty(copy.spec.shape, copy.spec.dtype)
        file = await self._run.hold(self._scratch.file(copy.spec.nbytes))
        return Tiles(file, copy.spec.dtype, copy.spans, copy.tile)

    async def _written(self, slot: int, spec: Spec) -> Written:
        assert self._files
        names = [name for name, own in zip(self._file_names, self._schedule.stored, strict=True) if own == slot]
        return Written(*spec, [await self._files(name, spec) for name in names])

    async def _rows(self, most: Result, count: int) -> Canvas:
        """A selection's size is known only now."""
        spec = Spec(most.spec.dtype, (count, *most.spec.shape[1:]))
        if most.slot in self._schedule.written:
            return await self._written(most.slot, spec)
        if most.slot in self._schedule.outputs:
            self._output_bytes += spec.nbytes
            check_output(self._output_bytes, self._max_output)
        await self._run.memory.reserve(spec.nbytes)
        return np.empty(spec.shape, spec.dtype)
