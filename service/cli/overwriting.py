"""What --output and --plot may replace without --force: an earlier result, and nothing that an input is read from."""

import json
import os
import stat
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from service.cli.flags import CommandError
from service.cli.paths import STANDARD_INPUT, local_path
from service.core.errors import Refusal, show
from service.storage.names import follow, start_of
from service.storage.patterns import has_wildcards, is_at_a_pattern, matches
from service.storage.stores.roots import local_root

_ZARR_DOCUMENTS = ("zarr.json", ".zarray", ".zgroup")


class Guard(NamedTuple):
    """It knows the inputs by name: those that are read here, and those under a server's --data."""

    local_names: Sequence[str]
    server_names: Sequence[str]
    force: bool

    def check(self, path: Path, is_a_result: Callable[[Path], bool], *, is_folder: bool = False) -> None:
        if is_folder and path.exists() and not _is_empty_or_zarr(path):
            raise CommandError(f"{path} is no Zarr store, so not even --force replaces it. Choose another name.")
        if path.is_dir() and not is_folder:
            raise CommandError(f"{path} is a folder. Name a file.")
        if not self.force and (objection := self._objection(path, is_a_result)):
            raise CommandError(f"{path} {objection}. Choose another name, or give --force to write it anyway.")

    def _objection(self, path: Path, is_a_result: Callable[[Path], bool]) -> str | None:
        real = Path(os.path.realpath(path))
        places = [each.stat() for each in (real, *real.parents) if each.exists()]
        for name in self.local_names:
            if any(os.path.samestat(holder, place) for holder in _holders(name) for place in places):
                return f"is where the input {show(name)} is stored"
        if not path.exists() or not (any(path.iterdir()) if path.is_dir() else path.stat().st_size):
            return None
        for name in self.server_names:
            if _could_hold(real, name):
                return f"may be the server's own file of the input {show(name)}"
        if not path.stat().st_mode & stat.S_IWUSR:
            return "is read-only"
        return None if is_a_result(path) else "holds something other than an earlier result"


def _is_empty_or_zarr(path: Path) -> bool:
    return path.is_dir() and (not any(path.iterdir()) or any((path / name).exists() for name in _ZARR_DOCUMENTS))


def _holders(name: str) -> Iterator[os.stat_result]:
    """The files and folders that an input is read from."""
    if name.partition("/")[0] == STANDARD_INPUT:
        with suppress(OSError):
            yield os.fstat(sys.stdin.fileno())
        return
    for path in filter(None, [local_path(name), *_matches(name)]):
        others = _zarr_folders(path) if path.is_dir() else _shards(path)
        yield from (each.stat() for each in (path, *others) if each.exists())


def _matches(name: str) -> list[Path]:
    """The files that a name with * or ? stands for. One that is refused here is no input either."""
    with suppress(Refusal):
        if has_wildcards(name):
            root = local_root(Path("/"), "", confined=False)
            start = follow(start_of(root, str(Path(name).absolute()).lstrip("/")), is_at_a_pattern)
            return [Path(str(each.entry.place)) for each in matches(start)] if start.goes_on else []
    return []


def _as_pattern(name: str) -> str:
    return name.replace("[", "[[]")


def _zarr_folders(array: Path) -> list[Path]:
    """The groups that an array is in, up to the root of its store."""
    return [folder for folder in array.resolve().parents if any((folder / name).exists() for name in _ZARR_DOCUMENTS)]


def _shards(index: Path) -> set[Path]:
    """The files of a checkpoint, if this is its index."""
    if index.suffix.lower() == ".json":
        with suppress(ValueError, KeyError, TypeError):
            return {index.parent / shard for shard in json.loads(index.read_bytes())["weight_map"].values()}
    return set()


def _could_hold(path: Path, server_name: str) -> bool:
    """The server may be on this machine, with any folder as its --data. So only the end of the path can tell."""
    parts = Path(server_name).parts
    return any(path.match(_as_pattern(str(Path(*parts[:count])))) for count in range(1, len(parts) + 1))
