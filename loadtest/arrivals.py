"""A client for thousands of requests at once. With a thread for each, it would measure itself."""

import asyncio
import re
from collections.abc import Iterable
from functools import lru_cache
from time import monotonic

import httpx
import uvloop

from loadtest.traffic import ABANDONED, Outcome, Question, judge, on_the_wire

Connection = tuple[asyncio.StreamReader, asyncio.StreamWriter]

_LENGTH = re.compile(rb"content-length: (\d+)")
_VARYING = re.compile(rb"(date|x-request-id|server-timing): .*\r\n")


class Client:
    """It opens a connection whenever none is free, and closes one on which it has lost patience."""

    def __init__(self, port: int, questions: dict[str, Question], patience: float) -> None:
        self._port, self._questions, self._patience = port, questions, patience
        self._messages = {name: on_the_wire(question) for name, question in questions.items()}
        self._free: list[Connection] = []
        self._judge = lru_cache(1024)(self._judge_afresh)  # or judging would take more of a core than asking

    def offer(self, arrivals: Iterable[tuple[float, str]]) -> list[tuple[str, Outcome]]:
        """An open loop. Each is seconds from now, and a question's name. Latency counts from when it was due."""
        return uvloop.run(self._offer(arrivals))

    def flood(self, name: str, connections: int, seconds: float) -> list[Outcome]:
        """A closed loop. Half of the connections begin together, and the rest once the server is busy."""
        outcomes, end = [], monotonic() + seconds

        async def repeat(delay: float) -> None:
            await asyncio.sleep(delay)
            while (now := monotonic()) < end:
                outcomes.append(await self._ask(name, now))

        async def together() -> None:
            await asyncio.gather(*(repeat(index % 2 * seconds / 4) for index in range(connections)))
            self._hang_up()

        uvloop.run(together())
        return outcomes

    async def _offer(self, arrivals: Iterable[tuple[float, str]]) -> list[tuple[str, Outcome]]:
        start, asked = monotonic(), []
        async with asyncio.TaskGroup() as group:
            for after, name in arrivals:
                await asyncio.sleep(start + after - monotonic())
                asked.append((name, group.create_task(self._ask(name, start + after))))
        self._hang_up()
        return [(name, task.result()) for name, task in asked]

    async def _connection(self) -> Connection:
        return self._free.pop() if self._free else await asyncio.open_connection("127.0.0.1", self._port)

    def _hang_up(self) -> None:
        while self._free:
            self._free.pop()[1].close()

    async def _ask(self, name: str, due: float) -> Outcome:
        writer = None
        try:
            async with asyncio.timeout(self._patience):
                reader, writer = await self._connection()
                writer.write(self._messages[name])
                head = await reader.readuntil(b"\r\n\r\n")
                body = await reader.readexactly(int(_LENGTH.findall(head)[0]))
        except (OSError, asyncio.IncompleteReadError) as error:
            if writer:
                writer.close()
            return Outcome(ABANDONED if isinstance(error, TimeoutError) else type(error).__name__, due, monotonic())
        self._free.append((reader, writer))
        return Outcome(self._judge(name, _VARYING.sub(b"", head), body), due, monotonic())

    def _judge_afresh(self, name: str, head: bytes, body: bytes) -> str:
        first, *lines = head.decode().strip().split("\r\n")
        headers = dict(line.split(": ", 1) for line in lines)
        return judge(self._questions[name], httpx.Response(int(first.split()[1]), headers=headers, content=body))
