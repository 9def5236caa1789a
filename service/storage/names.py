"""From a name to an array: through folders to a file, and then to a member of that."""

import unicodedata
from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from itertools import islice
from typing import NamedTuple

from service.core.errors import Refusal, show
from service.storage.arrays import StoredArray
from service.storage.formats.format import Contents
from service.storage.formats.registry import contents_of, name_forms
from service.storage.listing import Page, Walk
from service.storage.stores.store import Entry, unreadable

LONGEST_NAME = 4096


class Location(NamedTuple):
    """Where a name, or the start of one, has led."""

    entry: Entry
    folder: Entry  # that it is in
    rest: str  # of the name. After a file, that is its member.

    @property
    def name(self) -> str:
        return self.entry.name_of(self.rest) if self.rest else self.entry.name

    @property
    def goes_on(self) -> bool:
        return bool(self.rest) and self.entry.is_folder


def missing(name: str, others: Iterable[str] = ()) -> Refusal:
    some = ", ".join(map(show, islice(others, 3)))
    hint = f"It holds others, such as {some}." if some else f"A name is {name_forms()}."
    return Refusal("file_not_found", f"There is no array {show(name)}. {hint}")


def composed(name: str) -> str:
    """An accent may be a part of its letter or a character of its own, and systems differ in which they write."""
    return name if name.isascii() else unicodedata.normalize("NFC", name)


def spelling_in(names: Sequence[str], wanted: str) -> str | None:
    if names[(at := bisect_left(names, wanted)) : at + 1] == [wanted]:
        return wanted
    if wanted.isascii():
        return None
    wanted = composed(wanted)
    return next((name for name in names if composed(name) == wanted), None)


def start_of(root: Entry, name: str) -> Location:
    if not 0 < len(name) <= LONGEST_NAME or name.startswith("/"):
        raise missing(name)
    return Location(root, root, name)


def step(location: Location) -> Location | None:
    """Into a folder, by the next part of the name as it is written."""
    folder = location.entry
    part, _, rest = location.rest.partition("/")
    part = part if part.isascii() else spelling_in(folder.names(), part) or part
    child = folder.child(part or ".")
    return Location(child, folder, rest) if child else None


def follow(location: Location, stops_at: Callable[[Location], bool] = lambda _: False) -> Location:
    while location.goes_on and not stops_at(location):
        if not (further := step(location)):
            raise missing(location.name.removesuffix("/"))
        location = further
    return location


def array_at(location: Location, files: ExitStack) -> tuple[StoredArray, Contents]:
    """With what its file holds. It can be read until `files` closes."""
    entry, folder, member = location
    if contents := contents_of(entry, folder, files):
        if (spelt := spelling_in(contents.members, member)) is not None:
            return contents.open(spelt), contents
        if contents.whole:
            raise unreadable(entry.name, f"It is only a part of a model. Name {show(contents.whole)}, for all of it.")
        raise missing(location.name.removesuffix("/"), map(entry.name_of, filter(None, contents.members)))
    if entry.is_folder:
        raise missing(entry.name, (each.name for each in Walk(Page()).folder(entry)))
    if member:
        raise missing(location.name)
    raise unreadable(entry.name, f"It is not in a supported format. A name is {name_forms()}.")
