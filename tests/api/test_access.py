"""The API key, TLS and CORS."""

import ssl

import httpx
import pytest
import trustme

from harness.calls import refusal
from harness.servers import running_server
from tests.api.sockets import connect, head, outcome

ORIGIN = "https://app.example"
CALL = {"op": "sum", "inputs": [{"dtype": "int8", "data": [1, 2]}]}


@pytest.fixture(scope="module")
def keyed():
    with running_server("--cors-origin", f"{ORIGIN}/", env={"OPSERVE_API_KEY": "sesame"}) as server:
        yield server
        assert "sesame" not in server.log


def test_every_route_but_health_and_docs_needs_the_key(keyed):
    for path, operations in keyed.client.get("/openapi.json").json()["paths"].items():
        for method in operations:
            reply = keyed.client.request(method, path)
            assert reply.status_code == (200 if "/health/" in path else 401), path
    for path in ("/docs", "/docs/static/swagger-ui.css"):
        assert keyed.client.get(path).status_code == 200


@pytest.mark.parametrize(
    "header", [b"Bearer sesam", b"Bearer sesame2", b"Basic sesame", b"sesame", b"Bearer", b"Bearer \xff"]
)
def test_a_wrong_key_is_refused(keyed, header):
    reply = keyed.client.post("/v1/execute", json=CALL, headers={"authorization": header})
    refusal(reply, 401, "unauthorized")
    assert reply.headers["www-authenticate"] == "Bearer"


@pytest.mark.parametrize("header", ["Bearer sesame", "bearer  sesame"])
def test_the_right_key_is_let_in(keyed, header):
    assert keyed.client.post("/v1/execute", json=CALL, headers={"authorization": header}).status_code == 200


def test_the_key_is_checked_before_the_body_is_read(keyed):
    with connect(keyed, head(1000)) as connection:
        assert outcome(connection) == (401, "unauthorized")


def test_cors_lets_the_named_origin_read_replies_and_errors(keyed):
    asking = {"access-control-request-method": "POST", "access-control-request-headers": "authorization,content-type"}
    preflight = keyed.client.options("/v1/execute", headers={"origin": ORIGIN, **asking})
    assert (preflight.status_code, preflight.headers["access-control-allow-origin"]) == (200, ORIGIN)
    refused = keyed.client.post("/v1/execute", json=CALL, headers={"origin": ORIGIN})
    assert (refused.status_code, refused.headers["access-control-allow-origin"]) == (401, ORIGIN)
    assert "Retry-After" in refused.headers["access-control-expose-headers"]
    stranger = keyed.client.get("/health/live", headers={"origin": "https://other.example"})
    assert "access-control-allow-origin" not in stranger.headers


def test_cors_is_off_by_default(client):
    assert "access-control-allow-origin" not in client.get("/health/live", headers={"origin": ORIGIN}).headers


def test_tls(tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context()
    authority.configure_trust(context)
    issued = authority.issue_cert("127.0.0.1")
    issued.cert_chain_pems[0].write_to_path(tmp_path / "cert.pem")
    issued.private_key_pem.write_to_path(tmp_path / "key.pem")
    with (
        running_server("--ssl-certfile", tmp_path / "cert.pem", "--ssl-keyfile", tmp_path / "key.pem") as server,
        httpx.Client(base_url=f"https://127.0.0.1:{server.port}", verify=context, trust_env=False) as client,
    ):
        assert client.post("/v1/execute", json=CALL).json()["outputs"][0]["data"] == [3]
        assert client.post("/v1/execute", content=bytes(2**22), headers={"connection": "close"}).status_code == 415
        assert client.get("/health/live").status_code == 200
        server.process.terminate()  # with that connection resting, and its client deaf to our goodbye
        assert server.process.wait(30) == 0


def test_with_a_key_any_host_and_origin_may_call(keyed):
    headers = {"authorization": "Bearer sesame", "host": "any.example", "origin": "https://other.example"}
    assert keyed.client.post("/v1/execute", json=CALL, headers=headers).status_code == 200
