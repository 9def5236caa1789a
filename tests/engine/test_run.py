import asyncio
import threading

import numpy as np
import pytest

from service.calls.registry import find_op
from service.core import costs
from service.core.errors import Refusal
from service.engine.engine import Engine
from service.engine.jobs import op_job
from service.kernels import folds
from service.settings import Settings


def with_engine(scenario, **settings):
    async def main():
        engine = Engine(Settings(**settings))
        try:
            return await scenario(engine)
        finally:
            await engine.close()

    return asyncio.run(main())


@pytest.mark.parametrize(
    ("op", "shapes", "settings", "inline"),
    [
        ("countNonZero", [(256,)], {}, True),
        ("countNonZero", [(256,)], {"inline_below": 0}, False),
        ("countNonZero", [(4_000_000,)], {}, False),
        ("manhattan", [(2000, 1), (2000,)], {}, False),
    ],
    ids=["small", "all to the pool", "large", "small but broadcast"],
)
def test_only_light_work_runs_on_the_event_loop(monkeypatch, op, shapes, settings, inline):
    threads, choose_layout = set(), folds.choose_layout
    monkeypatch.setattr(
        folds, "choose_layout", lambda *given: threads.add(threading.current_thread()) or choose_layout(*given)
    )

    async def scenario(engine):
        found = find_op(op)
        job = op_job(found, found.arguments.read({}), [np.ones(shape, np.float32) for shape in shapes])
        await engine.execute(job, engine.schedule(job), run := engine.open_run())
        await run.close()

    with_engine(scenario, **settings)
    assert {thread is threading.current_thread() for thread in threads} == {inline}


def test_one_request_uses_idle_threads_and_keeps_its_order():
    second_is_done, kept = threading.Event(), []

    def work(item):
        assert second_is_done.wait(20) if item == 0 else not second_is_done.set()

    async def scenario(engine):
        run = engine.open_run()
        await run.threads.do_in_order(range(9), work, lambda item, _: kept.append(item), 2)
        await run.close()

    with_engine(scenario, threads=2)
    assert kept == list(range(9))


def test_memory_is_held_until_abandoned_work_really_ends_and_queued_work_is_dropped():
    started, may_end, ran = threading.Event(), threading.Event(), []

    async def scenario(engine):
        running, queued = engine.open_run(), engine.open_run()
        await running.memory.reserve(1000)
        tasks = [
            asyncio.create_task(running.threads.do(lambda: started.set() or may_end.wait(20), costs.BLOCKING)),
            asyncio.create_task(queued.threads.do(lambda: ran.append("queued"), costs.BLOCKING)),
        ]
        await asyncio.to_thread(started.wait, 20)
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        await queued.close()
        closing = asyncio.create_task(running.close())
        await asyncio.sleep(0.01)
        assert engine.memory.held.total == 1000
        with pytest.raises(Refusal):
            running.clock.check()
        may_end.set()
        await closing
        await (following := engine.open_run()).threads.do(lambda: ran.append("next"), costs.BLOCKING)
        assert (engine.memory.held.total, engine.pools.workers.queued, ran) == (0, 0, ["next"])
        await following.close()

    with_engine(scenario, threads=1)
