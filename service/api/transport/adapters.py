"""The faces that a connection shows: to uvicorn's request cycle, to a request, and to the event loop."""

import asyncio
from collections.abc import Callable
from typing import Protocol

from uvicorn.protocols.http.httptools_impl import RequestResponseCycle
from uvicorn.server import ServerState

from service.api.incoming import HungUp, RequestBody


class Connected(Protocol):
    """What they need of the connection."""

    transport: asyncio.Transport
    server_state: ServerState
    is_lost: bool
    on_hang_up: Callable[[], object] | None

    def drop(self) -> None: ...
    def close_after_body(self) -> None: ...
    def room_for_body(self) -> memoryview: ...
    def body_arrived(self, nbytes: int) -> None: ...
    def eof_received(self) -> bool: ...
    def connection_lost(self, exc: Exception | None) -> None: ...
    def resume_writing(self) -> None: ...


class Outlet:
    """The transport as a request sees it. Closing it does not reset a client that is still sending."""

    def __init__(self, connection: Connected) -> None:
        self.write = connection.transport.write
        self.is_closing = connection.transport.is_closing
        self.close = connection.close_after_body


class SocketLink:
    """One request's hold on its connection."""

    def __init__(self, connection: Connected, cycle: RequestResponseCycle) -> None:
        self._connection, self._cycle = connection, cycle
        self.incoming = RequestBody(self)
        self._on_hang_up: Callable[[], object] | None = None

    @property
    def is_lost(self) -> bool:
        return self._connection.is_lost

    @property
    def is_stuck(self) -> bool:
        return self._cycle.flow.write_paused

    @property
    def is_draining(self) -> bool:
        return self._connection.server_state.lame_duck

    def pause(self) -> None:
        self._cycle.flow.pause_reading()

    def ask_for_more(self) -> None:
        if (cycle := self._cycle).disconnected:
            raise HungUp
        if cycle.waiting_for_100_continue:
            cycle.waiting_for_100_continue = False
            cycle.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        cycle.flow.resume_reading()

    def watch(self, on_hang_up: Callable[[], object]) -> None:
        self._connection.on_hang_up = self._on_hang_up = on_hang_up

    def drop(self) -> None:
        self._connection.drop()

    def close(self) -> None:
        self.incoming.discard()
        if self._connection.on_hang_up is self._on_hang_up:  # a pipelined request may have taken over
            self._connection.on_hang_up = None


class DirectReader(asyncio.BufferedProtocol):
    """Stands in for a connection while the socket is read straight into a request's buffer."""

    def __init__(self, connection: Connected) -> None:
        self._connection = connection

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._connection.room_for_body()

    def buffer_updated(self, nbytes: int) -> None:
        self._connection.body_arrived(nbytes)

    def eof_received(self) -> bool:
        return self._connection.eof_received()

    def connection_lost(self, exc: Exception | None) -> None:
        self._connection.connection_lost(exc)

    def resume_writing(self) -> None:
        self._connection.resume_writing()
