"""Arrays to requests, and replies to arrays, as a client would do it."""

import io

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
    data = output["data"]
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
