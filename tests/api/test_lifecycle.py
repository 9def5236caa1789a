"""Stopping, and running as several processes."""

import subprocess
import sys
import time

import httpx
import psutil
import pytest
import trustme

from harness.servers import free_port, is_listening, running_server, wait_until
from tests.api.sockets import ENDLESS, SMALL, connect, head, outcome, request


@pytest.mark.parametrize("workers", [1, pytest.param(2, marks=pytest.mark.slow)])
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


# Its disk is slow to rename. Its event loop stops just before the port closes, so that connections pile up.
SLUGGISH = """
import os, signal, time, uvicorn
from service.cli.main import main
from service.storage.ledger import Ledger
def replace(*arguments, replace=Ledger.replace):
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(1.5)
    replace(*arguments)
async def shutdown(*arguments, shutdown=uvicorn.Server.shutdown):
    os.kill(os.getpid(), signal.SIGSTOP)
    await shutdown(*arguments)
Ledger.replace, uvicorn.Server.shutdown = replace, shutdown
main()
"""


def test_a_commit_that_outlasts_the_drain_and_a_connection_not_yet_accepted_are_answered(tmp_path):
    flags, put = ("--store", tmp_path, "--drain-timeout", 0.2), b"PUT /v1/tensors/x?dtype=int8&shape=0 HTTP/1.1\r\n\r\n"
    with running_server(*flags, command=(sys.executable, "-c", SLUGGISH)) as server, connect(server, put) as writing:
        process = psutil.Process(server.process.pid)
        wait_until(lambda: process.status() == psutil.STATUS_STOPPED)
        with request(server, SMALL) as waiting:
            process.resume()
            assert (outcome(waiting), outcome(writing)) == (200, 201)
        assert (server.process.wait(20), "Traceback" in server.log) == (0, False)


def workers_of(server):
    return [child for child in psutil.Process(server.process.pid).children() if "spawn_main" in str(child.cmdline())]


@pytest.mark.slow
def test_workers_share_metrics_and_a_dead_one_is_replaced():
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
            doomed = workers_of(server)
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


@pytest.mark.slow
def test_a_worker_that_hangs_holds_up_neither_a_replacement_nor_sigterm():
    with running_server("--workers", 2, "--drain-timeout", 0.1) as server:
        wait_until(lambda: server.log.count("startup complete") == 2, 60)
        hung, other = workers_of(server)
        hung.suspend()
        try:
            time.sleep(1)  # so that the supervisor has pinged it
            other.kill()
            wait_until(lambda: server.log.count("startup complete") == 3, 30)
            server.process.terminate()
            assert server.process.wait(20) == 0
            assert f"Worker {hung.pid} did not stop in time" in server.log
        finally:
            if hung.is_running():
                hung.kill()


@pytest.mark.slow
def test_only_a_silent_worker_is_replaced():
    impatient = "import service.api.transport.server as s, service.cli.main as m; s.WORKER_SILENCE = 8; m.main()"
    with running_server("--workers", 2, command=(sys.executable, "-c", impatient)) as server:
        wait_until(lambda: server.log.count("startup complete") == 2, 60)
        hung, other = workers_of(server)
        hung.suspend()
        try:
            wait_until(lambda: f"Worker {hung.pid} ended" in server.log, 30)
            assert other in workers_of(server)
        finally:
            if hung.is_running():
                hung.kill()


def failing_to_serve(*flags, program=("-m", "service")):
    words = [sys.executable, *program, "serve", "--port", free_port(), *flags]
    return subprocess.run(list(map(str, words)), capture_output=True, text=True, timeout=60, check=False)


@pytest.mark.parametrize("workers", [1, 2])
def test_a_certificate_without_its_key_is_one_line_that_names_the_flags(tmp_path, workers):
    trustme.CA().cert_pem.write_to_path(tmp_path / "cert.pem")
    ended = failing_to_serve("--workers", workers, "--ssl-certfile", tmp_path / "cert.pem")
    assert (ended.returncode, ended.stderr.count("\n")) == (1, 1)
    assert "--ssl-keyfile" in ended.stderr


@pytest.mark.slow
def test_workers_that_cannot_start_are_not_started_for_ever(tmp_path):
    (tmp_path / "broken.py").write_text(
        "from service.cli.main import main\nif __name__ != '__main__':\n    raise OSError('no disk')\nmain()"
    )
    ended = failing_to_serve("--workers", 2, program=[tmp_path / "broken.py"])
    assert ended.returncode == 3
    assert "no disk" in ended.stderr
    assert "was replaced" not in ended.stdout + ended.stderr
