"""Stopping, and running as several processes."""

import time

import httpx
import psutil
import pytest

from harness.servers import is_listening, running_server, wait_until
from tests.api.sockets import ENDLESS, SMALL, connect, head, outcome, request


@pytest.mark.parametrize("workers", [1, 2])
def test_sigterm_turns_readiness_off_then_closes_the_port_then_finishes_what_began(workers):
    with running_server("--drain-delay", 2.5, "--workers", workers) as server:
        wait_until(lambda: server.log.count("startup complete") == workers, 60)
        with connect(server, head(len(SMALL))) as begun:
            wait_until(lambda: server.metric("opserve_requests_in_flight"))
            server.process.terminate()
            wait_until(
                lambda: httpx.get(f"{server.url}/health/ready", trust_env=False, verify=False).status_code == 503
            )
            with request(server, SMALL) as during_the_delay:
                assert outcome(during_the_delay) == 200
            wait_until(lambda: not is_listening(server.port))
            begun.sendall(SMALL)
            assert outcome(begun) == 200
        assert server.process.wait(20) == 0


def test_drain_timeout_ends_work_and_stalled_clients():
    with (
        running_server("--drain-timeout", 0.5) as server,
        request(server, ENDLESS) as computing,
        connect(server, head(99)) as stalled,
        connect(server),
    ):
        wait_until(lambda: server.metric("opserve_requests_in_flight") == 2)
        server.process.terminate()
        assert outcome(computing) == outcome(stalled) == (503, "shutting_down")
        assert server.process.wait(20) == 0


def test_workers_share_metrics_and_a_dead_one_is_replaced():
    def workers():
        return [
            child for child in psutil.Process(server.process.pid).children() if "spawn_main" in str(child.cmdline())
        ]

    with running_server("--workers", 2, "--threads", 4, "--memory", "1GiB") as server:
        server.client.headers["connection"] = "close"
        wait_until(lambda: server.metric("opserve_pool_threads") == 4, 60)
        assert server.metric("opserve_memory_limit_bytes") == 2**30
        for _ in range(20):
            with request(server, SMALL) as connection:
                assert outcome(connection) == 200
        wait_until(lambda: server.metric("opserve_requests_total", op="countNonZero", status="200") == 20)

        with connect(server, head(10**6)):
            wait_until(lambda: server.metric("opserve_memory_reserved_bytes") == 10**6)
            doomed = workers()
            for worker in doomed:
                worker.suspend()
            time.sleep(1)  # so that they die while the supervisor awaits the answer to a ping
            for worker in doomed:
                worker.kill()
            wait_until(lambda: server.log.count("startup complete") == 4, 60)
        wait_until(lambda: server.metric("opserve_pool_threads") == 4)
        assert server.metric("opserve_memory_reserved_bytes") == 0
        assert server.metric("opserve_requests_total", op="countNonZero") == 20

        server.process.kill()  # its workers must not outlive it
        wait_until(lambda: not is_listening(server.port))
