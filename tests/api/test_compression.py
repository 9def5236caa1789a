import gzip
import json
import zlib
from typing import NamedTuple

import msgpack
import numpy as np
import pytest

from harness.calls import MSGPACK, npy, outputs, refusal, tensor
from harness.servers import running_server

COMPRESSORS = {"gzip": gzip.compress, "deflate": zlib.compress}
SMALL = np.arange(1000, dtype=np.float32)


class Call(NamedTuple):
    method: str
    path: str
    body: bytes
    headers: dict = {"content-type": MSGPACK}  # noqa: RUF012

    def send(self, client, encoding=None, content=None):
        headers = self.headers | ({"content-encoding": encoding} if encoding else {})
        return client.request(
            self.method, self.path, content=self.body if content is None else content, headers=headers
        )


def calls(x):
    total = msgpack.packb({"op": "sum", "inputs": [tensor(x)]})
    graph = {"inputs": {"x": tensor(x)}, "steps": [{"name": "y", "op": "sum", "inputs": ["x"]}]}
    described = {"datatype": "FP32", "shape": x.shape, "parameters": {"binary_data_size": x.nbytes}}
    text = json.dumps({"inputs": [described]}).encode()
    return {
        "execute": Call("POST", "/v1/execute", total),
        "gradient": Call("POST", "/v1/gradient", total),
        "graph": Call("POST", "/v1/graph", msgpack.packb(graph)),
        "npy": Call("POST", "/v1/ops/sum", npy(x), {}),
        "raw": Call("POST", f"/v1/ops/sum?dtype=float32&shape={x.size}", x.tobytes(), {}),
        "upload": Call("PUT", "/v1/tensors/compressed", msgpack.packb(tensor(x))),
        "upload npy": Call("PUT", "/v1/tensors/compressed", npy(x), {}),
        "infer": Call(
            "POST", "/v2/models/sum/infer", text + x.tobytes(), {"inference-header-content-length": str(len(text))}
        ),
    }


every_route = pytest.mark.parametrize("route", calls(SMALL))
both_encodings = pytest.mark.parametrize("encoding", COMPRESSORS)


@pytest.fixture(scope="module")
def strict(tmp_path_factory):
    with running_server(
        "--max-body", "64KiB", "--max-stream", "64KiB", "--store", tmp_path_factory.mktemp("s")
    ) as server:
        yield server.client


@every_route
@both_encodings
def test_a_compressed_body_gets_the_plain_ones_answer(client, route, encoding):
    x = np.tile(SMALL, 600)  # several inflated pieces
    call = calls(x)[route]
    reply = call.send(client, encoding.upper(), COMPRESSORS[encoding](call.body, 1))
    assert reply.is_success, reply.text
    if call.method == "PUT":
        assert np.array_equal(np.frombuffer(msgpack.unpackb(stored(client))["data"], x.dtype), x)
    else:
        assert reply.content == call.send(client, "identity").content


def stored(client):
    content = client.get("/v1/tensors/compressed/data", headers={"accept": MSGPACK}).content
    assert client.delete("/v1/tensors/compressed").status_code == 204
    return content


@every_route
@both_encodings
def test_limits_apply_to_the_inflated_size(strict, route, encoding):
    call = calls(np.zeros(2**15, np.float32))[route]
    reply = call.send(strict, encoding, COMPRESSORS[encoding](call.body))
    assert (reply.status_code, "64KiB" in reply.text) == (413, True)


@every_route
@both_encodings
def test_a_cut_or_corrupt_stream_is_never_answered(strict, route, encoding):
    call = calls(SMALL)[route]
    whole = COMPRESSORS[encoding](call.body)
    wrong_check = whole[:-1] + bytes([whole[-1] ^ 1])
    for content in (b"", whole[: len(whole) // 2], whole[:-1], wrong_check, whole + b"more", call.body):
        reply = call.send(strict, encoding, content)
        assert (reply.status_code, encoding in reply.text) == (400, True), reply.text
    assert strict.get("/v1/tensors").json() == {"tensors": []}


@every_route
def test_an_unknown_encoding_is_a_415(strict, route):
    reply = calls(SMALL)[route].send(strict, "br")
    assert (reply.status_code, "gzip or deflate" in reply.text) == (415, True)


def test_joined_gzip_files_are_one_body(client):
    call = calls(SMALL)["execute"]
    members = (gzip.compress(call.body[start : start + 7]) for start in range(0, len(call.body), 7))
    assert outputs(call.send(client, "gzip", members)) == [SMALL.sum()]


def test_deflate_without_its_zlib_wrapper_is_told_so(client):
    call = calls(SMALL)["execute"]
    reply = call.send(client, "deflate", zlib.compress(call.body, wbits=-15))
    assert "zlib format" in refusal(reply, 400, "malformed_body")["detail"]


def test_a_stream_that_inflates_to_nothing_is_bounded_too(strict):
    refusal(calls(SMALL)["execute"].send(strict, "gzip", gzip.compress(b"") * 10_000), 413, "body_too_large")


@pytest.mark.parametrize(
    ("accepted", "expected"), [("gzip", "gzip"), ("br, gzip;q=0, deflate", "deflate"), ("identity", None)]
)
def test_an_inference_reply_is_compressed_when_asked(client, accepted, expected):
    call = calls(SMALL)["infer"]
    reply = call._replace(headers=call.headers | {"accept-encoding": accepted}).send(client)
    assert reply.headers.get("content-encoding") == expected
    assert reply.json()["outputs"][0]["data"] == [SMALL.sum()]
