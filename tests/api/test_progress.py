"""Long work, with server-sent events."""

from itertools import islice

import numpy as np
import pytest

from harness.calls import array, events, execute, long_work, post, refusal, result_of, tensor
from harness.servers import running_server
from tests.api.sockets import ENDLESS, SMALL, call

X = np.arange(300_000, dtype=np.float64).reshape(3, -1)


def test_each_route_ends_in_its_json_reply_with_data_in_base64(client):
    for _ in range(2):  # the second time, the fast path knows the call
        assert result_of(client, SMALL) == [{"dtype": "int64", "shape": [], "data": "AgAAAAAAAAA="}]
    (slope,) = result_of(client, call("square", X), "/v1/gradient")
    np.testing.assert_array_equal(array(slope), 2 * X)
    steps = [{"name": "a", "expression": "transpose(x)"}, {"name": "b", "expression": "x[:0]", "store": "by-events"}]
    found = result_of(client, {"inputs": {"x": tensor(X)}, "steps": steps}, "/v1/graph")
    np.testing.assert_array_equal(array(found["a"]), X.T)
    assert found["b"] == {"ref": "by-events", "dtype": "float64", "shape": [0, 100_000]}


@pytest.mark.parametrize(
    ("accept", "is_events"),
    [
        ("Text/Event-Stream, */*", True),
        ("text/event-stream;q=0", False),
        ("application/json, text/event-stream;q=0.5", False),
    ],
)
def test_events_are_for_those_who_like_nothing_better(client, accept, is_events):
    reply = post(client, {"op": "sum", "inputs": [1]}, headers={"accept": accept})
    assert (reply.headers["content-type"] == "text/event-stream") == is_events


def test_progress_moves_and_leaving_cancels_the_work(server):
    with long_work(server.client, ENDLESS) as reply:
        shares = [data["done"] for _, data in islice(events(reply), 5)]
        assert execute(server.client, "sum", np.ones(2**22)) == 2**22
    assert shares == sorted(shares)
    assert 0 <= shares[0] < shares[-1] < 1
    server.wait_until_idle()


@pytest.mark.parametrize(
    ("body", "status", "code"),
    [
        (call("nothing"), 422, "unknown_op"),
        (call("matrix_diag", np.ones(10_000)), 413, "output_too_large"),
        (call("matrix_diag", np.ones(100_000), store="huge"), 507, "store_full"),
    ],
    ids=["invalid", "too large", "no room"],
)
def test_a_refusal_before_the_work_is_an_ordinary_status(client, body, status, code):
    with long_work(client, body) as reply:
        reply.read()
    refusal(reply, status, code)


def last_error(reply):
    *_, (name, problem) = events(reply)
    assert name == "error"
    return problem["status"], problem["code"], problem["detail"]


def test_long_work_has_its_own_deadline_obeys_admission_and_ends_with_an_error_on_a_drain():
    flags = "--timeout", 0.2, "--long-timeout", 10**5, "--drain-timeout", 0.3, "--threads", 1
    with running_server(*flags) as server:
        client = server.client
        with long_work(client, ENDLESS, **{"request-timeout": "0.6"}) as reply:
            status, code, detail = last_error(reply)
        assert (status, code, "0.6 s, the shorter of --long-timeout" in detail) == (504, "deadline_exceeded", True)
        assert server.metric("opserve_requests_total", status="504") == 1

        with long_work(client, ENDLESS) as running, long_work(client, ENDLESS) as waiting:
            of_waiting = events(waiting)
            assert list(islice(of_waiting, 2)) == [("progress", {"done": 0})] * 2
            with long_work(client, ENDLESS, **{"request-timeout": "5"}) as late:
                late.read()
            refusal(late, 503, "overloaded")
            server.process.terminate()
            assert last_error(running)[:2] == (503, "shutting_down")
            assert list(of_waiting)[-1][1]["code"] == "shutting_down"
        assert server.process.wait(10) == 0
