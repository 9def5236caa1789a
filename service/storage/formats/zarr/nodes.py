"""The documents in the folder of a Zarr array or group."""

from collections.abc import Hashable
from typing import Any, NamedTuple

from service.storage.documents import json_map
from service.storage.formats.zarr import nczarr
from service.storage.stores.store import Entry

VERSION_2, VERSION_3 = ".zarray", "zarr.json"


class Node(NamedTuple):
    """An array's metadata, as it is written."""

    key: str  # of its file
    version: Hashable  # of that
    document: dict[str, Any]
    attributes: dict[str, Any] | None = None  # of version 2, where they are in a file of their own
    is_from_netcdf: bool = False


def _document(entry: Entry | None) -> tuple[dict[str, Any], Any]:
    """With the version of its file."""
    if not entry:
        return {}, None
    with entry.open() as file:
        return json_map(file, dict), file.version


def attributes_of(folder: Entry, key: str) -> dict[str, Any]:
    """`key` says in which version to look."""
    if key == VERSION_2:
        return _document(folder.file(".zattrs"))[0]
    attributes = _document(folder.file(key))[0].get("attributes")
    return attributes if isinstance(attributes, dict) else {}


def array_in(folder: Entry) -> Node | None:
    for key in (VERSION_3, VERSION_2):
        if entry := folder.file(key):
            document, version = _document(entry)
            return None if document.get("node_type") == "group" else Node(key, version, document)
    return None


def completed(folder: Entry, node: Node) -> Node:
    """With its attributes, and as xarray would have written it."""
    if node.key == VERSION_3:
        return node
    attributes = attributes_of(folder, node.key)
    if not _is_from_netcdf(folder, node.document, attributes):
        return node._replace(attributes=attributes)
    return Node(node.key, node.version, *nczarr.restated(node.document, attributes), is_from_netcdf=True)


def _is_from_netcdf(folder: Entry, document: dict[str, Any], attributes: dict[str, Any]) -> bool:
    if nczarr.is_marked(document, attributes):
        return True
    group = folder.parent() if nczarr.depends_on_its_writer(document) else None
    while group and group.file(".zgroup"):
        if nczarr.is_root(attributes_of(group, VERSION_2)):
            return True
        group = group.parent()
    return False
