"""What a file format has to say for itself."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

from service.core.dtypes import Array
from service.core.errors import Refusal, shorten
from service.storage.arrays import StoredArray
from service.storage.stores.store import Blob, Entry, unreadable

HEAD_BYTES = 2048


class Found(NamedTuple):
    """An open file that a name has led to."""

    file: Blob
    head: bytes  # its first HEAD_BYTES
    folder: Entry  # the one that it was found in
    files: ExitStack  # for others that are opened on its behalf


class Verbatim(NamedTuple):
    """A tensor as a safetensors file has it, whatever its dtype."""

    dtype: str
    shape: tuple[int, ...]
    nbytes: int
    file: Blob
    offset: int
    metadata: Mapping[str, Any]  # of that file


class Contents(NamedTuple):
    """The arrays in a file."""

    members: Sequence[str]  # in order. A file that is a single array has the one member "".
    open: Callable[[str], StoredArray]
    # Whether a pickled copy of its arrays can serve any request: they read no other file, and have no audit.
    can_be_kept: bool = False
    version: Hashable = None  # of the file, which `contents_of` fills in
    whole: str | None = None  # the name of another file, if this is only a part of that and so has no members
    verbatim: Callable[[str], Verbatim] | None = None  # of a member, in a safetensors checkpoint


def lone(array: Callable[[], StoredArray], *, can_be_kept: bool = False) -> Contents:
    return Contents([""], lambda _: array(), can_be_kept)


def part_of(whole: str) -> Contents:
    arrays: dict[str, StoredArray] = {}
    return Contents([], arrays.__getitem__, whole=whole)


class FileFormat(NamedTuple):
    """How to recognise one format, and how to open the arrays in it."""

    title: str  # for the docs
    example: str  # of an array's name, for messages
    open: Callable[[Found], Contents | None] = lambda _: None  # None if it proves to be no file of arrays
    claims: Callable[[bytes], bool] = lambda _: False  # from a file's head
    # Asked only about a file that no format claims. One that has a format's suffix is then reported as damaged.
    suspects: Callable[[Found], bool] = lambda _: False
    # For a format that is a folder, in place of the above. It gives None for any other folder.
    open_folder: Callable[[Entry], Contents | None] = lambda _: None


def named_with(*suffixes: str) -> Callable[[Found], bool]:
    return lambda found: found.file.name.lower().endswith(suffixes)


# As NetCDF, HDF5 and Zarr name it.
_TEXT_DTYPES = ("text", "text or objects", "string", "fixed_length_utf32", "null_terminated_bytes")


class HoldsText(Refusal):
    """An array that is sound, but has no numbers. While its file is open, one of these may give its text."""

    whole: Callable[[int], Array] | None = None  # as `Text.read`
    batches: Callable[[], Iterator[tuple[int, bytes]]] | None = None  # of a column: how many rows, and those packed


def foreign_dtype(
    name: str,
    dtype: object,
    *,
    whole: Callable[[int], Array] | None = None,
    batches: Callable[[], Iterator[tuple[int, bytes]]] | None = None,
) -> Refusal:
    refusal = unreadable(name, f"It holds {shorten(str(dtype))}, which is not one of our dtypes.")
    if dtype not in _TEXT_DTYPES:
        return refusal
    text = HoldsText(refusal.code, refusal.detail)
    text.whole, text.batches = whole, batches
    return text


@contextmanager
def parsing(name: str) -> Iterator[None]:
    """What would be wrong with a request is, in a file, a reason why that cannot be read."""
    try:
        yield
    except Refusal as refusal:
        if refusal.code.startswith(("invalid_", "malformed_")):
            raise unreadable(name, refusal.detail) from None
        raise
