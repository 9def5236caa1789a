"""POST /v1/ops/{op}: one tensor as the body."""

import io

import ml_dtypes
import numpy as np
import pytest

from harness.calls import MSGPACK, execute, npy, outputs, refusal
from harness.servers import running_server
from service.api.spec.catalogue import example_request
from service.calls.all_ops import POSITIONAL_OPS

RANDOM = np.random.default_rng(4)


def in_pieces(body, size):
    return (body[start : start + size] for start in range(0, len(body), size))


def stream(client, op, body, **query):
    (output,) = outputs(client.post(f"/v1/ops/{op}", params=query, content=body, headers={"accept": MSGPACK}))
    return output


@pytest.mark.parametrize("op", [op for op in POSITIONAL_OPS if len(op.example.inputs) == 1], ids=lambda op: op.name)
def test_each_op_answers_as_execute_does(client, op):
    def text(value):
        return ",".join(map(str, value)) if isinstance(value, list) else str(value).replace("'", '"')

    query = {name: text(value) for name, value in op.example.arguments.items()}
    streamed = client.post(f"/v1/ops/{op.name}", params=query, content=npy(op.example.inputs[0]))
    assert streamed.json() == {"outputs": client.post("/v1/execute", json=example_request(op)).json()["outputs"]}


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shape", [(3, 2, 600_001), (130, 101, 99)], ids=["rows past a span", "cube"])
def test_any_axes_of_a_body_of_several_spans(client, shape, order):
    x = np.asarray(RANDOM.integers(-50, 50, shape), ">f4", order)
    for axes in [(0,), (1,), (2,), (0, 2), (1, 2), (0, 1, 2)]:
        dimensions = ",".join(map(str, axes))
        flat = np.moveaxis(x, axes, range(-len(axes), 0)).reshape(*np.delete(shape, axes), -1)
        assert np.array_equal(
            stream(client, "imin", in_pieces(npy(x), 333_331), dimensions=dimensions), flat.argmin(-1)
        )
        assert np.array_equal(stream(client, "sum", npy(x), dimensions=dimensions), flat.sum(-1, np.float64))


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_chunks_may_split_the_header_and_elements(client, version):
    assert stream(client, "sum", in_pieces(npy(np.arange(20.0), version), 3)) == 190


@pytest.mark.parametrize(
    "x", [np.float32(3), np.zeros((0, 3)), np.array([True, False])], ids=["scalar", "empty", "bool"]
)
@pytest.mark.parametrize("op", ["sum", "where"])
def test_edges(client, op, x):
    assert np.array_equal(stream(client, op, npy(np.asarray(x))), execute(client, op, x))


def test_raw_bytes_are_described_by_the_query(client):
    x = np.arange(6).reshape(2, 3).astype(ml_dtypes.bfloat16)
    body = x.view(np.uint16).byteswap().tobytes("F")
    layout = {"dtype": "BF16", "shape": [2, 3], "order": "F", "byte_order": "big"}
    assert stream(client, "max", body, **layout, dimensions=1, keepDims="True").tolist() == [[2], [5]]
    assert stream(client, "diagonal", body, **layout, offset=1).tolist() == [1, 5]


def test_the_reply_is_json_unless_accept_says_otherwise(client):
    body = npy(np.eye(3))
    assert client.post("/v1/ops/trace", content=body).json()["outputs"][0]["data"] == [3]
    reply = client.post("/v1/ops/sum?dimensions=0", content=body, headers={"accept": "application/x-npy"})
    assert np.load(io.BytesIO(reply.content)).tolist() == [1, 1, 1]


def test_an_op_with_no_inputs_needs_no_body(client):
    assert stream(client, "min_max_datatype", b"", datatype="int8", minOrMax="min") == -128


@pytest.mark.parametrize("op", ["sum", "diag"])
@pytest.mark.parametrize("chunked", [False, True])
@pytest.mark.parametrize("body", [npy(np.ones(9))[:-1], npy(np.ones(9)) + b"x", npy(np.ones(0)) + b"x"])
def test_too_few_or_too_many_bytes_is_never_a_partial_answer(client, op, chunked, body):
    refusal(client.post(f"/v1/ops/{op}", content=in_pieces(body, 50) if chunked else body), 400, "wrong_length")


@pytest.mark.parametrize(
    ("path", "body", "status", "code"),
    [
        ("summ", npy(np.ones(2)), 404, "op_not_found"),
        ("sum", b"", 400, "malformed_body"),
        ("sum", bytes(64), 400, "malformed_body"),
        ("sum", npy(np.ones(2))[:40], 400, "malformed_body"),
        ("sum", npy(np.array([None])), 422, "invalid_dtype"),
        ("sum", npy(np.ones(2, complex)), 422, "invalid_dtype"),
        ("sum?axis=0", npy(np.ones(2)), 422, "unknown_field"),
        ("sum?keepDims=true&keep_dims=true", npy(np.ones(2)), 422, "duplicate_field"),
        ("sum?shape=2", bytes(8), 422, "missing_field"),
        ("dot", npy(np.ones(2)), 422, "wrong_input_count"),
    ],
)
def test_bad_requests(client, path, body, status, code):
    refusal(client.post(f"/v1/ops/{path}", content=body), status, code)


def test_a_reduction_is_bounded_by_max_stream_and_not_by_memory():
    megabyte = np.ones(2**20, np.int8).tobytes()
    with running_server("--max-body", "1MiB", "--memory", "24MiB", "--max-stream", "100MiB") as server:
        assert (
            stream(server.client, "countNonZero", iter([megabyte] * 100), dtype="int8", shape=100 * 2**20)
            == 100 * 2**20
        )
        reply = server.client.post(f"/v1/ops/sum?dtype=int8&shape={101 * 2**20}", content=iter([megabyte]))
        refusal(reply, 413, "stream_too_large")
        refusal(server.client.post("/v1/ops/where", content=npy(np.ones(2**18))), 413, "body_too_large")
        server.wait_until_idle()


def test_what_needs_one_pass_is_folded_and_what_needs_more_is_held():
    x = RANDOM.standard_normal((2000, 600), np.float32)
    with running_server("--max-body", "1MiB") as server:
        client, body = server.client, npy(x)
        assert np.array_equal(stream(client, "arg_top_k", body, k=3, dimensions=0), np.argsort(-x, 0)[:3])
        counts = np.histogram(x.astype(float), 8, (-4, 4))[0]
        assert np.array_equal(stream(client, "histogram", body, bins=8, range="-4,4"), counts)
        assert np.array_equal(stream(client, "bincount", npy(x > 0), groups=2), [(x <= 0).sum(), (x > 0).sum()])
        assert np.array_equal(stream(client, "median", body, dimensions=1, method="lower"), np.sort(x)[:, 299])
        assert np.allclose(stream(client, "cumsum", body, dimensions=0), x.cumsum(0, float), atol=1e-5)
        for op in "median", "histogram":
            refusal(client.post(f"/v1/ops/{op}", content=body), 413, "body_too_large")
        assert stream(client, "histogram", npy(x[0]), bins=1).tolist() == [600]
