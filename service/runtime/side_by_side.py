"""Many jobs of one request, a few at a time, within its deadline and its memory, and under its one progress."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from time import perf_counter
from typing import TypeVar

from service.runtime.run import Run

T = TypeVar("T")


def concurrency_for(run: Run, wanted: int, nbytes: int) -> int:
    """How many jobs of this size may run at once. Several leave half of the budget for what nobody foresaw."""
    room = (run.memory.capacity - run.memory.account.total) // 2
    return max(min(wanted, room // max(nbytes, 1)), 1)


async def side_by_side(
    run: Run, work: Callable[[int, Run], Awaitable[T]], costs: Sequence[float], at_once: int, nbytes: int = 0
) -> list[T]:
    """`work` gets each index of `costs`, and a run of its own whose files and memory go when it returns.

    `nbytes` is the most that one is expected to hold. That is reserved once for each worker, so work that has begun
    does not have to compete for memory again. What outlives its job is for the caller to reserve.
    """
    workers = concurrency_for(run, min(at_once, len(costs)), nbytes)
    await run.memory.reserve(workers * nbytes)
    run.progress.on_accepted()
    waiting = enumerate(costs)
    total = sum(costs) or 1
    results: dict[int, T] = {}

    async def worker() -> None:
        for index, cost in waiting:
            part = run.part(cost / total, nbytes)
            results[index] = await work(index, part)  # after a failure, `run` closes it
            part.progress.advance(1)
            await part.close()

    started = perf_counter()
    try:
        async with asyncio.TaskGroup() as group:
            for _ in range(workers):
                group.create_task(worker())
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
    finally:
        run.clock.compute_seconds += perf_counter() - started
    run.memory.release(workers * nbytes)
    return [results[index] for index in range(len(costs))]
