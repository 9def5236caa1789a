"""Zarr, versions 2 and 3. An array is a folder, and a group is no different from any other folder."""

from functools import partial
from typing import Any

from service.core.errors import show
from service.core.extras import require
from service.storage.arrays import StoredArray
from service.storage.documents import json_map
from service.storage.formats.format import Contents, FileFormat, lone
from service.storage.formats.zarr import nczarr
from service.storage.stores.store import Entry


def _document(entry: Entry | None) -> tuple[dict[str, Any], Any]:
    """With the version of its file."""
    if not entry:
        return {}, None
    with entry.open() as file:
        return json_map(file, dict), file.version


def _attributes(folder: Entry) -> dict[str, Any]:
    return _document(folder.file(".zattrs"))[0]


def _is_from_netcdf(folder: Entry, document: dict[str, Any], attributes: dict[str, Any]) -> bool:
    if nczarr.is_marked(document, attributes):
        return True
    group = folder.parent() if nczarr.depends_on_its_writer(document) else None
    while group and group.file(".zgroup"):
        if nczarr.is_root(_attributes(group)):
            return True
        group = group.parent()
    return False


def _array(folder: Entry, key: str, document: dict[str, Any], version: Any) -> StoredArray:
    require("zarr", f"{show(folder.name)} is Zarr, and reading it")
    from service.storage.formats.zarr.chunks import ZarrArray  # noqa: PLC0415
    from service.storage.formats.zarr.metadata import from_version_2, from_version_3  # noqa: PLC0415

    if key == "zarr.json":
        return ZarrArray(folder, from_version_3(folder.name, document), key, version)
    attributes = _attributes(folder)
    if not _is_from_netcdf(folder, document, attributes):
        return ZarrArray(folder, from_version_2(folder.name, document, attributes), key, version)
    metadata = from_version_2(folder.name, *nczarr.restated(document, attributes))
    array = ZarrArray(folder, metadata, key, version)
    array.implied_fill = nczarr.implied_fill(metadata.fill, array.spec.dtype, attributes)
    return array


def open_folder(folder: Entry) -> Contents | None:
    for key in ("zarr.json", ".zarray"):
        if entry := folder.file(key):
            document, version = _document(entry)
            is_group = document.get("node_type") == "group"
            return None if is_group else lone(partial(_array, folder, key, document, version))
    return None


FORMAT = FileFormat("era5.zarr/<array path>", open_folder=open_folder)
