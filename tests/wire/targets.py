"""Each parser as a function of bytes, with valid inputs to start from. Any exception but a Refusal is a bug."""

import asyncio
import gzip
import io
import json
import tempfile
import warnings
import zlib
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from unittest import mock
from urllib.parse import parse_qsl, urlencode

import msgpack
import numpy as np

from harness import calls
from harness.calls import npy
from service.api.plans.questions import inference_question
from service.api.problems import problem
from service.api.spec.catalogue import example_request
from service.calls.all_ops import OPS
from service.calls.graphs import ExpressionStep
from service.calls.registry import find_op
from service.core.errors import Refusal
from service.core.limits import check_body
from service.core.specs import Spec
from service.engine.jobs import copy_job, gradient_job, graph_job, op_job
from service.graph.leaves import bare
from service.storage.arrays import sliced
from service.storage.conventions import described, readable
from service.storage.data import Data
from service.storage.formats import safetensors
from service.storage.listing import Page
from service.storage.stores.roots import local_root
from service.wire import documents, requests
from service.wire.compression import Inflater
from service.wire.formats import Format
from service.wire.inference_replies import addressed
from service.wire.queries import read_stream_query
from service.wire.streams import ChunkReader, TensorStream
from service.wire.tensors import FileBody, Reference
from tests.storage import samples
from tests.wire import typed_targets
from tests.wire.answering import CUBE, ENGINE, Target, answer, results, strict_json


def _decoded(data, format):
    return documents.decode(data, format, documents.survey(data, format, 1000))


def _inline(operand):
    return CUBE if isinstance(operand, Reference) else operand


async def _document(format, data):
    raw = _decoded(data, format)
    if isinstance(raw, dict) and "steps" in raw:
        graph = requests.read_graph(raw, format)
        await answer(graph_job({name: _inline(x) for name, x in graph.inputs.items()}, graph.steps, graph.outputs))
        return
    call = requests.read_call(raw, format, for_gradient=True)
    tensors = list(map(_inline, call.inputs))
    await answer(op_job(call.op, call.arguments, tensors))
    if call.op.has_gradient:
        await answer(gradient_job(call.op, call.arguments, tensors, _inline(call.output_gradient)))


async def _in_chunks(data):
    for start in range(0, len(data), 50):
        yield data[start : start + 50]


async def _streamed_if_possible(job):
    (stream,) = job.tensors
    if ENGINE.schedule(job).reduces_in_one_pass:
        return job
    check_body(stream.spec.nbytes, 2**20)
    job = job._replace(tensors=[await stream.read(stream.spec.shape)])
    await stream.finish()
    return job


async def _npy(data):
    stream = await TensorStream.open(ChunkReader(_in_chunks(data)), FileBody(), None)
    op = find_op("countNonZero")
    (count,) = await answer(await _streamed_if_possible(op_job(op, requests.read_arguments(op, {}), [stream])))
    with suppress(ValueError), warnings.catch_warnings(action="ignore"):  # NumPy is stricter on version 3's spacing
        assert count == np.count_nonzero(np.load(io.BytesIO(data)))


async def _query(data):
    name, _, text = data.decode("latin-1").partition("?")
    op = find_op(name, in_path=True)
    arguments, header, _ = read_stream_query(op, parse_qsl(text, keep_blank_values=True))
    stream = await TensorStream.open(ChunkReader(_in_chunks(CUBE.tobytes())), header, CUBE.nbytes)
    stream.check_declared_length()
    await answer(await _streamed_if_possible(op_job(op, arguments, [stream])))


async def _condition(data):
    op = find_op("match_condition")
    await answer(op_job(op, requests.read_arguments(op, {"condition": data.decode(errors="replace")}), [CUBE]))


async def _expression(data):
    inputs = {"a": CUBE, "b": CUBE[0].astype(np.int8), "i": np.array([1, -2]), "k": bare(2)}
    inputs |= {"half": bare(0.5), "metric": bare("dot"), "far": bare("Infinity")}
    await answer(graph_job(inputs, [ExpressionStep("y", data.decode(errors="replace"))], ["y"]))


async def _inference(data):
    text, _, binary = data.partition(b"\n")
    question, inputs, _ = inference_question(find_op("max"), _decoded(text, Format.JSON), memoryview(binary))
    job = question.job(inputs)
    reply = b"".join(question.encoding.write(await results(job), job.labels))
    reply, json_length = addressed(reply, b"")
    assert strict_json([reply[: json_length or None]])["model_name"] == question.op.name


async def _inflate(encoding, oracle, data):
    inflater, pieces = Inflater(encoding), []
    async for chunk in _in_chunks(data):
        inflater.feed(chunk)
        pieces += iter(inflater.next_piece, b"")
    inflater.finish()
    assert b"".join(pieces) == oracle(data)


async def _from_files(files, slicing=None):
    """Every array in them is described and read. The first that cannot be is the refusal."""
    with tempfile.TemporaryDirectory() as folder:
        for name, content in files.items():
            Path(folder, name).parent.mkdir(exist_ok=True, parents=True)
            Path(folder, name).write_bytes(content)
        data = Data(local_root(Path(folder)))
        for name in [each.name for each in islice(data.list(Page()), 20)] or ["x"]:
            with data.open(name) as array:
                strict_json([json.dumps(described(array)).encode()])
            with readable(data.open(name), True) as array:
                await answer(copy_job(sliced(array, slicing)))


async def _slice(data):
    await _from_files({"x": npy(CUBE)}, data.decode(errors="replace"))


async def _file(data):
    await _from_files({"x": data})


async def _safetensors(data):
    """The header is what comes before a line break, so that its length stays right as it is mutated."""
    text, _, values = data.partition(b"\n")
    await _from_files({"x.safetensors": len(text).to_bytes(8, "little") + text + values})


async def _zarr(data):
    """Its metadata, a line break, and its one file of chunks. No process is started for a codec that was made up."""
    text, _, chunk = data.partition(b"\n")
    names = ("x/.zarray", "x/0.0") if b'"chunks"' in text else ("x/zarr.json", "x/c/0/0")
    with mock.patch("service.storage.formats.zarr.chunks._fault_of", return_value=("Its codec is rare.", 0)):
        await _from_files(dict(zip(names, (text, chunk), strict=True)))


async def _nd4j(data):
    stream = await TensorStream.open(ChunkReader(_in_chunks(data)), FileBody(), len(data))
    stream.check_declared_length()
    await _file(data)


def _with_tail(header, tail=b""):
    return json.dumps(header).encode() + b"\n" + tail


_LISTED = {"dtype": "float32", "shape": [2, 2], "data": [[1, "NaN"], [0, -2.5]]}
_NESTED = {"and": [{"mode": 0, "value": 1, "eps": 2}, {"not": "is_nan"}, {"or": ["less_than:3", "is_finite"]}]}
_BODIES = [
    *map(example_request, OPS),
    {
        "op": "idxmax",
        "dimensions": "time",
        "inputs": [
            {
                "dtype": "int8",
                "data": [[1, 6], [5, 4]],
                "dimensionNames": ["time", "station"],
                "coordinates": {"time": ["2020-02-30", "2020-03-01T06:00+01:00"], "station": ["Oslo", "Bern"]},
                "units": "K",
                "calendar": "360_day",
            }
        ],
    },
    {"op": "multiply", "inputs": [_LISTED, 0.5]},
    {"op": "max", "inputs": [_LISTED], "condition": _NESTED, "dimensions": {"dtype": "int32", "data": [0]}},
    {"op": "sum", "inputs": [{"ref": "x", "slice": ":"}], "outputGradient": {"dtype": "float64", "data": 2}},
    {
        "inputs": {"x": _LISTED},
        "steps": [
            {"name": "a", "op": "countNonZero", "inputs": ["x"], "dimensions": [1], "keepDims": True},
            {"name": "b", "op": "imin", "inputs": ["a"]},
            {"name": "c", "op": "clip", "inputs": ["x", -1, "Infinity"]},
            {"name": "d", "expression": "grad(c * b, x)"},
        ],
        "outputs": ["b", "x", "d"],
    },
]
_RAW_BODIES = [
    *(
        body | {"inputs": [x | calls.tensor(calls.array(x), "F") for x in body["inputs"]]}
        for body in map(example_request, OPS)
    ),
    {"op": "imax", "inputs": [calls.tensor(np.ones(1024, "f4")) | {"byteOrder": "big"}]},
    {"op": "min", "inputs": [{b"nd": True, b"type": ">i2", b"kind": b"", b"shape": [2], b"data": b"abcd"}]},
]
_EXPRESSIONS = [
    "max(abs(a - b), dimensions=[1], keepDims=True) ** k // 3 % 2",
    "where((a > 0.5) & ~(b == -inf) | False, a[..., ::-1], -nan)[0, None, 1:]",
    "sum(a, condition={'and': ['is_finite', {'mode': 3, 'value': 1e-3}]}) / (a @ transpose(b))",
    "grad(softmax(gather(a, i), dimensions=-1) * concat(a[:1], a[1:]), a)",
    "trace(reshape(cast(stack(b, b * 0x10), datatype='bf16'), newShape=(-1, 2, 2)))",
    "s = a[0] @ b.T; n = size(s, 0); arg_top_k(s[-n:, ::k], k=k, axis=-1) * pi",
    "s = all_distances(b, b, metric=metric)\ns = s *\n [half, -k, far]\nsum(s, dim=0, keepdims=True, skipna=True)",
    "sum(label(a, names=[metric, None, 'x;y']), condition={'mode': 'less_than', 'value': far}, dim=metric);",
]
_QUERY = {"dtype": "<f4", "shape": "2,3,4", "order": "F"}
_INPUT = {"name": "x", "datatype": "FP32", "shape": [2, 3, 4]}


TARGETS = {
    "msgpack": Target(partial(_document, Format.MSGPACK), list(map(msgpack.packb, _BODIES + _RAW_BODIES))),
    "json": Target(partial(_document, Format.JSON), [json.dumps(body).encode() for body in _BODIES]),
    "npy": Target(_npy, [npy(CUBE), npy(CUBE.T.astype(">i2"), (2, 0)), npy(CUBE > 3, (3, 0))]),
    "query": Target(
        _query,
        [
            f"max?{urlencode(_QUERY)}&dimensions=0&dimensions=-1&keepDims=true&condition=less_than:9".encode(),
            f"matrix_diag_part?{urlencode(_QUERY)}&byteOrder=little".encode(),
            b"cast?dtype=BF16&shape=(48,)&datatype=7",
        ],
    ),
    "condition": Target(_condition, [b"epsilon_equals:2:1e-3", b"3:-inf", b"is_nan", json.dumps(_NESTED).encode()]),
    "expression": Target(_expression, [text.encode() for text in _EXPRESSIONS]),
    "inference": Target(
        _inference,
        [
            _with_tail({"id": "1", "inputs": [_INPUT | {"data": CUBE.tolist()}], "parameters": {"dimensions": "0,2"}}),
            _with_tail(
                {
                    "inputs": [_INPUT | {"parameters": {"binary_data_size": CUBE.nbytes}}],
                    "outputs": [{"name": "output", "parameters": {"binary_data": True}}],
                    "parameters": {"condition": "less_than:5", "timeout": 5, "binary_data_output": False},
                },
                CUBE.tobytes(),
            ),
        ],
    ),
    "gzip": Target(partial(_inflate, "gzip", gzip.decompress), [gzip.compress(CUBE.tobytes(), mtime=0) * 2]),
    "deflate": Target(partial(_inflate, "deflate", zlib.decompress), [zlib.compress(CUBE.tobytes())]),
    "slice": Target(_slice, [b"0:10,:,3", b"...,None,::-2", b"[-1, 1:, 3:0:-1]"]),
    "netcdf3": Target(_file, [samples.small_netcdf(f"NETCDF3_{kind}") for kind in samples.NETCDF3_KINDS]),
    "npz": Target(_file, [samples.small_npz(np.savez), samples.small_npz(np.savez_compressed)]),
    "gguf": Target(_file, [samples.small_gguf()]),
    "nd4j": Target(_nd4j, [samples.nd4j_bytes(CUBE), samples.nd4j_bytes(CUBE.T.astype("i2"))]),
    "zarr": Target(_zarr, list(samples.small_zarr_stores())),
    "safetensors": Target(
        _safetensors,
        [safetensors.write_header("w", Spec(CUBE.dtype, CUBE.shape), {"a": "b"})[8:] + b"\n" + CUBE.tobytes()],
    ),
    **typed_targets.TARGETS,
}


def is_accepted(runner: asyncio.Runner, name, data):
    try:
        runner.run(TARGETS[name].run(data))
    except Refusal as refusal:
        reply = problem(refusal)
    else:
        return True
    assert reply.status_code != 500
    assert reply.size < 10_000  # a message quotes only a little of its input
    return False
