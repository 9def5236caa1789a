"""Requests generated from the committed OpenAPI document, and their replies checked against it."""

import json
from pathlib import Path

import msgpack
import numpy as np
import pytest
import schemathesis
from hypothesis import Phase, given, reject, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode
from schemathesis.core.errors import UnsupportedSchema
from schemathesis.specs.openapi import checks

from harness.calls import MSGPACK, npy
from harness.servers import running_server
from service.calls.all_ops import OPS
from service.core.dtypes import SPELLINGS
from tests.wire.answering import CUBE

NPY, BINARY = "application/x-npy", "application/octet-stream"
DOCUMENT = json.loads((Path(__file__).parents[2] / "openapi/openapi.json").read_text())
ROUTES = [(method.upper(), path) for path, operations in DOCUMENT["paths"].items() for method in operations]
FUNCTIONS = """
[scaled]
inputs = { x = "float32[-1]" }
parameters = { by = 2 }
outputs = ["y"]
steps = { y = "x * by" }
"""
CHECKS = [
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_headers_conformance,
    checks.response_schema_conformance,
]


def _as_bytes(value):
    """Schemathesis wraps what it generates for `format: binary`. An integer may be past msgpack's range."""
    return float(value) if isinstance(value, int) else value.data


@schemathesis.serializer(MSGPACK)
def pack(_context, value):
    return msgpack.packb(value, default=_as_bytes, unicode_errors="surrogatepass")


@schemathesis.deserializer(MSGPACK)
def unpack(_context, response):
    def as_text(fields):  # JSON Schema knows no bytes
        return {name: value.hex() if isinstance(value, bytes) else value for name, value in fields.items()}

    return msgpack.unpackb(response.content, object_hook=as_text)


schemathesis.serializer.alias(NPY, BINARY)


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    data = tmp_path_factory.mktemp("data")
    np.save(data / "cube.npy", CUBE)
    (functions := tmp_path_factory.mktemp("functions") / "functions.toml").write_text(FUNCTIONS)
    flags = "--store", tmp_path_factory.mktemp("store"), "--data", data, "--functions", functions
    with running_server(*flags) as server:
        yield server, schemathesis.openapi.from_dict(DOCUMENT)
        assert '"level": "error"' not in server.log, server.log


def make_consistent(case, draw):
    """Fill in what a schema cannot say: that names exist, that data fits its shape, and what each op takes."""
    op = draw(st.sampled_from([op for op in OPS if op.input_counts[0] == 1]))
    x = CUBE[: draw(st.integers(0, 2))].astype(draw(st.sampled_from(op.input_dtypes)))
    raw = case.media_type == MSGPACK
    tensor = {"dtype": x.dtype.name, "shape": x.shape, "data": x.tobytes() if raw else x.tolist()}
    call = {"op": op.name, **op.example.arguments}
    known = {"op": "sum", "model": "sum", "name": "cube", "path": "cube.npy", "function": "scaled"}
    case.path_parameters = {name: known[name] for name in case.path_parameters or {}}
    case.query, case.headers = {}, {"Accept": draw(st.sampled_from(["*/*", "application/json", MSGPACK]))}
    match case.method, case.path:
        case "POST", "/v1/execute" | "/v1/gradient":
            generated = {name: value for name, value in case.body.items() if name in op.arguments.fields.names}
            case.body = generated | call | {"inputs": [tensor]}
        case "POST", "/v1/graph" | "/v1/explain":
            case.body = {"inputs": {"x": tensor}, "steps": [call | {"name": "y", "inputs": ["x"]}]}
        case "POST", "/v1/functions/{function}":
            case.body = {"inputs": {"x": {"dtype": "float32", "data": [1, 2]}, "by": draw(st.integers(0, 9))}}
        case "POST", "/v1/stats":
            case.body = {"file": "cube.npy"}
        case "POST", "/v1/diff":
            case.body = {"a": {"file": draw(st.sampled_from(["cube.npy", ""]))}, "b": {"ref": "cube"}}
        case "POST", "/v2/models/{model}/infer":
            described = {"datatype": SPELLINGS[x.dtype].triton_name, "shape": x.shape, "data": x.tolist()}
            case.body = {"inputs": [described], "parameters": {"binary_data_output": draw(st.booleans())}}
        case _ if case.media_type in (NPY, BINARY):
            case.body = npy(CUBE)
        case "PUT", _:
            case.body = tensor


def drawn(data, strategy):
    """Schemathesis finds only in mid-draw that it cannot make some kinds of invalid value. Then another is drawn."""
    try:
        return data.draw(strategy)
    except UnsupportedSchema:
        reject()


@pytest.mark.slow
@pytest.mark.parametrize(("method", "path"), ROUTES)
def test_replies_conform(api, method, path):
    server, schema = api
    operation, succeeded = schema[path][method], set()
    described = DOCUMENT["paths"][path][method.lower()]
    media_types = list(described.get("requestBody", {}).get("content", [None]))
    assert server.client.put("/v1/tensors/cube", content=npy(CUBE)).is_success

    def run(mode, examples, consistent=False, media_type=None):
        strategy = operation.as_strategy(mode)

        @settings(max_examples=examples, phases=[Phase.generate])
        @given(st.data())
        def check(data):
            case = drawn(data, strategy)
            if consistent:
                case.media_type = media_type
                make_consistent(case, data.draw)
            response = case.call_and_validate(server.url, checks=CHECKS, proxies={"all": ""})
            assert response.status_code < 500 or (response.status_code == 504 and "Request-Timeout" in case.headers)
            if response.status_code < 300:
                succeeded.add(case.media_type)

        check()

    examples = 30 if "requestBody" in described else 8
    for media_type in media_types:
        run(GenerationMode.POSITIVE, examples // 2, consistent=True, media_type=media_type)
    run(GenerationMode.POSITIVE, examples)
    if "requestBody" in described or path in ("/v1/tensors", "/v1/files"):  # elsewhere any text is valid
        run(GenerationMode.NEGATIVE, examples // 2)
    assert succeeded == set(media_types)
