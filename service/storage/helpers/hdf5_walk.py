"""The datasets in an HDF5 file, by every name that stays inside it. h5py itself would follow links to other files."""

from collections.abc import Iterator
from typing import Any

import h5py
import hdf5plugin

from service.storage.helpers.child import TaskError

# Ahead of any under HDF5_PLUGIN_PATH, where netCDF4 puts filters that were built for another libhdf5.
hdf5plugin.register(force=True)

MOST_SOFT_LINKS = 16  # on the way to one object


def opened(file: Any) -> Any:
    """The root group of a `ParentsFile`, or of a wrapper of one."""
    try:
        return h5py.File(file, "r", rdcc_nbytes=0)
    except OSError as error:
        if "truncated file" in str(error):
            raise TaskError(f"It is cut short, at {file.size} bytes.") from None
        raise


def address_of(item: Any) -> int:
    """`h5o.get_info` would also walk a dataset's whole index of chunks, to tell its size."""
    return int(h5py.h5g.get_objinfo(item.id).objno[0])


def _child(group: Any, name: bytes) -> Any:
    """`group[name]` would make a `File` for each dataset, only to ask for its mode."""
    found = h5py.h5o.open(group.id, name)
    return h5py.Dataset(found, readonly=True) if isinstance(found, h5py.h5d.DatasetID) else group[name]


def resolve(group: Any, path: bytes, links: int = 0) -> Any:
    item = group.file if path.startswith(b"/") else group
    for part in (part for part in path.split(b"/") if part not in (b"", b".")):
        if not (isinstance(item, h5py.Group) and item.id.links.exists(part)) or links > MOST_SOFT_LINKS:
            raise TaskError("It is a link that leads nowhere.")
        kind = item.id.links.get_info(part).type
        if kind not in (h5py.h5l.TYPE_HARD, h5py.h5l.TYPE_SOFT):
            raise TaskError("It is a link to another file, and those are not followed.")
        item = (
            _child(item, part) if kind == h5py.h5l.TYPE_HARD else resolve(item, item.id.links.get_val(part), links + 1)
        )
    return item


def datasets(group: Any, base: bytes = b"", above: tuple[int, ...] = ()) -> Iterator[tuple[bytes, Any]]:
    """Each path, with its dataset or with the exception that is in its place."""
    above = (*above, address_of(group))
    for part in group.id:
        try:
            item = resolve(group, part)
            if isinstance(item, h5py.Dataset):
                yield base + part, item
            elif isinstance(item, h5py.Group) and address_of(item) not in above:
                yield from datasets(item, base + part + b"/", above)
        except MemoryError:
            raise
        except Exception as error:
            yield base + part, error
