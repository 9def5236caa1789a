"""Hugging Face's cache of a model: `blobs/` has its files by hash, and `snapshots/<revision>/` has links to them."""

from collections.abc import Sequence
from pathlib import Path

from service.core.errors import show


def is_cache(names: Sequence[str]) -> bool:
    """From the names in a folder."""
    shown = {name for name in names[:16] if not name.startswith(".")}
    return {"blobs", "snapshots"} <= shown <= {"blobs", "refs", "snapshots", "trees"}


def advice(served: Path, target: Path) -> str:
    """For a link out of the folder that is served. Of the machine's paths, it gives away only the cache's own name."""
    cache = target.parent.parent
    if target.parent.name != "blobs" or not served.is_relative_to(cache / "snapshots"):
        return ""
    levels = len(served.relative_to(cache).parts)
    return f" This is a Hugging Face snapshot. Serve {show(cache.name)}, {levels} folders above it."
