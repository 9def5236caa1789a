"""Executors take a stage's spans to its sink. They differ in where the work is done, and never in what it gives."""

from collections.abc import Awaitable, Callable
from functools import partial
from itertools import repeat
from typing import NamedTuple, TypeAlias

from service.core import costs
from service.core.dtypes import Array
from service.core.regions import Region, ranges_of, shape_of
from service.core.sizes import MIB
from service.engine.compile.stages import Stage
from service.engine.execute.sinks import Sink
from service.engine.loops.ahead import spans_with_reads_begun
from service.engine.loops.passes import Pass, Picking
from service.engine.loops.readers import Bound
from service.engine.loops.sources import Source, Stream, Window, read_all
from service.runtime.run import Run

SENT_TO_WORKERS = MIB  # at most, with each task for a cluster, of what its workers cannot read for themselves


class Sweep(NamedTuple):
    """A stage that is ready to run."""

    stage: Stage
    work: Pass | Picking
    bound: Bound
    sink: Sink


Executor: TypeAlias = Callable[[Sweep, Run], Awaitable[list[Array]]]


async def inline(sweep: Sweep, run: Run) -> list[Array]:
    return await run.threads.do(partial(in_turn, sweep), 0)


async def on_threads(sweep: Sweep, run: Run) -> list[Array]:
    stage, work, bound, sink = sweep
    if work.spans.count <= 1:
        return await run.threads.do(partial(in_turn, sweep), costs.BLOCKING)
    spans = spans_with_reads_begun(work, bound, stage.ahead) if stage.ahead else zip(work.spans, repeat(bound))
    await run.threads.do_in_order(
        spans, lambda item: work.run(*item), lambda item, found: sink.add(item[0], found), stage.lanes
    )
    return await finished(sweep, run)


async def as_it_arrives(sweep: Sweep, run: Run) -> list[Array]:
    """A light span runs inline however many there are, as the event loop has its turn while the next arrives."""
    stage, work, bound, sink = sweep
    stream: Stream = bound.tensors[0]

    def fold(span: Region, arrived: Array | Source) -> None:
        window = Window(stream, ranges_of(span), read_all(arrived))
        sink.add(span, work.run(span, bound._replace(tensors={0: window})))

    for span in work.spans:
        await run.threads.do(partial(fold, span, await stream.read(shape_of(span))), stage.visits // work.spans.count)
    await stream.finish()
    return await finished(sweep, run)


async def finished(sweep: Sweep, run: Run) -> list[Array]:
    size = sum(result.spec.size for result in sweep.stage.results if result.is_cut)
    writes = isinstance(sweep.work, Pass) and any(loop.writes for loop in sweep.work.loops)
    return await run.threads.do(sweep.sink.results, costs.BLOCKING if writes else costs.PER_FINISHED_ELEMENT * size)


def in_turn(sweep: Sweep) -> list[Array]:
    _, work, bound, sink = sweep
    for span in work.spans:
        sink.add(span, work.run(span, bound))
    return sink.results()
