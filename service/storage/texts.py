"""Arrays of text, which no tensor can hold, as digests by which they can be compared."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

import msgpack
import numpy as np

from service.core.dtypes import Array, Shape
from service.runtime.requester import requester
from service.storage.arrays import StoredArray
from service.storage.coordinates import most_bytes
from service.storage.formats.format import HoldsText
from service.storage.names import Location, array_at
from service.storage.patterns import natural_order
from service.storage.stores.store import unreadable
from service.storage.variables import joined

AT_ONCE = 2**12  # texts


class Digest(NamedTuple):
    """It is of each text in UTF-8, or None, as msgpack. So it is the same in every format."""

    shape: Shape
    value: bytes


def digest_of_files(locations: Sequence[Location]) -> Digest:
    """The columns of several tables go end to end. Any other text must be the same in each file."""
    column, rows, wholes = hashlib.sha256(), 0, set()
    for location in sorted(locations, key=lambda each: natural_order(each.name)):
        with requester().on_one_of_many(), _text_at(location) as text:
            if text.batches:
                for count, packed in text.batches():
                    column.update(packed)
                    rows += count
            elif text.whole:
                with requester().holding(2 * most_bytes()):
                    wholes.add(_of_values(text.whole(most_bytes())))
            else:
                raise text
        if len(wholes) + bool(rows) > 1:
            raise unreadable(location.name, "Its text is not that of the files before it. Compare them one by one.")
    return wholes.pop() if wholes else Digest((rows,), column.digest())


@contextmanager
def _text_at(location: Location) -> Iterator[HoldsText]:
    with ExitStack() as files:
        try:
            array_at(location, files)
        except HoldsText as text:
            yield text
        else:
            raise unreadable(location.name, "It holds numbers, where another file holds text.")


def _of_values(values: Array) -> Digest:
    if values.dtype == "S1" and values.ndim > 1:  # characters, as NetCDF-3 has them
        *shape, width = values.shape
        values = joined(values.reshape(int(np.prod(shape)), width)).reshape(shape)
    digest, flat = hashlib.sha256(), values.reshape(-1)
    for start in range(0, len(flat), AT_ONCE):
        digest.update(_packed(flat[start : start + AT_ONCE].tolist()))
    return Digest(values.shape, digest.digest())


def digest_of_positions(array: StoredArray) -> Digest:
    """Of a stored answer of times or text, which holds positions in its codebook."""
    codebook, shape, digest = array.labels.codebook, array.spec.shape, hashlib.sha256()
    assert codebook is not None
    with requester().holding(array.spec.nbytes):
        flat = array.read(tuple(map(range, shape))).reshape(-1) if array.spec.size else np.empty(0, np.int64)
        for start in range(0, len(flat), AT_ONCE):
            positions = flat[start : start + AT_ONCE]
            if (positions >= len(codebook)).any():
                raise unreadable(array.name, "It is damaged: it refers to a text that it does not have.")
            texts = iter(codebook.at(positions[positions >= 0]).as_list())
            digest.update(_packed([next(texts) if each >= 0 else None for each in positions]))
    return Digest(shape, digest.digest())


def _packed(texts: Sequence[str | bytes | None]) -> bytes:
    requester().check()
    encoded = (each.encode(errors="surrogatepass") if isinstance(each, str) else each for each in texts)
    return b"".join(map(msgpack.Packer().pack, encoded))
