"""Zarr v3, as xarray writes it. Each chunk is one run of the result in C order, which zarr-python encodes."""

import base64
import math
import struct
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from service.core.dtypes import Array, DType, Shape
from service.core.regions import Region, shape_of
from service.core.sizes import MIB
from service.engine.loops.tiling import consecutive_tiles
from service.storage.exports.cf import SIGNATURE, Dataset
from service.storage.exports.results import Read

CHUNK_BYTES = 4 * MIB


def lay_out(folder: Path, dataset: Dataset, reads: list[Read]) -> Iterator[Callable[[], None]]:
    """Writes all but the results' values, and gives a task for each chunk of those. Tasks may run side by side."""
    root = zarr.open_group(folder, mode="w-", zarr_format=3, attributes=dict(SIGNATURE))
    for name, (size, values, attributes) in dataset.dimensions.items():
        if values is not None:
            _array(root, name, (name,), (size,), values.dtype, attributes)[...] = values

    for variable, read in zip(dataset.variables, reads, strict=True):
        name, dimensions, shape, dtype, encode, attributes, fill = variable
        array = _array(root, name, dimensions, shape, dtype, attributes, fill)
        for region in consecutive_tiles(shape, _per_chunk(dtype)) if math.prod(shape) else ():
            yield partial(_write, array, region, read, encode)


def _per_chunk(dtype: DType) -> int:
    return max(CHUNK_BYTES // dtype.itemsize, 1)


def _array(
    root: zarr.Group,
    name: str,
    dimensions: tuple[str, ...],
    shape: Shape,
    dtype: DType,
    attributes: dict[str, Any],
    fill: Any = None,
) -> Any:
    if fill is not None:
        declared = base64.b64encode(struct.pack("<d", fill)).decode() if dtype.kind == "f" else fill
        attributes = attributes | {"_FillValue": declared}
    first = next(iter(consecutive_tiles(tuple(max(size, 1) for size in shape), _per_chunk(dtype))))
    return root.create_array(
        name,
        shape=shape,
        dtype=str if dtype.kind == "U" else dtype,
        chunks=shape_of(first),
        fill_value=fill,
        dimension_names=dimensions,
        attributes=attributes,
        config={"write_empty_chunks": True},  # or a chunk of -0.0 would come back as 0.0
    )


def _write(array: Any, region: Region, read: Read, encode: Callable[[Array], Array]) -> None:
    array[region] = np.asarray(encode(read(region)))
