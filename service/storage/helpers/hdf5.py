"""What only libhdf5 can tell of a file: its datasets, how they are stored, and which axes they share."""

import math
from contextlib import suppress
from typing import Any

import h5py
import numpy as np

from service.core.dtypes import DTYPES, name_of
from service.storage.helpers.child import ParentsFile, TaskError
from service.storage.helpers.hdf5_twins import Abouts, NotingFile, described
from service.storage.helpers.hdf5_walk import address_of, datasets, opened, resolve
from service.storage.helpers.text import check_fits, packed_text

MOST_VALUES = 4096  # of one attribute, that a description shows
MOST_TEXT = 2**16
SHORT_SCALE, FEW_CHUNKS = 2**12, 16  # of a dimension scale whose values come with the survey

_ONLY_A_DIMENSION = "This is a netCDF dimension but not a netCDF variable"
_NAMED_AS_A_DIMENSION = "_nc4_non_coord_"
_NETCDF_MARKS = ("_NCProperties", "_nc3_strict", "_Netcdf4Dimid", "_Netcdf4Coordinates")
_BOOKKEEPING = ("DIMENSION_LIST", "DIMENSION_LABELS", "REFERENCE_LIST", *_NETCDF_MARKS)
_BUILT_IN_FILTERS = (h5py.h5z.FILTER_DEFLATE, h5py.h5z.FILTER_SHUFFLE, h5py.h5z.FILTER_FLETCHER32)
_NETCDF_FLOAT_FILL = 15 * 2.0**119

_NUMBERS = {name_of(dtype) for dtype in DTYPES}
_MATLAB_NUMBERS = {"double": "f8", "single": "f4", "logical": "u1", "canonical empty": "f8"}
_MATLAB_NUMBERS |= {name: name for bits in (8, 16, 32, 64) for name in (f"int{bits}", f"uint{bits}")}


def _text(value: bytes | str) -> str:
    return (value.decode(errors="replace") if isinstance(value, bytes) else str(value))[:MOST_TEXT]


def _attribute(attributes: Any, name: str) -> Any:
    """Text, a list of texts, or numbers as a map with their dtype."""
    attribute = attributes.get_id(name)
    if (shape := attribute.shape) is None:
        return ""
    if (count := math.prod(shape)) > MOST_VALUES:
        return f"({count} values)"
    with suppress(TypeError):  # a type that NumPy does not have
        dtype = attribute.dtype
        is_text = h5py.check_string_dtype(dtype)
        if is_text or (dtype.kind in "biuf" and dtype.itemsize <= 8):
            values = np.zeros(shape, dtype)
            attribute.read(values)  # `attributes[name]` would open it again
            if not is_text:
                return {"dtype": dtype.str, "data": values.tobytes()}
            texts = list(map(_text, values.reshape(-1)))
            return texts[0] if count == 1 else texts
    return "(neither numbers nor text)"


def _kind_of_values(dataset: Any, attributes: dict[str, Any]) -> str:
    """A dtype's name, or else some words."""
    matlab_class = str(attributes.get("MATLAB_class", "double"))
    if matlab_class not in _MATLAB_NUMBERS:  # text and the handles of objects are stored as integers
        return "text" if matlab_class == "char" else f"a MATLAB {matlab_class}"
    with suppress(TypeError, ValueError):
        dtype = np.empty(0, dataset.dtype).dtype  # without the axes of an array datatype
        if dtype == np.dtype("V2") and attributes.get("dtype") == "bfloat16":  # as Keras writes it
            return "bfloat16"
        return {"S": "text", "O": "text or lists", "V": "records"}.get(dtype.kind, str(dtype.name))
    return "a type that NumPy does not have"


def _is_standard(dataset: Any, dtype: np.dtype[Any]) -> bool:
    """Whether its bytes are those that NumPy would have."""
    own = dataset.id.get_type()
    while isinstance(own, h5py.h5t.TypeArrayID | h5py.h5t.TypeEnumID):
        own = own.get_super()
    if isinstance(own, h5py.h5t.TypeIntegerID) and dtype.itemsize == 1:  # of either byte order
        return bool(own.get_precision() == 8)
    return dtype.kind == "V" or bool(own == h5py.h5t.py_create(np.dtype(dtype.str)))


def _fill(dataset: Any, dtype: np.dtype[Any]) -> bytes | None:
    """None if it is a whole array, for an array datatype."""
    if dataset.id.get_create_plist().fill_value_defined() != h5py.h5d.FILL_VALUE_USER_DEFINED:
        return bytes(dtype.itemsize)
    return None if dataset.dtype.shape else np.asarray(dataset.fillvalue, dtype).tobytes()


def _storage(dataset: Any, attributes: dict[str, Any]) -> dict[str, Any]:
    if dataset.is_virtual or dataset.external:
        raise TaskError("Its values are in other files, and those are not followed.")
    if dataset.shape is None:
        raise TaskError("It has no shape and no values.")
    found = {"dtype": _kind_of_values(dataset, attributes), "shape": dataset.shape, "element_shape": ()}
    if found["dtype"] not in _NUMBERS:
        is_text = found["dtype"].startswith("text") and h5py.check_string_dtype(dataset.dtype)
        return found | ({"text_width": dataset.dtype.itemsize} if is_text else {})
    settings, elements = dataset.id.get_create_plist(), np.empty(0, dataset.dtype)
    filters = [settings.get_filter(index) for index in range(settings.get_nfilters())]
    fill = _fill(dataset, elements.dtype)
    is_written = dataset.chunks is not None or dataset.id.get_storage_size() > 0
    return found | {
        "element_shape": elements.shape[1:],
        "is_big_endian": elements.dtype.str[0] == ">",
        "chunks": dataset.chunks and dataset.chunks + elements.shape[1:],
        "offset": dataset.id.get_offset() if is_written and dataset.chunks is None else None,
        "is_written": is_written or fill is None,
        "is_standard": _is_standard(dataset, elements.dtype) and fill is not None,
        "filters": [(number, _text(name), h5py.h5z.filter_avail(number)) for number, _, _, name in filters],
        "fill": fill,
        "has_own_fill": settings.fill_value_defined() == h5py.h5d.FILL_VALUE_USER_DEFINED,
        "is_never_filled": settings.get_fill_time() == h5py.h5d.FILL_TIME_NEVER,
    }


def _matlab_empty(dataset: Any, matlab_class: str) -> dict[str, Any]:
    """MATLAB stores an empty array's sizes in place of its values. Axes are in reverse, as in its other arrays."""
    if dataset.size > MOST_VALUES or 0 not in (sizes := np.ravel(dataset[()]).tolist()):
        raise TaskError("It is damaged: MATLAB marks it as empty, and it does not hold the sizes of an empty array.")
    return {"dtype": np.dtype(_MATLAB_NUMBERS[matlab_class]).name, "shape": [int(size) for size in reversed(sizes)]}


def _scales(dataset: Any, is_scale: bool) -> list[int | None]:
    """For each axis, the address of the dataset that stands for its dimension."""
    if "DIMENSION_LIST" not in dataset.attrs:
        return [address_of(dataset) if is_scale and not axis else None for axis in range(dataset.ndim)]
    found: list[int | None] = [None] * dataset.ndim
    for axis, references in enumerate(dataset.attrs["DIMENSION_LIST"][: dataset.ndim]):
        with suppress(KeyError, ValueError):  # a copied dataset may point to what was left behind
            found[axis] = address_of(dataset.file[references[0]]) if len(references) else None
    return found


def _short_values(root: Any, about: dict[str, Any]) -> dict[str, bytes]:
    """Those of a small vector in chunks, in our byte order. Any fault is left for a later read to find."""
    chunks = about.get("chunks") or []
    if len(chunks) == 1 and about["is_standard"] and all(each[0] in _BUILT_IN_FILTERS for each in about["filters"]):
        size, side = about["shape"][0], about["chunks"][0]
        if max(size, side) <= SHORT_SCALE and size <= FEW_CHUNKS * side:
            with suppress(OSError, RuntimeError, ValueError, TypeError):
                values = resolve(root, about["path"])[()]
                return {"values": values.astype(values.dtype.newbyteorder("=")).tobytes()}
    return {}


def _about(dataset: Any) -> dict[str, Any]:
    stored = dataset.attrs
    names = list(stored)
    attributes = {_text(name): _attribute(stored, name) for name in names if name not in _BOOKKEEPING}
    about = _storage(dataset, attributes)
    if "MATLAB_empty" in attributes and about["dtype"] in _NUMBERS and np.any(dataset.attrs["MATLAB_empty"]):
        about["matlab_empty"] = _matlab_empty(dataset, attributes.get("MATLAB_class", "double"))
    is_scale = attributes.get("CLASS") == "DIMENSION_SCALE"
    marks = [attributes.pop(name, "") for name in ("CLASS", "NAME")] if is_scale else []
    is_hidden = any(str(mark).startswith(_ONLY_A_DIMENSION) for mark in marks)
    own = {name: np.ravel(stored[name]).tolist() for name in _NETCDF_MARKS if name in names}
    return about | {
        "attributes": attributes,
        "address": address_of(dataset),
        "scales": _scales(dataset, is_scale),
        "labels": list(map(_text, np.ravel(stored["DIMENSION_LABELS"]))) if "DIMENSION_LABELS" in names else [],
        "unlimited": [size is None for size in dataset.maxshape],
        "is_hidden": is_hidden,
        "netcdf": own,
        "is_scale": is_scale,
    }


def _has_netcdf_float_fill(about: dict[str, Any]) -> bool:
    if about["dtype"] not in ("float32", "float64") or not about["fill"]:
        return False
    dtype = np.dtype(about["dtype"]).newbyteorder(">" if about["is_big_endian"] else "<")
    return bool(np.frombuffer(about["fill"], dtype)[0] == _NETCDF_FLOAT_FILL)


def _is_netcdf(root: Any, found: list[dict[str, Any]]) -> bool:
    """netCDF-C has marked every file only since 4.4.1, so an older one is known by that library's habits.

    It keeps the order in which variables were made, gives each axis a dimension scale, and for each variable either
    sets a fill value or turns filling off. Its default fill for floats is a number that no other writer chooses.
    """
    if any(name in root.attrs for name in _NETCDF_MARKS):
        return True
    if any(each.get("netcdf") or each.get("is_hidden") for each in found):
        return True
    numeric = [each for each in found if "fill" in each]
    keeps_order = root["/"].id.get_create_plist().get_link_creation_order()
    has_habits = all(all(each["scales"]) and (each["has_own_fill"] or each["is_never_filled"]) for each in numeric)
    return bool(keeps_order and has_habits) or any(map(_has_netcdf_float_fill, numeric))


def _join_dimensions(found: dict[str, dict[str, Any]], is_netcdf: bool) -> None:
    """Names each axis. In NetCDF a variable is as long as its unlimited dimensions, however little was written."""
    sound = {name: each for name, each in found.items() if "fault" not in each}
    names = {each["address"]: name.rpartition("/")[2] for name, each in reversed(sound.items())}
    paths = {each["address"]: name for name, each in reversed(sound.items()) if not each["is_hidden"]}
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
        each["scale_paths"] = [paths.get(scale) for scale in each["scales"]]
        each["full_shape"] = [longest[scale] if is_netcdf and scale and grows else size for scale, size, grows in axes]


def _about_each(root: Any) -> Abouts:
    found = {}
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
    return found


def survey(file: ParentsFile) -> dict[str, Any]:
    with opened(noting := NotingFile(file)) as root:
        found = described(noting, root, _about_each)
        for about in found.values():
            if about.get("is_scale") and not about["is_hidden"]:
                about |= _short_values(root, about)
        is_netcdf = _is_netcdf(root, list(found.values()))
    _join_dimensions(found, is_netcdf)
    shown = {name.replace(_NAMED_AS_A_DIMENSION, ""): each for name, each in found.items() if not each.get("is_hidden")}
    return {"is_netcdf": is_netcdf, "datasets": shown}


def text(file: ParentsFile, path: bytes, most: int) -> dict[str, Any]:
    with opened(file) as root:
        dataset = resolve(root, path)
        check_fits(dataset.size * dataset.dtype.itemsize, most)
        return packed_text(dataset[...], most)
