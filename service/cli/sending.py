"""A question in the client's terms."""

import copy
import math
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from service.cli.client import Blocks, Expression, File, Labelled, Ref, Step
from service.cli.questions import RESULT, Call, Operand, Question
from service.cli.terminal import Report
from service.core.dtypes import INT64, Array, read_dtype
from service.core.errors import Refusal
from service.core.labels import TEXT, UNLABELLED, Axis, Labels
from service.core.regions import Ranges, ranges_of
from service.core.sizes import MIB
from service.core.slices import read_slice
from service.core.specs import Spec
from service.engine.jobs import op_job
from service.engine.loops.layouts import in_memory
from service.engine.loops.sources import Source
from service.engine.loops.tiling import consecutive_tiles
from service.graph.leaves import Bare
from service.graph.marks import Marks
from service.surveys.readings import dtype_as_read
from service.wire.formats import Format
from service.wire.labels import label_fields, mark_fields
from service.wire.requests import read_arguments
from service.wire.tensors import Reference, read_tensor

LEAST_READ = 4 * MIB
MOST_READ = 512 * MIB


class OnServer(Source):
    """Enough of one of the server's arrays to plan with."""

    def __init__(
        self, reference: Ref | File, described: Mapping[str, Any], labels: Labels, slicing: str | None
    ) -> None:
        self.reference = reference
        decode = reference.decode if isinstance(reference, File) else None
        shape = tuple(described["shape"])
        dtype = INT64 if labels.codebook is not None else read_dtype(dtype_as_read(described, decode))
        self.spec = Spec(dtype, read_slice(slicing or "...", shape).shape)
        self.layout = in_memory(len(self.spec.shape))
        self.has_missing_values = decode is not False and described.get("hasMissingValues", False)
        self.is_from_search = described.get("isFromSearch", False)
        self.labels = labels.sliced(slicing or "...", shape)

    def read(self, ranges: Ranges) -> Array:
        raise NotImplementedError("only the server reads it")


def inputs_of(operands: Mapping[str, Operand]) -> dict[str, Any]:
    def sent(x: Operand) -> Any:
        if isinstance(x, Bare):
            return x.value
        if isinstance(x, OnServer):
            return x.reference
        blocks = blocks_of(x)
        return blocks if x.labels == UNLABELLED and not x.is_from_search else Labelled(blocks, _fields(x))

    return {name: sent(x) for name, x in operands.items()}


def blocks_of(x: Source, report: Report = lambda _: None) -> Blocks:
    """`report` is told how much has been sent."""
    return Blocks(*x.spec, partial(_blocks, x, report), "F" if x.layout.fortran else "C", x.has_missing_values)


def _fields(x: Source) -> Any:
    """Coordinates that could not be read are left out. The plan that was made here has shown that none is needed."""
    axes = [axis if axis.coordinates is None or axis.coordinates.is_read else Axis(axis.name) for axis in x.labels.axes]
    fields = label_fields(x.labels.with_axes(axes), len(x.spec.shape))
    return fields | mark_fields(Marks(is_from_search=x.is_from_search))


def arguments_for_a_stream(question: Question) -> dict[str, Any] | None:
    """A stream is one local array with no labels. None if the call has other inputs, or needs the labels."""
    inputs = list(question.inputs.values())
    if not isinstance(question.asked, Call) or len(inputs) != 1 or isinstance(x := inputs[0], Bare | OnServer):
        return None
    op, given = question.asked
    arguments = dict(given)
    if x.labels == UNLABELLED:
        return arguments
    if isinstance(axes := arguments.get("dimensions", []), list | str):
        names = x.labels.names
        numbers = [names.index(each) if each in names else each for each in ([axes] if isinstance(axes, str) else axes)]
        arguments |= {"dimensions": numbers} if numbers else {}
    bare = copy.copy(x)
    bare.labels = UNLABELLED
    try:
        is_the_same = op_job(op, read_arguments(op, arguments), [bare]).outputs == question.job.outputs
    except Refusal:
        return None
    return arguments if is_the_same else None


def as_planned(values: Array, question: Question) -> Array:
    """A server sends times and text as text. Here they are positions in the plan's codebook."""
    if (codebook := question.job.labels[0].codebook) is None:
        return values
    positions: dict[str | None, int] = {None: -1}
    for position, text in enumerate(codebook.as_list()):
        positions[text] = position
        if codebook.calendar:  # a reply has fractions of seconds only if one of its own times needs them
            positions[text.removesuffix(".000000")] = position
    return np.array([positions[text] for text in values.ravel().tolist()], INT64).reshape(values.shape)


def received(answer: Labelled) -> Array | Source:
    """An answer for which there is no plan here. What a reply has can be read as an input."""
    values = np.asarray(answer.values)
    dtype, data = (TEXT, values.ravel().tolist()) if values.dtype == object else (values.dtype.name, values.tobytes())
    found = read_tensor({**answer.labels, "dtype": dtype, "shape": list(values.shape), "data": data}, Format.MSGPACK)
    assert not isinstance(found, Reference)
    return found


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
