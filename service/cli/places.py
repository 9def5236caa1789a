"""Where a command finds its arrays and does its work: in this process, or on the server at --url."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import Any, NamedTuple, Protocol, TypeVar

from service.cli.local import Local
from service.cli.readings import Reading
from service.cli.terminal import progress_bar
from service.core.dtypes import Array
from service.storage.listing import Listed

T = TypeVar("T")

Report = Callable[[float], None]  # of the share that is done


class Place(Protocol):
    """Names are as on the command line."""

    lanes: int  # how many arrays are best worked on at once

    async def under(self, path: str) -> dict[str, Listed]:
        """The arrays in a folder or a file, by their names from there on. A file that is one array has it as ""."""

    async def ask(self, arrays: Mapping[str, Reading], steps: Mapping[str, str], report: Report) -> dict[str, Array]:
        """The values of some expressions, apart from those whose names start with _."""


class PlaceOptions(NamedTuple):
    decode: bool | None
    data_auth: str
    url: str | None
    api_key: str | None

    @classmethod
    def take_from(cls, flags: dict[str, Any]) -> "PlaceOptions":
        return cls(*map(flags.pop, cls._fields))


@asynccontextmanager
async def place_for(options: PlaceOptions) -> AsyncIterator[Place]:
    if not options.url:
        async with Local(options.decode, options.data_auth) as local:
            yield local
        return
    from service.cli.remote import Server  # noqa: PLC0415 - local work starts faster without httpx

    async with Server(options.url, options.api_key, options.decode) as server:
        yield server


async def each_in_turn(place: Place, tasks: Sequence[tuple[int, Callable[[Report], Awaitable[T]]]]) -> list[T]:
    """A few at a time, under one bar. Each task comes with its size."""
    total, shares, results = sum(size for size, _ in tasks) or 1, [0.0] * len(tasks), dict[int, T]()
    waiting, done = enumerate(tasks), 0.0

    def advance(index: int, share: float) -> None:
        nonlocal done
        if share > shares[index]:
            done, shares[index] = done + (share - shares[index]) * tasks[index][0] / total, share
            bar.show(done)

    async def lane() -> None:
        for index, (_, task) in waiting:
            results[index] = await task(partial(advance, index))
            advance(index, 1)

    with progress_bar() as bar:
        lanes = [asyncio.create_task(lane()) for _ in range(place.lanes)]
        try:
            await asyncio.gather(*lanes)
        finally:
            for each in lanes:
                each.cancel()
            await asyncio.gather(*lanes, return_exceptions=True)
    return [results[index] for index in range(len(tasks))]
