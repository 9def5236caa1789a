import json

import msgpack
import numpy as np
import pytest

from harness.calls import MSGPACK, execute, outputs, post, refusal, tensor
from harness.servers import running_server

JSON = "application/json"
MAX_BODY, MAX_VALUES, MAX_OUTPUT = 4096, 100, 1024


@pytest.fixture(scope="module")
def strict():
    flags = ("--max-body", "4KiB", "--max-values", MAX_VALUES, "--max-output", MAX_OUTPUT, "--max-stream", "8KiB")
    with running_server(*flags) as server:
        yield server.client


def assert_past_limit(reply, code, *words):
    detail = refusal(reply, 413, code)["detail"]
    assert all(str(word) in detail for word in words), detail


@pytest.mark.parametrize("framing", [bytes, lambda body: iter([body[:99], body[99:]])], ids=["sized", "chunked"])
def test_max_body_to_the_byte(strict, framing):
    def send(size):
        text = json.dumps({"op": "countNonZero", "inputs": [{"dtype": "int8", "data": 1}]}).ljust(size)
        return strict.post("/v1/execute", content=framing(text.encode()), headers={"content-type": JSON})

    assert outputs(send(MAX_BODY)) == [1]
    assert_past_limit(send(MAX_BODY + 1), "body_too_large", "--max-body", MAX_BODY, MAX_BODY + 1)


def test_a_streamed_reduction_has_max_stream_and_any_other_op_max_body(strict):
    def send(op, size):
        return strict.post(f"/v1/ops/{op}?dtype=uint8&shape=1,{size}", content=b"\1" * size)

    assert outputs(send("countNonZero", 8192)) == [8192]
    assert_past_limit(send("countNonZero", 8193), "stream_too_large", "--max-stream", 8192, 8193)
    assert_past_limit(send("diagonal", MAX_BODY + 1), "body_too_large", "--max-body")


@pytest.mark.parametrize(("content_type", "encode"), [(JSON, json.dumps), (MSGPACK, msgpack.packb)])
def test_max_values_counts_alike_in_both_formats(strict, content_type, encode):
    def send(size):
        x = {"dtype": "int8", "data": [1] * size}
        body = {"op": "countNonZero", "inputs": [x], "dimensions": [], "condition": '{"mode": 3, "value": 0}'}
        return strict.post("/v1/execute", content=encode(body), headers={"content-type": content_type})

    fitting = MAX_VALUES - 8  # the body, its four fields, the tensor and its two fields
    assert outputs(send(fitting)) == [fitting]
    assert_past_limit(send(fitting + 1), "too_many_values", "--max-values", MAX_VALUES, MAX_VALUES + 1, "msgpack")


def test_max_values_bounds_a_json_reply_but_not_raw_bytes(strict):
    def send(size, accept):
        body = {"op": "cast", "inputs": [tensor(np.ones(size, np.int8))], "datatype": "uint8"}
        return post(strict, body, headers={"accept": accept})

    assert outputs(send(MAX_VALUES, JSON))[0].size == MAX_VALUES
    assert outputs(send(MAX_VALUES + 1, MSGPACK))[0].size == MAX_VALUES + 1
    assert_past_limit(send(MAX_VALUES + 1, JSON), "too_many_values", "--max-values", MSGPACK)


@pytest.mark.parametrize("call", [{"op": "cast", "datatype": "int64"}, {"op": "where"}], ids=["planned", "counted"])
def test_max_output_to_the_element(strict, call):
    def send(size):
        return post(strict, call | {"inputs": [tensor(np.ones(size, bool))]})

    assert outputs(send(MAX_OUTPUT // 8))[0].nbytes == MAX_OUTPUT
    assert_past_limit(send(MAX_OUTPUT // 8 + 1), "output_too_large", "--max-output", MAX_OUTPUT, MAX_OUTPUT + 8)


def test_max_output_covers_all_of_a_replys_tensors(strict):
    x = tensor(np.ones(MAX_OUTPUT // 8))
    assert_past_limit(post(strict, {"op": "dot", "inputs": [x, x]}, "/v1/gradient"), "output_too_large", 2 * MAX_OUTPUT)


@pytest.mark.parametrize("content_type", [JSON, MSGPACK])
def test_20_mb_of_empty_maps(client, content_type):
    count = 20 * 10**6
    content = (
        b"[" + b"{}," * (count // 3) + b"{}]" if content_type == JSON else b"\xdd" + count.to_bytes(4) + b"\x80" * count
    )
    reply = client.post("/v1/execute", content=content, headers={"content-type": content_type})
    assert_past_limit(reply, "too_many_values", "--max-values is 1000000")


def test_a_tensor_of_no_bytes_with_a_result_of_terabytes(client):
    body = {"op": "countNonZero", "inputs": [{"dtype": "float32", "shape": [0, 2**40], "data": b""}], "dimensions": [0]}
    assert_past_limit(post(client, body), "output_too_large", "8TiB", "256MiB")


def test_text_cannot_smuggle_values_past_the_limit(client):
    x = {"datatype": "INT8", "shape": [1], "data": [1]}
    reply = client.post("/v2/models/sum/infer", json={"inputs": [x], "parameters": {"dimensions": "0," * 10**6 + "0"}})
    assert (reply.status_code, "at most 1024 items" in reply.json()["error"]) == (422, True)
    body = {"op": "match_condition", "condition": {"not": json.dumps({"and": [{}] * 10**6})}}
    assert "characters" in refusal(post(client, body), 422, "invalid_condition")["detail"]


def test_the_fixed_limits_are_reachable(client):
    x = np.ones([1] * 32, np.float32)
    assert execute(client, "countNonZero", x, dimensions=[31]).shape == (1,) * 31
    assert execute(client, "match_condition", x, condition={"and": ["is_finite"] * 63}) == 1

    steps = [{"name": f"s{index}", "op": "countNonZero", "inputs": ["x"]} for index in range(257)]
    assert len(outputs(post(client, {"inputs": {"x": tensor(x)}, "steps": steps[1:]}, "/v1/graph"))) == 256
    too_long = post(client, {"inputs": {"x": tensor(x)}, "steps": steps}, "/v1/graph")
    assert "256" in refusal(too_long, 422, "invalid_field")["detail"]
