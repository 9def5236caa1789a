"""Clients that stall, leave, or speak odd HTTP."""

import select
import socket
import time
import urllib.error
import urllib.request

import numpy as np
import pytest

from harness.calls import MSGPACK
from harness.servers import running_server, wait_until
from service.api.transport.connection import MAX_PIPELINED
from tests.api.sockets import ENDLESS, SMALL, call, connect, head, outcome, read_to_end, request, response

LARGE_REPLY = call("matrix_diag", np.ones(3000, np.float32))


@pytest.fixture(scope="module")
def impatient():
    with running_server("--idle-timeout", 1, "--keep-alive", 2, "--max-body", "1MiB") as running:
        yield running
        running.wait_until_idle()
        assert '"level": "error"' not in running.log


def test_every_kind_of_stall_ends(impatient):
    with (
        connect(impatient) as silent,
        connect(impatient, b"POST /v1/execute HTTP/1.1\r\nHost: te") as half_a_header,
        connect(impatient, head(100) + b"\x83") as stalled_body,
        connect(impatient, head(None, path="/v1/ops/sum?dtype=int8&shape=9") + b"1\r\nx\r\n") as stalled_stream,
        request(impatient, SMALL) as resting,
        request(impatient, SMALL) as blank_lines,
    ):
        assert outcome(resting) == outcome(blank_lines) == 200
        blank_lines.sendall(b"\r\n")
        for connection in (half_a_header, stalled_body, stalled_stream):
            assert outcome(connection) == (408, "client_stalled")
        for connection in (silent, half_a_header, stalled_body, stalled_stream, resting, blank_lines):
            assert read_to_end(connection) == b""


@pytest.mark.parametrize("start", [head(100_000), b"GET /health/live HTTP/1.1\r\nX-Slow: "], ids=["body", "header"])
def test_a_trickle_does_not_keep_a_request_alive(impatient, start):
    with connect(impatient, start) as connection:
        for _ in range(200):
            if select.select([connection], [], [], 0.1)[0]:
                break
            connection.sendall(b"x")
        else:
            pytest.fail("never answered")
        assert outcome(connection) == (408, "client_stalled")


def test_a_client_that_does_not_read_is_dropped(impatient):
    with request(impatient, LARGE_REPLY) as connection:
        connection.recv(1)
        impatient.wait_until_idle()
        assert len(read_to_end(connection)) < 3000 * 3000 * 4


@pytest.mark.parametrize("size", [70_000, 1_000_000])
@pytest.mark.parametrize("end", [b"", b"\r\n\r\n"], ids=["open", "complete"])
def test_headers_have_a_size_limit(server, size, end):
    with connect(server, b"GET /health/live HTTP/1.1\r\nX-Large: " + b"x" * size + end) as connection:
        assert outcome(connection) == (431, "headers_too_large")


def test_a_large_first_read_is_not_taken_for_headers(server):
    with request(server, call("sum", np.ones(50_000, np.float32)), "X-Large: " + "x" * 30_000) as connection:
        assert outcome(connection) == 200


@pytest.mark.parametrize(
    "sent", [b"\x16\x03\x01 not http\r\n\r\n", b"CONNECT a:1 HTTP/1.1\r\n\r\n", head(None) + b"zz\r\n", head(-1)]
)
def test_what_is_not_http_gets_a_problem(server, sent):
    with connect(server, sent) as connection:
        assert outcome(connection) == (400, "malformed_request")


def test_a_body_that_is_cut_short_is_a_400(server):
    with connect(server, head(len(SMALL)) + SMALL[:-1]) as connection:
        connection.shutdown(socket.SHUT_WR)
        assert outcome(connection) == (400, "malformed_body")


def test_an_offer_of_http2_is_declined_and_the_body_kept(server):
    with request(
        server, SMALL, "Connection: Upgrade, HTTP2-Settings", "Upgrade: h2c", "HTTP2-Settings: AAMA"
    ) as connection:
        assert outcome(connection) == 200
        connection.sendall(head(len(SMALL)) + SMALL)
        assert outcome(connection) == 200


def test_pipelined_requests_are_answered_in_order(server):
    requests = [head(len(body), f"X-Request-Id: r{index}") + body for index, body in enumerate([SMALL, b"\xc1", SMALL])]
    with connect(server, b"".join(requests) + b"HEAD /health/live HTTP/1.1\r\nConnection: close\r\n\r\n") as connection:
        replies = read_to_end(connection).split(b"HTTP/1.1 ")[1:]
    assert [reply[:3] for reply in replies] == [b"200", b"400", b"200", b"200"]
    assert all(b"x-request-id: r%d" % index in reply for index, reply in enumerate(replies[:3]))


def test_a_refusal_reaches_a_client_that_is_still_uploading(impatient):
    """urllib writes its whole body first, and asks for the connection to be closed."""
    upload = urllib.request.Request(f"{impatient.url}/v1/execute", bytes(20 * 2**20), {"content-type": MSGPACK})
    with pytest.raises(urllib.error.HTTPError) as refused:
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(upload)
    with refused.value:
        assert refused.value.code == 413


def test_a_connection_is_reused_after_a_refused_body(impatient):
    with request(impatient, bytes(2 * 2**20)) as connection:
        assert outcome(connection) == (413, "body_too_large")
        connection.sendall(head(len(SMALL)) + SMALL)
        assert outcome(connection) == 200


def test_a_refused_body_is_not_discarded_for_ever(impatient):
    def is_closed():
        try:
            connection.sendall(bytes(1000))
        except ConnectionError:
            return True
        return False

    with connect(impatient, head(2**40)) as connection:
        assert outcome(connection) == (413, "body_too_large")
        wait_until(is_closed)


def test_a_body_is_asked_for_only_once_it_is_admitted(impatient):
    with connect(impatient, head(2**30, "Expect: 100-continue")) as connection:
        assert read_to_end(connection).startswith(b"HTTP/1.1 413")
    with connect(impatient, head(len(SMALL), "Expect: 100-continue")) as connection:
        assert connection.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        connection.sendall(SMALL)
        status, headers, _ = response(connection)
        assert (status, headers["connection"]) == (200, None)


@pytest.mark.parametrize(
    "sent",
    [
        head(2**20) + bytes(1000),
        head(None, path="/v1/ops/sum?dtype=int8&shape=99999999") + b"1\r\nx\r\n",
        head(len(ENDLESS)) + ENDLESS,
        head(len(ENDLESS)) + ENDLESS + (head(len(SMALL)) + SMALL) * 3,
        head(len(LARGE_REPLY)) + LARGE_REPLY,
    ],
    ids=["uploading", "streaming", "computing", "pipelining", "downloading"],
)
def test_all_is_given_back_when_a_client_leaves(server, sent):
    with connect(server, sent):
        wait_until(lambda: server.metric("opserve_memory_reserved_bytes"))
    server.wait_until_idle()


@pytest.mark.parametrize("path", ["/v1/execute", "/v1/ops/sum?dtype=int8&shape=5000003"])
def test_a_request_may_follow_hard_on_a_long_body(server, path):
    """Long bodies bypass the parser, which must take over again at exactly their end."""
    x = (np.arange(5_000_003) % 7).astype(np.int8)
    body = call("sum", x) if path == "/v1/execute" else x.tobytes()
    long = head(len(body), "Accept: application/json", path=path) + body
    with connect(server) as connection:
        last = head(len(SMALL), "Connection: close") + SMALL
        connection.sendall(long + long + last)
        replies = read_to_end(connection).split(b"HTTP/1.1 ")[1:]
    assert [reply[:3] for reply in replies] == [b"200"] * 3
    assert all(reply.endswith(b'"data":[%d]}]}' % x.sum()) for reply in replies[:2])


@pytest.mark.parametrize("offer", [b"", b"Connection: Upgrade\r\nUpgrade: h2c\r\n"], ids=["plain", "h2c"])
def test_a_pipeline_is_bounded(server, offer):
    with connect(server, b"GET /health/live HTTP/1.1\r\n%s\r\n" % offer * 2000) as connection:
        replies = read_to_end(connection).split(b"HTTP/1.1 ")[1:]
    assert [reply[:3] for reply in replies] == [b"200"] * (MAX_PIPELINED + 1)
    assert b"connection: close" in replies[-1]


@pytest.mark.parametrize(
    "sent",
    [
        head(len(SMALL)) + SMALL + b"garbage\r\n\r\n",
        head("0" * 5000 + str(len(SMALL)), "Connection: close") + SMALL,
        head(None, "Connection: close") + b"%x\r\n%s\r\n0\r\nAccept: application/json\r\n\r\n" % (len(SMALL), SMALL),
        head(len(SMALL), "Connection: keep-alive").replace(b"1.1", b"1.0") + SMALL + head(100) + b"x",
    ],
    ids=["garbage after it", "padded length", "trailer", "HTTP/1.0 with more behind"],
)
def test_a_whole_request_gets_its_own_answer(server, sent):
    with connect(server, sent) as connection:
        (reply,) = read_to_end(connection).split(b"HTTP/1.1 ")[1:]
    assert reply.startswith(b"200")
    assert MSGPACK.encode() in reply


@pytest.mark.slow
def test_a_slow_but_steady_reader_gets_the_whole_reply():
    with running_server("--idle-timeout", 2) as server, request(server, LARGE_REPLY, "Connection: close") as connection:
        received = 0
        for _ in range(60):
            received += len(connection.recv(2**14))
            time.sleep(0.05)
        assert received + len(read_to_end(connection)) > 3000 * 3000 * 4
