"""A request's link to its client. Ours reads a socket straight into place. Any ASGI server gives a plainer one."""

import asyncio
from collections.abc import Callable
from typing import Protocol

from starlette.types import Receive, Scope

from service.api.incoming import HungUp, RequestBody

LINK_KEY = "opserve.link"  # in the scope


class Link(Protocol):
    """What a request needs to know and do that ASGI has no word for."""

    incoming: RequestBody

    @property
    def is_lost(self) -> bool: ...

    @property
    def is_stuck(self) -> bool:
        """Whether the client is known to be behind with reading."""

    @property
    def is_draining(self) -> bool: ...

    def watch(self, on_hang_up: Callable[[], object]) -> None: ...

    def drop(self) -> None:
        """Give up on the client."""

    def close(self) -> None:
        """The request is over."""


class AsgiLink:
    """A task of its own moves messages into the body, and then waits to hear that the client has left."""

    is_lost = is_stuck = is_draining = False
    _on_hang_up: Callable[[], object] | None = None

    def __init__(self, scope: Scope, receive: Receive) -> None:
        self.incoming, self._is_wanted = RequestBody(self), asyncio.Event()
        if all(name != b"expect" for name, _ in scope["headers"]):  # receiving would invite the body
            self._is_wanted.set()
        self._listening = asyncio.create_task(self._listen(receive))

    async def _listen(self, receive: Receive) -> None:
        while self.incoming.ended or await self._is_wanted.wait():
            if (message := await receive())["type"] == "http.disconnect":
                self.is_lost = True
                if self._on_hang_up:
                    self._on_hang_up()
                return
            self.incoming.feed(message.get("body", b""))
            if not message.get("more_body"):
                self.incoming.end()

    def pause(self) -> None:
        self._is_wanted.clear()

    def ask_for_more(self) -> None:
        if self.is_lost:
            raise HungUp
        self._is_wanted.set()

    def watch(self, on_hang_up: Callable[[], object]) -> None:
        self._on_hang_up = on_hang_up

    def drop(self) -> None:
        """A server closes the connection of a reply that is left unfinished."""

    def close(self) -> None:
        self._listening.cancel()
