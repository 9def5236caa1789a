"""Memory, the queue and deadlines, as a client meets them."""

import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import psutil
import pytest

from harness.calls import MSGPACK, execute, npy, outputs, post, refusal, tensor
from harness.servers import running_server, wait_until
from tests.api.sockets import ENDLESS, SMALL, call, connect, head, outcome, request, response

MIB = 2**20
RESERVED = "opserve_memory_reserved_bytes"


@pytest.fixture(scope="module")
def running():
    with running_server("--memory", "32MiB", "--threads", 1, "--max-queue", 1, "--timeout", 3600) as server:
        yield server
        assert '"level": "error"' not in server.log


@pytest.fixture
def small(running):
    yield running
    running.wait_until_idle()


def holding(server, nbytes):
    """A request that has been admitted, and has not sent its body."""
    connection = connect(server, head(nbytes))
    wait_until(lambda: server.metric("opserve_memory_reserved_bytes") >= nbytes)
    return connection


def test_with_no_room_a_request_gets_a_503_while_still_uploading(small):
    with holding(small, 15 * MIB), request(small, call("sum", np.ones(8 * MIB, np.int8))) as connection:
        status, headers, problem = response(connection)
        assert (status, headers["retry-after"], problem["code"]) == (503, "1", "overloaded")
        assert small.client.get("/health/ready").status_code == 200
        assert small.metric("opserve_refusals_total", code="overloaded") >= 1


def test_a_small_call_is_not_kept_out_by_one_large_upload(small):
    with holding(small, 20 * MIB):
        assert execute(small.client, "sum", np.ones(3)) == 3


def test_a_chunked_body_reserves_as_it_grows(small):
    with connect(small, head(None)) as connection:
        for sent in (1, 2):
            connection.sendall(b"%x\r\n%s\r\n" % (MIB, bytes(MIB)))
            wait_until(lambda: small.metric("opserve_memory_reserved_bytes") >= sent * MIB)  # noqa: B023
        assert small.metric("opserve_memory_reserved_bytes") < 3 * MIB


@pytest.mark.parametrize(
    "body",
    [bytes(30 * MIB), iter([bytes(MIB)] * 30), call("matrix_diag", np.ones(4000, np.float32))],
    ids=["body", "chunked body", "result"],
)
def test_what_could_never_fit_is_a_413(small, body):
    reply = small.client.post("/v1/execute", content=body, headers={"content-type": MSGPACK})
    assert "--memory" in refusal(reply, 413, "exceeds_memory")["detail"]


def test_a_crowd_gets_only_right_answers_and_503s(small):
    def ask(seed):
        x = np.random.default_rng(seed).integers(0, 3, 4 * MIB, np.int8)
        with httpx.Client(base_url=small.url, trust_env=False, timeout=60, verify=False) as client:
            reply = post(client, {"op": "countNonZero", "inputs": [tensor(x)]})
        assert reply.status_code == 503 or outputs(reply)[0] == np.count_nonzero(x)
        return reply.status_code

    with ThreadPoolExecutor(12) as crowd:
        assert 200 in list(crowd.map(ask, range(24)))


def test_a_full_queue_refuses_and_light_work_still_runs(small):
    with request(small, ENDLESS), request(small, ENDLESS):
        wait_until(lambda: small.metric("opserve_pool_requests") == 2)
        with request(small, ENDLESS) as third:
            status, _, problem = response(third)
        assert (status, "--max-queue" in problem["detail"]) == (503, True)
        with request(small, SMALL) as light:
            assert outcome(light) == 200


def test_the_refusals_of_a_repeated_call_are_whole_and_counted(small):
    with request(small, ENDLESS), request(small, ENDLESS):
        wait_until(lambda: small.metric("opserve_pool_requests") == 2)
        before = small.metric("opserve_refusals_total", code="overloaded")
        replies = []
        for _ in range(3):
            with request(small, ENDLESS) as connection:
                status, headers, problem = response(connection)
            replies.append((status, headers["retry-after"], headers["content-type"], problem))
        assert replies == [(503, "1", "application/problem+json", replies[0][-1])] * 3
        assert small.metric("opserve_refusals_total", code="overloaded") == before + 3


def test_a_short_request_takes_turns_with_a_long_one(small):
    with request(small, ENDLESS):
        wait_until(lambda: small.metric("opserve_pool_busy_threads"))
        assert execute(small.client, "sum", np.ones(2 * MIB, np.int8)) == 2 * MIB


def test_request_timeout_stops_the_work(small):
    with request(small, ENDLESS, "Request-Timeout: 0.2") as connection:
        status, _, problem = response(connection)
        assert (status, problem["code"], "0.2 s" in problem["detail"]) == (504, "deadline_exceeded", True)
        small.wait_until_idle()


@pytest.mark.parametrize("seconds", ["soon", "0", "-1", "nan", "5s"])
def test_request_timeout_must_be_seconds(small, seconds):
    with request(small, SMALL, f"Request-Timeout: {seconds}") as connection:
        assert outcome(connection) == (400, "malformed_request")


def test_timeout_caps_the_header_and_starts_at_the_end_of_the_body():
    with running_server("--timeout", 1.5) as server, connect(server, head(len(SMALL))) as slow:
        with request(server, ENDLESS, "Request-Timeout: 1000") as connection:
            assert outcome(connection) == (504, "deadline_exceeded")
        slow.sendall(SMALL)
        assert outcome(slow) == 200


def test_a_request_that_the_backlog_would_make_late_is_refused_and_holds_nothing(small):
    with request(small, ENDLESS):
        reserved = wait_until(lambda: small.metric("opserve_pool_busy_threads") and small.metric(RESERVED))
        with request(small, ENDLESS, "Request-Timeout: 5") as late:
            status, headers, problem = response(late)
        assert (status, headers["retry-after"], "past its deadline" in problem["detail"]) == (503, "1", True)
        with request(small, ENDLESS):
            wait_until(lambda: small.metric("opserve_pool_requests") == 2)
            assert small.metric(RESERVED) < reserved + 3 * len(ENDLESS), "temporaries are reserved when work starts"


@pytest.mark.skipif(sys.platform != "linux", reason="it sets another process's limits")
def test_with_no_file_descriptors_left_no_route_is_a_500(tmp_path):
    np.save(tmp_path / "x.npy", np.ones(3))
    with running_server("--data", tmp_path, "--store", tmp_path / ".store") as server:
        client, process = server.client, psutil.Process(server.process.pid)
        client.get("/health/live")
        limits = process.rlimit(psutil.RLIMIT_NOFILE)
        process.rlimit(psutil.RLIMIT_NOFILE, (3, limits[1]))
        assert client.get("/v2").status_code == 200
        refusal(post(client, {"op": "sum", "inputs": [{"file": "x.npy"}]}), 503, "overloaded")
        refusal(client.put("/v1/tensors/x", content=npy(np.ones(3))), 503, "overloaded")
        for path in ("/v1/files", "/v1/tensors", "/metrics", "/docs", "/v1/ops"):
            assert client.get(path).status_code in (200, 503), path
        process.rlimit(psutil.RLIMIT_NOFILE, limits)
        assert execute(client, "sum", {"file": "x.npy"}) == 3
