"""What one process serves requests with."""

from service.core.errors import Refusal
from service.engine.engine import Engine
from service.engine.jobs import Input
from service.engine.loops.sources import Source
from service.engine.runtime.run import Run
from service.graph.leaves import Bare
from service.settings import Settings
from service.storage.arrays import Slice
from service.storage.stores.folder import DataFolder
from service.storage.uploads import Store
from service.wire.templates import Templates
from service.wire.tensors import Operand, Reference


class AppState:
    """The settings, the engine and the folders, which all requests share."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.engine = Engine(settings)
        self.templates = Templates()
        self._store = Store(settings.store, settings.store_quota) if settings.store else None
        self._data = DataFolder(settings.data) if settings.data else None
        if settings.scheduler:
            from service.engine.execute.cluster import Cluster  # noqa: PLC0415 - an optional extra

            self.engine.cluster = Cluster(settings.scheduler, settings.distribute_above)

    @property
    def store(self) -> Store:
        if self._store is None:
            raise Refusal("uploads_off", "Uploads are off. Start the server with --store DIR.")
        return self._store

    @property
    def data(self) -> DataFolder:
        if self._data is None:
            raise Refusal("files_off", "Files are off. Start the server with --data DIR.")
        return self._data

    async def resolve(self, operand: Operand | Bare, field: str, run: Run) -> Input:
        return await self.open(operand, field, run) if isinstance(operand, Reference) else operand

    async def open(self, operand: Reference, field: str, run: Run) -> Source:
        """It is opened now, so the request finishes on this version of it whatever happens to its name."""
        try:
            folder = self.store if operand.kind == "ref" else self.data
            array = await run.hold(folder.open(operand.name))
        except Refusal as refusal:
            raise refusal.within(field and f"{field}.{operand.kind}") from None
        try:
            return Slice(array, operand.slice, shared=operand.kind == "file")
        except Refusal as refusal:
            raise refusal.within(field) from None
