"""deploy/nginx/nginx.conf, run by nginx in front of two real replicas that share a store."""

import socket
from contextlib import contextmanager
from http.client import HTTPResponse
from itertools import count, islice
from socketserver import BaseRequestHandler, TCPServer
from threading import Thread

import httpx
import msgpack
import numpy as np
import pytest

from harness import calls
from harness.servers import free_port, running_server, wait_until
from loadtest.servers import running_nginx
from loadtest.traffic import RIGHT, Question, ask, computing, counting, repeating
from service.core.sizes import KIB, MIB
from tests.api.sockets import ENDLESS

MAX_BODY = 8 * MIB
WRITTEN = "/v1/tensors/written"


def putting(size):
    return lambda client, headers: client.put(WRITTEN, content=calls.npy(np.zeros(size, np.uint8)), headers=headers)


def storing(expression, accept="application/json"):
    body = {"inputs": {"x": {"ref": "written"}}, "steps": [{"name": "y", "expression": expression, "store": "written"}]}
    return lambda client, headers: client.post("/v1/graph", json=body, headers={"accept": accept, **headers})


WRITES = [  # in an order that ends where it began, each with its status
    (putting(MIB), 201),
    (putting(1), 200),
    (storing("x + 1"), 200),
    (storing("where(x > 0)", "text/event-stream"), 200),
    (lambda client, headers: client.delete(WRITTEN, headers=headers), 204),
]


def served(replica):
    return replica.metric("opserve_requests_total", route="/v1/execute", status="200")


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return tmp_path_factory.mktemp("store")


@pytest.fixture(scope="module")
def replicas(store):
    flags = ("--store", store, "--max-body", MAX_BODY)
    with running_server(*flags) as first, running_server(*flags) as second:
        yield first, second


@pytest.fixture(scope="module")
def proxy(replicas):
    with (
        running_nginx([replica.port for replica in replicas]) as port,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60) as client,
    ):
        yield client


def test_both_replicas_serve(proxy, replicas):
    before = list(map(served, replicas))
    for last in range(20):
        assert calls.execute(proxy, "countNonZero", np.arange(last + 1)) == last
    wait_until(lambda: sum(map(served, replicas)) == sum(before) + 20)
    assert all(served(replica) > earlier for replica, earlier in zip(replicas, before, strict=True))


@pytest.mark.parametrize("chunked", [False, True])
def test_a_body_larger_than_max_body_is_streamed_through(proxy, chunked):
    x = np.random.default_rng(0).integers(0, 3, (64, MIB), np.uint8)
    content = map(bytes, x) if chunked else x.tobytes()
    reply = proxy.post(f"/v1/ops/countNonZero?dtype=uint8&shape=64,{MIB}&dimensions=1", content=content)
    np.testing.assert_array_equal(calls.outputs(reply)[0], np.count_nonzero(x, axis=1))


@pytest.mark.parametrize(
    ("framing", "half", "end"),
    [
        (f"Content-Length: {2 * MIB}", b"\1" * MIB, b""),
        ("Transfer-Encoding: chunked", b"%x\r\n%s\r\n" % (MIB, b"\1" * MIB), b"0\r\n\r\n"),
    ],
    ids=["sized", "chunked"],
)
def test_a_replica_has_the_request_before_its_body_ends(proxy, replicas, framing, half, end):
    for replica in replicas:
        replica.wait_until_idle()
    head = f"POST /v1/ops/countNonZero?dtype=uint8&shape={2 * MIB} HTTP/1.1\r\nHost: localhost\r\n{framing}\r\n\r\n"
    with socket.create_connection(("127.0.0.1", proxy.base_url.port), timeout=60) as client:
        client.sendall(head.encode() + half)
        wait_until(lambda: any(replica.metric("opserve_memory_reserved_bytes") for replica in replicas))
        client.sendall(half + end)
        with HTTPResponse(client) as reply:
            reply.begin()
            assert httpx.Response(reply.status, content=reply.read()).json()["outputs"][0]["data"] == [2 * MIB]


def test_a_large_reply_arrives_whole(proxy):
    x = np.arange(2048, dtype=np.float32)
    np.testing.assert_array_equal(calls.execute(proxy, "matrix_diag", x), np.diag(x))


def test_an_upload_through_one_replica_is_seen_by_both(proxy, replicas):
    for status, x in ((201, np.arange(MIB)), (200, np.arange(5))):
        assert proxy.put(f"/v1/tensors/x?dtype=int64&shape={x.size}", content=x.tobytes()).status_code == status
        assert [calls.execute(replica.client, "sum", {"ref": "x"}) for replica in replicas] == [x.sum()] * 2
    assert proxy.delete("/v1/tensors/x").status_code == 204
    for replica in replicas:
        calls.refusal(replica.client.get("/v1/tensors/x"), 404, "tensor_not_found")


@pytest.mark.parametrize(
    ("status", "code", "path", "body", "headers"),
    [
        (400, "malformed_body", "/v1/execute", b"\xc1", {}),
        (404, "op_not_found", "/v1/ops/nothing", b"", {}),
        (413, "body_too_large", "/v1/execute", bytes(4 * MAX_BODY), {}),
        (415, "unsupported_media_type", "/v1/execute", bytes(MIB), {"content-type": "text/plain"}),
        (422, "invalid_axis", "/v1/ops/sum?dtype=uint8&shape=1&dimensions=3", b"\0", {}),
        (504, "deadline_exceeded", "/v1/execute", computing(50_000).body, {"request-timeout": "0.001"}),
    ],
    ids=["400", "404", "413", "415", "422", "504"],
)
def test_an_error_arrives_intact(proxy, replicas, status, code, path, body, headers):
    headers = {"content-type": calls.MSGPACK, "x-request-id": "mine", **headers}
    direct, proxied = (client.post(path, content=body, headers=headers) for client in (replicas[0].client, proxy))
    assert calls.refusal(proxied, status, code) == direct.json()
    assert proxied.headers["x-request-id"] == "mine"


def test_progress_arrives_as_it_is_sent_and_leaving_cancels_the_work(proxy, replicas):
    with calls.long_work(proxy, ENDLESS) as reply:
        first, *_, last = (data["done"] for _, data in islice(calls.events(reply), 5))
    assert first < last < 1
    for replica in replicas:
        replica.wait_until_idle()


def test_the_clients_host_and_origin_are_judged(proxy):
    own = {"origin": f"http://127.0.0.1:{proxy.base_url.port}"}
    for write, status in WRITES:
        assert write(proxy, own).status_code == status
        for foreign in ({"host": "rebound.example"}, {"origin": "http://127.0.0.1:1"}):
            calls.refusal(write(proxy, foreign), 403, "forbidden")


@contextmanager
def beside_one_that_dies(replica):
    """A client of nginx, and the requests that a second replica took before it hung up."""
    held = []

    class Dying(BaseRequestHandler):
        def handle(self):
            held.append(self.request.recv(2**16))

    with TCPServer(("127.0.0.1", 0), Dying) as dying:
        Thread(target=dying.serve_forever, daemon=True).start()
        with (
            running_nginx([dying.server_address[1], replica.port]) as port,
            httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False) as client,
        ):
            yield client, held
        dying.shutdown()


def test_a_small_call_is_repeated_when_its_replica_dies(replicas):
    with beside_one_that_dies(replicas[0]) as (client, held):
        assert [calls.execute(client, "sum", np.arange(4)) for _ in range(10)] == [6] * 10
    assert held


@pytest.mark.parametrize("write", dict(WRITES))
def test_a_write_that_may_have_happened_is_not_repeated(replicas, write):
    direct, statuses = replicas[0].client, set()
    with beside_one_that_dies(replicas[0]) as (client, held):
        for _ in range(6):
            tag = direct.put(WRITTEN, content=calls.npy(np.ones(1))).headers["etag"]
            held.clear()
            statuses.add(status := write(client, {}).status_code)
            is_unchanged = direct.get(WRITTEN).headers.get("etag") == tag
            assert bool(held) == (status == 502) == is_unchanged
    direct.delete(WRITTEN)
    assert 502 in statuses


@pytest.mark.parametrize(("method", "path"), [("POST", "/v1/ops/sum"), ("PUT", "/v1/tensors/cut-short")])
def test_a_502_says_that_its_connection_ends(replicas, method, path):
    with beside_one_that_dies(replicas[0]) as (client, _):
        replies = [client.request(method, path, content=calls.npy(np.zeros(MIB, np.uint8))) for _ in range(6)]
    assert {reply.headers["connection"] for reply in replies if reply.status_code == 502} == {"close"}


def test_a_write_goes_past_a_replica_whose_port_is_closed(replicas):
    with (
        running_nginx([free_port(), replicas[0].port]) as port,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False) as client,
    ):
        for write, status in WRITES * 3:
            assert write(client, {}).status_code == status


def counting_up(name):
    """A client that puts an upload, adds one to it, reads it back and deletes it."""
    body = msgpack.packb({"op": "add", "inputs": [{"ref": name}, 1], "store": name})
    path, totals = f"/v1/tensors/{name}", count(1)

    def client(connection):
        total = next(totals)
        questions = [
            Question(path, calls.npy(np.array(total - 1)), bool, {}, "PUT", 201),
            Question("/v1/execute", body, bool),
            Question(f"{path}/data", None, lambda reply: reply.json()["data"] == [total], {}, "GET"),
            Question(path, None, bool, {}, "DELETE", 204),
        ]
        outcomes = [ask(connection, question) for question in questions]
        return next((each for each in outcomes if each.kind != RIGHT), outcomes[-1])

    return client


def test_no_request_fails_across_a_sigterm(replicas, store):
    clients = [counting(KIB), counting(MIB), computing(1000), counting_up("a"), counting_up("b")]
    with (
        running_server("--drain-delay", 5, "--store", store) as leaving,
        running_nginx([replicas[0].port, leaving.port]) as port,
        repeating(port, clients, pause=0.005) as outcomes,
    ):
        wait_until(lambda: served(leaving) >= 10)
        leaving.process.terminate()
        assert leaving.process.wait(60) == 0
        so_far = len(outcomes)
        wait_until(lambda: len(outcomes) > so_far + 50)
    assert {outcome.kind for outcome in outcomes} == {RIGHT}
