"""An S3 server on loopback with dummy keys, behind a proxy that notes each request and can spoil its answer."""

import http.client
import logging
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import unquote

from obstore.store import S3Store

KEY, SECRET = "DUMMYACCESSKEY", "dummy-secret-key"


def variables_for(port, secret=SECRET):
    return {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": secret,
        "AWS_REGION": "us-east-1",
    }


@contextmanager
def moto_server():
    from moto.server import ThreadedMotoServer  # noqa: PLC0415 - it is slow to import

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    try:
        yield server.get_host_and_port()[1]
    finally:
        server.stop()


class Bucket:
    """A new one, as its owner sees it."""

    def __init__(self, port, name):
        import boto3  # noqa: PLC0415

        keys = {"aws_access_key_id": KEY, "aws_secret_access_key": SECRET}
        endpoint = f"http://127.0.0.1:{port}"
        self.name, self.owner = name, boto3.client("s3", "us-east-1", endpoint_url=endpoint, **keys)
        self.owner.create_bucket(Bucket=name)
        self.objects = S3Store(name, endpoint=endpoint, client_options={"allow_http": True}, **keys)

    def put(self, key, data):
        self.objects.put(key, data, use_multipart=False)

    def put_folder(self, prefix, folder):
        for path in folder.rglob("*"):
            if path.is_file():
                self.put(f"{prefix}/{path.relative_to(folder)}", path.read_bytes())

    def delete(self):
        for each in self.objects.list().collect():
            self.owner.delete_object(Bucket=self.name, Key=each["path"])
        self.owner.delete_bucket(Bucket=self.name)


class Seen(NamedTuple):
    method: str
    path: str
    is_signed: bool
    nbytes: int


class _Forwarder(BaseHTTPRequestHandler):
    protocol_version, wbufsize = "HTTP/1.1", -1

    def do_GET(self):
        proxy, path = self.server, unquote(self.path)
        with proxy.counting():
            fault = proxy.fault(self.command, path)
        if isinstance(fault, int):  # as S3 does, it quotes the key
            self._send(fault, [], f"<Error><AWSAccessKeyId>{KEY}</AWSAccessKeyId></Error>".encode())
            return
        behind = http.client.HTTPConnection("127.0.0.1", proxy.behind)
        behind.request(self.command, self.path, headers=self.headers)
        reply = behind.getresponse()
        body = reply.read()
        behind.close()
        proxy.seen.append(Seen(self.command, path, "authorization" in self.headers, len(body)))
        skipped = ("connection", "transfer-encoding", *(("content-length",) if self.command == "GET" else ()))
        headers = [pair for pair in reply.getheaders() if pair[0].lower() not in skipped]
        self._send(reply.status, headers, body[:-1] if fault == "short" else body, fault)

    do_HEAD = do_GET  # noqa: N815

    def _send(self, status, headers, body, fault=None):
        self.send_response_only(status)
        for pair in [*headers, *([("content-length", len(body))] if self.command == "GET" else [])]:
            self.send_header(*pair)
        self.end_headers()
        self.close_connection = fault == "broken"
        self.wfile.write(b"" if self.command == "HEAD" else body[: len(body) // 2] if fault == "broken" else body)

    def log_message(self, *_):
        pass


class Proxy(ThreadingHTTPServer):
    """`fault` takes a method and a path. It may wait, and gives a status, "short", "broken" or None."""

    request_queue_size = 256

    def __init__(self, behind):
        super().__init__(("127.0.0.1", 0), _Forwarder)
        self.behind, self.port, self._lock, self._now = behind, self.server_port, threading.Lock(), 0
        self.reset()

    def reset(self):
        self.seen, self.most_at_once, self.fault = [], 0, lambda *_: None

    @contextmanager
    def counting(self):
        with self._lock:
            self._now += 1
            self.most_at_once = max(self.most_at_once, self._now)
        try:
            yield
        finally:
            with self._lock:
                self._now -= 1

    def handle_error(self, *_):
        """Clients leave in the middle of an answer."""


@contextmanager
def proxy_to(port):
    with Proxy(port) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        yield proxy
        proxy.shutdown()
