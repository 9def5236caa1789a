"""The engine in this process, driven as a request drives it: plan, schedule, admit, run."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from time import perf_counter
from typing import Any

import numpy as np
import uvloop

from benchmarks.rig import Timed
from service.calls.graphs import ExpressionStep
from service.engine.compile.schedule import Schedule
from service.engine.engine import Engine
from service.engine.jobs import Job, graph_job, signature_of
from service.engine.loops.writing import OpenWriter
from service.kernels import stand_ins
from service.kernels.stand_ins import Kernels
from service.settings import Settings


@contextmanager
def local_jobs(**settings: Any) -> Iterator[Callable[..., Timed]]:
    """Times the making of a job with one output, and its running. A job that stores its result needs `files`."""
    stand_ins.use("compiled")
    engine = Engine(Settings(**settings))
    schedules: dict[Hashable, Schedule] = {}  # as a server's plan cache keeps them

    async def work(make_job: Callable[[], Job], files: OpenWriter | None) -> Timed:
        started = perf_counter()
        job, run = make_job(), engine.open_run()
        if (key := (job.outputs, *job.stored.values(), signature_of(job.tensors))) not in schedules:
            schedules[key] = engine.schedule(job)
        try:
            results = await engine.execute(job, schedules[key], run, files)
        finally:
            await run.close()
        return Timed(perf_counter() - started, None if files else results[0])

    loop = uvloop.new_event_loop()
    try:
        yield lambda make_job, files=None: loop.run_until_complete(work(make_job, files))
    finally:
        loop.run_until_complete(engine.close())
        loop.close()


@contextmanager
def local_expressions(kernels: Kernels = "compiled", **settings: Any) -> Iterator[Callable[..., Timed]]:
    """Times an expression of named arrays, which is parsed only once. Kernels are chosen for the whole process."""
    jobs: dict[Hashable, Job] = {}

    def job_for(text: str, inputs: Mapping[str, np.ndarray]) -> Job:
        if (key := (text, *inputs, signature_of(inputs.values()))) not in jobs:
            jobs[key] = graph_job(inputs, [ExpressionStep("result", text)], ["result"])._replace(tensors=())
        return jobs[key]._replace(tensors=list(inputs.values()))

    def evaluate(text: str, inputs: Mapping[str, np.ndarray]) -> Timed:
        job = job_for(text, inputs)  # a server finds it with its schedule, in the one look-up that `run` times
        stand_ins.use(kernels)
        try:
            return run(lambda: job)
        finally:
            stand_ins.use("compiled")

    with local_jobs(**settings) as run:
        yield evaluate
