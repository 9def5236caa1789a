"""A server with no key serves programs and its own pages, and no other page."""

import asyncio

import httpx
import numpy as np
import pytest

from harness.calls import MSGPACK, npy, refusal
from service.api.app import create_app
from service.api.origins import Origins
from service.core.errors import Refusal
from service.settings import Settings
from tests.api.sockets import SMALL, connect, outcome


def admits(path="/v1/tensors", settings=None, **headers):
    try:
        Origins(Settings(**settings or {})).check(
            {name.replace("_", "-").encode(): value.encode() for name, value in headers.items()}, path
        )
    except Refusal:
        return False
    return True


@pytest.mark.parametrize("host", ["localhost", "LocalHost.:80", "127.0.0.1:8000", "192.0.2.1", "[::1]:8000", ""])
def test_hosts_that_no_page_can_point_at_us(host):
    assert admits(host=host)


@pytest.mark.parametrize(
    "host",
    [
        *("evil.example:8000", "localhost.evil.example", "127.0.0.1.evil.example", "evil.localhost", "localhost.."),
        *("localhost:80@evil.example", "localhost, evil.example", "[localhost]", "[::1", "::1", "beef", "é"),
    ],
)
def test_foreign_hosts(host):
    assert not admits(host=host)
    assert not admits(host=host, origin=f"http://{host}", sec_fetch_site="same-origin")
    assert admits(host=host, settings={"allowed_host": "*"})


def test_an_allowed_host_lets_in_that_name_and_no_other_page():
    settings = {"allowed_host": "Box.example.,other:8000"}
    for host in ("box.example", "BOX.example.:8443", "other:1"):
        assert admits(host=host, settings=settings)
    assert not admits(host="a.box.example", settings=settings)
    assert not admits(host="box.example", origin="http://other:8000", settings={"allowed_host": "*"})


@pytest.mark.parametrize(
    ("host", "origin", "is_own"),
    [
        ("localhost:8000", "http://localhost:8000", True),
        ("[::1]:8000", "http://[::1]:8000", True),
        ("LOCALHOST:8443", "https://localhost:8443", True),
        ("localhost", "https://localhost", True),
        ("localhost:443", "https://localhost", True),
        ("localhost:8000", "http://localhost:3000", False),
        ("localhost:8000", "http://localhost", False),
        ("localhost", "http://localhost:3000", False),
        ("localhost:443", "http://localhost", False),
        ("localhost:8000", "http://127.0.0.1:8000", False),
        ("localhost:8000", "app://localhost:8000", False),
        ("localhost:8000", "null", False),
        ("localhost:8000", "", False),
        ("", "http://", False),
    ],
)
def test_only_our_own_origin_may_call(host, origin, is_own):
    assert admits(host=host, origin=origin) == is_own


def test_the_browser_knows_best_what_is_the_same_origin():
    assert admits(host="127.0.0.1:8001", origin="https://proxy.example:8443", sec_fetch_site="same-origin")
    assert not admits(host="localhost", origin="http://localhost", sec_fetch_site="cross-site")  # it asked for https


def test_cors_origin_lets_in_other_pages():
    page = {"host": "localhost", "origin": "https://app.example", "sec_fetch_site": "cross-site"}
    assert admits(**page, settings={"cors_origin": "https://App.example/"})
    assert admits(**page, settings={"cors_origin": "*"})
    assert not admits(**page, settings={"cors_origin": "https://app.example:8443"})
    assert not admits(host="evil.example", settings={"cors_origin": "*"})


@pytest.mark.parametrize("site", ["cross-site", "same-site"])
def test_another_page_may_link_to_the_docs_and_load_nothing(site):
    for destination in ("image", "script", "empty", "iframe", "document"):
        assert not admits(sec_fetch_site=site, sec_fetch_dest=destination)
        assert admits("/docs", sec_fetch_site=site, sec_fetch_dest=destination) == (destination == "document")
    assert admits(sec_fetch_site="none", sec_fetch_dest="document"), "the address was typed"


FOREIGN = [{"host": "rebound.example"}, {"origin": "http://127.0.0.1:1"}, {"sec-fetch-site": "cross-site"}]


@pytest.mark.parametrize("headers", FOREIGN)
def test_every_route_but_health_is_refused(client, headers):
    for path, operations in client.get("/openapi.json").json()["paths"].items():
        for method, operation in operations.items():
            status = client.request(method, path, headers=headers).status_code
            assert (status, "403" in operation["responses"]) == ((200, False) if "/health/" in path else (403, True))


@pytest.mark.parametrize("headers", FOREIGN)
def test_a_call_that_the_fast_path_knows_is_refused_and_an_upload_stays(client, headers):
    for _ in range(2):
        assert client.post("/v1/execute", content=SMALL, headers={"content-type": MSGPACK}).status_code == 200
    refusal(client.post("/v1/execute", content=SMALL, headers={"content-type": MSGPACK, **headers}), 403, "forbidden")
    tag = client.put("/v1/tensors/guarded", content=npy(np.ones(1))).headers["etag"]
    refusal(client.delete("/v1/tensors/guarded", headers=headers), 403, "forbidden")
    reply = client.get("/v1/tensors/guarded")
    assert (reply.headers["etag"], reply.headers["cross-origin-resource-policy"]) == (tag, "same-origin")


@pytest.mark.parametrize(
    ("lines", "expected"), [(b"", 200), (b"Host: evil.example\r\nHost: localhost\r\n", (403, "forbidden"))]
)
def test_no_host_and_two_hosts(server, lines, expected):
    with connect(server, b"GET /v1/tensors HTTP/1.0\r\n%s\r\n" % lines) as connection:
        assert outcome(connection) == expected


@pytest.mark.parametrize(("no_auth", "status"), [(False, 403), (True, 200)])
def test_another_asgi_server_that_listens_beyond_loopback_needs_no_auth(no_auth, status):
    async def statuses():
        transport = httpx.ASGITransport(create_app(Settings(no_auth=no_auth)))  # it opens no socket
        async with httpx.AsyncClient(transport=transport, base_url="http://192.0.2.1") as client:
            return [(await client.get(path)).status_code for path in ("/v2", "/health/live")]

    assert asyncio.run(statuses()) == [status, 200]
