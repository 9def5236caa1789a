"""Zarr stores, versions 2 and 3, through the zarr package."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from zarr.storage import LocalStore, WrapperStore

from service.ops.dtypes import DTYPES, Array
from service.ops.errors import Refusal, shorten
from service.ops.plan import Spec, check_shape
from service.storage.arrays import DiskArray, unreadable


class _Confined(WrapperStore[LocalStore]):
    """A store whose chunks and metadata may not be links to outside a folder."""

    def __init__(self, store: LocalStore, root: Path) -> None:
        super().__init__(store)
        self._root = root

    def _with_store(self, store: LocalStore) -> "_Confined":
        return _Confined(store, self._root)

    async def get(self, key: str, *arguments: Any, **options: Any) -> Any:
        if not (self._store.root / key).resolve().is_relative_to(self._root):
            raise Refusal("file_not_found", "A part of this Zarr store is a link that leads outside --data.")
        return await super().get(key, *arguments, **options)


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except Refusal as refusal:
        raise refusal if refusal.code == "file_not_found" else unreadable(name, refusal.detail) from None
    except Exception as error:  # each codec has exceptions of its own
        fault = error.strerror if isinstance(error, OSError) and error.strerror else type(error).__name__
        raise unreadable(
            name, f"The Zarr store is damaged, or uses what the zarr package cannot read ({fault})."
        ) from None


def _strict(value: Any) -> Any:
    """The same JSON value, with non-finite numbers as text."""
    return json.loads(json.dumps(value), parse_constant=str)


class ZarrArray(DiskArray):
    def __init__(self, path: Path, name: str, root: Path) -> None:
        self.name = name
        self._path = path
        with _reading(name):
            self._array = zarr.open_array(_Confined(LocalStore(path, read_only=True), root), mode="r")
            dtype = self._array.dtype
            if dtype.newbyteorder("=") not in DTYPES:
                raise Refusal("invalid_dtype", f"It holds {shorten(str(dtype))}, which is not one of our dtypes.")
            if any(
                "pickle" in type(codec).__name__.lower() for codec in (*self._array.filters, *self._array.compressors)
            ):
                raise Refusal("invalid_dtype", "It uses the pickle codec, and nothing is ever unpickled.")
            self.spec = Spec(np.dtype(dtype.name), check_shape(self._array.shape))
            self.chunk = self._array.chunks
            if not all(self.chunk):
                raise Refusal("invalid_shape", "Its chunks are empty.")

    def read(self, ranges: Sequence[range]) -> Array:
        with _reading(self.name):
            values = self._array[tuple(slice(each.start, each[-1] + 1, each.step) for each in ranges)]
        # Zarr reads a chunk that is not there as the fill value, which must not pass for an answer here.
        if not any((self._path / marker).exists() for marker in ("zarr.json", ".zarray")):
            raise unreadable(self.name, "It was removed while it was being read, or a Dask worker cannot see it.")
        return np.asarray(values, self.spec.dtype)

    def describe(self) -> dict[str, Any]:
        fill = self._array.fill_value
        return super().describe() | {
            "chunks": list(self._array.chunks),
            "fillValue": None if fill is None else _strict(np.asarray(fill).item()),
            "attributes": _strict(self._array.attrs.asdict()),
        }
