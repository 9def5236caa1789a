"""A question's inputs and its answer, whether they are here or on a server."""

from collections.abc import Callable
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING, NamedTuple

from service.cli import outputs
from service.cli.flags import CommandError
from service.cli.local import Local
from service.cli.paths import local_path
from service.cli.questions import Operand, Question
from service.core.dtypes import Array
from service.core.errors import show
from service.core.text import read_scalar
from service.graph.leaves import bare

if TYPE_CHECKING:
    from service.cli.asking import Asking


def _check_not_a_path(name: str, other_meaning: str) -> None:
    if local_path(name):
        raise CommandError(
            f"{show(name)} could be a path here or {other_meaning}. "
            f"Write ./{name} for the first, or work in another folder for the second."
        )


class Work(NamedTuple):
    """It is done on the server, if there is one."""

    local: Local
    server: "Asking | None"
    stack: AsyncExitStack

    async def operand(self, name: str, slicing: str | None) -> Operand:
        if not isinstance(value := read_scalar(name), str):
            _check_not_a_path(name, "a number")
            return bare(value)
        if self.server and self.server.owns(name):
            _check_not_a_path(name, "one of the server's arrays")
            return await self.server.operand(name, slicing)
        return self.stack.enter_context(self.local.opened(name, slicing))

    async def answer(self, question: Question, report: Callable[[float], None]) -> Array:
        if self.server:
            return await self.server.answer(question, report)
        return (await self.local.execute(question.job, report))[0]

    async def write(self, question: Question, report: Callable[[float], None], file: outputs.Output) -> None:
        if self.server:
            await self.server.write(question, report, file.begin)
        else:
            await self.local.execute(question.job.storing(outputs.KEY), report, file.writer)
