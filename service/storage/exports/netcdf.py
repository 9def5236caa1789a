"""NetCDF-4. libhdf5 writes all but the results' values, and sets aside one run of the file for each result.

The values then go straight to their places, in any order and from any thread, as they would in a .npy file.
"""

import math
from collections.abc import Callable
from typing import Any, BinaryIO, NamedTuple

import h5py
import numpy as np

from service.core.dtypes import BOOL, FLOAT16, FLOAT32, Array, DType
from service.storage.exports.cf import SIGNATURE, Dataset, Dimension, Variable
from service.storage.exports.results import unused

BYTES_PER_OBJECT = 4096  # at most, of HDF5's own for a variable or a dimension
BYTES_PER_TEXT = 48  # the same, for a coordinate that is text

_ONLY_A_DIMENSION = "This is a netCDF dimension but not a netCDF variable."


class Destination(NamedTuple):
    """Where a result's values go in the file, and what they become on the way."""

    offset: int
    itemsize: int
    encode: Callable[[Array], Array]

    def of(self, values: Array, start: int) -> tuple[memoryview, int]:
        """The bytes for a run of values that begins at this position in C order, and their offset."""
        return self.encode(values).view(np.uint8).data, self.offset + start * self.itemsize


def _in_netcdf(dtype: DType) -> DType:
    """It has neither bools nor halves."""
    return np.dtype(np.int8) if dtype == BOOL else FLOAT32 if dtype == FLOAT16 else dtype


def values_bytes(dataset: Dataset) -> int:
    return sum(math.prod(each.shape) * _in_netcdf(each.dtype).itemsize for each in dataset.variables)


def most_bytes(dataset: Dataset) -> int:
    """Of the whole file."""
    total = values_bytes(dataset) + BYTES_PER_OBJECT * (1 + len(dataset.dimensions) + 2 * len(dataset.variables))
    for dimension in dataset.dimensions.values():
        if (values := dimension.values) is not None:
            total += len(values) * (_in_netcdf(values.dtype).itemsize + BYTES_PER_TEXT * (values.dtype.kind == "U"))
    return total


def lay_out(file: BinaryIO, dataset: Dataset) -> list[Destination]:
    """`file` is empty, and can be read as well as written."""
    with h5py.File(file, "w", track_order=True) as root:
        _set(root, SIGNATURE)
        scales = {name: _scale(root, name, each) for name, each in dataset.dimensions.items()}
        taken = {*scales, *(each.name for each in dataset.variables)}
        destinations = [_variable(root, each, scales, taken) for each in dataset.variables]
    file.flush()
    return destinations


def _set(owner: Any, attributes: dict[str, Any]) -> None:
    """Text is of a fixed length, as CDO reads no other."""
    for key, value in attributes.items():
        if isinstance(value, str):
            value = np.array(
                data := value.encode(), h5py.string_dtype("utf-8" if not value.isascii() else "ascii", len(data))
            )
        owner.attrs[key] = value


def _scale(root: Any, name: str, dimension: Dimension) -> Any:
    if (values := dimension.values) is None:
        scale = root.create_dataset(name, (dimension.size,), ">f4", track_order=True)
        scale.make_scale(f"{_ONLY_A_DIMENSION}{dimension.size:10}")
        return scale
    if values.dtype.kind == "U":
        texts = [each.replace("\0", "").encode(errors="replace") for each in values.tolist()]
        values = np.array(texts, h5py.string_dtype())
    scale = root.create_dataset(name, data=values.astype(_in_netcdf(values.dtype)), track_order=True)
    scale.make_scale(name)
    _set(scale, dimension.attributes)
    return scale


def _variable(root: Any, variable: Variable, scales: dict[str, Any], taken: set[str]) -> Destination:
    dtype = stored = _in_netcdf(variable.dtype)
    shape = variable.shape
    own = [scales[name] for name in variable.dimensions]
    attributes = dict(variable.attributes)
    is_text = dtype.kind == "U"
    if is_text:  # as characters along one more axis. NumPy's four bytes for each are enough for any in UTF-8.
        taken.add(name := unused(f"{variable.name}_length", taken))
        own.append(_scale(root, name, Dimension(dtype.itemsize, None, {})))
        shape = (*shape, dtype.itemsize)
        dtype = np.dtype(f"S{dtype.itemsize}")
        stored = np.dtype("S1")
        attributes["_Encoding"] = "utf-8"
    if variable.dtype == BOOL:
        attributes["dtype"] = "bool"  # for xarray
    if variable.fill is not None:
        attributes["_FillValue"] = np.array([variable.fill], dtype)

    creation = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    creation.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
    creation.set_fill_time(h5py.h5d.FILL_TIME_NEVER)
    creation.set_attr_creation_order(h5py.h5p.CRT_ORDER_TRACKED | h5py.h5p.CRT_ORDER_INDEXED)
    space = h5py.h5s.create_simple(shape)
    created = h5py.Dataset(h5py.h5d.create(root.id, None, h5py.h5t.py_create(stored), space, creation))
    root[variable.name] = created
    for axis, scale in zip(created.dims, own, strict=True):
        axis.attach_scale(scale)
    _set(created, attributes)

    def encode(values: Array) -> Array:
        values = variable.encode(values)
        return np.ascontiguousarray(np.strings.encode(values, errors="replace") if is_text else values, dtype)

    return Destination(created.id.get_offset() or 0, dtype.itemsize, encode)  # an empty one has no offset
