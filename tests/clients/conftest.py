import asyncio
from contextlib import ExitStack

import pytest
from opserve_client import AsyncClient, Client


class Awaited:
    """An AsyncClient that runs each call to its end, so that one test serves both clients."""

    def __init__(self, runner, *arguments, **options):
        self._runner, self._client = runner, AsyncClient(*arguments, **options)

    def __getattr__(self, name):
        return lambda *args, **kwargs: self._runner.run(getattr(self._client, name)(*args, **kwargs))

    def close(self):
        self.aclose()


@pytest.fixture(scope="module", params=["sync", "async"])
def connect(request):
    with asyncio.Runner() as runner, ExitStack() as opened:

        def connect(*arguments, **options):
            options.setdefault("trust_env", False)
            is_sync = request.param == "sync"
            client = Client(*arguments, **options) if is_sync else Awaited(runner, *arguments, **options)
            opened.callback(client.close)
            return client

        yield connect


@pytest.fixture(scope="module")
def opserve(connect, server):
    return connect(server.url)
