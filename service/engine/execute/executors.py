"""Executors take a stage's spans to its sink. They differ in where the work is done, and never in what it gives."""

from collections.abc import Sequence
from functools import partial
from itertools import repeat
from typing import Any, NamedTuple, TypeAlias

from service.core import costs
from service.core.dtypes import Array
from service.core.regions import Region, ranges_of, shape_of
from service.core.sizes import MIB
from service.engine.compile.stages import Stage
from service.engine.execute.sinks import FoldSink, Sink, finish_whole
from service.engine.loops.ahead import spans_with_reads_begun
from service.engine.loops.copying import Copying
from service.engine.loops.passes import Pass, Picking
from service.engine.loops.readers import Bound
from service.engine.loops.sources import Source, Stream, Window, read_all
from service.graph.forms import Whole
from service.runtime.run import Run

Slots: TypeAlias = dict[int, Any]  # first a job's own tensors, then the results that are held

SENT_TO_WORKERS = MIB  # at most, with each task for a cluster, of what its workers cannot read for themselves


class Sweep(NamedTuple):
    """A stage that is ready to run."""

    stage: Stage
    work: Pass | Picking | Copying
    bound: Bound
    sink: Sink


def by_slot(stage: Stage, results: Sequence[Array]) -> Slots:
    return {result.slot: values for result, values in zip(stage.results, results, strict=True)}


def run_here(stage: Stage, bound: Bound) -> Slots:
    """On the caller's thread, for a stage whose results have a known size and are held."""
    work = stage.work
    if isinstance(work, Whole):
        return {stage.results[0].slot: work.function(*[bound.tensors[slot] for slot in stage.whole_inputs])}
    assert isinstance(work, Pass)
    if work.is_small:
        return finish_whole(stage.results, work.driver.fold_all(bound))
    return by_slot(stage, in_turn(Sweep(stage, work, bound, FoldSink(work, stage.results))))


async def on_threads(sweep: Sweep, run: Run) -> list[Array]:
    stage, work, bound, sink = sweep
    spans = spans_with_reads_begun(work, bound, stage.ahead) if stage.ahead else zip(work.spans, repeat(bound))
    await run.threads.do_in_order(
        spans, lambda item: work.run(*item), lambda item, found: sink.add(item[0], found), stage.concurrency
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
