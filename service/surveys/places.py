"""Where a survey finds its arrays: in a folder or a file, or among the uploads."""

import json
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial
from typing import NamedTuple

from service.core.errors import Refusal, at_field, show
from service.runtime.requester import UNCOUNTED, requester
from service.storage.arrays import StoredArray
from service.storage.conventions import readable
from service.storage.data import Data
from service.storage.listing import Listed, Page, listed
from service.storage.stores.store import unreadable
from service.storage.texts import Digest, digest_of_positions
from service.storage.uploads import Uploads
from service.surveys.readings import Reading

Members = Mapping[str, Callable[[], StoredArray]]

ROW_BYTES = 4096  # for an array's description, its row and that row's text, beside what is particular to it


class Place(NamedTuple):
    """Its functions may read files, so they are for a thread."""

    name: str
    under: Callable[[bool], Iterable[tuple[str, Listed]]]  # as `Data.under`, with or without extents
    open: Callable[[str], AbstractContextManager[StoredArray]]
    decode: bool | None = None
    field: str = ""  # where it is in a request
    members: Callable[[], AbstractContextManager[Members]] = lambda: nullcontext({})  # as `Data.members`
    text_digest: Callable[[str], Digest] | None = None  # as `Data.text_digest`

    @contextmanager
    def kept_open(self) -> Iterator["Place"]:
        """So that a checkpoint is found and opened once, and not for each of its arrays."""
        with ExitStack() as files:
            with at_field(self.field):
                members = files.enter_context(self.members())
            yield self._replace(open=lambda name: nullcontext(members[name]()) if name in members else self.open(name))

    def arrays(self, *, with_extents: bool) -> dict[str, Listed]:
        """By their names from here on. Finding none is trouble, so that a check of the wrong folder does not pass."""
        found: dict[str, Listed] = {}
        unreserved = 0
        with at_field(self.field):
            for name, array in self.under(with_extents):
                if (earlier := found.setdefault(name, array)) is not array:
                    raise unreadable(self.name, f"{show(earlier.name)} and {show(array.name)} would have one name.")
                unreserved += ROW_BYTES + 4 * len(json.dumps(array.entry))
                if unreserved > UNCOUNTED:
                    requester().reserve(unreserved)
                    unreserved = 0
            if not found:
                code = "tensor_not_found" if self.field.endswith("ref") else "file_not_found"
                raise Refusal(code, f"There are no arrays in {show(self.name)}.")
        return found

    @contextmanager
    def reading(self, array: Listed, how: Reading, *, with_coordinates: bool) -> Iterator[StoredArray]:
        with readable(self.open(array.name), how.decode, with_coordinates=with_coordinates) as opened:
            if list(opened.spec.shape) != array.entry["shape"]:
                raise unreadable(array.name, "It changed while it was being read.")
            yield opened

    def digest(self, array: Listed) -> Digest:
        """Of an array of times or text."""
        if not array.is_readable:
            assert self.text_digest
            return self.text_digest(array.name)
        with readable(self.open(array.name), None) as opened:
            if opened.labels.codebook is None:
                raise unreadable(array.name, "It changed while it was being read.")
            return digest_of_positions(opened)


def in_files(data: Data, name: str, decode: bool | None, field: str) -> Place:
    """No name stands for all of them."""

    def everything(with_extents: bool) -> Iterable[tuple[str, Listed]]:
        return ((each.name, each) for each in data.list(Page(with_extents=with_extents)))

    if name in ("", "."):
        return Place(".", everything, data.open, decode, field, text_digest=data.text_digest)
    members = partial(data.members, name)
    return Place(name, partial(data.under, name), data.open, decode, field, members, data.text_digest)


def in_uploads(store: Uploads, name: str, field: str) -> Place:
    """One of them, or with no name, all."""

    def under(with_extents: bool) -> Iterable[tuple[str, Listed]]:
        if not name:
            return ((each.name, each) for each in store.list(Page()))
        with store.open(name) as array:
            return [("", listed(name, lambda: array, with_extents))]

    return Place(name, under, store.open, None, field)


def label(name: str, path: str) -> str:
    """An array that is all of its path has no name within it."""
    return name or path.rstrip("/").rpartition("/")[2]


def size_of(array: Listed) -> int:
    return math.prod(array.entry["shape"]) if array.is_readable else 0


def is_text(array: Listed) -> bool:
    """Such as the names of stations, or an upload of times. Beside numbers, it is no sign of trouble."""
    return array.entry["dtype"] == "text" if array.is_readable else "holdsText" in array.entry


def fault_of(array: Listed) -> str | None:
    """Why it gives no numbers."""
    if not array.is_readable:
        return str(array.entry["detail"])
    return f"{show(array.name)} holds times or text, and not numbers." if is_text(array) else None
