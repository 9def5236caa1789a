"""What other people's clients, proxies and platforms do."""

import gzip
import json
import shutil
import socket
import subprocess
import sys
import time

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

from harness.calls import MSGPACK, execute, outputs, refusal
from harness.servers import running_server, wait_until
from tests.api.sockets import ENDLESS, SMALL, connect, head, outcome, read_to_end, request, response


@pytest.mark.parametrize("path", ["/health/ready", "/v1/ops", "/v2", "/v1/tensors/headed", "/v1/tensors/headed/data"])
@pytest.mark.parametrize("accept", ["*/*", "application/x-npy"])
def test_head_gives_the_headers_of_get_and_no_body(server, path, accept):
    server.client.put("/v1/tensors/headed?dtype=uint8&shape=3", content=b"abc")
    got = server.client.get(path, headers={"accept": accept})
    asked = f"HEAD {path} HTTP/1.1\r\nHost: localhost\r\nAccept: {accept}\r\nConnection: close\r\n\r\n"
    with connect(server, asked.encode()) as connection:
        headers, _, body = read_to_end(connection).partition(b"\r\n\r\n")
    assert headers.startswith(b"HTTP/1.1 200")
    assert b"content-length: %d" % len(got.content) in headers.split(b"\r\n")
    assert not body


def test_head_on_a_post_route_is_refused(client):
    reply = client.head("/v1/execute")
    assert (reply.status_code, reply.headers["allow"]) == (405, "POST")


@pytest.mark.parametrize(("coding", "expected"), [("gzip", 200), ("br", (415, "unsupported_encoding"))])
def test_a_transfer_coding_is_undone_or_refused(server, coding, expected):
    packed = gzip.compress(b"\1\2\3")
    start = head(None, path="/v1/ops/sum?dtype=uint8&shape=3").replace(b"chunked", f"{coding}, chunked".encode())
    with connect(server, start + b"%x\r\n%s\r\n0\r\n\r\n" % (len(packed), packed)) as connection:
        assert outcome(connection) == expected


def test_a_header_on_two_lines_is_one_list(server):
    with request(server, SMALL, "Accept: application/json", "Accept: text/html") as connection:
        assert response(connection)[1]["content-type"] == "application/json"
    with request(server, SMALL, f"Content-Type: {MSGPACK}") as connection:
        assert outcome(connection) == 200
    with request(server, SMALL, "Request-Timeout: 5", "Request-Timeout: 6") as connection:
        assert outcome(connection) == (400, "malformed_request")


def test_expect_is_ignored_in_http_1_0(server):
    with connect(server, head(len(SMALL), "Expect: 100-continue").replace(b"HTTP/1.1", b"HTTP/1.0")) as connection:
        time.sleep(0.2)
        connection.sendall(SMALL)
        assert read_to_end(connection).startswith(b"HTTP/1.1 200")


@pytest.mark.parametrize("size", [3, 3_000_000])
def test_a_whole_upload_is_kept_and_answered_after_a_half_close(server, size):
    start = f"PUT /v1/tensors/half{size}?dtype=uint8&shape={size} HTTP/1.1\r\nContent-Length: {size}\r\n\r\n"
    with connect(server, start.encode() + b"\1" * size) as connection:
        connection.shutdown(socket.SHUT_WR)
        assert read_to_end(connection).startswith(b"HTTP/1.1 201")
    assert execute(server.client, "sum", {"ref": f"half{size}"}) == size


@pytest.mark.parametrize("count", [1, 3])
def test_quick_calls_are_answered_after_a_half_close(server, count):
    with connect(server, (head(len(SMALL)) + SMALL) * count) as connection:
        connection.shutdown(socket.SHUT_WR)
        assert read_to_end(connection).count(b"HTTP/1.1 200") == count


def test_long_work_is_cancelled_after_a_half_close(server):
    with request(server, ENDLESS) as connection:
        connection.shutdown(socket.SHUT_WR)
        assert read_to_end(connection) == b""
        server.wait_until_idle()


def test_null_is_nan_among_floats_and_refused_elsewhere(client):
    def send(dtype):
        return client.post("/v1/execute", json={"op": "identity", "inputs": [{"dtype": dtype, "data": [[1, None]]}]})

    np.testing.assert_array_equal(outputs(send("float16"))[0], [[1, np.nan]])
    assert "position 1 is null" in refusal(send("int32"), 422, "invalid_data")["detail"]


def test_a_hint_is_given_only_where_it_is_near(client):
    def detail(**body):
        return client.post("/v1/execute", json={"op": "sum", "inputs": [1], **body}).json()["detail"]

    assert "Did you mean" not in detail(op="fourier")
    assert "countNonZero" in detail(op="countNonZeros")
    assert "nearest" not in detail(outputs=[])
    assert "nearest valid one is dimensions" in detail(dimension=0)


def test_a_root_path_works_whether_or_not_the_proxy_strips_it():
    with running_server("--root-path", "/tools/opserve/", "--api-key", "k") as server:
        client, key = server.client, {"authorization": "Bearer k"}
        for prefix in "", "/tools/opserve":
            assert client.get(f"{prefix}/").headers["location"] == "/tools/opserve/docs"
            assert "/tools/opserve/openapi.json" in client.get(f"{prefix}/docs").text
            assert client.get(f"{prefix}/docs/static/swagger-ui.css").status_code == 200
            assert client.get(f"{prefix}/openapi.json").json()["servers"] == [{"url": "/tools/opserve"}]
            assert client.get(f"{prefix}/v1/ops").status_code == 401
            assert "error" in client.get(f"{prefix}/v2/models/nothing", headers=key).json()
            reply = client.post(f"{prefix}/v1/ops/sum?dtype=uint8&shape=2", content=b"\1\2", headers=key)
            assert outputs(reply) == [3]


@pytest.mark.slow
def test_metrics_recover_when_their_folder_is_removed(tmp_path):
    def processes():
        families = text_string_to_metric_families(server.client.get("/metrics").raise_for_status().text)
        return {s.labels["pid"] for each in families if each.name == "process_open_fds" for s in each.samples}

    with running_server("--workers", 2, "--threads", 2, env={"TMPDIR": str(tmp_path)}) as server:
        wait_until(lambda: len(processes()) == 2, 60)
        (folder,) = tmp_path.glob("opserve-metrics-*")
        folder.rename(tmp_path / "gone")
        shutil.rmtree(tmp_path / "gone")
        wait_until(lambda: len(processes()) == 2 and server.metric("opserve_pool_threads") == 2)
        execute(server.client, "sum", np.ones(2))
        wait_until(lambda: server.metric("opserve_requests_total", op="reduce_sum") == 1)


def test_a_warning_is_a_line_of_json():
    program = (
        "import logging.config, warnings; from service.api.telemetry.logs import log_config;"
        "logging.config.dictConfig(log_config('info')); warnings.warn('two\\nlines')"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, check=True)
    assert "two\nlines" in json.loads(done.stderr)["message"]


ENDPOINT = {"OTEL_EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:1"}


@pytest.mark.parametrize(
    ("variables", "mend"),
    [
        ({"OTEL_PROPAGATORS": "tracecontext,b3"}, "opentelemetry-propagator-b3"),
        ({"OTEL_EXPORTER_OTLP_PROTOCOL": "grpc", **ENDPOINT}, "http/protobuf"),
        ({"OTEL_TRACES_EXPORTER": "zipkin"}, "otlp or none"),
    ],
)
def test_otel_variables_that_cannot_be_obeyed_are_one_line(variables, mend):
    command = [sys.executable, "-m", "service", "serve", "--port", "0"]
    done = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=60)
    (line,) = done.stderr.splitlines()
    assert done.returncode == 1
    assert mend in line


def test_a_service_name_alone_leaves_the_fast_path_on():
    with running_server(env={"OTEL_SERVICE_NAME": "sums", "OPSERVE_NO_FAST_PATH": "false"}) as server:
        execute(server.client, "sum", np.ones(2))
        assert server.metric("opserve_fast_path_requests_total") == 1
