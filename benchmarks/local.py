"""The engine in this process, driven as a request drives it: plan, schedule, admit, run."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np
import uvloop

from benchmarks.rig import Timed
from service.calls.registry import find_op
from service.engine.compile.schedule import Schedule
from service.engine.engine import Engine
from service.engine.jobs import Job, op_job, signature_of
from service.engine.loops.writing import OpenWriter
from service.settings import Settings
from service.wire.requests import read_arguments

CONDITION = {"mode": "greater_than", "value": 0.5}


def arguments_for(op: str, axis: int | None) -> dict[str, Any]:
    condition = {"condition": CONDITION} if op == "match_condition" else {}
    return {"dimensions": [] if axis is None else [axis], **condition}


@contextmanager
def local_jobs(**settings: Any) -> Iterator[Callable[..., Timed]]:
    """Times the making of a job with one output, and its running. A job that stores its result needs `files`."""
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
def local_engine(**settings: Any) -> Iterator[Callable[[str, np.ndarray, int | None], Timed]]:
    def reduce(name: str, x: np.ndarray, axis: int | None) -> Timed:
        op = find_op(name)
        return run(partial(op_job, op, read_arguments(op, arguments_for(name, axis)), [x]))

    with local_jobs(**settings) as run:
        yield reduce
