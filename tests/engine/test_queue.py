"""The queue, with jobs that end when the test says so."""

import asyncio
import math

import pytest

from service.core.errors import Refusal
from service.runtime import queue as queue_module
from service.runtime import time_slices
from service.runtime.clock import Clock
from service.runtime.queue import Demand, Estimate, Queue


class Job:
    revised = None

    def __init__(self, queue, seconds, allowed=math.inf, is_remote=False):
        self.has_started, self.used, self._end = False, 0.0, asyncio.Event()
        self.task = asyncio.create_task(self._run(queue, Estimate(seconds, is_remote), allowed))

    async def _run(self, queue, estimate, allowed):
        (clock := Clock()).allow(allowed)
        async with queue.admit(lambda: self.revised or estimate, clock, lambda: self.used, lambda: None):
            self.has_started = True
            await self._end.wait()

    async def finish(self):
        self._end.set()
        await self.task
        await settle()

    @property
    def is_refused(self):
        return self.task.done() and getattr(self.task.exception(), "code", None) == "overloaded"


async def settle():
    for _ in range(5):
        await asyncio.sleep(0)


def in_a_loop(test):
    return lambda: asyncio.run(test(Queue(threads=1, max_queue=4, time_slices=time_slices.TimeSlices())))


def started(jobs):
    return [job.has_started for job in jobs]


@in_a_loop
async def test_what_has_begun_finishes_before_more_of_its_size_starts(queue):
    jobs = [Job(queue, 3, allowed=60) for _ in range(3)]
    await settle()
    assert started(jobs) == [True, False, False]
    await jobs[0].finish()
    assert started(jobs) == [True, True, False]


@in_a_loop
async def test_small_and_middling_jobs_pass_long_ones_which_are_not_kept_out_either(queue):
    jobs = [Job(queue, seconds) for seconds in (0.005, 0.005, 0.1, 0.1, 30, 30)]
    await settle()
    assert started(jobs) == [True, False] * 3


@in_a_loop
async def test_a_local_job_is_never_behind_one_that_reads_a_remote_store(queue):
    jobs = [Job(queue, 1, is_remote=is_remote) for is_remote in (True, True, False)]
    await settle()
    assert started(jobs) == [True, False, True]


@in_a_loop
async def test_a_job_that_would_be_late_is_refused_at_once(queue):
    jobs = [Job(queue, 10, allowed=40) for _ in range(5)]
    await settle()
    assert [job.is_refused for job in jobs] == [False, False, False, True, True]


@in_a_loop
async def test_an_early_check_counts_the_jobs_that_are_on_their_way(queue):
    _running = Job(queue, 10)
    await settle()
    queue.check(Estimate(10), seconds_left=40, on_their_way=1)
    with pytest.raises(Refusal, match="past its deadline"):
        queue.check(Estimate(10), seconds_left=40, on_their_way=2)


@in_a_loop
async def test_max_queue_bounds_the_jobs_that_wait_whatever_their_size(queue):
    jobs = [Job(queue, seconds) for seconds in (1, 1, 1, 30, 30, 30, 30, 1)]
    await settle()
    assert [job.is_refused for job in jobs] == [False] * 6 + [True] * 2
    assert (queue.running, queue.waiting) == (2, 4)


@in_a_loop
async def test_a_lone_job_is_tried_whatever_is_expected_of_it(queue):
    job = Job(queue, 1000, allowed=1)
    await settle()
    assert job.has_started


@in_a_loop
async def test_a_job_behind_one_that_overruns_is_refused_before_its_deadline(queue):
    _first, second = Job(queue, 0.1), Job(queue, 0.1, allowed=0.6)
    await asyncio.wait([second.task])
    assert second.is_refused


@in_a_loop
async def test_a_job_that_was_underrated_makes_way(queue):
    first, second = Job(queue, 0.001), Job(queue, 0.001)
    await settle()
    first.used = 1
    async with asyncio.timeout(10):
        while not second.has_started:
            await asyncio.sleep(0.01)
    assert not first.task.done()


@in_a_loop
async def test_a_job_whose_client_left_leaves_the_queue(queue):
    jobs = [Job(queue, 1) for _ in range(3)]
    await settle()
    jobs[1].task.cancel()
    await jobs[0].finish()
    assert started(jobs) == [True, False, True]


@pytest.mark.parametrize(
    ("loads", "is_lasting"),
    [([3] * 5, True), ([50, 0.1, 0.1, 0.1, 0.1], False), ([1.1] * 9, False), ([3] * 5 + [0.3], False)],
    ids=["overload", "a burst", "clients that wait their turn", "overload that has ended"],
)
def test_only_overload_that_goes_on_is_lasting(monkeypatch, loads, is_lasting):
    demand = Demand()
    for second, load in enumerate(loads, start=1):
        monkeypatch.setattr(queue_module, "perf_counter", lambda: second)  # noqa: B023
        demand.arrived += round(100 * load)
        demand.served += 100
        found = demand.is_overload(duration=0.01)
    assert found == is_lasting


@pytest.fixture
def now(monkeypatch):
    """The time, in a list."""
    seconds = [1000.0]
    for module in queue_module, time_slices:
        monkeypatch.setattr(module, "perf_counter", lambda: seconds[0])
    return seconds


@pytest.mark.parametrize("later", [0.1, 0.13], ids=["steady", "with an estimate that outgrows its level"])
def test_lasting_overload_keeps_the_wait_short_whatever_the_deadline(now, later):
    async def three_times_too_many():
        queue, jobs = Queue(1, 1024, time_slices.TimeSlices()), []
        for step in range(50):
            jobs += [Job(queue, 0.1 if step < 40 else later) for _ in range(3)]
            await settle()
            now[0] += 0.1
            await next(job for job in jobs if job.has_started and not job.task.done()).finish()
        return queue.waiting, sum(job.is_refused for job in jobs)

    waiting, refused = asyncio.run(three_times_too_many())
    assert waiting <= 5
    assert refused == 100 - waiting - 1


def test_clients_that_wait_for_answers_are_no_overload_when_their_estimate_changes_level(now):
    async def crowd():
        queue = Queue(1, 1024, time_slices.TimeSlices())
        jobs = [Job(queue, 0.01) for _ in range(100)]
        for _ in range(40):
            await settle()
            now[0] += 0.1
            for job in [job for job in jobs if job.has_started and not job.task.done()]:
                job.revised = Estimate(0.05)
                await job.finish()
                jobs.append(Job(queue, 0.05))
        return [job for job in jobs if job.is_refused]

    assert not asyncio.run(crowd())


def light_requests(now, batches):
    """Each batch arrives in one iteration of the loop. Gives the most that one iteration did, and the outcomes."""
    done = []

    async def work(queue):
        await queue.wait_for_event_loop()
        now[0] += 0.001
        done.append(None)

    async def flood():
        queue, tasks, most = Queue(1, 4, time_slices.TimeSlices()), [], 0
        while batches or not tasks[-1].done():
            tasks += [asyncio.create_task(work(queue)) for _ in range(batches.pop() if batches else 0)]
            before = len(done)
            await asyncio.sleep(0)
            most = max(most, len(done) - before)
        return most, await asyncio.gather(*tasks, return_exceptions=True)

    return asyncio.run(flood())


def test_a_burst_of_light_work_is_served_and_leaves_room_for_the_rest_of_the_loop(now):
    most, outcomes = light_requests(now, [3000])
    assert most <= time_slices.WOKEN_IN_A_SLICE
    assert outcomes == [None] * 3000


def test_a_lasting_flood_of_light_work_is_refused(now):
    _, outcomes = light_requests(now, [16] * 500)
    assert outcomes[:2000] == [None] * 2000
    assert {each.code for each in outcomes if each} == {"overloaded"}
    assert now[0] < 1004.6, "the flood took 4 s, and nothing waits long after it"
