"""The engine: make a job's schedule, reserve its memory, and run its stages in order."""

import asyncio
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from service.core import costs
from service.core.dtypes import Array
from service.core.errors import Refusal
from service.core.limits import check_output
from service.core.solo import SoloSettings
from service.engine.compile.schedule import Schedule, make_schedule
from service.engine.compile.stages import Resources
from service.engine.execute import executors
from service.engine.execute.execution import Execution
from service.engine.jobs import Job
from service.engine.loops.sources import layout_of
from service.engine.loops.tuning import Tuning, tuning_within
from service.engine.loops.writing import OpenWriter
from service.graph.expr import BadValues
from service.runtime.memory import Memory
from service.runtime.run import Run
from service.runtime.scratch import NoScratchError, Scratch
from service.runtime.threads import Pools

if TYPE_CHECKING:
    from service.engine.execute.cluster import Cluster
    from service.settings import Settings


def _schedule(job: Job, resources: Resources) -> Schedule:
    return make_schedule(job.outputs, tuple(job.stored.values()), tuple(map(layout_of, job.tensors)), resources)


class Engine:
    """One process's memory and threads, which all its requests share."""

    def __init__(self, settings: "Settings | SoloSettings", tuning: Tuning | None = None) -> None:
        self.settings = settings
        self.cluster: Cluster | None = None
        self.memory = Memory(memory := settings.memory_each)
        self.pools = Pools(settings.threads_each)
        self.scratch = Scratch(settings.scratch, settings.scratch_quota // settings.workers)
        spare = min(memory // 4, executors.SENT_TO_WORKERS) if settings.scheduler else memory // 4
        tuning = tuning or tuning_within(memory)
        self.resources = Resources(tuning, settings.threads_each, memory, spare, self.scratch.quota)

    def open_run(self) -> Run:
        return Run(self.memory, self.pools, self.settings.inline_below)

    def schedule(self, job: Job) -> Schedule:
        schedule = self.preferred_schedule(job)
        return schedule if self.has_scratch_for(schedule) else self.without_scratch(job)

    def preferred_schedule(self, job: Job) -> Schedule:
        """As if all of the scratch space were free, so it may be kept."""
        return _schedule(job, self.resources)

    def has_scratch_for(self, schedule: Schedule) -> bool:
        return not schedule.scratch_bytes or schedule.scratch_bytes <= self.scratch.room()

    def without_scratch(self, job: Job) -> Schedule:
        return _schedule(job, self.resources._replace(scratch=0))

    def check_output(self, job: Job, schedule: Schedule) -> None:
        try:
            check_output(schedule.output_bytes, self.settings.max_output)
        except Refusal as refusal:
            raise job.too_large(
                max(job.outputs, key=lambda node: node.spec.nbytes), refusal, self.settings.max_output
            ) from None

    def is_inline(self, schedule: Schedule) -> bool:
        return schedule.visits < self.settings.inline_below and not schedule.on_disk

    async def execute(self, job: Job, schedule: Schedule, run: Run, files: OpenWriter | None = None) -> list[Array]:
        """The outputs stay reserved until the run closes. `files` takes what the job stores."""
        try:
            # A stream's memory is held at its client's pace, as a body's is.
            await run.memory.reserve(schedule.peak_bytes, is_body=schedule.streamed)
        except Refusal as refusal:
            if refusal.code != "exceeds_memory":
                raise
            stored = zip(job.stored.values(), schedule.stored, strict=True)
            is_written = any(node is schedule.largest and slot in schedule.written for node, slot in stored)
            raise job.too_large(schedule.largest, refusal, self.memory.capacity, is_written=is_written) from None
        run.progress.on_accepted()
        execution = Execution(
            schedule,
            run,
            is_inline=self.is_inline(schedule),
            max_output=self.settings.max_output,
            cluster=self.cluster,
            scratch=self.scratch,
            files=files,
            file_names=job.stored,
        )
        try:
            results = await execution.outputs(job.tensors)
        except BadValues as refusal:
            raise job.in_its_step(refusal) from None
        except NoScratchError:  # there was room when the job was planned
            await run.threads.stop()
            run.memory.release(schedule.peak_bytes)
            schedule = await run.threads.do(partial(self.without_scratch, job), costs.BLOCKING)
            return await self.execute(job, schedule, run, files)
        run.memory.release(max(schedule.peak_bytes - schedule.output_bytes, 0))
        return results

    async def close(self) -> None:
        """Requests that were cut off get a moment to close their files, which takes a thread."""
        with suppress(TimeoutError):
            async with asyncio.timeout(1):
                while self.memory.holders:
                    await asyncio.sleep(0.01)
        self.pools.close()
        if self.cluster:
            await self.cluster.close()
