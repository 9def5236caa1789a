"""Running a survey: its arrays go side by side, and those of one signature share a plan."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import Any, NamedTuple

from service.calls.graphs import ExpressionStep
from service.core import costs
from service.core.dtypes import BOOL, Array
from service.core.errors import Refusal
from service.core.text import json_number
from service.engine.compile.schedule import Schedule
from service.engine.engine import Engine
from service.engine.jobs import Job, graph_job, inputs_size, signature_of
from service.engine.loops.sources import Source, WithLabels
from service.runtime.run import Run
from service.runtime.side_by_side import side_by_side
from service.storage.listing import failure
from service.surveys.places import Place

Row = dict[str, Any]
Inputs = Mapping[str, Source]
Steps = Mapping[str, str]

MOST_PLANS = 64
LARGEST_KEPT = 64  # steps for a plan's inputs, whose coordinates it holds
VISITS_PER_ELEMENT = 8
LEAST_VISITS = 10**6  # for opening an array and handing it to a thread


def _plain(value: Array) -> Any:
    """The least of a mask is a number, as its mean is."""
    return int(value) if value.dtype == BOOL else value.tolist()


class Asker:
    """What the arrays of one survey share."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._plans: dict[Hashable, tuple[Job, Schedule]] = {}  # a checkpoint has hundreds of arrays, in a few shapes
        self._held = 0  # bytes, by the jobs that are running
        self._has_room = asyncio.Condition()

    async def ask(self, run: Run, inputs: Inputs, steps: Steps) -> Row:
        """The values of some expressions, apart from those whose names start with _."""
        return {name: _plain(value) for name, value in (await self.arrays(run, inputs, steps)).items()}

    async def arrays(self, run: Run, inputs: Inputs, steps: Steps) -> dict[str, Array]:
        wanted = [name for name in steps if not name.startswith("_")]
        tensors = list(inputs.values())
        key = (*steps.items(), signature_of(tensors))
        if not (plan := self._plans.get(key)):
            plan = await run.threads.do(partial(self._plan, inputs, steps, wanted), costs.BLOCKING)
            if len(self._plans) >= MOST_PLANS:
                self._plans.clear()
            if inputs_size(tensors) <= LARGEST_KEPT:
                self._plans[key] = plan
        job, schedule = plan
        async with self._room_for(schedule.peak_bytes):
            values = await self._engine.execute(job._replace(tensors=tensors), schedule, run)
        return dict(zip(wanted, values, strict=True))

    def _plan(self, inputs: Inputs, steps: Steps, wanted: Sequence[str]) -> tuple[Job, Schedule]:
        # `diff` reports other units beside the numbers, where an op would refuse them.
        numbers = {name: WithLabels(x, x.labels._replace(units=None)) for name, x in inputs.items()}
        job = graph_job(numbers, [ExpressionStep(*each) for each in steps.items()], wanted)
        return job._replace(tensors=()), self._engine.schedule(job)

    @asynccontextmanager
    async def _room_for(self, nbytes: int) -> AsyncIterator[None]:
        """A large job waits to run alone, or the survey would be refused for the memory that it holds itself."""
        async with self._has_room:
            await self._has_room.wait_for(
                lambda: not self._held or self._held + nbytes <= self._engine.memory.capacity // 2
            )
            self._held += nbytes
        try:
            yield
        finally:
            self._held -= nbytes
            async with self._has_room:
                self._has_room.notify_all()


class Survey(NamedTuple):
    """Its arrays have been found, and none has been read."""

    tasks: Sequence[Callable[[Asker, Run], Awaitable[Row]]]
    sizes: Sequence[int]  # the elements that each reads
    document: Callable[[list[Row]], Row]

    @property
    def visits(self) -> list[int]:
        return [LEAST_VISITS + VISITS_PER_ELEMENT * size for size in self.sizes]

    async def answer(self, engine: Engine, run: Run) -> Row:
        """In strict JSON's terms, with the API's words for numbers that are not finite."""
        asker = Asker(engine)

        async def row(index: int, part: Run) -> Row:
            found = await self.tasks[index](asker, part)
            return {key: json_number(value) if isinstance(value, float) else value for key, value in found.items()}

        return self.document(await side_by_side(run, row, self.visits, engine.resources.threads))


async def prepared(run: Run, make: Callable[..., Survey], places: Sequence[Place]) -> Survey:
    """`make` takes the places, which stay open as long as the run."""
    kept = [await run.hold(place.kept_open()) for place in places]
    return await run.threads.on_disk(partial(make, *kept))


def reason_for(refusal: Refusal) -> str:
    """Why an array is skipped. A fault that is not that array's own is raised again."""
    return str(failure("", refusal).entry["detail"])
