"""A question in the client's terms."""

import math
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from service.cli.client import Blocks, Expression, File, Ref, Step
from service.cli.questions import RESULT, Call, Operand, Question
from service.cli.readings import dtype_as_read
from service.cli.terminal import Report
from service.core.dtypes import Array, read_dtype
from service.core.labels import Axis, labels_from
from service.core.regions import Ranges, ranges_of
from service.core.sizes import MIB
from service.core.slices import read_slice
from service.core.specs import Spec
from service.engine.loops.layouts import in_memory
from service.engine.loops.sources import Source
from service.engine.loops.tiling import consecutive_tiles
from service.graph.leaves import Bare

LEAST_READ = 4 * MIB
MOST_READ = 512 * MIB


class OnServer(Source):
    """Enough of one of the server's arrays to plan with."""

    def __init__(self, reference: Ref | File, described: Mapping[str, Any], slicing: str | None) -> None:
        self.reference = reference
        decode = reference.decode if isinstance(reference, File) else None
        shape = tuple(described["shape"])
        self.spec = Spec(read_dtype(dtype_as_read(described, decode)), read_slice(slicing or "...", shape).shape)
        self.layout = in_memory(len(self.spec.shape))
        self.has_missing_values = decode is not False and described.get("hasMissingValues", False)
        if names := described.get("dimensionNames"):
            self.labels = labels_from(map(Axis, names)).sliced(slicing or "...", shape)

    def read(self, ranges: Ranges) -> Array:
        raise NotImplementedError("only the server reads it")


def inputs_of(question: Question, report: Report = lambda _: None) -> dict[str, Any]:
    """`report` is told how much of a local array has been sent."""

    def sent(x: Operand) -> Any:
        if isinstance(x, Bare):
            return x.array.item()
        if isinstance(x, OnServer):
            return x.reference
        return Blocks(*x.spec, partial(_blocks, x, report), "F" if x.layout.fortran else "C", x.has_missing_values)

    return {name: sent(x) for name, x in question.inputs.items()}


def _blocks(source: Source, report: Report) -> Iterator[Array]:
    """In storage order. A chunked array is read a whole layer of chunks at a time, so that each is decoded once."""
    dtype, shape = source.spec
    chunk = source.layout.chunk
    layer_bytes = chunk[0] * math.prod(shape[1:]) * dtype.itemsize if chunk else 0
    read_bytes = min(max(LEAST_READ, layer_bytes), MOST_READ)
    tiles = consecutive_tiles(shape, read_bytes // dtype.itemsize, source.layout.fortran)
    for count, region in enumerate(tiles, 1):
        yield source.read(ranges_of(region))
        report(count / tiles.count)


def step_of(question: Question, store: str | None = None) -> Step | Expression:
    if isinstance(question.asked, Call):
        return Step(RESULT, question.asked.op.name, *question.inputs, store=store, **question.asked.arguments)
    return Expression(RESULT, question.asked, store)
