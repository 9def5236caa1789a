import asyncio

import pytest

from service.core.errors import Refusal
from service.runtime import memory as memory_module
from service.runtime.memory import Account, Memory


async def waiting(memory, holding, nbytes, is_body=True):
    assert not memory.take_now(holding, nbytes, is_body)
    task = asyncio.create_task(memory.take(holding, nbytes, is_body))
    await asyncio.sleep(0)
    return task


def test_bodies_leave_room_for_work():
    memory, first, second = Memory(800), Account(), Account()
    assert memory.take_now(first, 300, True)
    assert not memory.take_now(second, 101, True)
    assert memory.take_now(second, 100, True)
    assert memory.take_now(first, 400, False)


def test_a_lone_body_may_take_most_of_the_budget():
    assert Memory(800).take_now(Account(), 700, True)
    with pytest.raises(Refusal, match="701 bytes") as refused:
        asyncio.run(Memory(800).take(Account(), 701, True))
    assert refused.value.code == "exceeds_memory"


def test_new_requests_are_admitted_in_order_of_arrival():
    async def scenario():
        memory, holder, large, small = Memory(800), Account(), Account(), Account()
        memory.take_now(holder, 350, True)
        tasks = [await waiting(memory, large, 390), await waiting(memory, small, 20)]
        memory.give(holder, 350, 350)
        assert (large.total, small.total) == (390, 0)
        memory.give(large, 390, 390)
        await asyncio.gather(*tasks)
        assert memory.held == small == Account(20, 20)

    asyncio.run(scenario())


def test_admitted_work_passes_new_requests_and_work_that_does_not_fit():
    async def scenario():
        memory, hungry, modest, new = Memory(800), Account(), Account(), Account()
        assert memory.take_now(hungry, 200, True)
        assert memory.take_now(modest, 150, True)
        tasks = [await waiting(memory, hungry, 590, is_body=False), await waiting(memory, new, 20)]
        assert memory.take_now(modest, 100, False)
        memory.give(modest, 250, 150)
        assert (hungry.total, new.total) == (790, 0)
        memory.give(hungry, 790, 200)
        await asyncio.gather(*tasks)

    asyncio.run(scenario())


@pytest.mark.parametrize("how", ["cancelled", "timed out"])
def test_a_waiter_that_goes_lets_the_next_one_in(monkeypatch, how):
    async def scenario():
        memory, small = Memory(800), Account()
        memory.take_now(Account(), 350, True)
        monkeypatch.setattr(memory_module, "PATIENCE", 60 if how == "cancelled" else 0.01)
        large = await waiting(memory, Account(), 390)
        monkeypatch.setattr(memory_module, "PATIENCE", 60)
        next_in_line = await waiting(memory, small, 20)
        if how == "cancelled":
            large.cancel()
        with pytest.raises(asyncio.CancelledError if how == "cancelled" else Refusal):
            await large
        await next_in_line
        assert (memory.held.total, memory.waiting) == (370, 0)

    asyncio.run(scenario())


def test_a_kept_buffer_is_reused_and_gives_way_to_requests():
    async def scenario():
        memory = Memory(800)
        memory.keep(first := memory.buffer(300))
        holding = Account()
        assert memory.take_now(holding, 300, True)
        assert memory.buffer(300) is first
        memory.give(holding, 300, 300)
        memory.keep(first)
        assert memory.take_now(holding, 501, False)
        memory.keep(memory.buffer(300))  # there is no room for this one either
        assert memory.buffer(300) is not first
        assert not memory._spares.nbytes

    asyncio.run(scenario())
