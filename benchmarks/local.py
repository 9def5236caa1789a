"""The engine in this process, driven as a request drives it: plan, schedule, admit, run."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import perf_counter
from typing import Any

import numpy as np
import uvloop

from benchmarks.rig import Timed
from service.engine.engine import Engine
from service.engine.jobs import op_job
from service.ops.registry import find_op
from service.settings import Settings
from service.wire.requests import read_arguments

CONDITION = {"mode": "greater_than", "value": 0.5}


def arguments_for(op: str, axis: int | None) -> dict[str, Any]:
    condition = {"condition": CONDITION} if op == "match_condition" else {}
    return {"dimensions": [] if axis is None else [axis], **condition}


@contextmanager
def local_engine(**settings: Any) -> Iterator[Callable[[str, np.ndarray, int | None], Timed]]:
    engine = Engine(Settings(**settings))

    async def run(name: str, x: np.ndarray, axis: int | None) -> Timed:
        op = find_op(name)
        arguments = read_arguments(op, arguments_for(name, axis))
        started = perf_counter()
        job, run = op_job(op, arguments, [x]), engine.open_run()
        try:
            (result,) = await engine.execute(job, engine.schedule(job), run)
        finally:
            await run.close()
        return Timed(perf_counter() - started, result)

    loop = uvloop.new_event_loop()
    try:
        yield lambda *call: loop.run_until_complete(run(*call))
    finally:
        loop.run_until_complete(engine.close())
        loop.close()
