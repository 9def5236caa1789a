"""A part of a file as a file of its own, as the members of an archive are."""

import threading
import zlib
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from service.runtime.requester import requester
from service.storage.stores.blocks import Blocks
from service.storage.stores.store import Blob, Extent, cut_short, damaged

FED_AT_ONCE = 2**16  # bytes
INFLATED_AT_ONCE = 2**18
MOST_MILESTONES = 128
RECENT_STOPS = 16
BYTES_PER_STOP = 2**17  # zlib's state, and the input that it has not taken yet


class Section(Blob):
    """The bytes from an offset on."""

    version = "as in its archive"

    def __init__(self, whole: Blob, name: str, offset: int, size: int) -> None:
        self._whole, self.offset = whole, offset
        self.name, self.size, self.identity, self.is_remote = name, size, (whole.identity, offset), whole.is_remote

    def fetch(self, extents: Iterable[Extent]) -> Iterator[tuple[Extent, memoryview]]:
        moved = (Extent(self.offset + each.offset, each.size, each.into, each) for each in extents)
        return ((extent.note, data) for extent, data in self._whole.fetch(moved))


class _Stop(NamedTuple):
    """A place in a deflated stream from which it can go on."""

    position: int
    taken: int  # of the deflated bytes
    checksum: int
    inflater: Any


class Deflated(Blob):
    """A deflated stream. It can only be inflated in order, so a read starts from the nearest place that one has passed.

    The checksum covers all of it, and so is checked only by a read that reaches the end.
    """

    is_compressed = True

    def __init__(self, deflated: Blob, size: int, checksum: int) -> None:
        self.name, self.size, self.identity = deflated.name, size, (deflated.identity, "inflated")
        self.version = deflated.version
        self._deflated, self._checksum = Blocks(deflated), checksum
        self._spacing = max(size // MOST_MILESTONES, 4 * INFLATED_AT_ONCE)
        self._milestones = [_Stop(0, 0, 0, zlib.decompressobj(-zlib.MAX_WBITS))]
        self._recent: deque[_Stop] = deque(maxlen=RECENT_STOPS)
        self._lock = threading.Lock()
        self.most_bytes = self._deflated.most_bytes + (size // self._spacing + RECENT_STOPS) * BYTES_PER_STOP

    def fetch(self, extents: Iterable[Extent]) -> Iterator[tuple[Extent, memoryview]]:
        for extent in extents:
            data = extent.into or np.empty(extent.size, np.uint8).data
            self._fill(data, extent.offset)
            yield extent, data

    def _fill(self, target: memoryview, offset: int) -> None:
        with self._lock:
            stops = (stop for stop in (*self._milestones, *self._recent) if stop.position <= offset)
            position, taken, checksum, inflater = max(stops, key=lambda stop: stop.position)
            inflater = inflater.copy()
        end, check = offset + len(target), requester().check
        while position < end:
            check()
            fed = self._deflated.at(taken, FED_AT_ONCE)
            goal = offset if position < offset else end
            try:
                piece = inflater.decompress(fed, min(goal - position, INFLATED_AT_ONCE))
            except zlib.error:
                raise damaged(self.name, "it does not inflate") from None
            if not piece and (inflater.eof or not fed):
                raise cut_short(self.name, position)
            if position >= offset:
                target[position - offset : position - offset + len(piece)] = piece
            position += len(piece)
            taken += len(fed) - len(inflater.unconsumed_tail)
            checksum = zlib.crc32(piece, checksum)
            with self._lock:
                if position >= self._milestones[-1].position + self._spacing:
                    self._milestones.append(_Stop(position, taken, checksum, inflater.copy()))
        if end == self.size and checksum != self._checksum:
            raise damaged(self.name, "its checksum is wrong")
        with self._lock:
            self._recent.append(_Stop(position, taken, checksum, inflater))
