"""Request ids, timings, metrics, logs and traces."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prometheus_client import Histogram

from harness.calls import execute, post, refusal, tensor
from harness.servers import running_server, wait_until
from service.api.telemetry import metrics


@pytest.mark.parametrize("path", ["/health/live", "/v1/ops", "/nowhere"])
def test_a_request_id_is_echoed_or_made(client, path):
    assert client.get(path, headers={"x-request-id": "trace-7"}).headers["x-request-id"] == "trace-7"
    for unusable in ("x" * 200, "two words"):
        assert re.fullmatch(
            "[0-9a-f]{32}", client.get(path, headers={"x-request-id": unusable}).headers["x-request-id"]
        )


@pytest.mark.parametrize("size", [100, 5_000_000], ids=["inline", "pooled"])
def test_server_timing_has_queue_and_compute(client, size):
    reply = post(client, {"op": "sum", "inputs": [tensor(np.ones(size, np.int8))]})
    queue, compute = map(
        float, re.fullmatch(r"queue;dur=(\S+), compute;dur=(\S+)", reply.headers["server-timing"]).groups()
    )
    assert compute > 0
    assert (queue > 0) == (size > 100)


def test_metrics_count_by_registered_name_and_status(server):
    def counts():
        return np.array(
            [
                server.metric("opserve_requests_total", op="iamin", status="200", route="/v1/execute"),
                server.metric("opserve_requests_total", op="iamin", status="422"),
                server.metric("opserve_compute_seconds_count", op="iamin"),
                server.metric("opserve_refusals_total", code="invalid_axis"),
                server.metric("opserve_received_bytes_total", op="iamin") // 4000,
            ]
        )

    before, x = counts(), np.ones(1000, np.float32)
    execute(server.client, "ArgAMin", x)
    refusal(post(server.client, {"op": "iamin", "inputs": [tensor(x)], "dimensions": 5}), 422, "invalid_axis")
    assert list(counts() - before) == [1, 1, 2, 1, 2]
    wait_until(lambda: server.metric("opserve_event_loop_lag_seconds_count"))


def test_clients_cannot_make_labels(client):
    post(client, {"op": "invented"})
    for path in ("/invented", "/v1/ops/invented", "/v2/models/invented", "/v1/tensors/invented"):
        assert client.get(path).status_code == 404
    assert "invented" not in client.get("/metrics").text


def test_a_wrong_method_names_the_right_ones(client):
    reply = client.post("/v1/tensors/x")
    refusal(reply, 405, "method_not_allowed")
    assert reply.headers["allow"] == "GET, HEAD, PUT, DELETE"


def test_the_access_log_is_off_by_default(server):
    server.client.get("/health/live", headers={"x-request-id": "unlogged"})
    server.wait_until_idle()
    assert "unlogged" not in server.log


def test_logs_are_json_with_the_request_id_and_no_tensor_data():
    with running_server("--access-log") as server:
        body = {"op": "sum", "inputs": [{"dtype": "int8", "data": [1, 31337357]}]}
        assert server.client.post("/v1/execute", json=body, headers={"x-request-id": 'a"b'}).status_code == 422
        server.client.get("/line%0Abreak")
        wait_until(lambda: "break" in server.log)
        *_, first, second = map(json.loads, server.log.splitlines())
        assert (first["request_id"], first["status"], first["path"]) == ('a"b', 422, "/v1/execute")
        assert second["path"] == "/line\nbreak"
        assert "31337357" not in server.log


def test_spans_reach_the_collector_that_the_otel_variables_name():
    spans = {}

    class Collector(BaseHTTPRequestHandler):
        def do_POST(self):
            batch = ExportTraceServiceRequest.FromString(self.rfile.read(int(self.headers["content-length"])))
            scopes = [scope for resource in batch.resource_spans for scope in resource.scope_spans]
            spans.update({span.name: span for scope in scopes for span in scope.spans})
            self.send_response(200)
            self.end_headers()

    trace_id = "0af7651916cd43dd8448eb211c80319c"
    with HTTPServer(("127.0.0.1", 0), Collector) as collector:
        threading.Thread(target=collector.serve_forever, daemon=True).start()
        endpoint = f"http://127.0.0.1:{collector.server_port}"
        with running_server(env={"OTEL_EXPORTER_OTLP_ENDPOINT": endpoint, "OTEL_BSP_SCHEDULE_DELAY": "50"}) as server:
            parent = {"traceparent": f"00-{trace_id}-b7ad6b7169203331-01"}
            post(server.client, {"op": "sum", "inputs": [tensor([1])]}, headers=parent)
            wait_until(lambda: {"POST /v1/execute", "opserve.run"} <= spans.keys())
        collector.shutdown()
    assert spans["opserve.run"].trace_id.hex() == trace_id
    assert {each.key: each.value.string_value for each in spans["opserve.run"].attributes}["opserve.op"] == "reduce_sum"


def test_observing_many_at_once_equals_observing_each():
    seconds = [0, 0.0001, 0.00011, 0.5, 0.5, 60, 61]
    together, each = (Histogram("h", "", buckets=metrics._SECONDS, registry=None) for _ in range(2))
    metrics._observe_all(together, seconds)
    for one in seconds:
        each.observe(one)
    assert together.collect() == each.collect()
