import base64
import io
import json
import re

import msgpack
import numpy as np
import pytest

from harness.calls import MSGPACK, array, execute, outputs, post, refusal, tensor
from service.calls.all_ops import OPS
from service.core.dtypes import DTYPES, SPELLINGS, finite_range, is_float

JSON, NPY = "application/json", "application/x-npy"
X = {"dtype": "float32", "shape": [2, 3], "data": [0, 1, 2, 3, 0, 5]}
COUNT = {"op": "countNonZero", "inputs": [X], "dimensions": [1]}
GRID = np.arange(6, dtype=np.int16).reshape(2, 3)


def echo_body(given):
    """A graph may name an input as an output, which shows how it was read."""
    return {"inputs": {"x": given}, "steps": [{"name": "n", "op": "countNonZero", "inputs": ["x"]}], "outputs": ["x"]}


def echo(client, given):
    return outputs(post(client, echo_body(given), "/v1/graph"))["x"]


def assert_same(got, expected):
    np.testing.assert_array_equal(got, expected, strict=True)


def test_a_json_reply_has_exactly_the_documented_fields(client):
    condition = {"mode": "greater_than", "value": 1.5}
    reply = client.post("/v1/execute", json=COUNT | {"op": "match_condition", "condition": condition})
    assert reply.text == '{"outputs":[{"dtype":"int64","shape":[2],"data":[1,2]}]}'
    assert re.fullmatch(r"queue;dur=[\d.]+, compute;dur=[\d.]+", reply.headers["server-timing"])
    assert reply.headers["x-request-id"]


@pytest.mark.parametrize("op", OPS, ids=lambda op: op.name)
def test_the_catalogues_example_gives_its_declared_result(client, op):
    example = client.get(f"/v1/ops/{op.name}").json()["example"]
    (from_json,) = outputs(client.post("/v1/execute", json=example))
    raw = example | {"inputs": [x | tensor(array(x)) for x in example["inputs"]]}
    for body in (example, raw):
        assert_same(outputs(post(client, body))[0], from_json)
    np.testing.assert_allclose(from_json.astype(float), np.array(op.example.gives, float), rtol=1e-4, strict=True)

    if not op.has_gradient:
        assert "no gradient" in refusal(client.post("/v1/gradient", json=example), 422, "invalid_graph")["detail"]
        return
    gradients = outputs(client.post("/v1/gradient", json=example)) if example["inputs"] else []
    assert [(g.dtype, g.shape) for g in gradients] == [(x.dtype, x.shape) for x in op.example.inputs]


def telling_values(dtype):
    """Every value of a narrow dtype. Of a wide one, the edges and random bit patterns."""
    if dtype.kind == "b":
        return np.array([True, False])
    if dtype.itemsize <= 2:
        return np.arange(256**dtype.itemsize).astype(f"u{dtype.itemsize}").view(dtype)
    edges = [*finite_range(dtype), 0, 1]
    edges += [-0.0, np.inf, -np.inf, np.nan, np.finfo(dtype).smallest_subnormal] if is_float(dtype) else []
    return np.concatenate([np.array(edges, dtype), np.frombuffer(np.random.default_rng(0).bytes(40_000), dtype)])


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_values_pass_through_strict_json_and_back_bit_for_bit(client, dtype):
    sent = telling_values(dtype)
    reply = post(client, echo_body(tensor(sent)), "/v1/graph", {"accept": JSON})
    listed = json.loads(reply.content, parse_constant=pytest.fail)["outputs"]["x"]
    kinds = {bool} if dtype.kind == "b" else {float, str} if is_float(dtype) else {int}
    assert set(map(type, listed["data"])) == kinds
    back = outputs(client.post("/v1/graph", json=echo_body(listed), headers={"accept": MSGPACK}))["x"]
    is_nan = np.array([value == "NaN" for value in listed["data"]])
    with np.errstate(invalid="ignore"):
        assert_same(is_nan, sent != sent)
        assert_same(is_nan, back != back)
    assert back[~is_nan].tobytes() == sent[~is_nan].tobytes()


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"data": [[0, 1, 2], [3, 4, 5]]}, GRID),
        ({"data": [[0, 1, 2], [3, 4, 5]], "order": "F"}, GRID),
        ({"shape": [2.0, 3], "data": [0, 1, 2, 3, 4, 5.0]}, GRID),
        ({"shape": [2, 3], "data": [0, 3, 1, 4, 2, 5], "order": "f"}, GRID),
        ({"shape": [2, 3], "data": GRID.tobytes("F"), "order": "F"}, GRID),
        ({"shape": [2, 3], "data": GRID.byteswap().tobytes(), "byte_order": "BIG"}, GRID),
        ({"shape": [2, 3], "data": GRID.byteswap().tobytes("F"), "dtype": ">i2", "order": "F"}, GRID),
        ({"shape": [2, 3], "data": [0, 1, 2, 3, 4, 5], "dtype": ">i2"}, GRID),
        ({b"Shape": [2, 3], b"Data": GRID.tobytes(), "Order": "", "ByteOrder": None, "Ref": ""}, GRID),
        ({"data": 7}, np.int16(7)),
        ({"data": b"\7\0", "shape": None}, np.int16(7)),
        ({"data": [7], "shape": []}, np.int16(7)),
        ({"data": None, "shape": [0, 3]}, GRID[:0]),
        ({"data": [[], []]}, GRID[:, :0]),
        ({"dtype": "bool", "shape": [3], "data": b"\0\2\xff"}, np.array([False, True, True])),
        ({"dtype": "float32", "data": [0.1, 2**24 + 1, "-Infinity"]}, np.float32([0.1, 2**24, -np.inf])),
        ({"dtype": "uint64", "data": [2**64 - 1]}, np.uint64([2**64 - 1])),
    ],
)
def test_tensor_forms(client, given, expected):
    got = echo(client, {"dtype": "int16"} | given)
    assert_same(got, expected)
    assert got.tobytes() == expected.tobytes()


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_spelling_of_a_dtype(client, dtype):
    row = SPELLINGS[dtype]
    code = [] if row.name == "bfloat16" else [dtype.str]
    for name in (f" {row.name.upper()} ", row.nd4j_name, row.nd4j_code, row.triton_name, *code):
        assert_same(echo(client, {"dtype": name, "data": [1]}), np.ones(1, dtype))


@pytest.mark.parametrize("encode", [base64.b64encode, base64.encodebytes])
def test_json_takes_base64_with_or_without_line_breaks(client, encode):
    sent = np.arange(100.0)
    body = echo_body(tensor(sent) | {"data": encode(sent.tobytes()).decode()})
    assert_same(outputs(client.post("/v1/graph", json=body))["x"], sent)


def test_bare_non_finite_tokens_are_read(client):
    x = {"dtype": "float64", "data": [np.nan, np.inf, -np.inf, 1]}
    text = json.dumps({"op": "match_condition", "inputs": [x], "condition": {"mode": "less_than", "value": np.inf}})
    assert outputs(client.post("/v1/execute", content=text, headers={"content-type": JSON})) == [2]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_json_in_any_unicode_encoding(client, encoding):
    content = json.dumps(COUNT, indent=1).replace("\n", "\r\n").encode(encoding)
    reply = client.post("/v1/execute", content=content, headers={"content-type": "Application/JSON; charset=x"})
    assert outputs(reply)[0].tolist() == [2, 2]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({}, 4),
        ({"dimensions": []}, 4),
        ({"dimensions": None, "condition": " "}, 4),
        ({"dimensions": [2147483647]}, 4),
        ({"dimensions": [1, 0, -1]}, 4),
        ({"dimensions": 0}, [1, 1, 2]),
        ({"dimensions": [-1.0]}, [2, 2]),
        ({"dimensions": tensor(np.int8([1]))}, [2, 2]),
        ({"dimensions": {"dtype": ">i4", "data": b"\0\0\0\1"}}, [2, 2]),
        ({" Dimensions ": 1, "keep_dims": True}, [[2], [2]]),
        ({b"KeepDims": True}, [[4]]),
        ({"offset": 0, "biasCorrected": False, "datatype": "", "minLower": []}, 4),
        ({"condition": "GreaterThan:2"}, 2),
        ({"condition": {"Mode": "less_than", "compare": "Infinity"}}, 4),
        ({"condition": '{"not": {"mode": "equals", "value": 1}}'}, 3),
        ({"condition": {"or": ["less_than:2", {"and": ["greater_than:2", "less_than:4"]}]}}, 2),
    ],
)
def test_argument_forms(client, arguments, expected):
    assert outputs(post(client, {"op": " count_non_zero", "inputs": [X]} | arguments))[0].tolist() == expected


def test_a_scalar_accepts_axis_0(client):
    assert_same(execute(client, "countNonZero", np.float32(2), dimensions=[0]), np.int64(1))


@pytest.mark.parametrize(
    ("content_type", "accept", "expected"),
    [
        (JSON, "*/*", JSON),
        (JSON, "text/html", JSON),
        (JSON, "application/x-msgpack", MSGPACK),
        (JSON, f"{MSGPACK}, */*", MSGPACK),
        (JSON, f"{MSGPACK};q=0", JSON),
        (JSON, f"{MSGPACK};q=0.5, */*", JSON),
        (JSON, f"{JSON};q=0.5, {NPY}; q=0.9", NPY),
        (MSGPACK, "", MSGPACK),
        ("application/msgpack", f"{JSON}, {MSGPACK}", MSGPACK),
        ("application/x-msgpack", "Application/JSON", JSON),
    ],
)
def test_accept_chooses_the_replys_format(client, content_type, accept, expected):
    content = json.dumps(COUNT) if content_type == JSON else msgpack.packb(COUNT)
    reply = client.post("/v1/execute", content=content, headers={"content-type": content_type, "accept": accept})
    assert reply.headers["content-type"] == expected
    assert (np.load(io.BytesIO(reply.content)) if expected == NPY else outputs(reply)[0]).tolist() == [2, 2]


@pytest.mark.parametrize("sent", [np.float16(2), GRID, GRID[:0], np.arange(2.0**17).reshape(2, -1), GRID > 2])
@pytest.mark.parametrize("order", ["C", "F"])
def test_npy_and_msgpack_replies_hold_the_same_array(client, sent, order):
    reply = post(client, echo_body(tensor(sent, order)), "/v1/graph", {"accept": NPY})
    assert_same(np.load(io.BytesIO(reply.content)), sent)
    assert_same(echo(client, tensor(sent, order)), sent)


def test_npy_cannot_hold_bfloat16_or_two_outputs(client):
    halved = {"op": "cast", "inputs": [X], "datatype": "bfloat16"}
    assert "bfloat16" in refusal(post(client, halved, headers={"accept": NPY}), 406, "not_acceptable")["detail"]
    both = post(client, {"op": "dot", "inputs": [X, X]}, "/v1/gradient", {"accept": NPY})
    assert "there are 2" in refusal(both, 406, "not_acceptable")["detail"]


def test_a_gradient_is_scaled_by_output_gradient_whose_layout_the_reply_takes(client):
    body = {"op": "sum", "inputs": [X], "dimensions": [1]}
    assert_same(outputs(post(client, body, "/v1/gradient"))[0], np.ones((2, 3), np.float32))
    scale = {b"nd": True, b"type": "<f8", b"shape": [2], b"data": np.float64([2, 3]).tobytes()}
    (gradient,) = msgpack.unpackb(post(client, body | {"output_gradient": scale}, "/v1/gradient").content)["outputs"]
    assert np.frombuffer(gradient[b"data"], gradient[b"type"]).tolist() == [2, 2, 2, 3, 3, 3]
