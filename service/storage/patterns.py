"""Which files a name with `*` or `?` stands for. Every step is an `Entry.child`, so a store confines it as any name.

`*` is any characters and `?` is one, within one part of a path. Neither stands for a dot at the start.
"""

import fnmatch
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from itertools import chain

from service.core.errors import Refusal, show
from service.runtime.requester import requester
from service.storage.formats.registry import contents_of
from service.storage.names import Location, composed, spelling_in, step
from service.storage.stores.store import Entry

MOST_MATCHES = 100_000
BYTES_PER_MATCH = 1024
_RESERVED_AT_ONCE = 2048  # matches


def has_wildcards(text: str) -> bool:
    return "*" in text or "?" in text


def matcher(part: str) -> Callable[[str], bool]:
    """For the names in one folder."""
    start = "" if part.startswith(".") else r"(?!\.)"
    match = re.compile(start + fnmatch.translate(composed(part).replace("[", "[[]"))).match
    return lambda name: match(composed(name)) is not None


def is_at_a_pattern(location: Location) -> bool:
    """Whether the next part of the name is one. A name that exists as it is written wins."""
    part = location.rest.partition("/")[0]
    return has_wildcards(part) and spelling_in(location.entry.names(), part) is None


def natural_order(name: str) -> tuple[list[str | int], str]:
    """A key by which 2 comes before 10."""
    pieces = re.split(r"([0-9]+)", name)
    return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)], name


def matches(start: Location) -> list[Location]:
    """One at least, in no particular order. `start` is at a pattern, and its folder has just been listed."""
    levels = [_counted(_expanded(start), start)]
    while any(each.goes_on for each in levels[-1]):
        further = chain.from_iterable(_further(each) for each in levels[-1] if each.goes_on)
        levels[-1:] = [each for each in levels[-1] if not each.goes_on], _counted(further, start)
    *shallower, deepest = [level for level in levels if level] or [[]]
    # `*/tas.nc/tas` also leads to a README beside the folders, as if `tas.nc/tas` could be an array in that.
    if not (found := [*filter(_has_its_member, chain(*shallower)), *deepest]):
        raise Refusal("file_not_found", f"No file matches {show(start.name)}.")
    return found


def _expanded(location: Location) -> Iterator[Location]:
    folder = location.entry
    part, _, rest = location.rest.partition("/")
    for name in filter(matcher(part), folder.names(fresh=False)):
        if child := folder.child(name):
            yield Location(child, folder, rest)


def _further(location: Location) -> Iterator[Location]:
    if is_at_a_pattern(location):
        yield from _expanded(location)
    elif (inner := step(location)) and _exists(inner.entry):
        yield inner
    elif _is_a_zarr_group(location.entry):  # as with a file, the rest is its member, and to skip it would leave a gap
        raise Refusal("file_not_found", f"There is no array {show(location.name)}, although its store matches.")


def _exists(entry: Entry) -> bool:
    """In a bucket, any name is that of an empty folder."""
    return not (entry.is_remote and entry.is_folder) or bool(entry.some_names())


def _is_a_zarr_group(folder: Entry) -> bool:
    return bool(folder.file("zarr.json") or folder.file(".zgroup"))


def _has_its_member(location: Location) -> bool:
    try:
        with ExitStack() as files:
            contents = contents_of(location.entry, location.folder, files)
    except Refusal as refusal:
        if refusal.code != "unreadable_file":
            raise
        return "." not in location.rest  # with no file's name in the rest, it may be a member that is damaged
    return contents is not None and spelling_in(contents.members, location.rest) is not None


def _counted(locations: Iterable[Location], start: Location) -> list[Location]:
    asking, found = requester(), []
    for each in locations:
        asking.check()
        found.append(each)
        if len(found) > MOST_MATCHES:
            detail = f"{show(start.name)} matches over {MOST_MATCHES:,} files or folders, which is the limit."
            raise Refusal("invalid_field", f"{detail} Write more of their names.")
        if not len(found) % _RESERVED_AT_ONCE:
            asking.reserve(_RESERVED_AT_ONCE * BYTES_PER_MATCH)
    return found
