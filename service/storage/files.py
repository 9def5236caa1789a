"""The array files in a folder, by name. Nothing here writes, and no name leads outside the folder."""

import json
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any

from service.ops.errors import Refusal, show
from service.storage.arrays import DiskArray, unreadable
from service.storage.flat import File, open_npy
from service.storage.safetensors import Safetensors

_FORMS = "a/b.npy, model.safetensors/<tensor name> or era5.zarr/<array path>"


def _missing(name: str, hint: str = f"A name is {_FORMS}.") -> Refusal:
    return Refusal("file_not_found", f"There is no array {show(name)}. {hint}")


def _holds(name: str, inner: list[str]) -> Refusal:
    return (
        _missing(name, f"Among those there are {', '.join(map(show, sorted(inner)[:3]))}.") if inner else _missing(name)
    )


class DataFolder:
    def __init__(self, root: Path, *, confined: bool = True) -> None:
        """Unless it is `confined`, a name may be any path, as on the command line."""
        self._root = root.resolve()
        self._confined = confined
        self._bound = self._root if confined else Path(self._root.anchor)

    @contextmanager
    def open(self, name: str) -> Iterator[DiskArray]:
        with ExitStack() as files:
            try:
                array = self._open(name, files)
            except PermissionError as error:
                raise unreadable(name, f"{error.strerror}.") from None
            except Refusal:
                raise
            except (OSError, ValueError, RuntimeError):  # a name that no path can have, or a loop of links
                raise _missing(name) from None
            yield array

    def _open(self, name: str, files: ExitStack) -> DiskArray:
        parts = name.split("/")
        if self._confined and (not parts[0] or ".." in parts):
            raise _missing(name)
        for end in range(1, len(parts) + 1):
            outer, key = "/".join(parts[:end]), "/".join(parts[end:])
            if not (path := self._inside(self._root / outer)) or not path.exists():
                raise _missing(name)
            if path.is_dir():
                continue
            if outer.endswith(".safetensors"):
                stored = Safetensors(files.enter_context(File(path, outer)))
                if key not in stored.entries:
                    raise _holds(name, [f"{outer}/{each}" for each in stored.entries])
                return stored.open(key, name)
            if key:
                raise _missing(name)
            if not outer.endswith(".npy"):
                raise unreadable(name, f"It is not in a format that we read. A name is {_FORMS}.")
            return open_npy(files.enter_context(File(path, name)))
        assert path is not None
        if not self._is_zarr_array(path):
            raise _holds(name, list(islice(self._names(path, name.rstrip("/") + "/", ""), 3)))
        return self._open_zarr(path, name)

    def _inside(self, path: Path) -> Path | None:
        real = path.resolve()
        return real if real.is_relative_to(self._bound) else None

    def _is_zarr_array(self, folder: Path) -> bool:
        if (marker := self._inside(folder / "zarr.json")) and marker.is_file():
            with suppress(ValueError, KeyError, TypeError, RecursionError):
                return bool(json.loads(marker.read_bytes())["node_type"] != "group")
            return True  # opening it says that it is damaged
        return (folder / ".zarray").exists()

    def _open_zarr(self, path: Path, name: str) -> DiskArray:
        try:
            from service.storage.zarr_arrays import ZarrArray  # noqa: PLC0415 - an optional extra
        except ImportError:
            raise unreadable(name, "Zarr needs opserve's zarr extra, which is not installed.") from None
        return ZarrArray(path, name, self._bound)

    def _names(self, folder: Path, base: str, prefix: str, above: tuple[Path, ...] = ()) -> Iterator[str]:
        """Every array's name under a folder, skipping whatever cannot start with the prefix or cannot be read."""
        for entry in os.listdir(folder):
            name = base + entry
            if not (name.startswith(prefix) or prefix.startswith(name + "/")) or not name.isprintable():
                continue
            with suppress(Refusal, OSError, RuntimeError):
                if not (path := self._inside(folder / entry)) or path in (folder, *above):
                    continue
                if path.is_dir():
                    is_array = self._is_zarr_array(path)
                    yield from [name] if is_array else self._names(path, name + "/", prefix, (folder, *above))
                elif name.endswith(".npy"):
                    yield name
                elif name.endswith(".safetensors"):
                    with File(path, name) as file:
                        yield from (f"{name}/{key}" for key in Safetensors(file).entries)

    def describe(self, after: str, prefix: str) -> Iterator[dict[str, Any]]:
        for name in sorted(self._names(self._root, "", prefix)):
            if name > after and name.startswith(prefix):
                with suppress(Refusal), self.open(name) as array:
                    yield array.describe()
