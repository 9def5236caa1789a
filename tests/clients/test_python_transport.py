"""The Python client's errors, retries, key, timeouts and connections."""

import asyncio
import pickle
import socket
import threading
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import httpx
import msgpack
import numpy as np
import pytest
from opserve_client import OpserveError, Step, _clients

from harness.calls import tensor
from harness.servers import running_server

BUSY = b'{"status": 503, "title": "Service Unavailable", "code": "overloaded", "detail": "No room."}'
SEVEN = (200, {}, msgpack.packb({"outputs": [tensor(7)]}))
PROXYS_503 = (503, {"retry-after": 0}, b"upstream reset")
HANG_UP = object()

WRITES = {
    "upload": lambda client: client.upload("n", 1),
    "delete": lambda client: client.delete("n"),
    "store": lambda client: client.store("n", "1"),
    "store with progress": lambda client: client.store("n", "1", progress=float),
    "stored step": lambda client: client.graph({}, [Step("y", "abs", 1, store="n")]),
}


class Scripted(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    wbufsize = -1

    def do_POST(self):
        self.server.bodies.append(self.rfile.read(int(self.headers.get("content-length", 0))))
        self.server.peers.add(self.client_address)
        reply = self.server.replies.pop(0)
        if reply is HANG_UP:
            self.close_connection = True
            return
        status, headers, body = reply
        self.send_response(status)
        for name, value in ({"content-length": len(body)} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_PUT = do_DELETE = do_POST  # noqa: N815

    def log_message(self, *_):
        pass


@pytest.fixture
def proxy():
    """A server that gives its `replies` in turn, and keeps the `bodies` and `peers` that it saw."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Scripted) as fake:
        fake.replies, fake.bodies, fake.peers, fake.url = [], [], set(), f"http://127.0.0.1:{fake.server_port}"
        threading.Thread(target=fake.serve_forever, args=[0.01]).start()
        yield fake
        fake.shutdown()


@pytest.fixture
def pauses(monkeypatch):
    """The seconds that the client chose to sleep, which it then does not."""
    asked = []

    async def sleep(seconds):
        asked.append(seconds)

    monkeypatch.setattr(_clients, "time", SimpleNamespace(sleep=asked.append, time=lambda: 1000))
    monkeypatch.setattr(_clients, "asyncio", SimpleNamespace(sleep=sleep, to_thread=asyncio.to_thread))
    return asked


def test_an_error_carries_the_problem_and_the_request_id(connect, server):
    with pytest.raises(OpserveError) as raised:
        connect(server.url + "/", headers={"x-request-id": "py-7"}).execute("imin", [1], dimensions=[3])
    error = pickle.loads(pickle.dumps(raised.value))  # as a process pool would pass it on
    assert (error.status, error.code, error.field, error.request_id) == (422, "invalid_axis", "dimensions", "py-7")
    assert error.title.startswith("Unprocessable")
    assert str(error) == f"422 invalid_axis at dimensions: {error.detail}"


@pytest.mark.parametrize("page", [b"<h1>Bad\r\n gateway</h1>", b"", b"\xff\xfe\x00", b"[1]", b'{"message": "no"}'])
def test_a_proxys_error_is_typed_too_and_is_not_retried(connect, proxy, page):
    proxy.replies = [(502, {"retry-after": 0}, page), SEVEN]
    with pytest.raises(OpserveError, match="502 Bad Gateway") as raised:
        connect(proxy.url).execute("sum", 7)
    assert (raised.value.code, raised.value.detail.split()) == (None, page.decode(errors="replace").split())


@pytest.mark.parametrize(
    ("retry_after", "least"),
    [("2", [2, 2, 2]), ("0", [0, 0, 0]), (formatdate(1005, usegmt=True), [5, 5, 5]), ("soon", [0.25, 0.5, 1])],
)
def test_a_503_is_retried_after_the_pause_that_it_asks_for(connect, proxy, pauses, retry_after, least):
    proxy.replies = [(503, {"retry-after": retry_after}, BUSY)] * 3 + [SEVEN]
    assert connect(proxy.url).execute("sum", 7) == 7
    assert all(seconds <= pause <= 1.25 * seconds for seconds, pause in zip(least, pauses, strict=True))


@pytest.mark.parametrize(("retries", "retry_after", "tries"), [(0, 1, 1), (2, 1, 3), (2, 3600, 1)])
def test_retries_are_bounded(connect, proxy, pauses, retries, retry_after, tries):
    proxy.replies = [(503, {"retry-after": retry_after}, BUSY)] * 5
    with pytest.raises(OpserveError, match="503 overloaded: No room"):
        connect(proxy.url, retries=retries).execute("sum", 7)
    assert (len(proxy.bodies), len(pauses)) == (tries, tries - 1)


def test_a_retried_stream_starts_from_its_first_byte_on_the_same_connection(connect, proxy, tmp_path):
    x = np.arange(400_000)
    x.tofile(tmp_path / "x")
    proxy.replies = [(503, {"retry-after": 0}, BUSY), SEVEN] * 2
    client = connect(proxy.url)
    assert client.stream("sum", x) == client.stream("sum", tmp_path / "x", dtype=x.dtype, shape=x.shape) == 7
    assert proxy.bodies == [x.tobytes()] * 4
    assert len(proxy.peers) == 1


@pytest.mark.parametrize("write", WRITES)
def test_a_write_is_repeated_only_if_opserve_says_that_it_did_not_happen(connect, proxy, write):
    client = connect(proxy.url)
    proxy.replies = [(503, {"retry-after": 0}, BUSY), PROXYS_503, HANG_UP]
    with pytest.raises(OpserveError, match="upstream reset"):
        WRITES[write](client)
    with pytest.raises(httpx.TransportError):
        WRITES[write](client)
    assert len(proxy.bodies) == 3


def test_a_read_is_repeated_after_a_proxys_503(connect, proxy):
    proxy.replies = [PROXYS_503, (200, {}, msgpack.packb({"outputs": {"y": tensor(7)}}))]
    assert connect(proxy.url).graph({}, [Step("y", "abs", 7, store=None)]) == {"y": 7}


def test_a_download_that_is_cut_short_leaves_the_old_file_and_nothing_else(connect, proxy, tmp_path):
    (path := tmp_path / "x.npy").write_text("old")
    proxy.replies = [(200, {"content-length": 100, "connection": "close"}, b"new")]
    with pytest.raises(httpx.TransportError):
        connect(proxy.url).download_file("x", path)
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "old")


@pytest.mark.parametrize("host", ["127.0.0.1", "LocalHost"])
def test_loopback_takes_no_proxy(connect, server, proxy, monkeypatch, host):
    monkeypatch.setenv("http_proxy", proxy.url)
    monkeypatch.setenv("no_proxy", "")
    proxy.replies = [SEVEN]
    assert connect(server.url.replace("127.0.0.1", host), trust_env=True).execute("sum", [1, 2]) == 3


def recording(requests, reply=SEVEN):
    """A transport that opens no connection."""
    status, headers, body = reply

    def answer(request):
        requests.append(request)
        return httpx.Response(status, headers=headers, content=body)

    return httpx.MockTransport(answer)


@pytest.mark.parametrize("key", [{"api_key": "k"}, {"headers": {"Authorization": "Bearer k"}}, {"auth": ("u", "k")}])
def test_beyond_loopback_a_key_needs_a_scheme(connect, key):
    sent = []
    for url in ("far.invalid:8000", "127.0.0.1.invalid"):
        with pytest.raises(ValueError, match=f"https://{url}, or http://{url}"):
            connect(url, transport=recording(sent), **key)
    for url in ("http://far.invalid", "localhost:1", "127.0.0.2:1", "[::1]:1"):
        connect(url, transport=recording(sent), **key).execute("sum", 7)
    connect("far.invalid", transport=recording(sent)).execute("sum", 7)
    assert ["authorization" in request.headers for request in sent] == [True, True, True, True, False]


def test_a_key_that_no_header_can_carry_is_not_quoted(connect):
    with pytest.raises(ValueError, match="line break") as raised:
        connect(api_key="secret\n", transport=recording([]))
    assert "secret" not in str(raised.value)


def test_a_success_that_is_not_opserves_is_an_error(connect):
    client = connect(transport=recording([], (200, {}, b"<h1>Log in</h1>")))
    for call in client.ops, lambda: client.execute("sum", 7):
        with pytest.raises(OpserveError, match="200 OK: <h1>Log in"):
            call()


def test_a_redirect_is_not_followed(connect):
    sent = []
    transport = recording(sent, (307, {"location": "http://far.invalid"}, b""))
    with pytest.raises(OpserveError, match="307"):
        connect(api_key="k", transport=transport).ops()
    assert len(sent) == 1


class Tap(httpx.BaseTransport, httpx.AsyncBaseTransport):
    """Keeps the blocks of a body, and calls `after_first` once it has the first."""

    def __init__(self, after_first):
        self.blocks, self._after_first = [], after_first

    def _keep(self, block):
        if not self.blocks:
            self._after_first()
        self.blocks.append(block)

    def handle_request(self, request):
        for block in request.stream:
            self._keep(block)
        return httpx.Response(200, content=SEVEN[2])

    async def handle_async_request(self, request):
        async for block in request.stream:
            self._keep(block)
        return httpx.Response(200, content=SEVEN[2])


@pytest.mark.parametrize("source", ["path", "memmap", "view"])
def test_a_stream_is_read_only_as_it_is_sent(connect, tmp_path, source):
    x = np.lib.format.open_memmap(tmp_path / "x.npy", "w+", np.uint8, (2**11, 2**11))
    tap = Tap(after_first=lambda: x.fill(1))
    connect(transport=tap).stream("sum", {"path": tmp_path / "x.npy", "memmap": x, "view": x[::-1]}[source])
    assert max(map(len, tap.blocks)) <= 2**20
    assert (tap.blocks[0][-1], tap.blocks[-1][-1]) == (0, 1)


def test_timeout(connect):
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(httpx.TimeoutException):
        connect(f"http://127.0.0.1:{silent.getsockname()[1]}", timeout=0.05).ops()


def test_api_key(connect, guarded_server):
    assert connect(guarded_server.url, api_key="sesame").execute("sum", [3, 4]) == 7
    for key in (None, "barley"):
        with pytest.raises(OpserveError, match="401 unauthorized"):
            connect(guarded_server.url, api_key=key).stream("sum", np.zeros(2**20))


@pytest.fixture(scope="session")
def guarded_server():
    with running_server("--api-key", "sesame") as server:
        yield server
