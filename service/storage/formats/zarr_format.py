"""Telling a Zarr array from another folder, which does not need the zarr package."""

import json
from contextlib import ExitStack, suppress
from pathlib import Path

from service.storage.arrays import DiskArray
from service.storage.formats.format import FileFormat, Found
from service.storage.stores.disk import File, inside, unreadable


def _metadata(found: Found) -> Path | None:
    """The file that makes a folder a Zarr array, if it is one."""
    folder, name, bound = found
    if (folder / "zarr.json").is_file() and (path := inside(folder / "zarr.json", bound)):
        with File(path, name) as file:
            text = file.read(0, file.size)
        with suppress(ValueError, KeyError, TypeError, RecursionError):  # opening it says that it is damaged
            if json.loads(text)["node_type"] == "group":
                return None
        return folder / "zarr.json"
    path = folder / ".zarray"
    return path if path.is_file() and inside(path, bound) else None


def _open(found: Found, _member: str, _files: ExitStack) -> DiskArray | None:
    try:
        from service.storage.formats.zarr_arrays import ZarrArray  # noqa: PLC0415 - an optional extra
    except ImportError:
        raise unreadable(found.name, "Zarr needs opserve's zarr extra, which is not installed.") from None
    metadata = _metadata(found)
    return ZarrArray(metadata, found.name, found.bound) if metadata else None


ZARR = FileFormat("era5.zarr/<array path>", lambda found: found.path.is_dir() and _metadata(found) is not None, _open)
