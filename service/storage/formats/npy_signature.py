"""How a .npy file shows that the command wrote it, and whether its negative indices are searches that found nothing.

NumPy refuses a header with another key, and readers that are not Python may fail on a comment. So the signature is
the number of spaces before the closing brace, where NumPy puts one.
"""

from service.core.dtypes import is_float
from service.core.specs import Spec

_RESULT = b"," + b" " * 7 + b"}"
_SEARCH_RESULT = b"," + b" " * 11 + b"}"

_START = b"\x93NUMPY\x01\x00"  # of version 1.0, which two bytes of length follow
_ALIGNMENT = 64


def signed_header(spec: Spec, is_from_search: bool) -> bytes:
    text = f"{{'descr': '{spec.dtype.str}', 'fortran_order': False, 'shape': {spec.shape}".encode()
    text += _SEARCH_RESULT if is_from_search and not is_float(spec.dtype) else _RESULT
    text += b" " * (-(len(_START) + 2 + len(text) + 1) % _ALIGNMENT) + b"\n"
    return _START + len(text).to_bytes(2, "little") + text


def is_signed(header: bytes) -> bool:
    return header.rstrip().endswith((_RESULT, _SEARCH_RESULT))


def is_from_search(header: bytes) -> bool:
    return header.rstrip().endswith(_SEARCH_RESULT)
