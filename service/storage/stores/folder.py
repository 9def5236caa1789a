"""The array files in a folder, by name. Nothing here writes, and no name leads outside the folder."""

import json
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any

from service.core.errors import Refusal, show
from service.storage.arrays import DiskArray
from service.storage.formats.flat import open_npy
from service.storage.formats.safetensors import Safetensors
from service.storage.listing import describe_each, skip_unreadable
from service.storage.stores.disk import File, inside, opening, unreadable

LONGEST_NAME = 4096
_FORMS = "a/b.npy, model.safetensors/<tensor name> or era5.zarr/<array path>"


def _missing(name: str, hint: str = f"A name is {_FORMS}.") -> Refusal:
    return Refusal("file_not_found", f"There is no array {show(name)}. {hint}")


def _holds(name: str, inner: Iterator[str]) -> Refusal:
    some = ", ".join(map(show, islice(inner, 3)))
    return _missing(name, f"It holds others, such as {some}.") if some else _missing(name)


class DataFolder:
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
        path, rest = self._follow(name)
        outer = name.removesuffix(rest).rstrip("/")
        if path.is_dir():
            if metadata := self._zarr_metadata(path, outer):
                return self._open_zarr(metadata, name)
            raise _holds(name, self._names(path, f"{outer}/"))
        if outer.endswith(".safetensors"):
            stored = Safetensors(files.enter_context(File(path, outer)))
            if rest not in stored.entries:
                raise _holds(name, (f"{outer}/{key}" for key in sorted(stored.entries)))
            return stored.open(rest, name)
        if rest:
            raise _missing(name)
        if not outer.endswith(".npy"):
            raise unreadable(name, f"It is not in a supported format. A name is {_FORMS}.")
        return open_npy(files.enter_context(File(path, name)))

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

    def _zarr_metadata(self, folder: Path, name: str) -> Path | None:
        """The file that makes a folder a Zarr array, if it is one."""
        if (folder / "zarr.json").is_file() and (path := inside(folder / "zarr.json", self._bound)):
            with File(path, name) as file:
                text = file.read(0, file.size)
            with suppress(ValueError, KeyError, TypeError, RecursionError):  # opening it says that it is damaged
                if json.loads(text)["node_type"] == "group":
                    return None
            return folder / "zarr.json"
        path = folder / ".zarray"
        return path if path.is_file() and inside(path, self._bound) else None

    def _open_zarr(self, metadata: Path, name: str) -> DiskArray:
        try:
            from service.storage.formats.zarr_arrays import ZarrArray  # noqa: PLC0415 - an optional extra
        except ImportError:
            raise unreadable(name, "Zarr needs opserve's zarr extra, which is not installed.") from None
        return ZarrArray(metadata, name, self._bound)

    def _names(
        self, folder: Path, base: str, after: str = "", prefix: str = "", above: tuple[Path, ...] = ()
    ) -> Iterator[str]:
        """Arrays' names, in order and lazily. What cannot hold a name for the page is not entered."""

        def may_hold(start: str) -> bool:
            return (start.startswith(prefix) or prefix.startswith(start)) and start >= after[: len(start)]

        found: dict[str, Path] = {}  # what holds arrays has a slash at its end, and so sorts as they do
        for entry in os.listdir(folder):
            name = base + entry
            if name.isprintable() and may_hold(name):
                with skip_unreadable(), opening(name, _missing(name)):
                    if not (path := inside(folder / entry, self._bound)) or path in (folder, *above):
                        continue
                    if self._zarr_metadata(path, name) if path.is_dir() else name.endswith(".npy"):
                        found[name] = path
                    elif (path.is_dir() or name.endswith(".safetensors")) and may_hold(f"{name}/"):
                        found[f"{name}/"] = path
        for name, path in sorted(found.items()):
            with skip_unreadable(), opening(name, _missing(name)):
                if not name.endswith("/"):
                    yield name
                elif path.is_dir():
                    yield from self._names(path, name, after, prefix, (folder, *above))
                else:
                    with File(path, name) as file:
                        yield from (name + key for key in sorted(Safetensors(file).entries))
