"""Requests that msgpack-numpy writes, and replies that it reads."""

import msgpack_numpy
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from harness.calls import MSGPACK, refusal, tensor
from service.core.dtypes import BFLOAT16, DTYPES

X = np.array([[0, 1, 2], [3, 0, 5]], np.float32)


def send(client, path="/v1/execute", method="POST", body=None, **fields):
    content = msgpack_numpy.packb(fields if body is None else body)
    return client.request(method, path, content=content, headers={"content-type": MSGPACK})


def ask(client, path="/v1/execute", **fields):
    reply = send(client, path, **fields)
    assert reply.status_code == 200, reply.text
    return msgpack_numpy.unpackb(reply.content)["outputs"]


@pytest.mark.parametrize("shape", [(2, 3), (0, 3), (), (70, 80)], ids=str)
@pytest.mark.parametrize("dtype", [dtype for dtype in DTYPES if dtype != BFLOAT16], ids=str)
def test_arrays_go_both_ways(client, dtype, shape):
    x = np.resize(X, shape).astype(dtype)
    scalars = [] if shape or dtype == np.float64 else [x[()]]  # np.float64 is a float, so it goes as a bare number
    for sent in (x, x.T, x.astype(dtype.newbyteorder(">")), *scalars):
        (y,) = ask(client, op="cast", inputs=[sent], datatype=dtype.name)
        assert isinstance(y, np.ndarray | np.generic)
        assert_array_equal(y, np.asarray(sent, dtype), strict=True)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"dimensions": np.int64(1)}, [3, 8]),
        ({"dimensions": np.array([0]), "keepDims": np.True_}, [[3, 1, 7]]),
        ({"dimensions": [np.int8(0), np.uint64(1)]}, 11),
        ({"condition": {"mode": "greater_than", "value": X.mean()}}, 10),
        ({"condition": {"or": [{"not": {"mode": np.int32(3), "value": np.array(2.0)}}]}}, 3),
        ({"offset": np.int64(0), "biasCorrected": np.False_}, 11),
    ],
)
@pytest.mark.parametrize("form", [np.asarray, tensor], ids=["numpy input", "plain input"])
def test_numpy_scalars_are_arguments(client, form, arguments, expected):
    (y,) = ask(client, op="sum", inputs=[form(X)], **arguments)
    assert np.ravel(expected).astype("<f4").tobytes() == (y["data"] if form is tensor else y.tobytes())


def test_a_numpy_scalar_is_an_argument_when_the_input_is_an_upload(client):
    assert send(client, "/v1/tensors/numpy-layout", "PUT", X).status_code == 201
    (y,) = ask(client, op="sum", inputs=[{"ref": "numpy-layout"}], condition={"mode": "less_than", "value": X.max()})
    assert y["data"] == np.float32(6).tobytes()


def test_gradients_and_graphs(client):
    (gradient,) = ask(client, "/v1/gradient", op="sum", inputs=[X], dimensions=1, outputGradient=np.array([1.0, 2.0]))
    assert_array_equal(gradient, np.float32([[1, 1, 1], [2, 2, 2]]), strict=True)
    step = {"name": "most", "op": "max", "inputs": ["x"], "dimensions": np.int64(1)}
    assert_array_equal(ask(client, "/v1/graph", inputs={"x": X}, steps=[step])["most"], X.max(1), strict=True)


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_an_object_array_is_refused_and_never_unpickled(client, tmp_path):
    x = np.array([Trap(tmp_path / "unpickled")])
    assert "plain numeric" in refusal(send(client, op="sum", inputs=[x]), 422, "invalid_dtype")["detail"]
    refusal(send(client, op="sum", inputs=[X], dimensions=x), 422, "invalid_dtype")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("dtype", ["complex64", "U3", "i4,f4", BFLOAT16], ids=str)
def test_other_types_are_refused(client, dtype):
    x = np.zeros(2, dtype)[::-1]  # msgpack-numpy cannot take a contiguous bfloat16 array's buffer
    assert refusal(send(client, op="sum", inputs=[x]), 422, "invalid_dtype")["field"].startswith("inputs[0]")
