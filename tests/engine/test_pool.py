"""Permits, with tasks that end when the test says so."""

import threading

import pytest

from service.core.errors import Refusal
from service.runtime import pool as pool_module
from service.runtime.cache import Cache
from service.runtime.in_order import InOrder
from service.runtime.pool import Pool, blocked


@pytest.fixture
def pool():
    yield (made := Pool(1, "test"))
    made.close()


def wait_for(event):
    with blocked():
        return event.wait(20)


def test_a_task_waits_for_a_permit(pool):
    may_end = threading.Event()
    first, second = pool.submit(lambda: may_end.wait(20)), pool.submit(lambda: 2)
    assert (first.running(), second.running(), pool.busy, pool.queued) == (True, False, 1, 1)
    may_end.set()
    assert second.result(20) == 2


def test_a_thread_that_comes_back_does_not_wait_for_one_that_wants_its_lock(pool):
    lock, has_begun = threading.Lock(), threading.Event()

    def first():
        with lock:
            return wait_for(has_begun)

    def second():
        has_begun.set()
        return lock.acquire(timeout=20)

    assert [future.result(30) for future in [pool.submit(first), pool.submit(second)]] == [True, True]
    assert pool.submit(lambda: pool.busy).result(20) == 1


@pytest.mark.parametrize("shared", ["a header", "the order of results"])
def test_waiting_for_a_thread_that_is_blocked_takes_no_permit_either(pool, shared):
    reply, cache = threading.Event(), Cache(lambda: 2**20)
    task = {
        "a header": lambda: cache.get("key", lambda: (wait_for(reply), 0), lambda: None),
        "the order of results": InOrder([0, 1], lambda item: item or wait_for(reply), lambda *_: None).step,
    }[shared]
    waiting = [pool.submit(task), pool.submit(task)]
    pool.submit(reply.set).result(10)
    assert [future.result(20) for future in waiting] == [True, True]


def test_blocked_threads_are_bounded(pool, monkeypatch):
    monkeypatch.setattr(pool_module, "MOST_BLOCKED", 1)
    reply = threading.Event()
    first, second = (pool.submit(lambda: wait_for(reply)) for _ in range(2))
    assert isinstance(second.exception(20), Refusal)
    reply.set()
    assert first.result(20)
