"""Real servers on loopback. An in-process test client would bypass uvicorn, where much of the behaviour lives."""

import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx
from prometheus_client.parser import text_string_to_metric_families

ENVIRONMENT = {}  # for every server
launch = subprocess.Popen  # the tests have a quicker way


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_until(holds, seconds=20):
    deadline = time.monotonic() + seconds
    while not (result := holds()):
        assert time.monotonic() < deadline, f"not within {seconds} s"
        time.sleep(0.02)
    return result


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@dataclass
class Server:
    process: subprocess.Popen
    port: int
    client: httpx.Client
    log_path: Path

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    @property
    def log(self):
        return self.log_path.read_text()

    def samples(self, *names):
        """Only their lines are parsed, because a server that has run every op has thousands."""
        lines = [line for line in self.client.get("/metrics").text.splitlines() if line.startswith(names)]
        families = text_string_to_metric_families("\n".join(lines))
        return [sample for family in families for sample in family.samples if sample.name in names]

    def metric(self, name, **labels):
        """The sum of the samples that have this name and these labels."""
        return sum(sample.value for sample in self.samples(name) if labels.items() <= sample.labels.items())

    def wait_until_idle(self):
        gauges = ("memory_reserved_bytes", "requests_in_flight", "pool_requests", "pool_busy_threads")
        wait_until(lambda: not any(sample.value for sample in self.samples(*(f"opserve_{each}" for each in gauges))))


@contextmanager
def running_server(*flags, env=None, port=None, command=(sys.executable, "-m", "service"), **options):
    """`opserve serve` with these flags, stopped on exit. Other options go to `subprocess.Popen`."""
    port = port or free_port()
    clean = {name: value for name, value in os.environ.items() if not name.startswith(("OPSERVE_", "OTEL_"))}
    with (
        tempfile.NamedTemporaryFile() as log,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60, verify=False) as client,
    ):
        words = [*command, "serve", "--port", str(port), *map(str, flags)]
        process = launch(words, env=clean | ENVIRONMENT | (env or {}), stdout=log, stderr=log, **options)
        server = Server(process, port, client, Path(log.name))
        try:
            wait_until(lambda: process.poll() is not None or is_listening(port), seconds=180)  # it may compile kernels
            assert process.poll() is None, server.log
            yield server
        finally:
            client.close()
            process.terminate()
            try:
                process.wait(10)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()
