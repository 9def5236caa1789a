"""Arrays to requests, and replies to arrays, as a client would do it."""

import base64
import io
import json

import ml_dtypes  # noqa: F401 - it teaches NumPy the name bfloat16
import msgpack
import numpy as np

MSGPACK = "application/vnd.msgpack"


def tensor(array, order="C"):
    array = np.asarray(array)
    return {"dtype": array.dtype.name, "shape": list(array.shape), "data": array.tobytes(order), "order": order}


def npy(array, version=None):
    file = io.BytesIO()
    np.lib.format.write_array(file, array, version)
    return file.getvalue()


def array(output):
    data = base64.b64decode(output["data"]) if isinstance(output["data"], str) else output["data"]
    if isinstance(data, bytes):
        return np.frombuffer(data, output["dtype"]).reshape(output["shape"])
    return np.array([float(x) if isinstance(x, str) else x for x in data], output["dtype"]).reshape(output["shape"])


def post(client, body, path="/v1/execute", headers=None):
    return client.post(path, content=msgpack.packb(body), headers={"content-type": MSGPACK, **(headers or {})})


def outputs(reply):
    assert reply.status_code == 200, reply.text
    found = (msgpack.unpackb(reply.content) if reply.headers["content-type"] == MSGPACK else reply.json())["outputs"]
    return {name: array(each) for name, each in found.items()} if isinstance(found, dict) else list(map(array, found))


def execute(client, op, *inputs, **arguments):
    """Inputs are arrays, or maps that are sent as they are."""
    body = {"op": op, "inputs": [x if isinstance(x, dict) else tensor(x) for x in inputs], **arguments}
    (output,) = outputs(post(client, body))
    return output


def refusal(reply, status, code):
    assert (reply.status_code, reply.headers["content-type"]) == (status, "application/problem+json"), reply.text
    problem = reply.json()
    assert (problem["status"], problem["code"]) == (status, code), problem
    return problem


def events(reply):
    """Each server-sent event of a streamed reply, as its name and its data."""
    assert (reply.status_code, reply.headers["content-type"]) == (200, "text/event-stream"), reply.read()
    lines = reply.iter_lines()
    for name, data, blank in zip(lines, lines, lines, strict=True):
        assert not blank
        yield name.removeprefix("event: "), json.loads(data.removeprefix("data: "))


def long_work(client, body, path="/v1/execute", **headers):
    headers = {"content-type": MSGPACK, "accept": "text/event-stream", **headers}
    return client.stream(
        "POST", path, content=body if isinstance(body, bytes) else msgpack.packb(body), headers=headers
    )


def result_of(client, body, path="/v1/execute"):
    """The outputs of a request with progress, whose events must be in order."""
    with long_work(client, body, path) as reply:
        *progress, (last, data) = events(reply)
    shares = [each["done"] for name, each in progress if name == "progress"]
    assert (last, len(shares), shares[-1]) == ("result", len(progress), 1), data
    assert shares == sorted(shares)
    return data["outputs"]
