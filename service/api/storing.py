"""The uploads that a request's results go to. None is replaced until all of its work has succeeded."""

from collections.abc import Sequence
from functools import partial

from service.api.commits import commit
from service.api.context import RequestContext
from service.core.dtypes import Array
from service.core.specs import Spec
from service.engine.jobs import Job
from service.engine.loops.writing import WriteAt
from service.storage.uploads import Upload
from service.wire.replies import Output, StoredOutput


class Storing:
    """One request's. What is not committed goes when its run closes."""

    def __init__(self, context: RequestContext, job: Job) -> None:
        self._context, self._job = context, job
        self._uploads: dict[str, Upload] = {}

    async def claim_room(self) -> None:
        """Before the work, for all but a selection, whose size is not known yet."""
        context = self._context
        for name, node in self._job.stored.items():
            if node.op.is_selection:
                check = partial(context.store.check_replaceable, name, context.preconditions)
                await context.run.threads.on_disk(check)
            else:
                await self.writer(name, node.spec)

    async def writer(self, name: str, spec: Spec) -> WriteAt:
        if name not in self._uploads:
            context, marks = self._context, self._job.stored[name].marks
            self._uploads[name] = await context.run.hold(
                context.store.begin(name, spec, False, context.preconditions, marks, self._job.stored_labels[name])
            )
        return self._uploads[name].write_at

    def among(self, arrays: Sequence[Array], names: Sequence[str | None]) -> Sequence[Output]:
        """All the outputs: where there is a name, its upload, and elsewhere the next array."""
        rest = iter(arrays)
        return [self._kept(name) if name else next(rest) for name in names] or arrays

    def _kept(self, name: str) -> StoredOutput:
        return StoredOutput(name, self._uploads[name].spec, self._job.stored_labels[name])

    async def commit(self) -> None:
        if uploads := list(self._uploads.values()):
            await commit(self._context, partial(self._context.store.commit, uploads))
