"""The file that --keys names. It holds only digests, so to read it is not to have a key."""

import hashlib
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

from service.api.callers import ALL, Caller
from service.core.errors import Refusal, either, show
from service.core.toml import TomlFile
from service.storage.upload_format import UPLOAD_NAME

FIELDS = ("sha256", "files", "uploads", "functions", "metrics")


def digest_of(key: bytes) -> bytes:
    return hashlib.sha256(key.strip()).digest()


def read_keys(path: Path, functions: Collection[str], api_key: str = "") -> dict[bytes, Caller]:
    """Each caller, by the digest of its key."""
    file = TomlFile(path)
    if not file.document:
        raise file.fault((), "It has no keys. Add one with `opserve key NAME`.")
    callers: dict[bytes, Caller] = {}
    taken = {digest_of(api_key.encode()): "--api-key", digest_of(b""): "an empty key"}
    for name, entry in file.document.items():
        try:
            caller, digest = read_entry(name, entry)
            if digest in taken:
                raise _bad("sha256", f"This is also the digest of {taken[digest]}. Give each caller a key of its own.")
            if unknown := caller.functions - {ALL, *functions}:
                raise _bad("functions", f"There is no function {show(min(unknown))} in --functions.")
        except Refusal as refusal:
            raise file.fault((name, refusal.field) if refusal.field else (name,), refusal.detail) from None
        callers[digest], taken[digest] = caller, show(name)
    return callers


def read_entry(name: str, entry: Any) -> tuple[Caller, bytes]:
    """With its digest."""
    if not isinstance(entry, dict):
        raise _bad(None, f"{show(name)} belongs under a key's name, such as [search].")
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
        raise _bad(None, f"{show(name)} is not a name for a key: use 1 to 64 of A-Z a-z 0-9 _ -")
    for field in entry:
        if field not in FIELDS:
            raise _bad(field, f"A key has no field {show(field)}. Use {either(FIELDS)}.")
    digest = entry.get("sha256")
    if not (isinstance(digest, str) and re.fullmatch(r"[0-9a-fA-F]{64}", digest)):  # it may be a key, so is not shown
        raise _bad("sha256", "sha256 must be the 64 hexadecimal digits of the key's digest, as `opserve key` prints.")
    if not isinstance(metrics := entry.get("metrics", False), bool):
        raise _bad("metrics", "metrics must be true or false.")
    files = tuple(map(_path, _texts(entry, "files")))
    uploads = _start_of_uploads(entry["uploads"]) if "uploads" in entry else None
    return Caller(name, files, uploads, frozenset(_texts(entry, "functions")), metrics), bytes.fromhex(digest)


def _bad(field: str | None, detail: str) -> Refusal:
    return Refusal("invalid_field", detail, field)


def _texts(entry: dict[str, Any], field: str) -> list[str]:
    value = entry.get(field, [])
    if value == ALL:
        return [ALL]
    if not (isinstance(value, list) and all(isinstance(each, str) for each in value)):
        raise _bad(field, f'{field} must be a list of text, or "*" for all.')
    return value


def _path(prefix: str) -> str:
    """It is made of whole names, so `embeddings` is `embeddings/` and never reaches `embeddings-private`."""
    if prefix == ALL:
        return ""
    path = prefix.removesuffix("/")
    if not (path.isprintable() and all(re.fullmatch(r"[^.*?\\][^*?\\]*", part) for part in path.split("/"))):
        raise _bad(
            "files",
            f'{show(prefix)} is not a folder or file under --data, such as "embeddings/". No part may be empty, start '
            'with a dot or have a wildcard or a backslash. "*" alone is all.',
        )
    return path


def _start_of_uploads(prefix: Any) -> str:
    """It ends in a separator, so that `search` cannot reach `search2.index`."""
    if prefix == ALL:
        return ""
    if not (isinstance(prefix, str) and UPLOAD_NAME.fullmatch(prefix) and prefix[-1] in "._-"):
        detail = 'uploads must be the start of an upload\'s name that ends in . _ or -, such as "search.", or "*".'
        raise _bad("uploads", detail)
    return prefix
