"""Zarr, versions 2 and 3. An array is a folder, and a group is no different from any other folder."""

from functools import partial

from service.core.errors import show
from service.core.extras import require
from service.storage.arrays import StoredArray
from service.storage.coordinates import label
from service.storage.formats.format import Contents, FileFormat, HoldsText, lone
from service.storage.formats.zarr import ome
from service.storage.formats.zarr.nodes import Node, array_in, completed
from service.storage.stores.store import Entry
from service.storage.variables import Scope


def _array(folder: Entry, node: Node) -> StoredArray:
    require("zarr", f"{show(folder.name)} is Zarr, and reading it")
    from service.storage.formats.zarr.scope import Neighbours, metadata_of, opened, read_text  # noqa: PLC0415

    node = completed(folder, node)
    try:
        metadata = metadata_of(folder.name, node)
    except HoldsText as text:
        text.whole = partial(read_text, folder, node)
        raise
    array = opened(folder, node, metadata)
    names = metadata.dimension_names
    shape = metadata.spec.shape
    if any(names):
        label(array, names, Scope(Neighbours(folder, node.key, dict(zip(names, shape, strict=True))).named))
    else:
        label(array, ome.axis_names(folder, node.key, len(shape)))
    return array


def open_folder(folder: Entry) -> Contents | None:
    node = array_in(folder)
    return lone(partial(_array, folder, node)) if node else None


FORMAT = FileFormat("Zarr, versions 2 and 3", "era5.zarr/<array path>", open_folder=open_folder)
