"""The index of a checkpoint in several safetensors files, which says which of them has each tensor."""

import re
from typing import Any, NamedTuple

from service.storage.documents import json_map
from service.storage.formats.format import Found
from service.storage.stores.store import Blob, Entry, damaged

SUFFIX = ".safetensors.index.json"

_SHARD_NAME = re.compile(r"(?P<stem>.*?)(\.safetensors)?-\d+-of-0*(?P<count>\d+)\.safetensors")


class Index(NamedTuple):
    keys: list[str]  # in order
    shards: dict[str, Any]  # the path of each


def _digest(document: dict[str, Any]) -> Index | None:
    found = document.get("weight_map")
    return Index(sorted(found), found) if isinstance(found, dict) else None


def read_index(file: Blob) -> Index:
    if not (index := json_map(file, _digest)):
        raise damaged(file.name, "it has no weight_map")
    return index


def beside(folder: Entry | None, path: str) -> Entry | None:
    """The file at a path that leads only downwards."""
    for part in path.split("/"):
        folder = folder.child(part) if folder and folder.is_folder and part not in ("", "..") else None
    return folder if folder and not folder.is_folder else None


def _own_name(found: Found) -> str:
    return found.file.name.rpartition("/")[2]


def is_one_of_several(found: Found) -> bool:
    """By its name."""
    parts = _SHARD_NAME.fullmatch(_own_name(found))
    return bool(parts and parts["count"] != "1")


def index_of_shard(found: Found, key: str) -> Index | None:
    """The one beside it that says that it has this tensor. A folder may be large, so only usual names are tried."""
    parts = _SHARD_NAME.fullmatch(_own_name(found))
    for stem in dict.fromkeys([parts["stem"] if parts else "model", "model"]):
        if entry := found.folder.file(stem + SUFFIX):
            with entry.open() as file:
                index = json_map(file, _digest)
            if index and index.shards.get(key) == _own_name(found):
                return index
    return None
