"""Large buffers that are kept for a moment after use, as the system is slow to hand out new pages."""

import asyncio

import numpy as np

from service.core.dtypes import Array

SPARE_SECONDS = 1.0


class Spares:
    """They are used from the event loop alone."""

    def __init__(self) -> None:
        self.nbytes = 0
        self._buffers: list[Array] = []
        self._expiry: asyncio.TimerHandle | None = None

    def take(self, nbytes: int) -> Array:
        """One of this size, or else a new one."""
        for index, buffer in enumerate(self._buffers):
            if buffer.nbytes == nbytes:
                self.nbytes -= nbytes
                return self._buffers.pop(index)
        self.drop()
        return np.empty(nbytes, np.uint8)

    def add(self, buffer: Array) -> None:
        self._buffers.append(buffer)
        self.nbytes += buffer.nbytes
        if self._expiry:
            self._expiry.cancel()
        self._expiry = asyncio.get_running_loop().call_later(SPARE_SECONDS, self.drop)

    def drop(self) -> None:
        self._buffers, self.nbytes = [], 0
