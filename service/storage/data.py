"""The arrays in a store, by name. Nothing here writes, and no name leads outside the store's root."""

import unicodedata
from bisect import bisect_left
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import islice

from service.core.errors import Refusal, show
from service.storage.arrays import StoredArray
from service.storage.formats.registry import NAME_FORMS, contents_of
from service.storage.listing import Listed, Page, Walk, listed
from service.storage.stores.store import Entry, unreadable

LONGEST_NAME = 4096


def _missing(name: str, others: Iterable[str] = ()) -> Refusal:
    some = ", ".join(map(show, islice(others, 3)))
    hint = f"It holds others, such as {some}." if some else f"A name is {NAME_FORMS}."
    return Refusal("file_not_found", f"There is no array {show(name)}. {hint}")


def _spelling_in(names: Sequence[str], wanted: str) -> str | None:
    """An accent may be a part of its letter or a character of its own, and systems differ in which they write."""
    if names[(at := bisect_left(names, wanted)) : at + 1] == [wanted]:
        return wanted
    if wanted.isascii():
        return None
    composed = unicodedata.normalize("NFC", wanted)
    return next((name for name in names if not name.isascii() and unicodedata.normalize("NFC", name) == composed), None)


class Data:
    """What --data names."""

    def __init__(self, root: Entry) -> None:
        self._root = root

    @contextmanager
    def open(self, name: str) -> Iterator[StoredArray]:
        with ExitStack() as files:
            try:
                array = self._open(name, files)
            except Refusal as refusal:
                if refusal.code == "file_not_found":
                    self._root.check_available()
                raise
            yield array

    def list(self, page: Page) -> Generator[Listed]:
        self._root.check_available()
        yield from Walk(page).folder(self._root)

    def under(self, name: str) -> Iterator[tuple[str, Listed]]:
        """The arrays that a name stands for or holds, each with its name from there on."""
        with ExitStack() as files:
            entry, folder, member = self._follow(name)
            own, member = entry.name_of(member).removesuffix("/"), member.removesuffix("/")
            found: Iterable[Listed] = ()
            if contents := contents_of(entry, folder, files):
                members = [each for each in contents.members if not member or f"{each}/".startswith(f"{member}/")]
                found = [
                    listed(entry.name_of(each).removesuffix("/"), partial(contents.open, each)) for each in members
                ]
            elif entry.is_folder and (not entry.is_remote or entry.some_names()):
                yield from ((each.name[len(own) :].strip("/"), each) for each in Walk(Page()).folder(entry))
                return
        if not found:
            with self.open(name) as array:
                found = [listed(own, lambda: array)]
        yield from ((each.name[len(own) :].strip("/"), each) for each in found)

    def _open(self, name: str, files: ExitStack) -> StoredArray:
        entry, folder, member = self._follow(name)
        if contents := contents_of(entry, folder, files):
            if (spelt := _spelling_in(contents.members, member)) is not None:
                return contents.open(spelt)
            raise _missing(entry.name_of(member).removesuffix("/"), map(entry.name_of, filter(None, contents.members)))
        if entry.is_folder:
            raise _missing(entry.name, (each.name for each in Walk(Page()).folder(entry)))
        if member:
            raise _missing(name)
        raise unreadable(entry.name, f"It is not in a supported format. A name is {NAME_FORMS}.")

    def _follow(self, name: str) -> tuple[Entry, Entry, str]:
        """The file or folder that a name leads to, the folder that it is in, and what is left of the name."""
        if not 0 < len(name) <= LONGEST_NAME or name.startswith("/"):
            raise _missing(name)
        entry, folder, rest = self._root, self._root, name
        while rest and entry.is_folder:
            part, _, rest = rest.partition("/")
            part = part if part.isascii() else _spelling_in(entry.names(), part) or part
            if not (child := entry.child(part or ".")):
                raise _missing(entry.name_of(f"{part}/{rest}".removesuffix("/")))
            entry, folder = child, entry
        return entry, folder, rest
