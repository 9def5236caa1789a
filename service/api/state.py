"""What one process serves requests with."""

import asyncio
from collections.abc import Mapping
from weakref import WeakSet

from service.api.access import guard_for
from service.api.admission import Admission
from service.api.callers import Caller
from service.api.functions.file import load_functions
from service.api.plans.cache import PlanCache
from service.core.errors import Refusal
from service.engine.engine import Engine
from service.kernels import stand_ins
from service.settings import Settings
from service.storage.data import Data
from service.storage.formats.registry import every_format
from service.storage.stores.roots import root_of
from service.storage.uploads import Uploads
from service.wire.functions import Function


class AppState:
    """The settings, the engine, its queue and the folders, which all requests share.

    The folders can be had only as some caller sees them, so no route has rights to check.
    """

    def __init__(self, settings: Settings, functions: Mapping[str, Function] | None = None) -> None:
        self.settings = settings
        self.functions = load_functions(settings) if functions is None else functions
        every_format()  # so that no request waits for an import
        stand_ins.use(settings.kernels)
        self.engine = Engine(settings)
        self.admission = Admission(self.engine)
        self.plans = PlanCache()
        self.guard = guard_for(settings, self.functions)
        self.committing: WeakSet[asyncio.Task[object]] = WeakSet()  # requests that have come to change uploads
        self._store = Uploads(settings.store, settings.store_quota) if settings.store else None
        self._data = Data(root_of(settings.data, settings.data_auth)) if settings.data else None
        if settings.scheduler:
            from service.engine.execute.cluster import Cluster  # noqa: PLC0415 - an optional extra

            self.engine.cluster = Cluster(settings.scheduler, settings.distribute_above)

    def store_of(self, caller: Caller) -> Uploads:
        if self._store is None:
            raise Refusal("uploads_off", "Uploads are off. Start the server with --store DIR.")
        return self._store.within(caller.uploads)

    def data_of(self, caller: Caller) -> Data:
        if self._data is None:
            raise Refusal("files_off", "Files are off. Start the server with --data DIR.")
        return self._data.within(caller.files)

    def check_ready(self) -> None:
        """It uses the disk."""
        if self._store:
            self._store.check_writable()
