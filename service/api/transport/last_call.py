"""Closing the port without resetting the connections that wait to be accepted.

A client may have sent its whole request on one. It could not tell the reset from a crash after a write, so neither it
nor a proxy could send the request again.
"""

import asyncio
import socket
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import uvicorn


class _LastListener(socket.socket):
    """A copy of a listener, which takes in all that wait as it closes."""

    on_accepted: Callable[[socket.socket], None]

    def close(self) -> None:
        waiting = []
        with suppress(OSError):  # there are no more, or no more files can be opened
            while True:
                waiting.append(self.accept()[0])
        super().close()
        for connection in waiting:
            self.on_accepted(connection)


class Server(uvicorn.Server):
    """uvicorn's closes its sockets in order once --drain-delay is over, and then waits for its tasks."""

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        assert sockets
        last = _LastListener(fileno=socket.dup(sockets[0].fileno()))
        last.setblocking(False)
        last.on_accepted = self._take_in
        await super().shutdown([*sockets, last])

    def _take_in(self, accepted: socket.socket) -> None:
        task = asyncio.create_task(self._connect(accepted))
        self.server_state.tasks.add(task)
        task.add_done_callback(self.server_state.tasks.discard)

    async def _connect(self, accepted: socket.socket) -> None:
        config = self.config
        protocol: Any = config.http_protocol_class
        factory = partial(protocol, config=config, server_state=self.server_state, app_state=self.lifespan.state)
        with suppress(OSError):  # its client has left, or does not speak TLS
            _, connection = await asyncio.get_running_loop().connect_accepted_socket(factory, accepted, ssl=config.ssl)
            connection.shutdown()
