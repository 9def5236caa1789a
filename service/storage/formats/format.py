"""What a file format has to say for itself."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from service.storage.arrays import DiskArray


class Found(NamedTuple):
    """A file or folder that a name has led to."""

    path: Path
    name: str
    bound: Path  # nothing outside this folder may be read


class FileFormat(NamedTuple):
    """How to recognise a file of one format, and how to open the arrays in it."""

    example: str  # of an array's name, for messages
    claims: Callable[[Found], bool]
    # From the rest of the name, the array, or None if there is no such one. Its files close with the stack.
    open: Callable[[Found, str, ExitStack], DiskArray | None]
    # For a file that holds several arrays, their own names in order.
    members: Callable[[Found], Iterable[str]] | None = None
