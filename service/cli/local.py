"""Arrays in local files and on S3, and the engine in this process."""

import asyncio
import os
import shutil
import signal
import sys
import tempfile
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import Self

from service.cli.readings import Reading
from service.core.dtypes import Array
from service.engine.engine import Engine
from service.engine.jobs import Job, graph_job
from service.engine.loops.writing import OpenWriter
from service.machine import reuse_freed_memory
from service.ops.graphs import ExpressionStep
from service.settings import Settings
from service.storage.arrays import StoredArray, sliced
from service.storage.conventions import readable
from service.storage.data import Data
from service.storage.listing import Listed
from service.storage.quantized import check_scaled_once
from service.storage.stores.roots import S3, local_root, s3_root

STANDARD_INPUT = "-"
REPORT_SECONDS = 0.1


class Local:
    """With none of a server's limits but the machine's own memory."""

    _piped: Path | None = None

    def __init__(self, decode: bool | None, data_auth: str) -> None:
        self._decode, self._auth, self._cleanup = decode, data_auth, ExitStack()
        reuse_freed_memory()
        memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
        self._engine = Engine(Settings.model_construct(memory=memory, max_output=sys.maxsize))
        self.lanes = self._engine.settings.threads_each
        self._plans: dict[Hashable, Job] = {}  # a checkpoint has hundreds of arrays, in a few shapes
        self._operands: list[StoredArray] = []

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        with self._cleanup:
            await self._engine.close()

    def _locate(self, name: str) -> tuple[Data, str]:
        """The store that a name on the command line is in, and its name there."""
        if name.startswith(S3):
            bucket, _, key = name.removeprefix(S3).partition("/")
            return Data(s3_root(S3 + bucket, self._auth, S3 + bucket)), key or "."
        if name.partition("/")[0] == STANDARD_INPUT:
            return Data(local_root(self._folder_with_standard_input())), name
        start = Path("/") if name.startswith("/") else Path.cwd()
        root = local_root(start, "/" * name.startswith("/"), confined=False)
        return Data(root, confined=False), name.lstrip("/") or "." * bool(name)

    def _folder_with_standard_input(self) -> Path:
        """It is copied to disk, as formats need to seek and questions may need several passes."""
        if not self._piped:
            self._piped = Path(self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix="opserve-")))
            with (self._piped / STANDARD_INPUT).open("wb") as file, _interruptible():
                shutil.copyfileobj(sys.stdin.buffer, file)
        return self._piped

    @contextmanager
    def opened(self, name: str, slicing: str | None = None) -> Iterator[StoredArray]:
        """An operand of the command's one question."""
        with self._readable(name, self._decode) as array:
            self._operands.append(array)
            check_scaled_once(self._operands)
            yield sliced(array, slicing)

    def _readable(self, name: str, decode: bool | None) -> AbstractContextManager[StoredArray]:
        data, inner = self._locate(name)
        return readable(data.open(inner), decode)

    async def under(self, path: str) -> dict[str, Listed]:
        data, inner = self._locate(path)
        with _interruptible():
            return dict(data.under(inner))

    async def ask(
        self, arrays: Mapping[str, Reading], steps: Mapping[str, str], report: Callable[[float], None]
    ) -> dict[str, Array]:
        wanted = [name for name in steps if not name.startswith("_")]
        with ExitStack() as files:
            inputs = {name: files.enter_context(self._readable(x.name, x.decode)) for name, x in arrays.items()}
            key = (
                *steps.items(),
                *((name, x.spec, x.dimension_names, x.has_missing_values) for name, x in inputs.items()),
            )
            if key not in self._plans:
                job = graph_job(inputs, [ExpressionStep(*each) for each in steps.items()], wanted)
                self._plans[key] = job._replace(tensors=())
            job = self._plans[key]._replace(tensors=list(inputs.values()))
            return dict(zip(wanted, await self.execute(job, report), strict=True))

    async def execute(self, job: Job, report: Callable[[float], None], files: OpenWriter | None = None) -> list[Array]:
        run = self._engine.open_run()

        async def keep_reporting() -> None:
            while True:
                await asyncio.sleep(REPORT_SECONDS)
                report(run.progress.done)

        reporting = asyncio.create_task(keep_reporting())
        try:
            return await self._engine.execute(job, self._engine.schedule(job), run, files)
        finally:
            reporting.cancel()
            await run.close()


@contextmanager
def _interruptible() -> Iterator[None]:
    """asyncio takes Ctrl-C as a wish to cancel, which blocking code would not hear of."""
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, usual)
