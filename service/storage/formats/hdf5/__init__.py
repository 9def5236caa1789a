"""HDF5, and NetCDF-4, which is built on it."""

from functools import partial
from typing import Any

import msgpack
import numpy as np

from service.core.errors import show
from service.core.extras import require
from service.core.specs import Spec, check_shape
from service.runtime.requester import requester
from service.storage.arrays import StoredArray
from service.storage.conventions import netcdf_fill
from service.storage.coordinates import label
from service.storage.flat import FlatArray, Header
from service.storage.formats.format import HEAD_BYTES, Contents, FileFormat, Found, foreign_dtype, named_with, parsing
from service.storage.formats.hdf5.scope import Datasets, read_text
from service.storage.helpers.pool import HelperError, ask
from service.storage.stores.store import Blob, Extent, unreadable

SIGNATURE = b"\x89HDF\r\n\x1a\n"
_BYTES_PER_PACKED_BYTE = 12  # of Python objects


def _places(size: int) -> list[int]:
    """Where the signature may be. A block of the user's own can come before it."""
    return [at for at in (0, *(512 << shift for shift in range(size.bit_length()))) if at + len(SIGNATURE) <= size]


def _claims(head: bytes) -> bool:
    """An archive or a .npy file may have the same bytes at a later place, so only the first is decisive."""
    return head.startswith(SIGNATURE)


def _is_hdf5(found: Found) -> bool:
    if any(found.head[at:].startswith(SIGNATURE) for at in _places(HEAD_BYTES)):
        return True
    extents = [Extent(at, len(SIGNATURE)) for at in _places(found.file.size) if at >= HEAD_BYTES]
    return SIGNATURE in [bytes(data) for _, data in found.file.fetch(extents)]


def _survey(file: Blob) -> tuple[tuple[list[str], dict[str, Any]], int]:
    """A fault is kept too, so that a file which hangs its library does so only once."""
    try:
        survey = ask("hdf5.survey", file)
    except HelperError as error:
        return ([], {"fault": str(error)}), 0
    return (sorted(survey["datasets"]), survey), _BYTES_PER_PACKED_BYTE * len(msgpack.packb(survey))


def _attribute(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    numbers = np.frombuffer(value["data"], value["dtype"])
    return numbers.reshape(()) if len(numbers) == 1 else numbers


def _array(file: Blob, survey: dict[str, Any], member: str) -> StoredArray:
    name = f"{file.name}/{member}"
    about = survey["datasets"][member]
    is_netcdf = survey["is_netcdf"]
    if "fault" in about:
        raise unreadable(name, about["fault"])
    if "text_width" in about:
        raise foreign_dtype(name, "text", whole=partial(read_text, file, name, about))
    if "filters" not in about:
        raise foreign_dtype(name, about["dtype"])
    empty = about.get("matlab_empty")
    shape = empty["shape"] if empty else about["full_shape"] + about["element_shape"]
    with parsing(name):
        spec = Spec(np.dtype((empty or about)["dtype"]), check_shape(tuple(shape)))
    attributes = {key: _attribute(value) for key, value in about["attributes"].items()}
    array: StoredArray
    if empty:
        array = FlatArray(name, file, 0, Header(spec))
    elif about["offset"] is not None and about["is_standard"]:
        array = FlatArray(name, file, about["offset"], Header(spec, big_endian=about["is_big_endian"]))
    else:
        from service.storage.formats.hdf5.chunks import Hdf5Array  # noqa: PLC0415

        array = Hdf5Array(name, file, spec, about, is_netcdf)
    array.attributes = attributes
    names = () if empty else (*about["dimensions"], *[None] * len(about["element_shape"]))
    label(array, names, Datasets(file, survey["datasets"], partial(_array, file, survey)).scope_of(member))
    array.implied_fill = netcdf_fill(spec.dtype, attributes) if is_netcdf else None
    return array


def _open(found: Found) -> Contents:
    file = found.file
    if not _is_hdf5(found):
        raise unreadable(file.name, "It does not start as a NetCDF or an HDF5 file does.")
    require("netcdf", f"{show(file.name)} is NetCDF-4 or HDF5, and reading it")
    members, survey = requester().remembered(("hdf5", file.identity), lambda: _survey(file))
    if "fault" in survey:
        raise unreadable(file.name, survey["fault"])
    return Contents(members, partial(_array, file, survey), can_be_kept=True)


_has_suffix = named_with(".nc", ".nc4", ".h5", ".hdf5", ".he5")
FORMAT = FileFormat(
    "HDF5, NetCDF-4 and MATLAB v7.3",
    "scan.h5/<group>/<dataset>",
    _open,
    _claims,
    lambda found: _has_suffix(found) or _is_hdf5(found),
)
