"""Zarr stores, versions 2 and 3, through the zarr package."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from service.core.dtypes import DTYPES, Array
from service.core.errors import Refusal, shorten
from service.core.regions import Ranges, innermost_first, region_of
from service.core.specs import Spec, check_shape
from service.engine.loops.layouts import ReadLayout
from service.storage.arrays import DiskArray
from service.storage.formats.zarr_folder import ZarrFolder
from service.storage.stores.disk import Version, unreadable


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # each codec has exceptions of its own
        while isinstance(error, ExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, Refusal):
            raise unreadable(name, error.detail) if error.code.startswith("invalid_") else error from None
        fault = f"The Zarr store is damaged, or uses what the zarr package cannot read ({type(error).__name__})."
        raise unreadable(name, fault) from None


def _strict(value: Any) -> Any:
    """The same JSON value, with non-finite numbers as text."""
    return json.loads(json.dumps(value), parse_constant=str)


class ZarrArray(DiskArray):
    """One array of a Zarr store."""

    def __init__(self, metadata: Path, name: str, bound: Path) -> None:
        """`metadata` is the array's zarr.json or .zarray."""
        self.name = name
        self._metadata, self._version = metadata, Version.of(metadata)
        with _reading(name):
            self._array = zarr.open_array(ZarrFolder(metadata.parent, name, bound), mode="r")
            dtype = self._array.dtype
            if dtype.newbyteorder("=") not in DTYPES:
                raise Refusal("invalid_dtype", f"It holds {shorten(str(dtype))}, which is not one of our dtypes.")
            if any(
                "pickle" in type(codec).__name__.lower() for codec in (*self._array.filters, *self._array.compressors)
            ):
                raise Refusal("invalid_dtype", "It uses the pickle codec, and nothing is ever unpickled.")
            self.spec = Spec(np.dtype(dtype.name), check_shape(self._array.shape))
            if not all(chunk := self._array.chunks):
                raise Refusal("invalid_shape", "Its chunks are empty.")
        order, chunk_bytes = innermost_first(len(chunk)), Spec(self.spec.dtype, chunk).nbytes
        self.layout = ReadLayout(order, loaded=False, on_disk=True, chunk=chunk, chunk_bytes=chunk_bytes)

    def read(self, ranges: Ranges) -> Array:
        with _reading(self.name):
            values = self._array[region_of(ranges)]
        # The chunks of a store that has gone read as the fill value, which must not pass for an answer.
        self._version.check(self._metadata, self.name)
        return np.asarray(values, self.spec.dtype)

    def describe(self) -> dict[str, Any]:
        fill = self._array.fill_value
        return super().describe() | {
            "chunks": list(self._array.chunks),
            "fillValue": None if fill is None else _strict(np.asarray(fill).item()),
            "attributes": _strict(self._array.attrs.asdict()),
        }
