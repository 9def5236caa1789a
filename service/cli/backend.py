"""Where a command finds its arrays and does its work: in this process (`local.py`), or at --url (`remote.py`)."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import AsyncIterator, Mapping
from contextlib import aclosing, asynccontextmanager, closing
from typing import TYPE_CHECKING, Any, Protocol

from service.cli.files import LocalFiles
from service.cli.local import Local
from service.cli.terminal import Report
from service.core.dtypes import Array
from service.engine.loops.sources import Source
from service.machine import reuse_freed_memory
from service.storage.listing import Listed

if TYPE_CHECKING:  # `ls`, `stats` and `diff` start faster without these
    from service.cli.outputs import Output
    from service.cli.questions import Question
    from service.surveys.diff import Rules


class Backend(Protocol):
    """Names are as on the command line. `ls`, `stats` and `diff` have a method each, and `run` and `eval` the rest."""

    async def under(self, path: str, with_extents: bool = True) -> dict[str, Listed]:
        """The arrays in a folder or a file, by their names from there on. A file that is one array has it as ""."""

    async def stats(self, path: str, report: Report) -> dict[str, Any]:
        """As /v1/stats gives them."""

    async def diff(self, a: str, b: str, rules: Rules, report: Report) -> dict[str, Any]:
        """As /v1/diff gives it."""

    async def open(self, name: str, slicing: str | None) -> Source:
        """An input for a question. It stays open as long as the backend."""

    async def answer(self, question: Question, report: Report) -> Array: ...

    async def write(self, question: Question, output: Output, report: Report) -> None:
        """The answer, which may be larger than memory."""

    async def store(self, question: Question, name: str, report: Report) -> Mapping[str, Any]:
        """The answer, as an upload. It gives that one's description."""

    async def explain(self, question: Question, *, is_written: bool) -> Mapping[str, Any]:
        """What `write` or else `answer` would do, as /v1/explain gives it."""


@asynccontextmanager
async def backend_for(flags: Namespace) -> AsyncIterator[Backend]:
    reuse_freed_memory()
    with closing(LocalFiles(flags.decode, flags.data_auth)) as files:
        if flags.url:
            from service.cli.remote import Remote  # noqa: PLC0415 - local work starts faster without httpx

            async with aclosing(Remote(flags.url, flags.api_key, files)) as remote:
                yield remote
        else:
            async with aclosing(Local(files, flags.kernels)) as local:
                yield local
