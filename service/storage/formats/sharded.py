"""A checkpoint in several safetensors files, by the index that says which has each tensor."""

import re
from functools import cache
from typing import Any

from service.core.errors import show
from service.storage.arrays import StoredArray
from service.storage.documents import json_map
from service.storage.formats.format import Contents, FileFormat, Found, named_with
from service.storage.formats.safetensors import Safetensors
from service.storage.stores.store import Entry, damaged, unreadable


def _weight_map(index: dict[str, Any]) -> tuple[list[str], dict[str, Any]] | None:
    found = index.get("weight_map")
    return (sorted(found), found) if isinstance(found, dict) else None


def _beside(folder: Entry | None, path: str) -> Entry | None:
    """The file at a path that leads only downwards."""
    for part in path.split("/"):
        folder = folder.child(part) if folder and folder.is_folder and part not in ("", "..") else None
    return folder if folder and not folder.is_folder else None


def _open(found: Found) -> Contents:
    if not (index := json_map(found.file, _weight_map)):
        raise damaged(found.file.name, "it has no weight_map")
    keys, shards = index

    @cache
    def shard_at(path: str) -> Safetensors | None:
        entry = _beside(found.folder, path)
        return Safetensors(found.files.enter_context(entry.open())) if entry else None

    def open_tensor(key: str) -> StoredArray:
        name, path = f"{found.file.name}/{key}", shards[key]
        if not (isinstance(path, str) and (shard := shard_at(path))):
            raise unreadable(name, f"Its shard {show(path)} is not in the index's folder.")
        if key not in shard.entries:
            raise unreadable(name, f"Its shard {show(path)} does not have it.")
        return shard.open(key, name)

    return Contents(keys, open_tensor)


def _claims(head: bytes) -> bool:
    """PyTorch's own checkpoints have such an index too, of pickles."""
    return bool(re.match(rb'(?s)(\xef\xbb\xbf)?\s*\{.*"weight_map"\s*:\s*\{', head)) and b'.bin"' not in head


FORMAT = FileFormat("model.safetensors.index.json/<tensor name>", _open, _claims, named_with(".safetensors.index.json"))
