"""The application is whole under uvicorn as it comes, with none of our transport."""

import gzip
import sys

import numpy as np
import pytest

from harness.calls import MSGPACK, execute, npy, outputs, refusal
from harness.servers import running_server, wait_until
from tests.api.sockets import ENDLESS, SMALL, connect, head, outcome, request

# It takes the words `serve --port N`, as opserve does.
STOCK = """
import sys, uvicorn
from service.api.app import create_app
app = create_app()
assert not any(name.startswith("service.api.transport") for name in sys.modules)
uvicorn.run(app, port=int(sys.argv[-1]), http="h11", loop="asyncio")
"""


@pytest.fixture(scope="module")
def stock(tmp_path_factory):
    env = {"OPSERVE_STORE": str(tmp_path_factory.mktemp("store")), "OPSERVE_IDLE_TIMEOUT": "1"}
    with running_server(command=(sys.executable, "-c", STOCK), env=env) as server:
        yield server
        server.wait_until_idle()
        assert "Traceback" not in server.log


@pytest.mark.parametrize("path", ["/health/live", "/health/ready", "/metrics", "/docs", "/openapi.json", "/v2"])
def test_pages_are_served(stock, path):
    assert stock.client.get(path).status_code == 200


def test_bodies_of_every_kind_are_read(stock):
    client, x = stock.client, np.arange(2_000_000)
    assert execute(client, "sum", x) == x.sum()
    assert outputs(client.post("/v1/ops/sum", content=iter([npy(x)])))[0] == x.sum()
    headers = {"content-type": MSGPACK, "content-encoding": "gzip"}
    assert outputs(client.post("/v1/execute", content=gzip.compress(SMALL), headers=headers))[0] == 2
    assert client.put("/v1/tensors/x", content=npy(x)).status_code == 201
    assert execute(client, "max", {"ref": "x"}) == x.max()
    refusal(client.post("/v1/execute", json={"op": "nothing"}), 422, "unknown_op")


@pytest.mark.parametrize("headers", [{"host": "rebound.example"}, {"origin": "http://127.0.0.1:1"}])
def test_a_foreign_page_is_refused(stock, headers):
    refusal(stock.client.get("/v1/tensors", headers=headers), 403, "forbidden")


def test_work_stops_when_its_client_leaves(stock):
    with request(stock, ENDLESS):
        wait_until(lambda: stock.metric("opserve_pool_busy_threads"))
    stock.wait_until_idle()
    assert stock.metric("opserve_requests_total", status="499") == 1


def test_a_stalled_body_is_refused(stock):
    with connect(stock, head(100) + b"x") as connection:
        assert outcome(connection) == (408, "client_stalled")
