"""The fast path changes nothing but speed: each test compares it with a server that has none."""

import json
import random
import re
from concurrent.futures import ThreadPoolExecutor

import msgpack
import numpy as np
import pytest

from harness.calls import MSGPACK, npy, tensor
from harness.servers import running_server, wait_until
from service.api.keys import digest_of
from tests.api.sockets import SMALL, call, connect, read_to_end

FLAGS = ("--api-key", "secret", "--cors-origin", "https://a.example", "--access-log", "--max-body", "1MiB")
KEY = "Authorization: Bearer secret"
FAST = "opserve_fast_path_requests_total"


FUNCTIONS = """
[classify]
inputs = { logits = "float32[-1, 37]" }
parameters = { k = 5, temperature = 1.0 }
outputs = ["classes", "scores"]

[classify.steps]
p = "softmax(logits / temperature, dimensions=-1)"
classes = "arg_top_k(p, k=k, dimensions=-1)"
scores = "top_k(p, k=k, dimensions=-1)"

[share]
inputs = { x = "float64[-1]", parts = "int64[]" }
steps = { spread = "std(x) / sum(x)", each = "100 // parts" }
"""
KEYS = f"""
[all]
sha256 = "{digest_of(b"all").hex()}"
functions = "*"

[one]
sha256 = "{digest_of(b"one").hex()}"
functions = ["share"]
"""


def _running(no_fast_path, folders):
    (functions := folders.mktemp("functions") / "functions.toml").write_text(FUNCTIONS)
    (keys := functions.with_name("keys.toml")).write_text(KEYS)
    flags = *FLAGS, "--functions", functions, "--keys", keys
    with running_server(*flags, env={"OPSERVE_NO_FAST_PATH": no_fast_path}) as server:
        server.client.headers["authorization"] = "Bearer secret"
        yield server
        server.wait_until_idle()
        assert '"level": "error"' not in server.log


@pytest.fixture(scope="module")
def fast(tmp_path_factory):
    yield from _running("false", tmp_path_factory)


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    yield from _running("true", tmp_path_factory)


def message(body, *lines, path="/v1/execute", media_type=MSGPACK):
    head = [f"POST {path} HTTP/1.1", "Host: localhost", f"Content-Type: {media_type}", f"Content-Length: {len(body)}"]
    return "\r\n".join([*head, *lines, "", ""]).encode() + body


def graph(inputs, expressions, *lines):
    tensors = {name: tensor(x) if isinstance(x, np.ndarray) else x for name, x in inputs.items()}
    steps = [{"name": f"y{index}", "expression": text} for index, text in enumerate(expressions)]
    return message(msgpack.packb({"inputs": tensors, "steps": steps}), *lines, path="/v1/graph")


def read_reply(stream):
    """The status line, the headers that do not tell the time, and the body."""
    status, headers = stream.readline(), {}
    while line := stream.readline().strip():
        name, value = line.split(b": ", 1)
        headers[name] = re.sub(rb"dur=[\d.]+", b"", value) if name != b"date" else b""
    return status, headers, stream.read(int(headers[b"content-length"]))


def alone(server, sent):
    with connect(server, sent) as connection, connection.makefile("rb") as stream:
        return read_reply(stream)


ID = "X-Request-Id: mine"
IN_JSON = json.dumps({"op": "max", "inputs": [{"dtype": "float32", "data": [1, "NaN"]}]}).encode()
MARKED = tensor(np.float32([1, np.nan, 3])) | {"hasMissingValues": True}
ORDINARY = {
    "an expression": graph({"x": np.eye(3)}, ["max(abs(x - 2))"], KEY, ID),
    "several outputs": graph({"x": np.eye(3), "k": 2}, ["x * k", "sum(y0)"], KEY, ID, "Accept: application/json"),
    "a gradient": message(call("square", np.eye(3)), KEY, ID, path="/v1/gradient"),
    "a mark": message(msgpack.packb({"op": "mean", "inputs": [MARKED]}), KEY, ID),
    "a mark in a graph": graph({"x": MARKED}, ["mean(x)"], KEY, ID),
    "msgpack": message(SMALL, KEY, ID),
    "JSON": message(IN_JSON, KEY, ID, media_type="application/json"),
    "a .npy reply": message(SMALL, KEY, ID, "Accept: application/x-npy"),
    "a .npy body": message(npy(np.eye(3)), KEY, ID, path="/v1/ops/imin?dimensions=0"),
    "raw bytes": message(bytes(8), KEY, ID, path="/v1/ops/sum?dtype=int16&shape=4"),
    "a long body": message(call("countNonZero", np.ones(200_000, np.float32)), KEY, ID),
    "a deadline": message(SMALL, KEY, ID, "Request-Timeout: 5"),
    "the last on its connection": message(SMALL, KEY, ID, "Connection: close"),
}
UNUSUAL = {
    "a bad expression": graph({"x": np.eye(3)}, ["max(z)"], KEY, ID),
    "a bad index in a step": graph({"x": np.ones(2), "i": np.array([2])}, ["gather(x, i)"], KEY, ID),
    "two outputs as a .npy": graph({"x": np.eye(3)}, ["x", "-x"], KEY, ID, "Accept: application/x-npy"),
    "a file": graph({"x": {"file": "x.npy"}}, ["x"], KEY, ID),
    "no key": message(SMALL, ID),
    "a wrong key": message(SMALL, ID, KEY + "x"),
    "an origin": message(SMALL, KEY, ID, "Origin: https://a.example"),
    "a bad deadline": message(SMALL, KEY, ID, "Request-Timeout: soon"),
    "a query": message(SMALL, KEY, ID, path="/v1/execute?x=1"),
    "past --max-body": message(call("countNonZero", np.ones(2**20, np.int8)), KEY, ID),
    "an unknown op": message(call("nothing", np.ones(1)), KEY, ID),
    "a bad index": message(call("gather", np.ones(2), np.array([2])), KEY, ID),
    "a short body": message(npy(np.eye(3))[:-1], KEY, ID, path="/v1/ops/sum"),
}


@pytest.mark.parametrize("name", [*ORDINARY, *UNUSUAL])
def test_a_reply_is_the_same_on_both_paths(fast, plain, name):
    sent = (ORDINARY | UNUSUAL)[name]
    expected = alone(plain, sent)
    assert [alone(fast, sent), alone(plain, sent)] == [expected] * 2  # now both have its plan
    before = fast.metric(FAST)
    assert alone(fast, sent) == expected
    assert (b" 200 " in expected[0]) == (name in ORDINARY or name == "an origin")
    assert (fast.metric(FAST) - before, plain.metric(FAST)) == (name in ORDINARY, 0)


@pytest.mark.parametrize(
    ("op", "route", "sent"),
    [
        ("amax", "/v1/execute", message(call("amax", np.ones(3)), KEY, "X-Request-Id: logged-amax")),
        ("graph", "/v1/graph", graph({"x": np.ones(3)}, ["amax(x)"], KEY, "X-Request-Id: logged-graph")),
    ],
    ids=["op", "graph"],
)
def test_metrics_and_the_access_log_are_the_same_on_both_paths(fast, plain, op, route, sent):
    def counts(server):
        names = ("received_bytes_total", "sent_bytes_total", "request_seconds_count")
        served = server.metric("opserve_requests_total", op=op, route=route, status="200")
        return np.array([served, *[server.metric(f"opserve_{name}", op=op) for name in names]])

    def records(server):
        before = counts(server)
        for _ in range(3):
            alone(server, sent)
        wait_until(lambda: server.log.count(f"logged-{op}") == 3)
        line = json.loads(next(line for line in reversed(server.log.splitlines()) if f"logged-{op}" in line))
        varying = re.compile("time|client|.*(seconds|ms)")
        return (
            {name: None if varying.fullmatch(name) else value for name, value in line.items()},
            (counts(server) - before).tolist(),
        )

    before = fast.metric(FAST)
    line, counted = records(fast)
    assert (line, counted) == records(plain)
    assert counted[0] == fast.metric(FAST) - before == 3


def _any_message(draw, serial):
    """Few kinds of call, so that equal ones meet, each time with other data. Some of that data is at fault."""
    x = np.array([draw.choice([0, 1, -2, 3.5, np.nan]) for _ in range(12)], np.float32).reshape(3, 4)
    lines = KEY, f"X-Request-Id: {serial}"
    op, dimensions = draw.choice([("countNonZero", None), ("imin", [1]), ("max", [0]), ("sum", None), ("sum", [9])])
    match draw.randrange(8):
        case 0:
            return message(call("gather", x, np.array([draw.randrange(5)])), *lines)
        case 1:
            return message(npy(x), *lines, path="/v1/ops/imax?dimensions=0")
        case 2:
            return message(call("countNonZero", np.tile(x, 4000)), *lines)
        case 3:
            return graph({"x": x}, draw.choice([["x * 2"], ["imin(x, dimensions=1)", "max(y0)"], ["where(x)"]]), *lines)
        case 4:
            marked = tensor(x) | {"hasMissingValues": draw.choice([False, True])}
            return graph({"x": marked, "i": np.array([draw.randrange(5)])}, ["sum(gather(x, i))"], *lines)
    return message(call(op, x, dimensions=dimensions), *lines)


def _any_expression(draw, serial):
    """Graphs and functions on floats whose every digit counts. Some have a value or a parameter that is at fault."""
    x = np.random.default_rng(serial).standard_normal((2, 37))
    x[0, :2] = draw.choice([*[x[0, :2]] * 6, np.nan, (np.inf, -np.inf), 1.7e308, x.max()])
    lines = KEY, f"X-Request-Id: {serial}"
    match draw.randrange(4):
        case 0:
            return graph({"x": x, "y": x[1]}, ["log_softmax(x, dimensions=1) * y", "var(y0)", "dot(x, y)"], *lines)
        case 1:
            name, inputs = "share", {"x": tensor(x[0]), "parts": tensor(draw.randrange(4))}
        case _:
            logits = tensor(np.clip(x, -np.inf, 1e38).astype(np.float32))
            name, inputs = (
                "classify",
                {"logits": logits, **draw.choice([{}, {}, {"k": 2}, {"k": 99}, {"temperature": 0.7}])},
            )
    return message(msgpack.packb({"inputs": inputs}), *lines, path=f"/v1/functions/{name}")


def _any_inference(draw, serial):
    """Under /v2, with ids that are as long as each other, and keys that may not all call the model."""
    x = np.random.default_rng(serial).standard_normal((2, 37))
    model, inputs, parameters = draw.choice(
        [
            ("share", {"x": ("FP64", x[0]), "parts": ("INT64", np.array(draw.randrange(4)))}, {}),
            ("classify", {"logits": ("FP32", x.astype(np.float32))}, draw.choice([{}, {}, {"k": 2}, {"k": 99}])),
        ]
    )
    document = draw.choice([{}, {"id": f"{serial:03}"}]) | {
        "inputs": [
            {"name": name, "datatype": datatype, "shape": x.shape, "parameters": {"binary_data_size": x.nbytes}}
            for name, (datatype, x) in inputs.items()
        ],
        "parameters": parameters | {"binary_data_output": draw.choice([True, True, False])},
    }
    text = json.dumps(document).encode()
    key = draw.choice(["secret", "all", "all", "one", "one", "wrong"])
    lines = f"Authorization: Bearer {key}", f"X-Request-Id: {serial}", f"Inference-Header-Content-Length: {len(text)}"
    body = b"".join([text, *(x.tobytes() for _, x in inputs.values())])
    return message(body, *lines, path=f"/v2/models/{model}/infer", media_type="application/octet-stream")


@pytest.mark.parametrize(
    ("any_message", "statuses"),
    [(_any_message, {200, 422}), (_any_expression, {200, 422}), (_any_inference, {200, 401, 404, 422})],
    ids=["ops", "expressions", "models and keys"],
)
def test_mixed_concurrent_calls_get_the_answers_that_they_get_alone(fast, plain, any_message, statuses):
    draw = random.Random(0)
    messages = [any_message(draw, serial) for serial in range(150)]
    expected = {each: alone(plain, each) for each in messages}

    def converse(seed):
        """On several connections at once, so that requests arrive in one turn."""
        draw = random.Random(seed)
        for _ in range(8):
            connections = [connect(fast) for _ in range(8)]
            streams = [each.makefile("rb") for each in connections]
            for _ in range(3):
                pipelines = [draw.choices(messages, k=draw.choice([1, 1, 1, 3])) for _ in connections]
                for connection, pipeline in zip(connections, pipelines, strict=True):
                    sent = b"".join(pipeline)
                    cut = draw.choice([0, draw.randrange(len(sent))])
                    connection.sendall(sent[:cut])
                    connection.sendall(sent[cut:])
                for stream, pipeline in zip(streams, pipelines, strict=True):
                    assert [read_reply(stream) for _ in pipeline] == [expected[each] for each in pipeline]
            for connection, stream in zip(connections, streams, strict=True):
                last = draw.choice(messages)
                connection.sendall(last[: draw.choice([len(last), draw.randrange(len(last))])])
                stream.close()
                connection.close()

    before = fast.metric(FAST)
    with ThreadPoolExecutor(3) as clients:
        list(clients.map(converse, range(3)))
    assert fast.metric(FAST) - before > 100
    assert {int(status.split()[1]) for status, *_ in expected.values()} == statuses


def test_a_draining_server_closes_each_connection_after_its_reply():
    with running_server("--drain-delay", 1.5, env={"OPSERVE_NO_FAST_PATH": "false"}) as server:
        server.process.terminate()
        wait_until(lambda: server.client.get("/health/ready").status_code == 503)
        with connect(server, message(SMALL)) as connection:
            reply = read_to_end(connection)
        assert reply.startswith(b"HTTP/1.1 200")
        assert b"connection: close" in reply
