"""The Open Inference Protocol, as the stock tritonclient speaks it."""

import asyncio
import gzip
import inspect
import json
import zlib
from contextlib import contextmanager

import numpy as np
import pytest
import tritonclient.http as triton
import tritonclient.http.aio as triton_aio
from numpy.testing import assert_array_equal
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from harness.calls import execute
from harness.servers import running_server
from service.calls.all_ops import OPS
from service.core.dtypes import BFLOAT16, DTYPES

X = np.array([[0, 1, 2], [3, 0, 5]], np.float32)

# aiohttp's advice to tritonclient, which hands it a body as bytes.
pytestmark = pytest.mark.filterwarnings("ignore:Sending a large body directly:ResourceWarning")


def key():
    return {"Authorization": "Bearer sesame"}  # a new dict each time: tritonclient adds its own headers to it


@contextmanager
def connected(flavour, server):
    """Yields a function that calls a method of the client by name, and waits for it."""
    with asyncio.Runner() as runner:

        async def create():
            return triton_aio.InferenceServerClient(f"127.0.0.1:{server.port}")

        def call(method, *args, **kwargs):
            result = getattr(client, method)(*args, **kwargs)
            return runner.run(result) if inspect.iscoroutine(result) else result

        client = (
            runner.run(create()) if flavour == "asyncio" else triton.InferenceServerClient(f"127.0.0.1:{server.port}")
        )
        try:
            yield call
        finally:
            call("close")


@pytest.fixture(scope="module", params=["sync", "asyncio"])
def flavour(request):
    return request.param


@pytest.fixture(scope="module")
def call(flavour, server):
    with connected(flavour, server) as call:
        yield call


@pytest.fixture(scope="module")
def guarded_server():
    with running_server("--api-key", "sesame", "--max-body", "64KiB", "--max-output", "64KiB") as server:
        yield server


def given(x, binary=True, name="x"):
    return triton.InferInput(name, list(x.shape), np_to_triton_dtype(x.dtype)).set_data_from_numpy(x, binary)


def infer(call, op, *inputs, **options):
    inputs = [given(x) if isinstance(x, np.ndarray) else x for x in inputs]
    return call("infer", op, inputs, **options).as_numpy("output")


def test_health_and_server_metadata(call):
    assert call("is_server_live")
    assert call("is_server_ready")
    assert call("is_model_ready", "imin")
    assert call("is_model_ready", "argmin", "1")
    assert not call("is_model_ready", "imin", "2")
    assert not call("is_model_ready", "resnet")
    metadata = call("get_server_metadata")
    assert (metadata["name"], metadata["extensions"]) == ("opserve", ["binary_tensor_data", "parameters"])


def test_the_index_lists_every_op(call):
    assert call("get_model_repository_index") == [
        {"name": op.name, "version": "1", "state": "READY", "reason": ""} for op in OPS
    ]


@pytest.mark.sweep
@pytest.mark.parametrize("op", OPS, ids=lambda op: op.name)
def test_each_op_answers_as_under_v1_and_as_its_metadata_says(call, client, op):
    inputs, arguments = op.example.inputs, op.example.arguments
    parameters = {name: json.dumps(x) if isinstance(x, dict | list) else x for name, x in arguments.items()}
    if op.example.coordinates and op.name != "unlabel":  # the protocol has no place for them
        with pytest.raises(InferenceServerException, match=r"\[422\] .*(no names|no coordinates)"):
            infer(call, op.name, *inputs, parameters=parameters)
        return
    y = infer(call, op.name, *inputs, parameters=parameters)
    assert_array_equal(y, execute(client, op.name, *inputs, **arguments), strict=True)
    metadata = call("get_model_metadata", op.name)
    described = [(each["datatype"], each["shape"]) for each in metadata["inputs"] + metadata["outputs"]]
    assert described == [(np_to_triton_dtype(x.dtype), [-1] * x.ndim) for x in [*inputs, y]]


@pytest.mark.parametrize("shape", [(2, 3), (), (0, 3)], ids=str)
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_dtype_goes_both_ways(call, dtype, shape):
    x = np.resize(np.array([1, 0, 100, 7, 0, 3]), shape).astype(dtype)
    for binary in [True] if dtype == BFLOAT16 else [True, False]:  # tritonclient sends no BF16 as JSON
        options = {"outputs": [triton.InferRequestedOutput("output", binary)], "parameters": {"datatype": dtype.name}}
        assert_array_equal(infer(call, "cast", given(x, binary), **options), x, strict=True)


@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize(
    "x", [np.float32([np.nan, np.inf, -np.inf, 0.1]), np.int64([2**53 + 1, -(2**63)]), np.uint64([2**64 - 1])], ids=str
)
def test_edge_values_are_exact(call, x, binary):
    options = {"outputs": [triton.InferRequestedOutput("output", binary)], "parameters": {"datatype": x.dtype.name}}
    assert_array_equal(infer(call, "cast", given(x, binary), **options), x, strict=True)


def test_inputs_go_by_position_and_may_mix_forms(call):
    inputs = given(X > 1, name="z"), given(X, binary=False, name="b"), given(np.asfortranarray(-X), name="a")
    assert_array_equal(infer(call, "where", *inputs), np.where(X > 1, X, -X), strict=True)


@pytest.mark.parametrize(
    ("parameters", "expected"),
    [
        ({"dimensions": 1}, [3, 8]),
        ({"dimensions": "0,1", "keepDims": True}, [[11]]),
        ({"dimensions": "0", "keep_dims": "true"}, [[3, 1, 7]]),
        ({"condition": "greater_than:2"}, 8),
        ({"condition": '{"not": {"mode": "greater_than", "value": 2}}'}, 3),
    ],
)
def test_arguments_are_parameters(call, parameters, expected):
    assert infer(call, "sum", X, parameters=parameters).tolist() == expected


@pytest.mark.parametrize("sequence_id", [7, "seven"])
def test_the_clients_own_parameters_are_accepted(call, sequence_id):
    options = {"sequence_id": sequence_id, "sequence_start": True, "priority": 2, "timeout": 60_000_000}
    result = call("infer", "sum", [given(X)], model_version="1", request_id="mine", **options)
    assert (result.get_response()["id"], result.as_numpy("output")) == ("mine", 11)


def test_the_timeout_is_in_microseconds(call):
    with pytest.raises(InferenceServerException, match=r"\[504\]"):
        infer(call, "entropy", np.ones(2**21), timeout=100)


def test_async_infer_of_the_sync_client(server):
    with triton.InferenceServerClient(f"127.0.0.1:{server.port}", concurrency=2) as client:
        pending = [client.async_infer("sum", [given(X * factor)]) for factor in (1, 2, 3)]
        assert [each.get_result().as_numpy("output") for each in pending] == [11, 22, 33]


@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize("reply", [None, "gzip", "deflate"])
@pytest.mark.parametrize("body", [None, "gzip", "deflate"])
def test_compression(call, body, reply, binary):
    x = np.arange(600_000 if binary else 60, dtype=np.int32) % 7
    options = {"request_compression_algorithm": body, "response_compression_algorithm": reply}
    options |= {"outputs": [triton.InferRequestedOutput("output", binary)], "parameters": {"datatype": "int32"}}
    assert_array_equal(infer(call, "cast", given(x, binary), **options), x, strict=True)


@pytest.mark.parametrize(("encoding", "inflate"), [("gzip", gzip.decompress), ("deflate", zlib.decompress)])
def test_a_reply_is_really_compressed(client, encoding, inflate):
    body, length = triton.InferenceServerClient.generate_request_body([given(X)])
    headers = {"inference-header-content-length": str(length), "accept-encoding": encoding}
    with client.stream("POST", "/v2/models/sum/infer", content=body, headers=headers) as reply:
        assert reply.headers["content-encoding"] == encoding
        inflated = inflate(b"".join(reply.iter_raw()))
    assert inflated[int(reply.headers["inference-header-content-length"]) :] == np.float32(11).tobytes()


def in_shared_memory():
    return triton.InferInput("x", [2], "FP32").set_shared_memory("region", 8)


@pytest.mark.parametrize(
    ("op", "x", "options", "status", "words"),
    [
        ("imim", X, {}, 404, "imin"),
        ("imin", X, {"model_version": "2"}, 404, "no version"),
        ("imin", X, {"parameters": {"axis": 1}}, 422, "dimensions"),
        ("imin", X, {"parameters": {"dimensions": 2}, "response_compression_algorithm": "gzip"}, 422, "range"),
        ("dot", X, {}, 422, "input"),
        ("imin", np.array([b"text"], object), {}, 422, "BYTES"),
        ("imin", in_shared_memory(), {}, 422, "Shared memory"),
        ("imin", X, {"outputs": [triton.InferRequestedOutput("output", class_count=2)]}, 422, "classification"),
        ("imin", X, {"outputs": [triton.InferRequestedOutput("y")]}, 422, "Ask for 'output'"),
    ],
)
def test_errors_can_be_printed(call, op, x, options, status, words):
    with pytest.raises(InferenceServerException, match=rf"^\[{status}\] .*{words}"):
        infer(call, op, x, **options)
    assert infer(call, "sum", X) == 11


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda body, length: (body[:-1], length), "23 bytes are left"),
        (lambda body, length: (body + b"\0", length), "1 bytes that no input"),
        (lambda body, length: (body, len(body) + 1), "Inference-Header-Content-Length"),
        (lambda body, length: (body, -1), "Inference-Header-Content-Length"),
        (lambda body, length: (body, length - 1), "JSON"),
    ],
)
def test_lengths_must_agree(client, change, words):
    body, length = change(*triton.InferenceServerClient.generate_request_body([given(X)]))
    reply = client.post("/v2/models/sum/infer", content=body, headers={"inference-header-content-length": str(length)})
    assert (reply.status_code, list(reply.json())) == (400, ["error"])
    assert words in reply.json()["error"]


def test_the_key_limits_and_metrics_are_those_of_v1(flavour, guarded_server):
    def counted():
        return guarded_server.metric("opserve_requests_total", op="imax")

    guarded_server.client.headers.update(key())
    before = counted()
    with connected(flavour, guarded_server) as call:
        assert call("is_server_ready")
        assert infer(call, "argmax", X, headers=key()) == 5
        assert counted() == before + 1
        for op, x, options, words in [
            ("sum", X, {}, r"\[401\]"),
            ("sum", np.zeros(2**20), {"headers": key()}, r"\[413\].*--max-body"),
            (
                "sum",
                np.zeros(2**20),
                {"headers": key(), "request_compression_algorithm": "gzip"},
                r"\[413\].*--max-body",
            ),
            ("diag", np.zeros(1000), {"headers": key()}, r"\[413\].*--max-output"),
        ]:
            with pytest.raises(InferenceServerException, match=words):
                infer(call, op, x, **options)


def test_labels_are_a_second_input_that_the_metadata_leaves_out(call):
    labels = given(np.array([1, 0, 1]), name="input1")
    found = infer(call, "max", given(X, name="input0"), labels, parameters={"dimensions": 1, "groups": 2})
    assert found.tolist() == [[1, 2], [0, 5]]
    assert [each["name"] for each in call("get_model_metadata", "max")["inputs"]] == ["input0"]


@pytest.mark.parametrize(
    ("names", "difference"),
    [
        (("input1", "input0"), 9),
        (("input0", "input1"), -9),
        (("b", "a"), -9),
        (("input1", "x"), 9),
        (("x", "input0"), 9),
        (("INPUT1", "INPUT0"), 9),
        (("INPUT__1", "input_0"), 9),
    ],
)
def test_the_advertised_names_decide_the_order(client, names, difference):
    inputs = [{"name": n, "datatype": "INT32", "shape": [1], "data": [x]} for n, x in zip(names, (1, 10), strict=True)]
    assert client.post("/v2/models/subtract/infer", json={"inputs": inputs}).json()["outputs"][0]["data"] == [
        difference
    ]


def test_names_that_count_from_one_are_refused(client):
    inputs = [{"name": name, "datatype": "INT32", "shape": [1], "data": [1]} for name in ("INPUT1", "INPUT2")]
    assert "input0 to input1" in client.post("/v2/models/subtract/infer", json={"inputs": inputs}).json()["error"]


def test_an_advertised_name_may_come_only_once(client):
    inputs = [{"name": "input0", "datatype": "INT32", "shape": [1], "data": [1]}] * 2
    assert "Two inputs" in client.post("/v2/models/subtract/infer", json={"inputs": inputs}).json()["error"]
