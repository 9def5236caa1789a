"""Reductions of large files on a dask.distributed cluster.

Workers read the shared storage themselves and return each span's state. States merge here in the order of a local
run, so the answer is the local one, bit for bit. Retries and placement are Dask's.
"""

import asyncio
import concurrent.futures
import logging
import pickle
from collections import deque
from collections.abc import Awaitable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from importlib.metadata import version
from itertools import islice
from time import monotonic
from typing import Any, NamedTuple, TypeVar

import distributed
import numpy as np

from service.core import costs
from service.core.dtypes import Array
from service.core.errors import Refusal
from service.core.regions import Region
from service.core.sizes import MIB
from service.engine.compile.schedule import Schedule
from service.engine.execute.executors import SENT_TO_WORKERS, Sweep, finished
from service.engine.loops.passes import Folded, Pass
from service.engine.loops.readers import Bound
from service.engine.loops.sources import Source, Tensor, read_all, spec_of
from service.kernels import stand_ins
from service.kernels.stand_ins import Kernels
from service.machine import hold_blas_to_one_thread
from service.runtime.audits import Note, judge_notes, taking_notes
from service.runtime.run import Run

T = TypeVar("T")

RELEASE = version("opserve")
CONNECT_SECONDS = 2
ANSWER_SECONDS = 5  # a scheduler that is silent for this long is lost
MOST_SPANS_IN_A_TASK = 8  # a running task cannot be stopped, so it is kept short
STATE_IN_A_TASK = 4 * MIB

_LOST = (OSError, concurrent.futures.CancelledError, distributed.client.ClosedClientError)

log = logging.getLogger("opserve")


class Done(NamedTuple):
    """What a task gives."""

    states: list[Folded]
    notes: list[Note]


def fold_spans(release: str, kernels: Kernels, packed: bytes, spans: Sequence[Region]) -> Done:
    """Every task checks the release, as workers come and go. Another one might run the same job and mean another."""
    if release != RELEASE:
        detail = f"A Dask worker has version {RELEASE} of opserve, and the server has {release}."
        raise Refusal("cluster_unavailable", f"{detail} Install the same version on all of them.")
    hold_blas_to_one_thread()
    try:
        stand_ins.load(kernels)
    except Refusal as fault:
        detail = f"The server has {kernels} kernels, and a Dask worker cannot use them."
        raise Refusal("cluster_unavailable", f"{detail} {fault}") from None
    with stand_ins.using(kernels), np.errstate(all="ignore"), taking_notes() as notes:
        work, tensors = pickle.loads(packed)
        return Done([work.run(span, Bound(tensors, lambda: None)) for span in spans], notes)


def _is_shared(operand: Array | Source) -> bool:
    return isinstance(operand, Source) and operand.shared


def _operands(sweep: Sweep) -> dict[int, Array | Source]:
    return {slot: sweep.bound.tensors[slot] for slot in sweep.stage.needs}


def _sent_bytes(sweep: Sweep) -> int:
    return sum(spec_of(operand).nbytes for operand in _operands(sweep).values() if not _is_shared(operand))


def _pack(sweep: Sweep) -> bytes:
    """Pickled once for all its tasks."""
    tensors = {slot: x if _is_shared(x) else np.array(read_all(x)) for slot, x in _operands(sweep).items()}
    return bytes(distributed.protocol.pickle.dumps((sweep.work, tensors)))


def _away(reason: str) -> Refusal:
    return Refusal("cluster_unavailable", f"The Dask cluster at --scheduler {reason}. Try again after Retry-After.")


def _only_reduces(work: object) -> bool:
    return isinstance(work, Pass) and all(fold.axes for loop in work.loops for fold in loop.folds)


class Cluster:
    """The executor for a Dask cluster, and the connection to its scheduler."""

    def __init__(self, address: str, from_bytes: int) -> None:
        self._address = address
        self._from_bytes = from_bytes
        self._connection: asyncio.Task[Any] | None = None
        distributed.versions.get_versions()  # connecting calls it on the event loop, and at first it imports a lot
        dask_log = logging.getLogger("distributed")  # it has a handler of its own, which does not write JSON
        dask_log.handlers, dask_log.propagate = [], True
        dask_log.setLevel(logging.WARNING)

    def _has_a_large_file(self, tensors: Iterable[Tensor]) -> bool:
        return any(isinstance(x, Source) and x.shared and x.spec.nbytes >= self._from_bytes for x in tensors)

    def takes_most(self, schedule: Schedule, tensors: Iterable[Tensor]) -> bool:
        """Of a job's work, as far as can be told before it runs."""
        reducing = sum(stage.visits for stage in schedule.stages if _only_reduces(stage.work))
        return 2 * reducing > schedule.visits and self._has_a_large_file(tensors)

    def takes(self, sweep: Sweep) -> bool:
        """Whether this reduces a large file, and anything that the workers cannot read is small."""
        return (
            _only_reduces(sweep.work)
            and self._has_a_large_file(_operands(sweep).values())
            and _sent_bytes(sweep) <= SENT_TO_WORKERS
        )

    async def execute(self, sweep: Sweep, run: Run) -> list[Array]:
        client = await run.clock.wait(self._client())
        try:
            await _fold(client, sweep, run)
        except _LOST:
            raise _away("does not answer") from None
        return await finished(sweep, run)

    async def _client(self) -> Any:
        """Requests share one connection, and one attempt to make a new one."""
        last = self._connection
        if last is None or (last.done() and not _is_connected(last.result())):
            last = self._connection = asyncio.create_task(self._connect(last and last.result()))
        if (client := await asyncio.shield(last)) is None:
            raise _away("does not answer")
        return client

    async def _connect(self, old: Any) -> Any:
        """None on failure, which may have nobody waiting for it."""
        await _disconnect(old)
        client = None
        try:
            client = distributed.Client(self._address, asynchronous=True, timeout=CONNECT_SECONDS, set_as_default=False)
            return await client
        except Exception as error:  # also a bad address, bad certificates, or something that is no scheduler
            log.warning("cannot connect to --scheduler: %r", error)
            await _disconnect(client)
            return None

    async def close(self) -> None:
        if connection := self._connection:
            if connection.done():
                await _disconnect(connection.result())
            connection.cancel()


def _is_connected(client: Any) -> bool:
    """A client stays "running" when its scheduler has shut down in good order."""
    return client is not None and client.status == "running" and not client.scheduler_comm.closed()


async def _disconnect(client: Any) -> None:
    if client is not None:
        with suppress(*_LOST):
            await asyncio.wait_for(client.close(), 0.5)
        client.status = "closed"  # or it would try again, and block, when it is collected


async def _fold(client: Any, sweep: Sweep, run: Run) -> None:
    stage, work, _, sink = sweep
    window = _window(await run.clock.wait(_threads(client)))
    batch = max(min(MOST_SPANS_IN_A_TASK, STATE_IN_A_TASK // max(stage.span_state, 1), work.spans.count // window), 1)
    looked = monotonic()
    in_flight_bytes = 2 * batch * stage.span_state + 8 * _sent_bytes(sweep)  # one task's states are fetched at a time
    await run.memory.reserve(in_flight_bytes)
    packed = await run.threads.do(partial(_pack, sweep), costs.BLOCKING)

    def merge(spans: list[Region], done: Done) -> None:
        judge_notes(done.notes)
        for span, state in zip(spans, done.states, strict=True):
            sink.add(span, state)

    remaining = iter(work.spans)
    running: deque[tuple[list[Region], Any]] = deque()
    try:
        while True:
            while len(running) < window and (spans := list(islice(remaining, batch))):
                task = client.submit(fold_spans, RELEASE, stand_ins.in_use(), packed, spans, pure=False)
                running.append((spans, task))
                await asyncio.sleep(0)  # a large cluster has a large window, and other requests want their turn
            if not running:
                break
            spans, task = running[0]
            done = await run.clock.wait(_outcome(client, task, run.clock.patience))
            if monotonic() > looked + 1:
                window, looked = _window(await run.clock.wait(_threads(client))), monotonic()
            running.popleft()
            task.release()
            await run.threads.do(partial(merge, spans, done), costs.BLOCKING)
    finally:
        for _, task in running:  # the scheduler drops a task that no client wants
            task.release()
    run.memory.release(in_flight_bytes)


def _window(threads: int) -> int:
    """How many tasks are submitted at a time. An adaptive cluster with no workers grows only if some wait."""
    return 3 * max(threads, 1)


async def _threads(client: Any) -> int:
    if not _is_connected(client):
        raise ConnectionError
    return sum((await asyncio.wait_for(client.nthreads(), ANSWER_SECONDS)).values())


async def _outcome(client: Any, task: Any, patience: float) -> Done:
    try:
        done: Done = await _while_alive(client, task, patience)
    except (Refusal, *_LOST):
        raise
    except distributed.KilledWorker:
        raise _away("lost several workers to this job. They may need more memory") from None
    except Exception as error:
        log.exception("a Dask task failed")
        needs = f"Its scheduler and workers need this release of opserve, version {RELEASE}, with the same extras"
        raise _away(f"could not run the job ({type(error).__name__}). {needs}") from None
    return done


async def _while_alive(client: Any, awaitable: Awaitable[T], patience: float) -> T:
    """Dask itself waits for ever for a silent scheduler, or for a worker to join."""
    outcome, had_workers = asyncio.ensure_future(awaitable), monotonic()
    try:
        while not (await asyncio.wait([outcome], timeout=0.5))[0]:
            if await _threads(client):
                had_workers = monotonic()
            elif monotonic() > had_workers + patience:
                raise _away("has no workers")
        if outcome.cancelled():
            raise ConnectionError
        return outcome.result()
    finally:
        if not outcome.cancel() and not outcome.cancelled():
            outcome.exception()  # or asyncio logs that nobody looked
