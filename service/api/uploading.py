"""The tensor in an upload's body, a piece at a time."""

from collections.abc import AsyncIterator
from functools import partial
from typing import NamedTuple

from service.api import bodies
from service.api.context import RequestContext
from service.api.spec.schemas import NoQuery
from service.core.dtypes import Array
from service.core.errors import Refusal
from service.core.labels import UNLABELLED, Labels
from service.core.regions import ranges_of
from service.core.specs import Spec
from service.engine.loops.sources import Source, labels_of, layout_of, marks_of, read_part, spec_of
from service.engine.loops.tiling import consecutive_tiles
from service.graph.marks import Marks
from service.wire.formats import document_format
from service.wire.queries import read_text_fields, take_raw_header
from service.wire.streams import TensorStream
from service.wire.tensors import Reference, TensorLayout, read_tensor

PIECE_BYTES = 2**21


class IncomingTensor(NamedTuple):
    spec: Spec
    fortran: bool
    pieces: AsyncIterator[Array | Source]  # its elements, in F order if `fortran`
    marks: Marks
    labels: Labels = UNLABELLED


async def _stream_pieces(stream: TensorStream) -> AsyncIterator[Array | Source]:
    step = PIECE_BYTES // stream.spec.dtype.itemsize
    for start in range(0, stream.spec.size, step):
        yield await stream.read((min(step, stream.spec.size - start),))
    await stream.finish()


async def _held_pieces(tensor: Array | Source) -> AsyncIterator[Array | Source]:
    (dtype, shape), fortran = spec_of(tensor), layout_of(tensor).fortran
    for region in consecutive_tiles(shape, PIECE_BYTES // dtype.itemsize, fortran):
        yield read_part(tensor, ranges_of(region)).ravel("F" if fortran else "C")


def _buffer_bytes(spec: Spec) -> int:
    """A piece, and the copies that put it in the stored form."""
    return 3 * min(spec.nbytes, PIECE_BYTES)


async def _from_memory(context: RequestContext, tensor: Array | Source) -> IncomingTensor:
    await context.run.memory.reserve(_buffer_bytes(spec_of(tensor)))
    fortran = layout_of(tensor).fortran
    return IncomingTensor(spec_of(tensor), fortran, _held_pieces(tensor), marks_of(tensor), labels_of(tensor))


async def incoming_tensor(context: RequestContext) -> IncomingTensor:
    format = document_format(context.header(b"content-type"))
    if format is None:
        raw = take_raw_header(read_text_fields(context.query_pairs(), TensorLayout.fields, TensorLayout))
        stream = await bodies.tensor_stream(context, raw)
        if stream.is_permuted:  # an upload is in C or F order, so this has to be put in order first
            return await _from_memory(context, await bodies.held(context, stream))
        await context.run.memory.reserve(_buffer_bytes(stream.spec), is_body=True)  # it is held at the client's pace
        return IncomingTensor(stream.spec, stream.header.fortran, _stream_pieces(stream), marks_of(stream))
    context.query(NoQuery)
    tensor = await bodies.decoded(context, await bodies.whole(context), format, partial(read_tensor, format=format))
    if isinstance(tensor, Reference):
        raise Refusal("invalid_field", "An upload needs dtype, shape and data, and cannot be a reference.", tensor.kind)
    return await _from_memory(context, tensor)
