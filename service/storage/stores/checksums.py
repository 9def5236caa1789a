"""The CRC-32 of a file that is read in pieces, in any order and on any number of threads."""

import threading
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from zlib_ng import zlib_ng  # three times as fast as zlib, and it too releases the GIL

from service.runtime.audits import Audit
from service.runtime.requester import requester
from service.storage.stores.members import Section
from service.storage.stores.store import Blob, Extent, damaged

MOST_RUNS = 2**13  # that are remembered. The bytes of any more are read again for the check.
MOST_RUNS_IN_A_READ = 64
REREAD_AT_ONCE = 2**20  # bytes


class Run(NamedTuple):
    """Consecutive bytes, and their CRC."""

    start: int
    end: int
    crc: int

    def followed_by(self, other: "Run") -> "Run":
        return Run(self.start, other.end, zlib_ng.crc32_combine(self.crc, other.crc, other.end - other.start))


class Reading(NamedTuple):
    """What one read tells of the checksum."""

    runs: list[Run]
    nbytes: int  # in all, of which the runs may be only a part


class _Tally(Audit[Reading]):
    """Once as many bytes have been read as the file has, it reads any that no run covers, and compares.

    So a read of the whole file is always checked, and no check reads more than its request did.
    """

    def __init__(self, file: Blob, crc: int) -> None:
        self._file, self._crc = file, crc
        self._runs_by_end: dict[int, Run] = {}
        self._unread = file.size
        self._lock = threading.Lock()

    def judge(self, findings: Reading) -> None:
        with self._lock:
            if self._unread <= 0:
                return
            for run in findings.runs:
                self._add(run)
            self._unread -= findings.nbytes
            if self._unread > 0:
                return
        if self._whole().crc != self._crc:
            raise damaged(self._file.name, "its checksum is wrong")

    def _add(self, run: Run) -> None:
        if before := self._runs_by_end.pop(run.start, None):
            run = before.followed_by(run)
        if len(self._runs_by_end) < MOST_RUNS:
            self._runs_by_end.setdefault(run.end, run)

    def _whole(self) -> Run:
        whole = Run(0, 0, 0)
        for run in sorted(self._runs_by_end.values(), key=lambda run: (run.start, -run.end)):
            if run.start >= whole.end:
                whole = self._extended(whole, run.start).followed_by(run)
        return self._extended(whole, self._file.size)

    def _extended(self, run: Run, end: int) -> Run:
        crc = run.crc
        for start in range(run.end, end, REREAD_AT_ONCE):
            requester().check()
            ((_, data),) = self._file.fetch([Extent(start, min(REREAD_AT_ONCE, end - start))])
            crc = zlib_ng.crc32(data, crc)
        return Run(run.start, end, crc)


class Checksummed(Blob):
    """A member that is stored as it is. If its CRC-32 is wrong, the read that completes it is refused."""

    def __init__(self, file: Section, crc: int) -> None:
        self.name, self.size, self.identity, self.is_remote = file.name, file.size, file.identity, file.is_remote
        self.file, self.version = file, file.version
        self._tally = _Tally(file, crc)

    def fetch(self, extents: Iterable[Extent]) -> Iterator[tuple[Extent, memoryview]]:
        return self._tallied(self.file.fetch(extents))

    def _tallied(self, arriving: Iterable[tuple[Extent, memoryview]]) -> Iterator[tuple[Extent, memoryview]]:
        runs: list[Run] = []
        nbytes = 0
        for extent, data in arriving:
            if len(runs) < MOST_RUNS_IN_A_READ:
                runs.append(Run(extent.offset, extent.offset + extent.size, zlib_ng.crc32(data)))
            nbytes += extent.size
            yield extent, data
        self._tally.judge(Reading(runs, nbytes))
