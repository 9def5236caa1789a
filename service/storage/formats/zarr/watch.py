"""Whether a Zarr array stayed as it was while a request read it. Its chunks are files, and no one version covers them.

A chunk that was written after the array was opened shows a change, but only where our own clock dates the files.
A file server or a bucket has a clock of its own, by which a sound chunk may seem new. There, a recent date is just the
reason to look again at the chunks that were read before, and the array is refused if one of those is different.
"""

import time
from collections import deque
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

from service.runtime.audits import Audit
from service.storage.stores.store import Entry, Fetched, Wanted, changed, removed

MOST_PINNED = 2**12  # chunks whose versions one request remembers
LOOKED_AT_AGAIN = 64  # of the latest chunks
CLOCK_SLACK = 2  # seconds. S3 dates an object to the second, and its clock may be behind.


class Sighting(NamedTuple):
    """One of the array's files, as a read found it."""

    key: str
    version: Hashable = None  # None if it was absent
    touched: float = 0

    @classmethod
    def of(cls, key: str, found: Fetched | None) -> "Sighting":
        return cls(key, found.version, found.touched) if found else cls(key)

    @property
    def is_absent(self) -> bool:
        return self.version is None


class Watch(Audit[Sequence[Sighting]]):
    """Over one array, from the moment that it is opened."""

    def __init__(self, folder: Entry, metadata: Sighting, *, pins_all: bool) -> None:
        """It `pins_all` files for an array in shards, as an index is of no use for another version of its shard."""
        self._folder, self._metadata, self._pins_all = folder, metadata, pins_all
        self._opened = time.time()
        self._versions = {metadata.key: metadata.version}
        self._first: list[Sighting] = []
        self._latest: deque[Sighting] = deque(maxlen=LOOKED_AT_AGAIN)
        self._has_met_a_recent_chunk = False

    def judge(self, findings: Sequence[Sighting]) -> None:
        for each in findings:
            self._pin(each)
        chunks = [each for each in findings if each.key != self._metadata.key]
        if not self._folder.has_our_clock():
            self._judge_by_versions(chunks)
            return
        suspects = (each.key for each in chunks if each.is_absent or each.touched > self._opened)
        if self._folder.has_written_any(suspects, since=self._opened):
            raise changed(self._folder.name)

    def judge_from_worker(self, findings: Sequence[Sighting]) -> None:
        """A worker may have another copy of the array. To ask a bucket about every chunk would undo the gain."""
        doubtful = [each for each in findings if each.is_absent or not self._folder.is_remote]
        seen_here = self._look_again(doubtful)
        self.judge(findings if self._folder.is_remote else seen_here)

    def _judge_by_versions(self, chunks: Sequence[Sighting]) -> None:
        present = [each for each in chunks if not each.is_absent]
        before = list(self._latest)
        self._first = self._first or present[:1]
        self._latest.extend(present)
        if any(each.touched > self._opened - CLOCK_SLACK for each in present):
            self._has_met_a_recent_chunk = True
        if self._has_met_a_recent_chunk:
            self._look_again([*self._first, *before, *present])
        if len(present) < len(chunks):  # a deletion has no date, and the chunks of a store that has gone are absent too
            self._look_again([*self._first, *(before + present)[-1:], self._metadata])

    def _pin(self, sighting: Sighting) -> None:
        """A file that is read twice in a request must be the same one each time."""
        if self._pins_all or len(self._versions) < MOST_PINNED:
            self._versions.setdefault(sighting.key, sighting.version)
        self._compare(self._versions.get(sighting.key, sighting.version), sighting)

    def _look_again(self, sightings: Iterable[Sighting]) -> list[Sighting]:
        found = []
        for wanted, fetched in self._folder.fetch(Wanted(each.key, 1, 0, each) for each in dict.fromkeys(sightings)):
            found.append(Sighting.of(wanted.key, fetched))
            self._compare(wanted.note.version, found[-1])
        return found

    def _compare(self, version: Hashable, sighting: Sighting) -> None:
        if version == sighting.version:
            return
        if version is None or sighting.is_absent:
            raise removed(self._folder.name_of(sighting.key))
        raise changed(self._folder.name)
