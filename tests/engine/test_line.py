"""The line for the threads, with jobs that end when the test says so."""

import asyncio
import math

import pytest

from service.core.errors import Refusal
from service.runtime import overload, pacer
from service.runtime.clock import Clock
from service.runtime.line import Line


class Job:
    def __init__(self, line, seconds, allowed=math.inf):
        self.has_started, self.used, self._end = False, 0.0, asyncio.Event()
        self.task = asyncio.create_task(self._run(line, seconds, allowed))

    async def _run(self, line, seconds, allowed):
        (clock := Clock()).allow(allowed)
        async with line.place(seconds, lambda: self.used, clock, lambda: None):
            self.has_started = True
            await self._end.wait()

    async def finish(self):
        self._end.set()
        await self.task
        await settle()

    @property
    def is_refused(self):
        return self.task.done() and self.task.exception().code == "overloaded"


async def settle():
    for _ in range(5):
        await asyncio.sleep(0)


def in_a_loop(test):
    return lambda: asyncio.run(test(Line(threads=1, max_queue=4)))


def started(jobs):
    return [job.has_started for job in jobs]


@in_a_loop
async def test_what_has_begun_finishes_before_more_of_its_size_starts(line):
    jobs = [Job(line, 3, allowed=60) for _ in range(3)]
    await settle()
    assert started(jobs) == [True, False, False]
    await jobs[0].finish()
    assert started(jobs) == [True, True, False]


@in_a_loop
async def test_small_and_middling_jobs_pass_long_ones_which_are_not_kept_out_either(line):
    jobs = [Job(line, seconds) for seconds in (0.005, 0.005, 0.1, 0.1, 30, 30)]
    await settle()
    assert started(jobs) == [True, False] * 3


@in_a_loop
async def test_a_job_that_would_be_late_is_refused_at_once(line):
    jobs = [Job(line, 10, allowed=40) for _ in range(5)]
    await settle()
    assert [job.is_refused for job in jobs] == [False, False, False, True, True]


@in_a_loop
async def test_max_queue_bounds_the_jobs_that_wait_whatever_their_size(line):
    jobs = [Job(line, seconds) for seconds in (1, 1, 1, 30, 30, 30, 30, 1)]
    await settle()
    assert [job.is_refused for job in jobs] == [False] * 6 + [True] * 2
    assert (line.running, line.waiting) == (2, 4)


@in_a_loop
async def test_a_lone_job_is_tried_whatever_is_expected_of_it(line):
    job = Job(line, 1000, allowed=1)
    await settle()
    assert job.has_started


@in_a_loop
async def test_a_job_behind_one_that_overruns_is_refused_before_its_deadline(line):
    _first, second = Job(line, 0.1), Job(line, 0.1, allowed=0.6)
    await asyncio.wait([second.task])
    assert second.is_refused


@in_a_loop
async def test_a_job_that_was_underrated_makes_way(line):
    first, second = Job(line, 0.001), Job(line, 0.001)
    await settle()
    first.used = 1
    async with asyncio.timeout(10):
        while not second.has_started:
            await asyncio.sleep(0.01)
    assert not first.task.done()


@in_a_loop
async def test_a_job_whose_client_left_gives_up_its_place(line):
    jobs = [Job(line, 1) for _ in range(3)]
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
    watch = overload.Overload()
    for second, load in enumerate(loads, start=1):
        monkeypatch.setattr(overload, "perf_counter", lambda: second)  # noqa: B023
        watch.offered += load
        found = watch.judge(duration=0.01, rate=1)
    assert found == is_lasting


def test_inline_work_leaves_room_for_the_rest_of_the_loop(monkeypatch):
    now, done = [0.0], []
    monkeypatch.setattr(pacer, "perf_counter", lambda: now[0])

    async def work(gate):
        await gate.admit()
        now[0] += 0.001
        done.append(None)

    async def flood():
        gate, in_turns = pacer.Pacer(), []
        everything = asyncio.gather(*(work(gate) for _ in range(3000)), return_exceptions=True)
        while not everything.done():
            before = len(done)
            await asyncio.sleep(0)
            in_turns.append(len(done) - before)
        return in_turns, everything.result()

    in_turns, outcomes = asyncio.run(flood())
    assert max(in_turns) <= pacer.WOKEN_IN_A_TURN
    assert outcomes[:2000] == [None] * 2000
    assert all(isinstance(each, Refusal) for each in outcomes[2020:])
