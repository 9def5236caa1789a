"""NumPy's file of one array. Its header goes through NumPy's own functions. Nothing is ever unpickled."""

import io
import warnings
from functools import lru_cache

import numpy as np
from numpy.lib import format as npy

from service.core.dtypes import DTYPES, native
from service.core.errors import Refusal, shorten
from service.core.fields import integer
from service.core.specs import Spec, check_shape
from service.storage.flat import FlatArray, Header
from service.storage.formats import npy_signature
from service.storage.formats.format import FileFormat, lone, named_with, parsing
from service.storage.stores.store import Blob, unreadable

MAGIC = b"\x93NUMPY"
PREFIX_BYTES = 12  # the magic, the version and the longer of the two length fields
MAX_HEADER_BYTES = 10_000  # NumPy's own limit


def _malformed(fault: str, advice: str = "") -> Refusal:
    return Refusal("malformed_body", f"This is not a .npy file: {fault}. {advice}".rstrip())


def header_bytes(prefix: bytes, advice: str = "") -> int:
    """How long the whole header is, from its first PREFIX_BYTES. `advice` is for what is no .npy file at all."""
    try:
        major, _ = npy.read_magic(io.BytesIO(prefix))
    except ValueError:
        raise _malformed("it does not start as one", advice) from None
    if major not in (1, 2, 3):
        raise _malformed(f"its format version is {major}, and NumPy's are 1 to 3")
    end = 10 if major == 1 else 12
    length = int.from_bytes(prefix[8:end], "little")
    if not PREFIX_BYTES <= length <= MAX_HEADER_BYTES:
        raise _malformed(f"its header claims to be {length} bytes long")
    return end + length


@lru_cache(maxsize=64)  # NumPy parses it as Python, which takes longer than a small op
def read_header(header: bytes) -> Header:
    file = io.BytesIO(header)
    # Version 3 differs from 2 only in allowing UTF-8 field names, which no numeric dtype has.
    read = npy.read_array_header_1_0 if npy.read_magic(file)[0] == 1 else npy.read_array_header_2_0
    try:
        with warnings.catch_warnings(action="ignore"):
            shape, fortran, dtype = read(file)
    except Exception:  # NumPy evaluates the header as a Python literal, which can fail in many ways
        raise _malformed("its header is damaged or cut short") from None
    if dtype.kind not in "biuf" or native(dtype) not in DTYPES:
        detail = f"The .npy file holds {shorten(str(dtype))}, which is not one of our dtypes."
        hint = " .npy has no code for bfloat16: send that as raw bytes." if dtype.str == "|V2" else ""
        raise Refusal("invalid_dtype", detail + hint)
    return Header(Spec(np.dtype(dtype.name), check_shape(tuple(map(integer, shape)))), fortran, not dtype.isnative)


def write_header(spec: Spec, fortran: bool = False) -> bytes:
    file = io.BytesIO()
    npy.write_array_header_1_0(file, {"descr": spec.dtype.str, "fortran_order": fortran, "shape": spec.shape})
    return file.getvalue()


def filling(name: str, file: Blob, offset: int, header: Header) -> FlatArray:
    """An array that must reach to the end of its file. To read only the first of two would be to skip one silently."""
    if (rest := file.size - offset - header.spec.nbytes) > 0:
        raise unreadable(
            name, f"It has {rest} more bytes after its {header.spec}. Save each array to a file of its own."
        )
    return FlatArray(name, file, offset, header)


def open_npy(file: Blob, head: bytes = b"") -> FlatArray:
    """`head` is as much of the file's start as has been read already."""
    with parsing(file.name):
        length = header_bytes(head or file.first(PREFIX_BYTES))
        header = head[:length] if length <= len(head) else file.first(length)
        array = filling(file.name, file, length, read_header(header))
    array.is_from_search = npy_signature.is_from_search(header)
    return array


FORMAT = FileFormat(
    "NumPy's .npy",
    "a/b.npy",
    lambda found: lone(lambda: open_npy(found.file, found.head), can_be_kept=True),
    lambda head: head.startswith(MAGIC),
    named_with(".npy"),
)
