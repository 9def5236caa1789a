"""The backend that runs the engine in this process, with none of a server's limits but the machine's own memory."""

from __future__ import annotations

import asyncio
import os
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from service.cli.files import LocalFiles
from service.cli.flags import CommandError
from service.cli.terminal import Report
from service.core.dtypes import Array
from service.core.sizes import read_size
from service.core.solo import SoloSettings
from service.engine.engine import Engine
from service.engine.jobs import Job
from service.engine.loops.sources import Source
from service.engine.loops.writing import OpenWriter
from service.kernels import stand_ins
from service.kernels.stand_ins import Kernels
from service.machine import memory_limit, usable_cpus
from service.runtime.clock import Clock
from service.runtime.requester import Requester
from service.runtime.run import Run
from service.storage.listing import Listed
from service.surveys.diff import Rules, diff_of
from service.surveys.stats import stats_of
from service.surveys.survey import Survey, prepared

if TYPE_CHECKING:  # `ls`, `stats` and `diff` start faster without these
    from service.cli.outputs import Output
    from service.cli.questions import Question

REPORT_SECONDS = 0.1
LONG_WORK = 3 * 10**10  # visits. Less would not repay loading the compiled kernels, let alone compiling them.


def _settings() -> SoloSettings:
    """Of a server's variables, only those for scratch space hold here."""
    physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    settings = SoloSettings(min(physical, memory_limit() or physical), usable_cpus())
    if folder := os.getenv("OPSERVE_SCRATCH"):
        settings = settings._replace(scratch=Path(folder))
    if text := os.getenv("OPSERVE_SCRATCH_QUOTA"):
        try:
            settings = settings._replace(scratch_quota=read_size(text))
        except ValueError:
            raise CommandError(f"OPSERVE_SCRATCH_QUOTA is {text!r}: expected a size such as 256MiB") from None
    return settings


class Local:
    def __init__(self, files: LocalFiles, kernels: Kernels | None) -> None:
        self._files, self._kernels = files, kernels
        self.engine = Engine(_settings())

    def choose_kernels(self, visits: float) -> None:
        """By the size of all the work, before it starts. So the same command always gives the same bits."""
        stand_ins.use(self._kernels or (None if visits >= LONG_WORK else "numpy"))

    async def aclose(self) -> None:
        await self.engine.close()

    async def under(self, path: str, with_extents: bool = True) -> dict[str, Listed]:
        return self._files.under(path, with_extents)

    async def stats(self, path: str, report: Report) -> dict[str, Any]:
        return await self._survey(stats_of, [path], report)

    async def diff(self, a: str, b: str, rules: Rules, report: Report) -> dict[str, Any]:
        return await self._survey(partial(diff_of, rules), [a, b], report)

    async def _survey(self, make: Callable[..., Survey], paths: list[str], report: Report) -> dict[str, Any]:
        places = list(map(self._files.place, paths))
        async with self.running(report) as run:
            survey = await prepared(run, make, places)
            self.choose_kernels(sum(survey.visits))
            return await survey.answer(self.engine, run)

    async def open(self, name: str, slicing: str | None) -> Source:
        """With the engine's cache, so that its reads find the headers that were parsed here."""
        return Requester(Clock(), self.engine.memory.cache).serve(partial(self._files.open, name, slicing))

    async def answer(self, question: Question, report: Report) -> Array:
        (result,) = await self.answers(question, report)
        return result

    async def answers(self, question: Question, report: Report) -> list[Array]:
        return await self._execute(question.job, report)

    async def write(self, question: Question, output: Output, report: Report) -> None:
        await self._execute(question.job.storing("result"), report, output.writer)

    async def store(self, question: Question, name: str, report: Report) -> Mapping[str, Any]:
        raise CommandError("Only a server has uploads. Give --url.")

    async def explain(self, question: Question, *, is_written: bool) -> Mapping[str, Any]:
        from service.engine.explain.document import explain  # noqa: PLC0415 - other work starts faster without it

        outputs = dict(zip(question.names, question.job.outputs, strict=True))
        job = question.job.storing(*question.names) if is_written else question.job
        engine = self.engine
        return explain(
            job, engine.schedule(job), list(question.inputs), outputs, engine.resources.memory, engine.scratch
        )

    async def _execute(self, job: Job, report: Report, files: OpenWriter | None = None) -> list[Array]:
        async with self.running(report) as run:
            schedule = self.engine.schedule(job)
            self.choose_kernels(schedule.visits)
            return await self.engine.execute(job, schedule, run, files)

    @asynccontextmanager
    async def running(self, report: Report) -> AsyncIterator[Run]:
        run = self.engine.open_run()

        async def keep_reporting() -> None:
            while True:
                await asyncio.sleep(REPORT_SECONDS)
                report(run.progress.done)

        reporting = asyncio.create_task(keep_reporting())
        try:
            yield run
        finally:
            reporting.cancel()
            await run.close()
