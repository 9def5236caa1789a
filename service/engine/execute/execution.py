"""One job's way through its stages."""

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from service.core import costs
from service.core.dtypes import Array
from service.core.limits import check_output
from service.core.specs import Spec
from service.engine.compile.schedule import Schedule
from service.engine.compile.stages import Result, Stage
from service.engine.execute import executors
from service.engine.execute.executors import Executor, Sweep
from service.engine.execute.sinks import Counting, FoldSink, RowSink, Sink
from service.engine.jobs import Job
from service.engine.loops.passes import Pass
from service.engine.loops.readers import Bound
from service.engine.loops.sources import spec_of
from service.engine.loops.writing import Canvas, OpenWriter, Written
from service.graph.forms import Whole
from service.runtime.run import Run

if TYPE_CHECKING:
    from service.engine.engine import Engine


class Execution:
    """It picks a sink and an executor for each stage, and drops each value after its last use."""

    def __init__(self, engine: "Engine", job: Job, schedule: Schedule, run: Run, files: OpenWriter | None) -> None:
        self._engine, self._job, self._schedule, self._run, self._files = engine, job, schedule, run, files
        self._inline = engine.is_inline(schedule)
        self._output_bytes = schedule.output_bytes

    async def stages(self) -> list[Array]:
        schedule, tensors = self._schedule, dict[int, Any](enumerate(self._job.tensors))
        bound = Bound(tensors, self._run.clock.check)
        for stage, spent in zip(schedule.stages, schedule.spent, strict=True):
            tensors.update(zip([result.slot for result in stage.results], await self._stage(stage, bound), strict=True))
            for slot in spent:
                del tensors[slot]
        for slot in sorted(set(schedule.stored) - schedule.written):
            file = await self._written(slot, spec_of(tensors[slot]))
            await self._run.threads.do(partial(file.fill, tensors[slot], bound.check), costs.BLOCKING)
        return [tensors[slot] for slot in schedule.outputs]

    async def _stage(self, stage: Stage, bound: Bound) -> list[Array]:
        work, inputs = stage.work, [bound.tensors[slot] for slot in stage.whole_inputs]
        progress, share = self._run.progress, stage.visits / max(self._schedule.visits, 1)
        if isinstance(work, Whole):
            result = await self._run.threads.do(partial(work.function, *inputs), 0 if self._inline else costs.BLOCKING)
            progress.advance(share)
            return [result]
        sink: Sink
        if isinstance(work, Pass):
            unheld = [each for each in stage.results if each.slot in self._schedule.written]
            sink = FoldSink(work, stage.results, {each.slot: await self._written(*each[:2]) for each in unheld})
        else:
            sink = RowSink(await self._rows(stage.results[0], *inputs))
        sweep = Sweep(stage, work, bound, Counting(sink, partial(progress.advance, share / max(work.spans.count, 1))))
        return await self._executor(sweep)(sweep, self._run)

    async def _written(self, slot: int, spec: Spec) -> Written:
        assert self._files
        names = [name for name, own in zip(self._job.stored, self._schedule.stored, strict=True) if own == slot]
        return Written(*spec, [await self._files(name, spec) for name in names])

    def _executor(self, sweep: Sweep) -> Executor:
        if self._schedule.streamed and 0 in sweep.stage.needs:
            return executors.as_it_arrives
        if (cluster := self._engine.cluster) and cluster.takes(sweep):
            return cluster.execute
        return executors.inline if self._inline else executors.on_threads

    async def _rows(self, most: Result, count: Array) -> Canvas:
        """A selection's size is known only now."""
        spec = Spec(most.spec.dtype, (int(count), *most.spec.shape[1:]))
        if most.slot in self._schedule.written:
            return await self._written(most.slot, spec)
        if most.slot in self._schedule.outputs:
            self._output_bytes += spec.nbytes
            check_output(self._output_bytes, self._engine.settings.max_output)
        await self._run.memory.reserve(spec.nbytes)
        return np.empty(spec.shape, spec.dtype)
