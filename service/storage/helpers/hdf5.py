"""What only libhdf5 can tell of a file: its datasets, where their chunks are, and the values behind rare filters."""

from array import array
from contextlib import suppress
from typing import Any

import h5py
import numpy as np

from service.storage.helpers.child import ParentsFile, TaskError
from service.storage.helpers.hdf5_walk import address_of, datasets, resolve

MOST_VALUES = 4096  # of one attribute, that a description shows
MOST_TEXT = 2**16

_ONLY_A_DIMENSION = "This is a netCDF dimension but not a netCDF variable"
_NAMED_AS_A_DIMENSION = "_nc4_non_coord_"
_NETCDF_MARKS = ("_NCProperties", "_nc3_strict", "_Netcdf4Dimid", "_Netcdf4Coordinates")
_BOOKKEEPING = ("DIMENSION_LIST", "DIMENSION_LABELS", "REFERENCE_LIST", *_NETCDF_MARKS)


def _opened(file: ParentsFile, size: int) -> Any:
    file.size = size
    try:
        return h5py.File(file, "r", rdcc_nbytes=0)
    except OSError as error:
        if "truncated file" in str(error):
            raise TaskError(f"It is cut short, at {size} bytes.") from None
        raise


def _text(value: bytes | str) -> str:
    return (value.decode(errors="replace") if isinstance(value, bytes) else str(value))[:MOST_TEXT]


def _attribute(dataset: Any, name: str) -> Any:
    """Text, a list of texts, or numbers as a map with their dtype."""
    about = dataset.attrs.get_id(name)
    if about.shape is None:
        return ""
    if (count := int(np.prod(about.shape))) > MOST_VALUES:
        return f"({count} values)"
    with suppress(TypeError):  # a type that NumPy does not have
        if about.dtype.kind in "biuf" and about.dtype.itemsize <= 8:
            values = np.asarray(dataset.attrs[name]).reshape(-1)
            return {"dtype": values.dtype.str, "data": values.tobytes()}
        if h5py.check_string_dtype(about.dtype):
            texts = list(map(_text, np.asarray(dataset.attrs[name], object).reshape(-1)))
            return texts[0] if count == 1 else texts
    return "(neither numbers nor text)"


def _kind_of_values(dataset: Any) -> str:
    with suppress(TypeError, ValueError):
        dtype = dataset.dtype
        kinds = {"S": "text", "O": "text or lists", "V": "records"}
        return str(kinds.get(dtype.kind) or (dtype.str if dtype.kind in "biuf" else dtype.name))
    return "a type that NumPy does not have"


def _storage(dataset: Any) -> dict[str, Any]:
    if dataset.is_virtual or dataset.external:
        raise TaskError("Its values are in other files, and those are not followed.")
    if dataset.shape is None:
        raise TaskError("It has no shape and no values.")
    found = {"dtype": _kind_of_values(dataset), "shape": dataset.shape}
    if found["dtype"][0] not in "<>|":
        return found
    settings, own_type = dataset.id.get_create_plist(), dataset.id.get_type()
    own_type = own_type.get_super() if isinstance(own_type, h5py.h5t.TypeEnumID) else own_type
    plain = np.dtype("i1" if dataset.dtype.kind == "b" else dataset.dtype.str)
    filters = [settings.get_filter(index) for index in range(settings.get_nfilters())]
    is_written = dataset.id.get_storage_size() > 0 if dataset.chunks is None else True
    return found | {
        "chunks": dataset.chunks,
        "offset": dataset.id.get_offset() if is_written and dataset.chunks is None else None,
        "is_written": is_written,
        "is_standard": own_type == h5py.h5t.py_create(plain),
        "filters": [(number, _text(name), h5py.h5z.filter_avail(number)) for number, _, _, name in filters],
        "fill": np.asarray(dataset.fillvalue, dataset.dtype).tobytes(),
        "has_own_fill": settings.fill_value_defined() == h5py.h5d.FILL_VALUE_USER_DEFINED,
    }


def _scales(dataset: Any, is_scale: bool) -> list[int | None]:
    """For each axis, the address of the dataset that stands for its dimension."""
    if "DIMENSION_LIST" not in dataset.attrs:
        return [address_of(dataset) if is_scale and not axis else None for axis in range(dataset.ndim)]
    found: list[int | None] = [None] * dataset.ndim
    for axis, references in enumerate(dataset.attrs["DIMENSION_LIST"][: dataset.ndim]):
        with suppress(KeyError, ValueError):  # a copied dataset may point to what was left behind
            found[axis] = address_of(dataset.file[references[0]]) if len(references) else None
    return found


def _about(dataset: Any) -> dict[str, Any]:
    about = _storage(dataset)
    attributes = {_text(name): _attribute(dataset, name) for name in dataset.attrs if name not in _BOOKKEEPING}
    is_scale = attributes.get("CLASS") == "DIMENSION_SCALE"
    marks = [attributes.pop(name, "") for name in ("CLASS", "NAME")] if is_scale else []
    own = {name: np.ravel(dataset.attrs[name]).tolist() for name in _NETCDF_MARKS if name in dataset.attrs}
    return about | {
        "attributes": attributes,
        "address": address_of(dataset),
        "scales": _scales(dataset, is_scale),
        "labels": list(map(_text, np.ravel(dataset.attrs.get("DIMENSION_LABELS", ())))),
        "unlimited": [size is None for size in dataset.maxshape],
        "is_hidden": any(str(mark).startswith(_ONLY_A_DIMENSION) for mark in marks),
        "netcdf": own,
        "is_scale": is_scale,
    }


def _join_dimensions(found: dict[str, dict[str, Any]], is_netcdf: bool) -> None:
    """Names each axis. In NetCDF a variable is as long as its unlimited dimensions, however little was written."""
    sound = {name: each for name, each in found.items() if "fault" not in each}
    names = {each["address"]: name.rpartition("/")[2] for name, each in reversed(sound.items())}
    scales = [each for each in sound.values() if each["is_scale"] and "_Netcdf4Dimid" in each["netcdf"]]
    by_number = {each["netcdf"]["_Netcdf4Dimid"][0]: each["address"] for each in scales}
    longest: dict[int | None, int] = {}
    for each in sound.values():
        if each["is_scale"] and len(numbers := each["netcdf"].get("_Netcdf4Coordinates", ())) == len(each["shape"]):
            each["scales"] = [own or by_number.get(number) for own, number in zip(each["scales"], numbers, strict=True)]
        for scale, size in zip(each["scales"], each["shape"], strict=True):
            longest[scale] = max(longest.get(scale, 0), 0 if each["is_hidden"] else size)
    for each in sound.values():
        axes = list(zip(each["scales"], each["shape"], each["unlimited"], strict=True))
        labels = each["labels"] if len(each["labels"]) == len(axes) else [""] * len(axes)
        each["dimensions"] = [label or names.get(scale) for label, scale in zip(labels, each["scales"], strict=True)]
        each["full_shape"] = [longest[scale] if is_netcdf and scale and grows else size for scale, size, grows in axes]


def survey(file: ParentsFile, size: int) -> dict[str, Any]:
    found = {}
    with _opened(file, size) as root:
        for path, dataset in datasets(root):
            try:
                if isinstance(dataset, Exception):
                    raise dataset
                about = _about(dataset) | {"path": path}
            except TaskError as error:
                about = {"fault": str(error)}
            except (OSError, RuntimeError, KeyError, ValueError, TypeError) as error:
                about = {"fault": f"It is damaged: {str(error)[:200]}."}
            found[path.decode(errors="backslashreplace")] = about
        is_netcdf = any(name in root.attrs for name in _NETCDF_MARKS)
    is_netcdf = is_netcdf or any(each.get("netcdf") or each.get("is_hidden") for each in found.values())
    _join_dimensions(found, is_netcdf)
    shown = {name.replace(_NAMED_AS_A_DIMENSION, ""): each for name, each in found.items() if not each.get("is_hidden")}
    return {"is_netcdf": is_netcdf, "datasets": shown}


def chunk_index(file: ParentsFile, size: int, path: bytes) -> bytes:
    """For each chunk, as uint64: where it starts along each axis, and its offset, size and filter mask."""
    rows = array("Q")
    with _opened(file, size) as root:
        resolve(root, path).id.chunk_iter(
            lambda chunk: rows.extend((*chunk.chunk_offset, chunk.byte_offset, chunk.size, chunk.filter_mask))
        )
    return rows.tobytes()


def read_chunk(file: ParentsFile, size: int, path: bytes, origin: list[int], shape: list[int]) -> bytes:
    """In the dataset's own dtype and in C order. What lies past its edge is zero."""
    with _opened(file, size) as root:
        dataset = resolve(root, path)
        values = np.asarray(
            dataset[tuple(slice(start, start + side) for start, side in zip(origin, shape, strict=True))]
        )
        chunk = np.zeros(shape, dataset.dtype)
        chunk[tuple(map(slice, values.shape))] = values
    return chunk.tobytes()
