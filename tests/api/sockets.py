"""HTTP by hand, for what no client library will do."""

import http.client
import json
import socket

import msgpack
import numpy as np

from harness.calls import MSGPACK, tensor


def call(op, *inputs, **arguments):
    return msgpack.packb({"op": op, "inputs": list(map(tensor, inputs)), **arguments})


SMALL = call("countNonZero", np.array([1, 0, 2], np.float32))
# Two small inputs that broadcast to 4e10 pairs: minutes of work.
ENDLESS = call("manhattan", np.ones((200_000, 1), np.int8), np.ones(200_000, np.int8))


def head(length, *lines, path="/v1/execute"):
    framing = "Transfer-Encoding: chunked" if length is None else f"Content-Length: {length}"
    return "\r\n".join(
        [f"POST {path} HTTP/1.1", "Host: localhost", f"Content-Type: {MSGPACK}", framing, *lines, "", ""]
    ).encode()


def connect(server, first=b""):
    connection = socket.create_connection(("127.0.0.1", server.port), timeout=20)
    connection.sendall(first)
    return connection


def request(server, body, *lines):
    return connect(server, head(len(body), *lines) + body)


def response(connection):
    """The status, the headers, and the body, which is decoded if it is a problem."""
    with http.client.HTTPResponse(connection) as reply:
        reply.begin()
        body = reply.read()
    return reply.status, reply.headers, json.loads(body) if "problem" in reply.headers["content-type"] else body


def outcome(connection):
    status, _, body = response(connection)
    return (status, body["code"]) if isinstance(body, dict) else status


def read_to_end(connection):
    received = bytearray()
    try:
        while piece := connection.recv(2**16):
            received += piece
    except ConnectionResetError:
        pass
    return bytes(received)
