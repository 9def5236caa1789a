"""Where the chunks of an HDF5 dataset are, at a cost that follows how many of them a request reads.

libhdf5 can walk a whole index, or search it for one chunk, which costs about as much as 16 steps of the walk.
A small index is walked at once. A large one is searched, until the request has shown that it reads a good part of the
dataset. Of 1.5 million chunks, a row of 1,000 takes one batch of searches, and a sum of all takes 46 and then the walk.
"""

import threading
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from service.core.dtypes import Array
from service.core.errors import Refusal
from service.runtime.pool import blocked
from service.runtime.requester import requester
from service.storage.stores.store import damaged

BATCH = 2**11  # chunks that are searched for at once
SMALL_INDEX = 2**15  # chunks, whose table takes too little memory to need a reservation
LARGEST_TABLE = 2**23  # chunks
SEARCHED_SHARE = 1 / 16  # of the chunks, before the walk
LEAST_BATCH = 64  # what a smaller one counts as, since the file is opened for each

_LOCATION_BYTES = 24


@dataclass
class _Searches:
    """How many chunks one request has searched for. On a Dask worker, all its tasks share the count."""

    request: uuid.UUID = field(default_factory=uuid.uuid4)
    count: int = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return _searches_of, (self.request,)


def _searches_of(request: uuid.UUID) -> _Searches:
    return requester().remembered(("searches", request), lambda: (_Searches(request), 0))


@dataclass
class ChunkIndex:
    """One request's use of a dataset's index. Chunks are numbered in C order."""

    name: str
    identity: tuple[Any, ...]  # of the dataset, in this version of its file
    ask: Callable[..., bytes]  # a helper about the dataset
    count: int
    most_stored_bytes: int
    can_be_walked: bool
    searches: _Searches = field(default_factory=_Searches)

    def __post_init__(self) -> None:
        self._table: Array | None = None
        self._table_may_fit = self.count <= LARGEST_TABLE
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker gets its own table once, rather than this one with every task."""
        return ChunkIndex, tuple(getattr(self, name) for name in self.__dataclass_fields__)

    def prepare(self) -> None:
        """Get the table of all chunks, if that is worth it by now."""
        is_due = self.count <= SMALL_INDEX or self.searches.count >= SEARCHED_SHARE * self.count
        if not is_due or self._table is not None or not self._table_may_fit:
            return
        with blocked(), self._lock:  # whoever has the lock waits for a helper, and perhaps for a bucket
            if self._table is None and self._table_may_fit:
                try:
                    table = requester().remembered(("chunks", *self.identity), self._tabulate)
                    requester().reserve(table.nbytes)
                    self._table = table
                except Refusal as refusal:
                    if refusal.code not in ("exceeds_memory", "overloaded"):
                        raise
                    self._table_may_fit = False  # searching needs next to no memory

    def locate(self, numbers: list[int]) -> list[list[int]]:
        """For each chunk, its offset, its size and its mask of skipped filters. One never written has no size."""
        if not numbers:
            return []
        self.prepare()
        locations: list[list[int]] = (self._search(numbers) if self._table is None else self._table[numbers]).tolist()
        return locations

    def _search(self, numbers: Sequence[int]) -> Array:
        self.searches.count += max(len(numbers), LEAST_BATCH)
        most = self.most_stored_bytes
        return self._checked(self.ask("locate", nbytes=most, numbers=list(numbers), most_bytes=most))

    def _tabulate(self) -> tuple[Array, int]:
        nbytes = _LOCATION_BYTES * self.count
        with requester().holding(2 * nbytes if self.count > SMALL_INDEX else 0):  # with the helper's message
            if self.can_be_walked:
                return self._checked(self.ask("locate_all", nbytes=2 * nbytes)), nbytes
            table = np.empty((self.count, 3), np.int64)
            for start in range(0, self.count, BATCH):
                table[start : start + BATCH] = self._search(range(self.count)[start : start + BATCH])
            return table, nbytes

    def _checked(self, answer: bytes) -> Array:
        locations = np.frombuffer(answer, np.int64).reshape(-1, 3)
        offsets, sizes, _ = locations.T
        if ((offsets <= 0) & (sizes != 0)).any() or ((sizes < 0) | (sizes > self.most_stored_bytes)).any():
            raise damaged(self.name, "its index of chunks does not fit its shape")
        return locations
