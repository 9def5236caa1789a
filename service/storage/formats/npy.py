"""NumPy's file of one array."""

from collections.abc import Callable

from service.storage.flat import FlatArray
from service.storage.formats.format import FileFormat, lone, named_with, parsing
from service.storage.stores.store import Blob, unreadable
from service.wire import npy
from service.wire.tensors import Header

MAGIC = b"\x93NUMPY"


def filling(name: str, file: Blob, offset: int, header: Header) -> FlatArray:
    """An array that must reach to the end of its file. To read only the first of two would be to skip one silently."""
    if (rest := file.size - offset - header.spec.nbytes) > 0:
        raise unreadable(
            name, f"It has {rest} more bytes after its {header.spec}. Save each array to a file of its own."
        )
    return FlatArray(name, file, offset, header)


def open_npy(file: Blob, start: Callable[[int], bytes]) -> FlatArray:
    """`start` gives the file's first bytes."""
    with parsing(file.name):
        length = npy.header_bytes(start(npy.PREFIX_BYTES))
        return filling(file.name, file, length, npy.read_header(start(length)))


FORMAT = FileFormat(
    "a/b.npy",
    lambda found: lone(lambda: open_npy(found.file, found.start)),
    lambda head: head.startswith(MAGIC),
    named_with(".npy"),
)
