"""Reductions of large files on a dask.distributed cluster.

Workers read the shared storage themselves and return each span's state. States merge here in the order of a local
run, so the answer is the local one, bit for bit. Retries and placement are Dask's.
"""

import asyncio
import concurrent.futures
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any

import distributed
import numpy as np

from service.engine.schedule import Stage
from service.engine.sources import Region, Source
from service.engine.stages import Pass, Totals
from service.engine.ticket import Ticket
from service.ops.errors import Refusal
from service.ops.plan import State
from service.sizes import MIB

CONNECT_SECONDS = 1
MOST_SPANS_IN_A_TASK = 8  # a running task cannot be stopped, so it is kept short
STATE_IN_A_TASK = 4 * MIB

_LOST = (OSError, concurrent.futures.CancelledError, distributed.KilledWorker, distributed.client.ClosedClientError)


def fold_spans(work: Pass, spans: Sequence[Region]) -> list[list[State]]:
    with np.errstate(all="ignore"):
        return [work.fold(span) for span in spans]


def _away(reason: str) -> Refusal:
    return Refusal("cluster_unavailable", f"The Dask cluster at --scheduler {reason}. Try again after Retry-After.")


class Cluster:
    def __init__(self, address: str, from_bytes: int) -> None:
        self._address = address
        self._from_bytes = from_bytes
        self._connection: asyncio.Task[Any] | None = None

    def takes(self, work: Pass) -> bool:
        """Whether this reduces files that the workers can read, one of them large, and nothing else."""
        files = [operand for operand in work.operands if isinstance(operand, Source) and operand.shared]
        return (
            len(files) == len(work.operands)
            and all(sweep.axes for sweep in work.sweeps)
            and max(file.spec.nbytes for file in files) >= self._from_bytes
        )

    async def fold(self, work: Pass, stage: Stage, totals: Totals, ticket: Ticket) -> None:
        try:
            client = await ticket.wait(self._client())
            await self._fold(client, work, stage, totals, ticket)
        except _LOST:
            raise _away("does not answer") from None

    async def _fold(self, client: Any, work: Pass, stage: Stage, totals: Totals, ticket: Ticket) -> None:
        assert stage.spans is not None
        threads = sum((await ticket.wait(self._while_connected(client, client.nthreads()))).values())
        if not threads:
            raise _away("has no workers")
        window = 3 * threads
        batch = max(min(MOST_SPANS_IN_A_TASK, STATE_IN_A_TASK // stage.span_state, stage.spans.count // window), 1)
        in_flight_bytes = 2 * batch * stage.span_state  # one task's states are fetched at a time
        await ticket.reserve(in_flight_bytes)

        def merge(spans: list[Region], states: list[list[State]]) -> None:
            for span, state in zip(spans, states, strict=True):
                totals.add(span, state)

        remaining = iter(stage.spans)
        running: deque[tuple[list[Region], Any]] = deque()
        try:
            while True:
                while len(running) < window and (spans := list(islice(remaining, batch))):
                    running.append((spans, client.submit(fold_spans, work, spans, pure=False)))
                if not running:
                    break
                spans, task = running[0]
                states = await ticket.wait(self._while_connected(client, task))
                running.popleft()
                task.release()
                await ticket.run(partial(merge, spans, states), inline=False)
        finally:
            for _, task in running:  # the scheduler drops a task that no client wants
                task.release()
        ticket.release(in_flight_bytes)

    @staticmethod
    async def _while_connected(client: Any, awaitable: Any) -> Any:
        """Dask's own calls wait a long time for a scheduler that has gone."""
        outcome = asyncio.ensure_future(awaitable)
        try:
            while not (await asyncio.wait([outcome], timeout=0.1))[0]:
                if client.status != "running":
                    raise ConnectionError
            if outcome.cancelled():
                raise ConnectionError
            return outcome.result()
        finally:
            outcome.cancel()

    async def _client(self) -> Any:
        """Requests share one connection, and one attempt to make a new one."""
        last = self._connection
        if last is None or (last.done() and (last.exception() or last.result().status != "running")):
            self._connection = asyncio.create_task(self._connect(last))
        assert self._connection is not None
        return await asyncio.shield(self._connection)

    async def _connect(self, last: asyncio.Task[Any] | None) -> Any:
        await self._disconnect(last)
        client = distributed.Client(self._address, asynchronous=True, timeout=CONNECT_SECONDS, set_as_default=False)
        return await client

    @staticmethod
    async def _disconnect(connection: asyncio.Task[Any] | None) -> None:
        with suppress(*_LOST):
            if connection:
                await (await connection).close(timeout=CONNECT_SECONDS)

    async def close(self) -> None:
        await self._disconnect(self._connection)
