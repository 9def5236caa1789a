"""What the formats need of a store: folders with entries in them, and files that give ranges of their bytes."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Self

from service.core.errors import Refusal, show
from service.core.sizes import MIB, show_size
from service.storage.stores.reach import EVERYTHING, Reach

MAX_HEADER_BYTES = 16 * MIB
ZARR_METADATA = ("zarr.json", ".zarray", ".zattrs", ".zgroup", ".zmetadata")


def is_hidden(path: str) -> bool:
    """Whether a part of it starts with a dot. Zarr's own files do too, and are not hidden."""
    if "/." not in f"/{path}":
        return False
    *folders, last = path.split("/")
    parts = folders if last in ZARR_METADATA else [*folders, last]
    return any(part.startswith(".") and part != "." for part in parts)


def unreadable(name: str, fault: str) -> Refusal:
    return Refusal("unreadable_file", f"{show(name)} cannot be read. {fault}")


def damaged(name: str, fault: str) -> Refusal:
    return unreadable(name, f"It is damaged: {fault}.")


def cut_short(name: str, size: int) -> Refusal:
    return unreadable(name, f"It is cut short, at {size} bytes.")


def changed(name: str) -> Refusal:
    return unreadable(name, "It changed while it was being read.")


def removed(name: str) -> Refusal:
    return unreadable(name, "It was removed while it was being read, or a Dask worker does not have it at that path.")


def check_header_size(name: str, nbytes: int) -> None:
    if nbytes > MAX_HEADER_BYTES:
        raise unreadable(name, f"Its header takes {show_size(nbytes)}, and the limit is {show_size(MAX_HEADER_BYTES)}.")


class Extent(NamedTuple):
    """Some bytes of a file."""

    offset: int
    size: int
    into: memoryview | None = None  # where to put them
    note: Any = None  # the caller's own, to tell what they are for


class Blob(ABC):
    """One version of a file. A pickled one can be read on another machine that has the same store."""

    name: str
    size: int
    identity: Hashable  # equal only for the same bytes
    version: Hashable  # among the files that have had its name, on any machine
    is_remote = False
    is_compressed = False  # whether it is one stream, which has to be inflated up to what is read

    @abstractmethod
    def fetch(self, extents: Iterable[Extent]) -> Iterator[tuple[Extent, memoryview]]:
        """In order. A remote store is asked for the first ones at once, before any is wanted.

        What it gives holds only once the iterator has ended, since a change to the file may be found last.
        """

    def read(self, offset: int, size: int) -> bytes:
        ((_, data),) = self.fetch([Extent(offset, size)])
        return bytes(data)

    def first(self, size: int) -> bytes:
        """Its first bytes, or as many as it has."""
        return self.read(0, min(size, self.size))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:  # noqa: B027 - only some have anything to close
        pass


class Wanted(NamedTuple):
    """A file somewhere under a folder, or a part of it."""

    key: str
    size: int  # of the part. For a whole file, the most that it may have. For 0, nothing is fetched.
    offset: int | None = None  # of a part, from the end if it is negative
    note: Any = None

    def bounds(self, name: str, file_size: int) -> tuple[int, int]:
        """Its offset and size in a file that is there."""
        if self.offset is None and file_size > self.size:
            raise damaged(name, f"it has {file_size} bytes, and should have at most {self.size}")
        start, size = (0, file_size) if self.offset is None else (self.offset, self.size)
        start += file_size if start < 0 else 0
        if not 0 <= start < start + size <= file_size:
            raise cut_short(name, file_size)
        return start, size


class Fetched(NamedTuple):
    data: memoryview
    version: Hashable
    touched: float = 0  # when it last changed in any way, by its store's clock


class Entry(ABC):
    """A file or a folder."""

    name: str  # as a request would spell it
    place: Hashable  # equal for two names that lead to the same one
    is_folder: bool
    is_remote = False
    reach: Reach = EVERYTHING  # which every entry that is found from it has too

    @property
    def is_whole(self) -> bool:
        """Whether all that it holds is within reach."""
        return True

    def within(self, reach: Reach) -> "Entry":
        """The root of a confined store, as a caller sees it."""
        raise NotImplementedError

    @property
    def identity(self) -> Hashable:
        """Of a file as it was when it was found, if that is known without opening it. See `Blob.identity`."""
        return None

    @abstractmethod
    def open(self) -> AbstractContextManager[Blob]:
        """Of a file. The rest are of a folder."""

    @abstractmethod
    def child(self, part: str) -> "Entry | None":
        """None if there is none, or if it is outside a confined store. With no real folders, it may be an empty one."""

    @abstractmethod
    def parent(self) -> "Entry | None":
        """None for the root of the store."""

    @abstractmethod
    def some_names(self) -> Iterable[str]:
        """A few of its entries, at a cost that does not grow with their number."""

    @abstractmethod
    def fetch(self, wanted: Iterable[Wanted]) -> Iterator[tuple[Wanted, Fetched | None]]:
        """As `Blob.fetch`, with None for a file that does not exist."""

    def names(self, *, fresh: bool = True) -> Sequence[str]:
        """Of its entries, in order. Unless `fresh`, they may be those of a moment ago. Never asked in an archive."""
        raise NotImplementedError

    def check_available(self) -> None:  # noqa: B027 - a bucket that has gone already fails when it is listed
        """Of the root. If it has gone, everything in it seems to be missing, which is not so."""

    def has_our_clock(self) -> bool:
        """Whether its files are surely dated by this machine."""
        return False

    def has_written_any(self, keys: Iterable[str], since: float) -> bool:
        """Whether one of these files was written or removed since then. Asked only of a folder that has our clock."""
        raise NotImplementedError

    def name_of(self, part: str) -> str:
        return f"{self.name.removesuffix('/')}/{part}" if self.name else part

    def file(self, part: str) -> "Entry | None":
        found = self.child(part)
        return found if found and not found.is_folder else None
