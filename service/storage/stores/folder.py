"""The array files in a folder, by name. Nothing here writes, and no name leads outside the folder."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

from service.core.errors import Refusal, show
from service.storage.arrays import DiskArray
from service.storage.formats.format import FileFormat, Found
from service.storage.formats.registry import NAME_FORMS, format_of
from service.storage.listing import describe_each, skip_unreadable
from service.storage.stores.disk import inside, opening, unreadable

LONGEST_NAME = 4096


def _missing(name: str, hint: str = f"A name is {NAME_FORMS}.") -> Refusal:
    return Refusal("file_not_found", f"There is no array {show(name)}. {hint}")


def _holds(name: str, inner: Iterator[str]) -> Refusal:
    some = ", ".join(map(show, islice(inner, 3)))
    return _missing(name, f"It holds others, such as {some}.") if some else _missing(name)


class DataFolder:
    """The folder that --data names."""

    def __init__(self, root: Path, *, confined: bool = True) -> None:
        """Unless it is `confined`, a name may be any path, as on the command line."""
        self._root = root.resolve()
        self._confined = confined
        self._bound = self._root if confined else Path(self._root.anchor)

    @contextmanager
    def open(self, name: str) -> Iterator[DiskArray]:
        with ExitStack() as files:
            with opening(name, _missing(name)):
                array = self._open(name, files)
            yield array

    def describe(self, after: str, prefix: str) -> Iterator[dict[str, Any]]:
        with opening("--data", unreadable("--data", "The folder is gone.")):
            yield from describe_each(self._names(self._root, "", after, prefix), self.open, after, prefix)

    def _open(self, name: str, files: ExitStack) -> DiskArray:
        path, member = self._follow(name)
        found = Found(path, name.removesuffix(member).rstrip("/"), self._bound)
        if format := format_of(found):
            if array := format.open(found, member, files):
                return array
            raise _holds(name, (f"{found.name}/{each}" for each in (format.members(found) if format.members else ())))
        if path.is_dir():
            raise _holds(name, self._names(path, f"{found.name}/"))
        raise (
            _missing(name) if member else unreadable(name, f"It is not in a supported format. A name is {NAME_FORMS}.")
        )

    def _follow(self, name: str) -> tuple[Path, str]:
        """The file or folder that a name leads to, and what is left of the name."""
        absolute = name.startswith("/")
        if not 0 < len(name) <= LONGEST_NAME or (absolute and self._confined):
            raise _missing(name)
        path, rest = self._bound if absolute else self._root, name
        while rest and path.is_dir():
            part, _, rest = rest.partition("/")
            try:
                found = None if part == ".." and self._confined else inside(path / part, self._bound)
            except ValueError:  # a character that no path can have
                found = None
            if not found:
                raise _missing(name)
            path = found
        return path, rest

    def _names(
        self, folder: Path, base: str, after: str = "", prefix: str = "", above: tuple[Path, ...] = ()
    ) -> Iterator[str]:
        """Arrays' names, in order and lazily. What cannot hold a name for the page is not entered."""

        def may_hold(start: str) -> bool:
            return (start.startswith(prefix) or prefix.startswith(start)) and start >= after[: len(start)]

        listed: dict[str, tuple[Found, FileFormat | None]] = {}  # a holder of arrays ends in /, to sort as they do
        for entry in os.listdir(folder):
            name = base + entry
            if name.isprintable() and may_hold(name):
                with skip_unreadable(), opening(name, _missing(name)):
                    if not (path := inside(folder / entry, self._bound)) or path in (folder, *above):
                        continue
                    format = format_of(found := Found(path, name, self._bound))
                    if format and not format.members:
                        listed[name] = found, format
                    elif (format or path.is_dir()) and may_hold(f"{name}/"):
                        listed[f"{name}/"] = found, format
        for name, (found, format) in sorted(listed.items()):
            with skip_unreadable(), opening(name, _missing(name)):
                if not format:
                    yield from self._names(found.path, name, after, prefix, (folder, *above))
                elif format.members:
                    yield from (name + member for member in format.members(found))
                else:
                    yield name
