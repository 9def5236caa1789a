"""The name and the header of an upload's file, and how to tell such a file from whatever else its folder holds."""

import json
import os
import re
import stat
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

from service.core.errors import Refusal, either, show
from service.core.labels import UNLABELLED, Labels
from service.core.specs import Spec
from service.graph.marks import Marks
from service.storage.arrays import StoredArray
from service.storage.formats.kept_labels import PREFIX
from service.storage.formats.safetensors import METADATA, Safetensors, write_header
from service.storage.stores.store import MAX_HEADER_BYTES, Blob, unreadable

SUFFIX = ".safetensors"
PLAIN_VERSION = "1"
LABELLED_VERSION = "2"  # so that a server which knows no labels refuses the file, and does not drop them
VERSIONS = (PLAIN_VERSION, LABELLED_VERSION)
UPLOAD_NAME = re.compile(r"[A-Za-z0-9_-][A-Za-z0-9._-]{0,127}")

_KEY = "tensor"
_OUR_START = b'{"__metadata__":{"opserve":"'
_HEAD_BYTES = 4096  # within which the metadata names us, so that no checkpoint's header has to be parsed


def check_upload_name(name: str) -> None:
    if not UPLOAD_NAME.fullmatch(name):
        detail = (
            f"{show(name)} is not a name for an upload: use 1 to 128 of A-Z a-z 0-9 . _ - and do not start with a dot."
        )
        raise Refusal("invalid_name", detail)


def upload_header(spec: Spec, fortran: bool, marks: Marks, labels: Labels) -> bytes:
    stored = Spec(spec.dtype, spec.shape[::-1]) if fortran else spec
    labels = labels.with_axes(labels.axes[::-1]) if fortran else labels
    metadata = {
        "opserve": PLAIN_VERSION if labels == UNLABELLED else LABELLED_VERSION,
        "order": "F" if fortran else "C",
    }
    return write_header(_KEY, stored, metadata, marks.in_a_file(), labels)


def read_upload(file: Blob) -> StoredArray:
    stored = Safetensors(file)
    version, order = map(stored.metadata.get, ("opserve", "order"))
    if version not in VERSIONS or order not in ("C", "F") or _KEY not in stored.entries:
        raise unreadable(file.name, f"It is not an upload in format {either(VERSIONS)}.")
    return stored.open(_KEY, file.name, transposed=order == "F")


def upload_status(path: Path) -> os.stat_result | None:
    """None unless opserve plainly wrote the file. It may be damaged, or in a later format. A link is never ours."""
    if not (path.name.endswith(SUFFIX) and UPLOAD_NAME.fullmatch(path.name.removesuffix(SUFFIX))):
        return None
    with suppress(FileNotFoundError, PermissionError):
        if stat.S_ISREG(path.lstat().st_mode):
            with path.open("rb") as file:
                return os.fstat(file.fileno()) if _has_our_header(file) else None
    return None


def _has_our_header(file: BinaryIO) -> bool:
    length, head = int.from_bytes(file.read(8), "little"), file.read(_HEAD_BYTES)
    if b'"opserve"' not in head:
        return False
    file.seek(8)
    try:
        header = json.loads(file.read(length) if length <= MAX_HEADER_BYTES else b"")
    except (ValueError, RecursionError):
        return head.startswith(_OUR_START)
    return _describes_an_upload(header)


def _describes_an_upload(header: Any) -> bool:
    match header:
        case {"__metadata__": {"opserve": str(version)}} if version.isdecimal():
            # A file with more tensors is someone's own, even if it kept the metadata of an upload.
            keys = [key for key in header if version == PLAIN_VERSION or not key.startswith(PREFIX)]
            return version not in VERSIONS or len(keys) <= len((METADATA, _KEY))
    return False
