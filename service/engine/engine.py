"""The engine: admit a job as a whole, then run its stages in order."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from service.core import costs
from service.core.dtypes import Array
from service.core.limits import check_output
from service.core.regions import Region, all_of, shape_of
from service.core.sizes import MIB
from service.core.specs import Spec
from service.engine.compile.schedule import Schedule, cached_schedule, make_schedule
from service.engine.compile.stage_sizes import Resources, Stage
from service.engine.compile.tiling import Tiling, Tuning
from service.engine.execute.stages import Gathering, Pass, Totals, run_empty, run_span, run_whole
from service.engine.jobs import Job
from service.engine.runtime.memory import Memory
from service.engine.runtime.pool import Pool
from service.engine.runtime.run import Run
from service.engine.sources import Source, Stream, Tensor, layout_of, read_region
from service.ops.plan import Input, Node, Selection, Sweep, Whole
from service.settings import Settings

if TYPE_CHECKING:
    from service.engine.execute.cluster import Cluster


ROOMY = 128 * MIB  # the least memory that the usual sizes suit


def _tuning_within(memory: int) -> Tuning:
    """A small budget gets small spans and blocks, and not a 413."""
    usual, shrink = Tuning(), min(1 << ((ROOMY - 1) // memory).bit_length(), 256)
    sizes = ("block_scratch", "block_results", "span", "span_state", "stream_span", "disk_span", "disk_piece")
    return replace(usual, **{name: getattr(usual, name) // shrink for name in sizes})


class Engine:
    def __init__(self, settings: Settings, tuning: Tuning | None = None) -> None:
        self.settings = settings
        self.tuning = tuning or _tuning_within(settings.memory_each)
        self.cluster: Cluster | None = None
        self.memory = Memory(settings.memory_each)
        self.pool = Pool(settings.threads_each, settings.max_queue)
        self._resources = Resources(self.tuning, self.pool.threads, self.memory.capacity // 4)

    def open_run(self) -> Run:
        return Run(self.memory, self.pool, self.settings.inline_below)

    def schedule(self, job: Job) -> Schedule:
        make = cached_schedule if job.recurs else make_schedule
        schedule = make(job.outputs, tuple(map(layout_of, job.tensors)), self._resources)
        check_output(schedule.output_bytes, self.settings.max_output)
        return schedule

    async def execute(self, job: Job, schedule: Schedule, run: Run) -> list[Array]:
        """The results stay reserved until the run closes."""
        # A stream's memory is held at its client's pace, as a body's is.
        await run.memory.reserve(schedule.peak_bytes, is_body=schedule.streamed)
        inline = run.threads.is_light(schedule.visits) and not schedule.on_disk
        if sweep := schedule.one_span:  # most small requests, whose time would go on the bookkeeping below
            arrays: list[Any] = [job.tensors[x.index] for x in sweep.inputs if isinstance(x, Input)]
            results = await run.threads.do(
                partial(run_span, sweep, arrays, self.tuning, run.clock.check), 0 if inline else costs.BLOCKING
            )
        else:
            results = await _Execution(self, run, inline, schedule.output_bytes).stages(schedule, job.tensors)
        run.memory.release(max(schedule.peak_bytes - schedule.output_bytes, 0))
        return results

    async def close(self) -> None:
        """Requests that were cut off get a moment to close their files, which takes the pool."""
        with suppress(TimeoutError):
            async with asyncio.timeout(1):
                while self.memory.holders:
                    await asyncio.sleep(0.01)
        self.pool.close()
        if self.cluster:
            await self.cluster.close()


class _Execution:
    def __init__(self, engine: Engine, run: Run, inline: bool, output_bytes: int) -> None:
        self._engine = engine
        self._run = run
        self._inline = inline
        self._output_bytes = output_bytes

    async def stages(self, schedule: Schedule, tensors: Sequence[Tensor]) -> list[Array]:
        values: dict[Node, Any] = {}
        for stage, spent in zip(schedule.stages, schedule.spent, strict=True):
            operands = [tensors[x.index] if isinstance(x, Input) else values[x] for x in stage.inputs]
            values.update(zip(stage.nodes, await self._stage(stage, operands), strict=True))
            del operands
            for node in spent:
                values.pop(node, None)
        return [values[node] for node in schedule.outputs]

    async def _stage(self, stage: Stage, operands: list[Any]) -> list[Array]:
        first, spans = stage.nodes[0], stage.spans
        if isinstance(first, Whole):
            return await self._run.threads.do(
                partial(run_whole, first, operands), 0 if self._inline else costs.BLOCKING
            )
        assert spans is not None
        if isinstance(first, Selection):
            return await self._select(first, stage, int(operands[0]), operands[1:])

        sweeps: Sequence[Sweep] = stage.nodes  # type: ignore[assignment]
        work = Pass(sweeps, operands, self._engine.tuning)
        source, cluster = operands[0], self._engine.cluster
        if not spans.count:
            if isinstance(source, Stream):
                await source.finish()
            return await self._run.threads.do(partial(run_empty, sweeps), 0 if self._inline else costs.BLOCKING)
        totals = Totals(sweeps, spans, work.tuning)
        if isinstance(source, Stream):
            await self._stream(source, work, spans, totals, stage.visits // spans.count)
        elif cluster and cluster.takes(work):
            await cluster.fold(work, stage, totals, self._run)
        else:
            return await self._spans(stage, partial(work.fold, check=self._run.clock.check), totals)
        return await self._finish(stage, totals)

    async def _spans(self, stage: Stage, work: Callable[[Region], Any], into: Totals | Gathering) -> list[Array]:
        spans = stage.spans
        assert spans is not None

        def in_turn() -> list[Array]:
            for span in spans:
                into.add(span, work(span))
            return into.results()

        if self._inline or spans.count <= 1:
            return await self._run.threads.do(in_turn, 0 if self._inline else costs.BLOCKING)
        await self._run.threads.do_in_order(spans, work, into.add, stage.lanes)
        return await self._finish(stage, into)

    async def _finish(self, stage: Stage, collected: Totals | Gathering) -> list[Array]:
        visits = costs.PER_FINISHED_ELEMENT * sum(node.spec.size for node in stage.nodes)
        return await self._run.threads.do(collected.results, 0 if self._inline else visits)

    async def _stream(self, stream: Stream, work: Pass, spans: Tiling, totals: Totals, visits_each: int) -> None:
        """A light span runs inline however many there are, as the event loop has its turn while the next arrives."""
        inline = self._run.threads.is_light(visits_each)

        def fold(piece: Array | Source, span: Region) -> None:
            array = read_region(piece, all_of(shape_of(span)))
            totals.add(span, work.fold_arrays([array], span, self._run.clock.check))

        for span in spans:
            await self._run.threads.do(
                partial(fold, await stream.read(shape_of(span)), span), 0 if inline else costs.BLOCKING
            )
        await stream.finish()

    async def _select(self, node: Selection, stage: Stage, rows: int, operands: list[Any]) -> list[Array]:
        nbytes = Spec(node.dtype, (rows, *node.shape[1:])).nbytes
        self._output_bytes += nbytes
        check_output(self._output_bytes, self._engine.settings.max_output)
        await self._run.memory.reserve(nbytes)
        gathering = Gathering(node, operands, rows, self._engine.tuning)
        return await self._spans(stage, partial(gathering.pick, check=self._run.clock.check), gathering)
