"""One caller's flood, beside another's one request, at each thing that they share."""

import asyncio
import threading

import pytest

from service.core.errors import Refusal
from service.runtime.clock import Clock
from service.runtime.memory import Account, Memory
from service.runtime.pool import Pool
from service.runtime.queue import MOST_OF_ONE_CALLER, Estimate, Queue
from service.runtime.time_slices import TimeSlices
from tests.engine.test_queue import settle


def test_callers_take_turns_on_the_threads():
    pool, gate, order = Pool(1, "test"), threading.Event(), []
    pool.submit(gate.wait)
    futures = [pool.submit(lambda name=name: order.append(name), name[0]) for name in ("a1", "a2", "a3", "b1", "b2")]
    futures.pop().cancel()
    gate.set()
    for future in futures:
        future.result()
    pool.close()
    assert order == ["a1", "b1", "a2", "a3"]


def test_a_full_queue_makes_room_for_another_caller():
    async def flood():
        queue, started = Queue(1, 4, TimeSlices()), []

        async def job(caller):
            async with queue.admit(lambda: Estimate(1, caller=caller), Clock(), lambda: 0, lambda: None):
                started.append(caller)
                await asyncio.Event().wait()

        tasks = [asyncio.create_task(job(caller)) for caller in "aaaaaabb"]
        await settle()
        assert (started, queue.waiting) == (["a", "b"], 4)
        refused = [task.done() and task.exception().code == "overloaded" for task in tasks]
        assert refused == [False] * 4 + [True] * 2 + [False] * 2

    asyncio.run(flood())


@pytest.mark.parametrize("flood_holds_more", [0, 1], ids=["new requests", "requests that hold some"])
@pytest.mark.parametrize("nbytes", [50, 200], ids=["that fits", "that has to wait"])
def test_a_claim_on_memory_passes_those_of_a_caller_that_holds_more(flood_holds_more, nbytes):
    async def flood():
        memory, holder = Memory(800), Account(caller="a")
        memory.take_now(holder, 700, False)
        accounts = [Account(caller="a") for _ in range(5)]
        for account in accounts:
            memory.take_now(account, flood_holds_more, False)
        waiting = [asyncio.create_task(memory.take(account, 400, False)) for account in accounts]
        await settle()
        modest = asyncio.create_task(memory.take(Account(caller="b"), nbytes, False))
        await settle()
        assert modest.done() == (nbytes == 50)
        memory.give(holder, 150, 0)
        await settle()
        assert modest.done()
        assert not any(each.done() for each in waiting)

    asyncio.run(flood())


@pytest.mark.parametrize("is_alone", [True, False])
def test_a_flood_on_the_event_loop_is_passed_and_is_refused_only_in_company(is_alone):
    async def flood():
        slices = TimeSlices()
        queue, served = Queue(1, 4, slices), []

        async def request(caller):
            await queue.wait_for_event_loop(caller)
            served.append(caller)

        slices.is_free = lambda: False
        callers = ["a"] * 100 + ["a" if is_alone else "b"] + ["a"] * MOST_OF_ONE_CALLER
        outcomes = asyncio.gather(*map(request, callers), return_exceptions=True)
        await settle()
        await slices.resume()
        assert sum(isinstance(each, Refusal) for each in await outcomes) == (0 if is_alone else 100)
        assert served[1] == callers[100]

    asyncio.run(flood())
