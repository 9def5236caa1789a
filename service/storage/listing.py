"""Listings, in order of name and lazily, so that a page costs about what it lists.

They leave out no array that cannot be read. What starts with a dot does not exist for them.
"""

import heapq
import json
from bisect import bisect_left
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

from service.core.errors import Refusal
from service.runtime.requester import requester
from service.storage import hub_cache
from service.storage.arrays import StoredArray
from service.storage.conventions import described
from service.storage.formats.format import HoldsText
from service.storage.formats.registry import contents_of
from service.storage.stores.store import Entry, is_hidden, unreadable

PAGE_BYTES = 2**23  # of JSON, after which a page ends early
DEEPEST = 64  # folders


class Page(NamedTuple):
    """Which names are wanted."""

    after: str = ""
    prefix: str = ""
    with_extents: bool = True  # for which coordinates have to be read

    def has(self, name: str) -> bool:
        return name > self.after and name.startswith(self.prefix)

    def may_hold(self, start: str) -> bool:
        """Whether it can have a name that starts so."""
        return (start.startswith(self.prefix) or self.prefix.startswith(start)) and start >= self.after[: len(start)]

    def among(self, names: Sequence[str], base: str = "") -> Iterator[str]:
        """Of sorted names that follow `base`, those that it has, and those that begin one that it may have."""
        first = max(self.after, self.prefix)
        first = first[len(base) :] if first.startswith(base) else ""
        for end in range(1, min(len(first), 1024)):
            if names[(at := bisect_left(names, first[:end])) : at + 1] == [first[:end]]:
                yield first[:end]
        for at in range(bisect_left(names, first), len(names)):
            if not self.may_hold(base + names[at]):
                return
            yield names[at]


class Listed(NamedTuple):
    """An array with its description, or with the reason why it cannot be read."""

    name: str
    entry: dict[str, Any]
    is_readable: bool


def failure(name: str, refusal: Refusal) -> Listed:
    """A fault of the moment, or of the whole store, says nothing about this file and ends the listing."""
    if refusal.code not in ("unreadable_file", "file_not_found", "exceeds_memory"):
        raise refusal
    kind = {"holdsText": True} if isinstance(refusal, HoldsText) else {}
    return Listed(name, {"name": name, "detail": refusal.detail, **kind}, False)


def listed(name: str, open_array: Callable[[], StoredArray], with_extents: bool = True) -> Listed:
    requester().check()
    try:
        return Listed(name, described(open_array(), with_extents=with_extents), True)
    except Refusal as refusal:
        return failure(name, refusal)


def document(key: str, found: Iterable[Listed], limit: int) -> dict[str, Any]:
    """One page, with at most `limit` arrays that can be read and as many that cannot."""
    lists: dict[bool, list[Any]] = {True: [], False: []}
    nbytes, last, more = 0, "", {}
    for name, entry, is_readable in found:
        if len(lists[is_readable]) == limit or nbytes > PAGE_BYTES:
            more = {"next": last}
            break
        lists[is_readable].append(entry)
        nbytes, last = nbytes + len(json.dumps(entry)), name
    return {key: lists[True], **({"unreadable": lists[False]} if lists[False] else {}), **more}


class Walk(NamedTuple):
    """The way through a store's folders and files for one page."""

    page: Page
    above: tuple[Hashable, ...] = ()  # the folders that it is in, to which a link may lead back
    in_hub_cache: bool = False  # where a tensor is also in a blob, and perhaps in an index, and is listed only once

    def folder(self, folder: Entry) -> Iterator[Listed]:
        """What an entry holds is named `entry/...`, which sorts after `entry-2` and `entry.npy`. So that waits."""
        names, base = folder.names(fresh=not self.page.after), folder.name_of("")
        is_cache = hub_cache.is_cache(names)
        inner = Walk(self.page, (*self.above, folder.place), self.in_hub_cache or is_cache)
        waiting: list[tuple[str, str]] = []
        for part in self.page.among(names, base):
            if is_hidden(f"{part}/") or (is_cache and part == "blobs"):
                continue
            while waiting and waiting[0][0] < part:
                yield from inner._inside(folder, heapq.heappop(waiting)[1])
            requester().check()
            own, holds_more = inner._itself(folder, part)
            yield from own
            if holds_more and self.page.may_hold(f"{base}{part}/"):
                heapq.heappush(waiting, (f"{part}/", part))
        while waiting:
            yield from inner._inside(folder, heapq.heappop(waiting)[1])

    def _inside(self, folder: Entry, part: str) -> Iterator[Listed]:
        is_asked_for = self.page.prefix.startswith(folder.name_of(part))
        repeats_shards = self.in_hub_cache and part.endswith(".index.json") and not is_asked_for
        return (each for each in self._held_by(folder, part) if not (repeats_shards and each.is_readable))

    def _itself(self, folder: Entry, part: str) -> tuple[list[Listed], bool]:
        """The entry, if it is a single array or cannot be opened, and whether it holds arrays by other names."""
        name = folder.name_of(part)
        try:
            with ExitStack() as files:
                if not (entry := folder.child(part)) or entry.place in self.above:
                    return [], False
                if not (contents := contents_of(entry, folder, files)):
                    if entry.is_folder:
                        self._check_listable(entry)
                    return [], entry.is_folder
                is_wanted = contents.members[:1] == [""] and self.page.has(name)
                own = [listed(name, partial(contents.open, ""), self.page.with_extents)] if is_wanted else []
                return own, any(contents.members)
        except Refusal as refusal:
            fault = failure(name, refusal)
            return [fault] if self.page.has(name) else [], False

    def _check_listable(self, folder: Entry) -> None:
        if len(self.above) > DEEPEST:
            raise unreadable(folder.name, f"It is more than {DEEPEST} folders deep, and is not listed.")
        if not folder.is_remote:
            folder.some_names()

    def _held_by(self, folder: Entry, part: str) -> Iterator[Listed]:
        base = f"{folder.name_of(part)}/"
        try:
            with ExitStack() as files:
                if not (entry := folder.child(part)):
                    return
                if not (contents := contents_of(entry, folder, files)):
                    yield from self.folder(entry) if entry.is_folder else ()
                    return
                for member in self.page.among(contents.members, base):
                    if member and self.page.has(base + member):
                        yield listed(base + member, partial(contents.open, member), self.page.with_extents)
        except Refusal as refusal:
            fault = failure(base, refusal)
            yield from [fault] if self.page.has(base) else ()
