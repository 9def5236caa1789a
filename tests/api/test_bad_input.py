import ast
import json
from pathlib import Path

import msgpack
import pytest

import service
from harness.calls import MSGPACK, outputs, post, refusal
from service.api.problems import CODES

JSON = "application/json"
X = {"dtype": "float32", "shape": [2, 3], "data": [0, 1, 2, 3, 0, 5]}
COUNT = {"op": "countNonZero", "inputs": [X]}
PACKED = msgpack.packb(COUNT)
SECRET = 31337


def assert_refused_in_both_formats(client, body, code, field, words, path="/v1/execute"):
    for reply in (client.post(path, json=body), post(client, body, path)):
        problem = refusal(reply, 422, code)
        assert problem.get("field") == field
        assert [word for word in words if word not in problem["detail"]] == [], problem
        assert str(SECRET) not in reply.text


def nested_not(depth):
    return {"not": nested_not(depth - 1)} if depth else "is_nan"


@pytest.mark.parametrize(
    ("change", "code", "field", "words"),
    [
        ({"op": "countNonZer"}, "unknown_op", "op", ["'countNonZer'", "countNonZero"]),
        ({"op": 3}, "unknown_op", "op", ["3", "name"]),
        ({"op": None}, "missing_field", "op", ["/v1/ops"]),
        ({"axis": 1}, "unknown_field", "axis", ["'axis'", "dimensions"]),
        ({"keepDim": True}, "unknown_field", "keepDim", ["keepDims"]),
        ({"keepDims": True, "keep_dims": True}, "duplicate_field", "keepDims", ["two spellings"]),
        ({"offset": 1}, "unexpected_argument", "offset", ["countNonZero", "dimensions"]),
        ({"outputGradient": X}, "unknown_field", "outputGradient", ["/v1/gradient"]),
        ({"inputs": X}, "invalid_field", "inputs", ["list", "a map"]),
        ({"inputs": []}, "wrong_input_count", "inputs", ["1 or 2 inputs", "got 0"]),
        ({"inputs": [[SECRET]]}, "invalid_field", "inputs[0]", ["dtype, shape and data", "a list"]),
        ({"inputs": [X, [SECRET]]}, "invalid_field", "inputs[1]", ["a list"]),
        ({"dimensions": [2]}, "invalid_axis", "dimensions", ["Axis 2", "-2 to 1"]),
        ({"dimensions": [True]}, "invalid_field", "dimensions", ["integer", "true"]),
        ({"dimensions": "1"}, "invalid_field", "dimensions", ["integer", "'1'"]),
        ({"dimensions": [0.5]}, "invalid_field", "dimensions", ["integer", "0.5"]),
        ({"dimensions": [2.0**53]}, "invalid_field", "dimensions", ["integer"]),
        ({"dimensions": X}, "invalid_field", "dimensions", ["integers"]),
        ({"dimensions": {"ref": "x"}}, "invalid_field", "dimensions", ["inline"]),
        ({"keepDims": "yes"}, "invalid_field", "keepDims", ["true or false", "'yes'"]),
        ({"condition": "greater_then:1"}, "invalid_condition", "condition.mode", ["greater_than"]),
        ({"condition": {"mode": 2, "value": "1"}}, "invalid_field", "condition.value", ["number", "'1'"]),
        ({"condition": {"mode": 2, "value": 1, "compare": 1}}, "duplicate_field", "condition.value", []),
        ({"condition": {"or": ["is_nan", {"mode": 16}]}}, "invalid_condition", "condition.or[1].mode", ["0 to 15"]),
        ({"condition": {"mode": 2, "not": "is_nan"}}, "invalid_condition", "condition", ["Nest"]),
        ({"condition": "greater_than:"}, "invalid_condition", "condition.value", ["empty", "greater_than:0.5"]),
        ({"condition": "epsilon_equals: :1"}, "invalid_condition", "condition.value", ["empty"]),
        ({"condition": {"mode": 3, "Compare": None}}, "invalid_condition", "condition.value", ["null"]),
        (
            {"condition": {"not": {"mode": "equals", "value": ""}}},
            "invalid_condition",
            "condition.not.value",
            ["empty"],
        ),
        ({"condition": nested_not(64)}, "invalid_condition", "condition" + ".not" * 64, ["64 terms"]),
    ],
)
def test_a_bad_call(client, change, code, field, words):
    assert_refused_in_both_formats(client, COUNT | change, code, field, words)


@pytest.mark.parametrize(
    ("change", "code", "field", "words"),
    [
        ({"dtype": None}, "missing_field", ".dtype", ["float32"]),
        ({"dtype": "complex64"}, "invalid_dtype", ".dtype", ["'complex64'", "bfloat16"]),
        ({"dtype": "i8"}, "invalid_dtype", ".dtype", ["<f4"]),
        ({"dtype": "<F4"}, "invalid_dtype", ".dtype", ["<f4"]),
        ({"dtype": True}, "invalid_dtype", ".dtype", ["true"]),
        ({"dtype": "<f4", "byteOrder": "big"}, "invalid_field", ".byteOrder", ["contradicts"]),
        ({"order": "K"}, "invalid_field", ".order", ["C or F", "'K'"]),
        ({"strides": [1]}, "unknown_field", ".strides", ["The fields are dtype, shape"]),
        ({"shape": 6}, "invalid_shape", ".shape", ["list", "6"]),
        ({"shape": [-1, 3]}, "invalid_shape", ".shape", ["[-1, 3]", "negative"]),
        ({"shape": ["2", 3]}, "invalid_field", ".shape", ["integer", "'2'"]),
        ({"shape": [1] * 33}, "invalid_shape", ".shape", ["32", "33"]),
        ({"shape": [2**32, 2**32], "data": []}, "invalid_shape", ".shape", ["overflows"]),
        ({"data": None}, "missing_field", ".data", ["required"]),
        ({"data": [SECRET]}, "invalid_data", ".data", ["6 elements", "has 1"]),
        ({"data": [0] * 24}, "invalid_data", ".data", ["serde_bytes"]),
        ({"data": [[SECRET] * 2] * 3}, "invalid_data", ".data", ["[3, 2]", "[2, 3]"]),
        ({"data": [[SECRET] * 3, SECRET]}, "invalid_data", ".data", ["ragged", "list of 3"]),
        ({"data": {"0": SECRET}}, "invalid_data", ".data", ["Array.from"]),
        ({"data": [0, 1, str(SECRET), 3, 4, 5]}, "invalid_data", ".data", ["position 2", "a number"]),
        ({"dtype": "int8", "data": [0, None, 2, 3, 4, 5]}, "invalid_data", ".data", ["position 1", "NaN"]),
        ({"data": [True] * 6}, "invalid_data", ".data", ["bool", "float32"]),
        ({"data": [1e39] * 6}, "invalid_data", ".data", ["float32", "wider"]),
        ({"data": [SECRET] * 6, "dtype": "uint8"}, "invalid_data", ".data", ["0 to 255"]),
        ({"data": [SECRET + 0.5] * 6, "dtype": "int32"}, "invalid_data", ".data", ["not an integer"]),
        ({"data": "NaN", "shape": []}, "invalid_data", ".data", ["inside a list"]),
        ({"data": "Infinity", "shape": []}, "invalid_data", ".data", ["inside a list"]),
        ({"data": f"{SECRET}, 1"}, "invalid_data", ".data", []),
        ({"ref": "x"}, "invalid_field", "", ["inline", "ref"]),
        ({"slice": ":"}, "invalid_field", "", ["slice"]),
    ],
)
def test_a_bad_tensor(client, change, code, field, words):
    assert_refused_in_both_formats(client, COUNT | {"inputs": [X | change]}, code, f"inputs[0]{field}", words)


@pytest.mark.parametrize(
    ("scale", "code", "field", "words"),
    [
        ({"dtype": "float32", "data": [SECRET]}, "shape_mismatch", "shape", ["[1]", "[]"]),
        ({"dtype": "int32", "data": SECRET}, "invalid_dtype", "dtype", ["float", "int32"]),
        ({"dtype": "float32"}, "missing_field", "data", []),
    ],
)
def test_a_bad_output_gradient(client, scale, code, field, words):
    body = {"op": "sum", "inputs": [X], "outputGradient": scale}
    assert_refused_in_both_formats(client, body, code, f"outputGradient.{field}", words, "/v1/gradient")


def test_a_step_is_named_however_its_fields_are_spelled(client):
    body = {"Steps": [{"Name": "first", "Op": "nope"}]}
    assert_refused_in_both_formats(client, body, "unknown_op", "steps[0].op", ["Step 'first'"], "/v1/graph")


def test_raw_bytes_of_the_wrong_length(client):
    problem = refusal(post(client, COUNT | {"inputs": [X | {"data": b"31337"}]}), 422, "invalid_data")
    assert problem["detail"] == "float32[2, 3] takes 24 bytes, but data has 5."


@pytest.mark.parametrize(
    ("content_type", "content", "status", "code", "word"),
    [
        (MSGPACK, b"", 400, "malformed_body", "empty"),
        (MSGPACK, PACKED[:-1], 400, "malformed_body", "cut short"),
        (MSGPACK, PACKED + b"\0", 400, "malformed_body", "after its first value"),
        (MSGPACK, b"\x91\xc1", 400, "malformed_body", "offset 1"),
        (MSGPACK, b"\xdd\xff\xff\xff\xff" * 3000, 400, "malformed_body", "cut short"),
        (MSGPACK, b"\x91" * 5000 + b"\0", 400, "malformed_body", "nested"),
        (MSGPACK, b"\xa1\xff", 400, "malformed_body", "UTF-8"),
        (MSGPACK, json.dumps(COUNT), 400, "malformed_body", JSON),
        (MSGPACK, b"\x91" * 1000 + b"\0", 422, "invalid_field", "to_vec_named"),
        (MSGPACK, b"\x81\x90\0", 422, "invalid_field", "key"),
        (MSGPACK, b"\x82\xa2op\0\xc4\2op\0", 422, "duplicate_field", "op"),
        (MSGPACK, msgpack.packb({"op": msgpack.Timestamp(1)}), 422, "unsupported_extension", "timestamp"),
        (MSGPACK, b"\xd4\x72\x40", 422, "unsupported_extension", "useRecords"),
        (JSON, b"", 400, "malformed_body", "empty"),
        (JSON, json.dumps(COUNT)[:-1], 400, "malformed_body", "column"),
        (JSON, PACKED, 400, "malformed_body", "msgpack"),
        (JSON, "[" * 100_000, 400, "malformed_body", "nested"),
        (JSON, "1" * 5000, 400, "malformed_body", "digits"),
        (JSON, '{"op": 1, "op": 2}', 422, "duplicate_field", "twice"),
        (JSON, '{"eps": 1e999}', 422, "invalid_field", "Infinity"),
        (JSON, '{"\\ud800": 1}', 422, "unknown_field", "ud800"),
        (JSON, "null", 422, "invalid_field", "map"),
        ("", PACKED, 415, "unsupported_media_type", "missing"),
        ("application/x-www-form-urlencoded", "{}", 415, "unsupported_media_type", f"x-msgpack or {JSON}"),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_a_bad_body_is_refused_and_the_next_is_served(client, content_type, content, status, code, word):
    reply = client.post("/v1/execute", content=content, headers={"content-type": content_type})
    assert word in refusal(reply, status, code)["detail"]
    assert outputs(post(client, COUNT)) == [4]


def test_arguments_in_the_query_of_execute_are_not_ignored(client):
    assert refusal(post(client, COUNT, "/v1/execute?dimensions=1"), 422, "unknown_field")["field"] == "dimensions"


def test_a_wrong_route_or_method(client):
    assert refusal(client.post("/execute"), 404, "route_not_found")["title"] == "Not Found"
    assert "countNonZero" in refusal(client.get("/v1/ops/countNonZer"), 404, "op_not_found")["detail"]
    reply = client.get("/v1/execute")
    refusal(reply, 405, "method_not_allowed")
    assert reply.headers["allow"] == "POST"


@pytest.mark.parametrize(
    ("body", "start"),
    [
        ({"inputs": [{"datatype": "BYTES", "shape": []}]}, "inputs[0].datatype: "),
        ({"outputs": [{"name": "y"}]}, "outputs[0].name: "),
    ],
)
def test_inference_errors_name_that_protocols_fields(client, body, start):
    reply = client.post("/v2/models/sum/infer", json=body)
    assert reply.status_code == 422
    assert reply.json()["error"].startswith(start)


def test_the_codes_in_the_source_are_those_in_the_table():
    code_positions, used = {"Refusal": 0, "check_size": 4}, set()
    for path in Path(service.__file__).parent.rglob("*.py"):
        for call in ast.walk(ast.parse(path.read_text())):
            if isinstance(call, ast.Call) and (name := getattr(call.func, "id", None)) in code_positions:
                for code in call.args[code_positions[name] :][:1]:
                    used |= {node.value for node in ast.walk(code) if isinstance(node, ast.Constant)}
    assert used == set(CODES)
