"""Prometheus metrics."""

import asyncio
import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cache
from time import perf_counter

import numpy as np
import prometheus_client as prometheus

from service.api.state import AppState
from service.api.telemetry.served import Served
from service.api.telemetry.workers import SHARED_FOLDER, SharedFolder
from service.core.errors import Refusal

SAMPLE_SECONDS = 0.1

_SECONDS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)

_shared = SharedFolder(os.environ[SHARED_FOLDER]) if os.getenv(SHARED_FOLDER) else None
prometheus.disable_created_metrics()  # type: ignore[no-untyped-call]


def _histogram(name: str, about: str, *labels: str) -> prometheus.Histogram:
    return prometheus.Histogram(f"opserve_{name}", about, labels, buckets=_SECONDS)


def _gauge(name: str, about: str) -> prometheus.Gauge:
    return prometheus.Gauge(f"opserve_{name}", about, multiprocess_mode="livesum")


REQUESTS = prometheus.Counter("opserve_requests_total", "Finished requests.", ("route", "op", "status"))
BY_KEY = prometheus.Counter(
    "opserve_key_requests_total", "Finished requests of each of --keys.", ("key", "op", "status")
)
REFUSALS = prometheus.Counter("opserve_refusals_total", "Errors, by their code.", ("code",))
RECEIVED = prometheus.Counter("opserve_received_bytes_total", "Bytes of request bodies that were read.", ("op",))
SENT = prometheus.Counter("opserve_sent_bytes_total", "Bytes of response bodies.", ("op",))
FAST = prometheus.Counter("opserve_fast_path_requests_total", "Requests that were answered without FastAPI.")
DURATION = _histogram("request_seconds", "From a request's headers to the last byte of its response.", "op")
QUEUE = _histogram("queue_seconds", "A request's waits for memory and for threads.", "op")
COMPUTE = _histogram("compute_seconds", "A request's decoding, computing and encoding.", "op")
LAG = _histogram("event_loop_lag_seconds", "How late the event loop ran a timer. Inline work shows here.")
IN_FLIGHT = _gauge("requests_in_flight", "Requests that have begun and have not finished.")
RESERVED = _gauge("memory_reserved_bytes", "What requests hold of --memory.")
CAPACITY = _gauge("memory_limit_bytes", "--memory.")
WAITING = _gauge("memory_waiting_requests", "Requests that wait for room in --memory.")
ADMITTED = _gauge("pool_requests", "Requests whose work runs on the worker threads, or waits in the queue for them.")
QUEUED = _gauge("pool_queued_tasks", "Pieces of work that wait for a worker thread.")
BUSY = _gauge("pool_busy_threads", "Worker threads that are working.")
THREADS = _gauge("pool_threads", "Worker threads.")


# What requests measured, by op. Observing these in one loop costs a fraction of doing so as each request ends.
_unobserved: defaultdict[str, list[Served]] = defaultdict(list)


@cache
def _requests(route: str, op: str, status: int) -> prometheus.Counter:
    """Labels are routes' templates and registered names, so a client cannot make more of them."""
    return REQUESTS.labels(route, op, status)


def record(alike: Sequence[Served]) -> None:
    """Requests with the same route, op and status."""
    route, op, status = alike[0][:3]
    _requests(route, op, status).inc(len(alike))
    _unobserved[op] += alike


def count_refusal(refusal: Refusal, times: int = 1) -> None:
    REFUSALS.labels(refusal.code).inc(times)


def _observe_all(histogram: prometheus.Histogram, seconds: Sequence[float]) -> None:
    """By private fields, as prometheus-client has no call for many values.

    Its `observe` was measured at 3.6 µs for a request's three timings, and at 20 µs with --workers, where this takes
    0.3 µs. A whole small call takes about 75 µs.
    """
    histogram._sum.inc(sum(seconds))
    counts = np.bincount(np.searchsorted(_SECONDS, seconds), minlength=len(_SECONDS) + 1)
    for bucket, count in zip(histogram._buckets, counts.tolist(), strict=True):
        bucket.inc(count)


def _observe() -> None:
    while _unobserved:
        op, measured = _unobserved.popitem()
        _, _, statuses, keys, received, sent, *timings = zip(*measured, strict=True)
        for (key, status), count in Counter(zip(keys, statuses, strict=True)).items():
            if key:
                BY_KEY.labels(key, op, status).inc(count)
        RECEIVED.labels(op).inc(sum(received))
        SENT.labels(op).inc(sum(sent))
        for histogram, seconds in zip((DURATION, QUEUE, COMPUTE), timings, strict=True) if op else ():
            _observe_all(histogram.labels(op), seconds)


def sample(state: AppState, own_requests: int = 0) -> None:
    """Gauges are read now and then, which keeps them off each request's path."""
    if _shared:
        _shared.repair()
    _observe()
    engine = state.engine
    queue = state.admission.queue
    IN_FLIGHT.set(engine.memory.holders - own_requests)
    RESERVED.set(engine.memory.held.total)
    CAPACITY.set(engine.memory.capacity)
    WAITING.set(engine.memory.waiting)
    ADMITTED.set(queue.running + queue.waiting)
    QUEUED.set(engine.pools.workers.queued)
    BUSY.set(engine.pools.workers.busy)
    THREADS.set(engine.pools.workers.permits)


async def keep_sampling(state: AppState) -> None:
    while True:
        sample(state)
        due = perf_counter() + SAMPLE_SECONDS
        await asyncio.sleep(SAMPLE_SECONDS)
        LAG.observe(max(perf_counter() - due, 0))


def exposition() -> bytes:
    return prometheus.generate_latest(_shared or prometheus.REGISTRY)
