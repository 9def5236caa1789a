"""A reply's template is the reply without its values. In a binary format, all replies to one plan share it."""

from collections.abc import Callable, Sequence

import numpy as np

from service.core.dtypes import Array
from service.core.specs import Spec


def template_of(write: Callable[[Sequence[Array]], bytes], specs: Sequence[Spec]) -> bytes | None:
    """For the % operator, with a %b for each output's bytes. None if `write` does more than put those in, in order.

    It is found by writing two replies whose values differ in every byte.
    """
    zeros, ones = (write([_filled(spec, byte) for spec in specs]) for byte in (b"\0", b"\1"))
    if len(zeros) != len(ones):
        return None
    places = np.flatnonzero(np.frombuffer(zeros, np.uint8) != np.frombuffer(ones, np.uint8))
    if len(places) != sum(spec.nbytes for spec in specs):
        return None
    texts, end = [], 0
    for spec in specs:
        start = int(places[0]) if spec.nbytes else end
        if ones[start : start + spec.nbytes] != b"\1" * spec.nbytes:
            return None
        texts.append(zeros[end:start])
        end = start + spec.nbytes
        places = places[spec.nbytes :]
    return b"%b".join([text.replace(b"%", b"%%") for text in (*texts, zeros[end:])])


def _filled(spec: Spec, byte: bytes) -> Array:
    return np.frombuffer(byte * spec.nbytes, spec.dtype).reshape(spec.shape)
