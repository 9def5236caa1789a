"""The arrays in a store, by name. Nothing here writes, and no name leads outside the store's root."""

import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

from service.core.errors import Refusal, show
from service.runtime.requester import requester
from service.storage.arrays import StoredArray
from service.storage.formats.registry import contents_of
from service.storage.listing import Listed, Page, Walk, failure, listed
from service.storage.names import Location, array_at, follow, spelling_in, start_of
from service.storage.patterns import has_wildcards, is_at_a_pattern, matches
from service.storage.series.array import open_pattern
from service.storage.series.members import LOCAL_THREADS, REMOTE_THREADS, in_threads
from service.storage.stores.reach import Reach
from service.storage.stores.store import Entry
from service.storage.templates import PLACEHOLDER, Template, matches_among, of_members
from service.storage.texts import Digest, digest_of_files


class Data:
    """What --data names."""

    def __init__(self, root: Entry) -> None:
        self._root = root

    def within(self, paths: tuple[str, ...]) -> "Data":
        """As if it held only these folders and files."""
        return Data(self._root.within(Reach(paths)))

    @contextmanager
    def open(self, name: str) -> Iterator[StoredArray]:
        with ExitStack() as files:
            try:
                location = self._follow(name)
                array = open_pattern(location, files) if location.goes_on else array_at(location, files)[0]
            except Refusal as refusal:
                if refusal.code == "file_not_found":
                    self._root.check_available()
                raise
            yield array

    def text_digest(self, name: str) -> Digest:
        """Of an array that `open` refuses for holding text."""
        location = self._follow(name)
        return digest_of_files(matches(location) if location.goes_on else [location])

    @contextmanager
    def template(self, name: str) -> Iterator[Template | None]:
        """None for a name with no `{n}`, and for one that exists as it is written."""
        if PLACEHOLDER not in name or self._has(name):
            yield None
            return
        location = follow(start_of(self._root, name), lambda at: is_at_a_pattern(at) or _is_at_the_placeholder(at))
        with ExitStack() as files:
            is_in_a_file = PLACEHOLDER in location.rest and not location.goes_on
            if is_in_a_file and (contents := contents_of(location.entry, location.folder, files)):
                yield of_members(name, location, contents)
            else:
                yield Template(name, partial(self._matches_in_folders, name, location), self.open)

    def _has(self, name: str) -> bool:
        try:
            with self.open(name):
                return True
        except Refusal as refusal:
            if refusal.code != "file_not_found":
                raise
            return False

    def _matches_in_folders(self, name: str, location: Location) -> Iterator[str | None]:
        folder, rest = location.entry, location.rest
        if not (location.goes_on and PLACEHOLDER in rest):
            return iter(())
        before = rest.partition(PLACEHOLDER)[0]
        start = before.rpartition("/")[0]
        if has_wildcards(rest[len(start) :]):
            detail = (
                f"In {show(name)}, * and ? may join files only in a part of the name before that with {PLACEHOLDER}."
            )
            raise Refusal("invalid_field", detail)
        if start:  # of a series
            return matches_among(rest[len(start) + 1 :], self.under(name.removesuffix(rest) + start, False))
        base = folder.name_of("")
        inside = Walk(Page(prefix=base + before, with_extents=False)).folder(folder)
        return matches_among(rest, ((each.name[len(base) :], each) for each in inside))

    def list(self, page: Page) -> Generator[Listed]:
        """A prefix that is a pattern lists the arrays of its series."""
        self._root.check_available()
        if start := self._pattern_in(page.prefix):
            yield from _of_a_series(start, page.after)
        else:
            yield from Walk(page).folder(self._root)

    @contextmanager
    def members(self, name: str) -> Iterator[Mapping[str, Callable[[], StoredArray]]]:
        """If a name leads to one file, it is kept open, and these open its arrays by the names that `under` lists."""
        location, opening = self._follow(name), threading.Lock()
        with ExitStack() as files:
            entry = location.entry
            if entry.is_folder or not (contents := contents_of(entry, location.folder, files)):
                yield {}
                return

            def open_member(member: str) -> StoredArray:
                with opening:
                    return contents.open(member)

            yield {entry.name_of(each): partial(open_member, each) for each in contents.members if each}

    def under(self, name: str, with_extents: bool = True) -> Iterator[tuple[str, Listed]]:
        """The arrays that a name stands for or holds, each with its name from there on."""
        location = self._follow(name)
        own = location.name.removesuffix("/")
        with ExitStack() as files:
            entry, folder, member = location
            member = member.removesuffix("/")
            found: Iterable[Listed] = ()
            if location.goes_on:
                found = list(_of_a_series(location))
            elif contents := contents_of(entry, folder, files):
                members = [each for each in contents.members if not member or f"{each}/".startswith(f"{member}/")]
                found = [
                    listed(entry.name_of(each) if each else own, partial(contents.open, each), with_extents)
                    for each in members
                ]
            elif entry.is_folder and (not entry.is_remote or entry.some_names()):
                inside = Walk(Page(with_extents=with_extents)).folder(entry)
                yield from ((_after(own, each), each) for each in inside)
                return
        if not found:
            with self.open(name) as array:
                found = [listed(own, lambda: array, with_extents)]
        yield from ((_after(own, each), each) for each in found)

    def _follow(self, name: str) -> Location:
        """To its file or folder. With a pattern, only as far as that, so that the location `goes_on`."""
        return follow(start_of(self._root, name), is_at_a_pattern)

    def _pattern_in(self, prefix: str) -> Location | None:
        """A prefix is as it is written, if any name starts with it."""
        if not has_wildcards(prefix):
            return None
        with suppress(Refusal):
            start = self._follow(prefix)
            if start.goes_on and not any(name.startswith(start.rest) for name in start.entry.names(fresh=False)):
                return start
        return None


def _after(start: str, array: Listed) -> str:
    """A tensor's own name may start or end with a slash. A folder that cannot be read is listed with one."""
    rest = array.name[len(start) :].removeprefix("/")
    return rest if array.is_readable else rest.removesuffix("/")


def _is_at_the_placeholder(location: Location) -> bool:
    part = location.rest.partition("/")[0]
    return PLACEHOLDER in part and spelling_in(location.entry.names(), part) is None


def _names_under(location: Location) -> Iterator[str]:
    """A whole file's members are not opened, as there may be thousands of files."""
    requester().check()
    with requester().on_one_of_many(), ExitStack() as files:
        contents = None if location.rest else contents_of(location.entry, location.folder, files)
        if contents and contents.members:
            yield from contents.members
        else:
            name = location.name[len(location.folder.name_of("")) :]
            yield from [inner for inner, _ in Data(location.folder).under(name, with_extents=False)]


def _add_names(names: set[str], location: Location) -> None:
    try:
        names.update(list(_names_under(location)))
    except Refusal as refusal:
        failure(location.name, refusal)  # If it is that file's own fault, each series will tell of it.


def _of_a_series(start: Location, after: str = "") -> Iterator[Listed]:
    """Each array that any file of a pattern holds, joined with its like in the others."""
    try:
        first, *others = sorted(matches(start), key=lambda each: each.name)
    except Refusal as refusal:
        if refusal.code == "file_not_found":
            return
        raise
    names = set(_names_under(first))
    if names != {""}:  # or else the pattern names one array
        threads = REMOTE_THREADS if first.entry.is_remote else LOCAL_THREADS
        in_threads(partial(_add_names, names), others, threads)
    for inner in sorted(names):
        series = start._replace(rest=f"{start.rest.removesuffix('/')}/{inner}".removesuffix("/"))
        if series.name > after:
            with ExitStack() as files:
                name, entry, is_readable = listed(series.name, partial(open_pattern, series, files))
            yield Listed(name, entry | {"name": name}, is_readable)
