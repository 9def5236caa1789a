"""ND4J's own binary file of one array."""

from service.core.specs import Spec
from service.core.views import permuting
from service.storage.arrays import StoredArray, ViewedArray
from service.storage.formats.format import FileFormat, Found, lone, parsing
from service.storage.formats.npy import filling
from service.wire import nd4j
from service.wire.tensors import Header


def _open(found: Found) -> StoredArray:
    with parsing(found.file.name):
        length = nd4j.header_bytes(found.head)
        spec, order = nd4j.read_header(found.head[:length])
    axes = order[::-1]
    stored = Spec(spec.dtype, tuple(spec.shape[axis] for axis in axes))
    array = filling(found.file.name, found.file, length, Header(stored, big_endian=True))
    return ViewedArray(array, permuting(stored.shape, tuple(map(axes.index, range(len(axes))))))


FORMAT = FileFormat("weights.bin", lambda found: lone(lambda: _open(found)), nd4j.is_nd4j)
