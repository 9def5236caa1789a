import base64
import errno
import gzip
import json
import os
import resource
import socket
import time
from contextlib import contextmanager
from pathlib import Path

import msgpack
import numpy as np
import pytest
import safetensors

from harness.calls import MSGPACK, execute, npy, post, refusal, tensor
from harness.servers import running_server, wait_until
from service.core.dtypes import DTYPES
from service.core.errors import Refusal
from service.core.specs import Spec
from service.storage.preconditions import ANYHOW
from service.storage.uploads import Uploads
from tests.storage.samples import assert_same, download, noise, pages, upload

JSON = {"content-type": "application/json"}


def swapped(values):
    return values.view(f"u{values.itemsize}").byteswap().view(values.dtype)


def bodies(x):
    """Each way to send a tensor, as arguments of `put`."""
    packed, query = {"content-type": MSGPACK}, {"dtype": x.dtype.name, "shape": ",".join(map(str, x.shape))}
    listed = x.astype(float) if x.dtype.name == "bfloat16" else x
    yield {"content": msgpack.packb(tensor(x)), "headers": packed}
    yield {"content": msgpack.packb(tensor(swapped(x), "F") | {"byteOrder": "big"}), "headers": packed}
    yield {"content": gzip.compress(msgpack.packb(tensor(x, "F"))), "headers": packed | {"content-encoding": "gzip"}}
    yield {"json": tensor(x) | {"data": listed.ravel().tolist()}}
    yield {"json": tensor(x, "F") | {"data": base64.b64encode(x.tobytes("F")).decode()}}
    yield {"content": x.tobytes(), "params": query}
    yield {"content": iter([swapped(x).tobytes("F")]), "params": query | {"order": "F", "byteOrder": "big"}}
    if x.dtype.name != "bfloat16":
        yield {"content": npy(x)}
        yield {"content": npy(x.astype(x.dtype.newbyteorder(">"), order="F"), (3, 0))}
        yield {"content": gzip.compress(npy(x)), "headers": {"content-encoding": "gzip"}}


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("dtype", "shape"),
    [*((dtype.name, (2, 3, 4)) for dtype in DTYPES), ("int16", ()), ("float32", (0,)), ("bfloat16", (3, 0, 2))],
)
def test_every_kind_of_body_comes_back_as_it_was_sent(watched, dtype, shape):
    x, client = noise(shape, dtype), watched.client
    description = {"name": "kinds", "dtype": dtype, "shape": list(shape)}
    for body in bodies(x):
        reply = client.put("/v1/tensors/kinds", **body)
        assert (reply.status_code, reply.json()) == (201, description)
        assert client.get("/v1/tensors/kinds").json() == description
        assert_same(download(client, "kinds"), x)

        path = watched.store / "kinds.safetensors"
        ((key, stored),) = safetensors.deserialize(path.read_bytes())
        with safetensors.safe_open(path, "numpy") as file:
            is_transposed = file.metadata()["order"] == "F"
        values = np.frombuffer(stored["data"], dtype).reshape(stored["shape"])
        assert key == "tensor"
        assert_same(values.T if is_transposed else values, x)
        assert client.delete("/v1/tensors/kinds").status_code == 204


def test_a_body_of_many_pieces_keeps_its_order(watched):
    x = noise((1100, 1000))
    big_endian = tensor(swapped(x), "F") | {"byteOrder": "big"}
    for body in (
        {"content": npy(x.T.copy().T)},
        {"content": msgpack.packb(big_endian), "headers": {"content-type": MSGPACK}},
    ):
        assert watched.client.put("/v1/tensors/pieces", **body).is_success
        assert_same(download(watched.client, "pieces"), x)


def test_an_upload_larger_than_memory(watched):
    block = bytes(2**22 - 1) + b"\1"
    query = {"dtype": "uint8", "shape": "40,4194304"}
    assert watched.client.put("/v1/tensors/vast", params=query, content=iter([block] * 40)).status_code == 201
    assert execute(watched.client, "countNonZero", {"ref": "vast"}) == 40
    watched.client.delete("/v1/tensors/vast")


VERSION_1 = {
    "C": b'p\0\0\0\0\0\0\0{"__metadata__":{"opserve":"1","order":"C"},'
    b'"tensor":{"dtype":"I16","shape":[2,3],"data_offsets":[0,12]}}       ',
    "F": b'p\0\0\0\0\0\0\0{"__metadata__":{"opserve":"1","order":"F"},'
    b'"tensor":{"dtype":"I16","shape":[3,2],"data_offsets":[0,12]}}       ',
}


@pytest.mark.parametrize(
    ("order", "data"), [("C", b"\1\0\2\0\3\0\4\0\5\0\xfe\xff"), ("F", b"\1\0\4\0\2\0\5\0\3\0\xfe\xff")]
)
def test_format_version_1_which_every_release_must_open(watched, order, data):
    x, stored = np.array([[1, 2, 3], [4, 5, -2]], np.int16, order=order), VERSION_1[order] + data
    (watched.store / "old.safetensors").write_bytes(stored)
    assert_same(download(watched.client, "old"), x)
    upload(watched.client, "new", x)
    assert (watched.store / "new.safetensors").read_bytes() == stored


@pytest.mark.parametrize(("old", "new"), [(b'"opserve":"1"', b'"opserve":"3"'), (b'"order":"C"', b'"order":"Z"')])
def test_an_unknown_format_is_not_guessed_at(watched, old, new):
    (watched.store / "later.safetensors").write_bytes(VERSION_1["C"].replace(old, new) + bytes(12))
    assert "'later'" in refusal(watched.client.get("/v1/tensors/later"), 422, "unreadable_file")["detail"]
    assert pages(watched.client, "tensors", prefix="later") == [[]]
    assert watched.client.get("/v1/tensors?prefix=later").json()["unreadable"][0]["name"] == "later"


def test_replacing_and_deleting(client):
    assert [upload(client, "twice", np.arange(size)).status_code for size in (2, 3)] == [201, 200]
    assert client.get("/v1/tensors/twice/data").json() == {"dtype": "int64", "shape": [3], "data": [0, 1, 2]}
    assert client.get("/v1/tensors/twice/data", headers={"accept": "application/x-npy"}).content == npy(np.arange(3))
    assert client.delete("/v1/tensors/twice").status_code == 204
    for reply in (
        client.get("/v1/tensors/twice"),
        client.get("/v1/tensors/twice/data"),
        client.delete("/v1/tensors/twice"),
    ):
        refusal(reply, 404, "tensor_not_found")
    problem = refusal(post(client, {"op": "imin", "inputs": [{"ref": "twice"}]}), 404, "tensor_not_found")
    assert problem["field"] == "inputs[0].ref"


@pytest.mark.parametrize("name", ["a" * 128, "-", "_a.B-9", "a..", "x.safetensors"])
def test_good_names(client, name):
    assert upload(client, name, np.ones(1)).status_code == 201
    assert name in pages(client, "tensors", prefix=name)[0]


@pytest.mark.parametrize("name", ["a" * 129, ".lock", "%2E%2E", "a%20b", "a%0A", "a%00", "%C3%A9"])
def test_bad_names(client, name):
    refusal(upload(client, name, np.ones(1)), 422, "invalid_name")
    refusal(client.delete(f"/v1/tensors/{name}"), 404, "tensor_not_found")


def test_a_ref_is_a_name_and_never_a_path(watched):
    upload(watched.client, "near", np.ones(1))
    refusal(watched.client.get("/v1/tensors/near%2Fdata"), 404, "tensor_not_found")
    refusal(post(watched.client, {"op": "imin", "inputs": [{"ref": "../store/near"}]}), 404, "tensor_not_found")


def test_paging(watched):
    for name in ("p.b", "p", "p-", "p.a", "pZ"):
        upload(watched.client, "page" + name, np.ones(1))
    (watched.store / "pagep.folder.safetensors").mkdir()
    expected = [["pagep", "pagep-"], ["pagep.a", "pagep.b"], ["pagepZ"]]
    assert pages(watched.client, "tensors", prefix="page", limit=2) == expected
    refusal(watched.client.get("/v1/tensors?limit=0"), 422, "invalid_field")


def litter(store):
    return [path.name for path in store.iterdir() if path.name != ".lock" and path.suffix != ".safetensors"]


def test_a_bad_body_leaves_the_old_value(watched):
    client, body = watched.client, npy(np.zeros(100))
    upload(client, "kept", np.arange(3))
    for content in (body[:-1], body + b"0", iter([body[:-1]]), iter([body, b"0"])):
        refusal(client.put("/v1/tensors/kept", content=content), 400, "wrong_length")
    cut_gzip = {"content": gzip.compress(body)[:-3], "headers": {"content-encoding": "gzip"}}
    refusal(client.put("/v1/tensors/kept", **cut_gzip), 400, "malformed_body")
    refusal(client.put("/v1/tensors/kept", content=json.dumps({"ref": "kept"}), headers=JSON), 422, "invalid_field")
    assert_same(download(client, "kept"), np.arange(3))
    wait_until(lambda: not litter(watched.store))


@contextmanager
def half_an_upload(server, store, name, nbytes):
    """A function that sends the other half, and gives the status."""
    head = f"PUT /v1/tensors/{name}?dtype=uint8&shape={nbytes} HTTP/1.1\r\nContent-Length: {nbytes}\r\n\r\n"
    with socket.create_connection(("127.0.0.1", server.port)) as connection:

        def finish():
            connection.sendall(bytes(nbytes // 2))
            return int(connection.recv(4096).split()[1])

        connection.sendall(head.encode() + bytes(nbytes // 2))
        wait_until(lambda: any((store / name).stat().st_size > nbytes for name in litter(store)))
        yield finish


def test_a_client_that_leaves_midway_changes_nothing(watched):
    upload(watched.client, "left", np.arange(3))
    with half_an_upload(watched.server, watched.store, "left", 6_000_000):
        assert_same(download(watched.client, "left"), np.arange(3))
    wait_until(lambda: not litter(watched.store))
    assert_same(download(watched.client, "left"), np.arange(3))


@pytest.mark.parametrize("change", ["replace", "delete"])
def test_a_request_finishes_on_the_value_that_it_began_with(watched, pool, change):
    client = watched.client
    upload(client, "moving", np.ones(10_000))
    with watched.held_at_first_read(pool, lambda: execute(client, "reduce_sum", {"ref": "moving"})) as total:
        reply = upload(client, "moving", np.zeros(5)) if change == "replace" else client.delete("/v1/tensors/moving")
        assert reply.is_success
    assert total.result() == 10_000


@pytest.mark.slow
def test_sigkill_keeps_what_was_acknowledged_and_nothing_else(tmp_path):
    store, x = tmp_path / "made" / "if missing", noise(1000)
    with running_server("--store", store) as server:
        assert upload(server.client, "x", x).status_code == 201
        with half_an_upload(server, store, "x", 6_000_000):
            server.process.kill()
            server.process.wait()
    assert litter(store)
    with running_server("--store", store) as server:
        assert not litter(store)
        assert_same(download(server.client, "x"), x)


def test_two_processes_share_a_store_and_its_quota(tmp_path, pool):
    flags = ("--store", tmp_path, "--store-quota", 100_000)
    large, medium = np.ones(60_000, np.uint8), np.ones(30_000, np.uint8)
    with running_server(*flags) as one:
        with half_an_upload(one, tmp_path, "a", 60_000) as finish, running_server(*flags) as two:
            assert "--store-quota" in refusal(upload(two.client, "b", large), 507, "store_full")["detail"]
            assert finish() == 201, "the other process took it for litter"
            assert upload(two.client, "a", large).status_code == 200, "what is replaced does not count"
            assert_same(download(one.client, "a"), large)
            assert one.client.delete("/v1/tensors/a").status_code == 204

            replies = pool.map(lambda index: upload((one, two)[index % 2].client, f"n{index}", medium), range(8))
            assert sorted(reply.status_code for reply in replies) == [201] * 3 + [507] * 5
            for name in pages(two.client, "tensors")[0]:
                two.client.delete(f"/v1/tensors/{name}")

            with half_an_upload(two, tmp_path, "b", 60_000):
                two.process.kill()
                two.process.wait()
        assert upload(one.client, "c", large).status_code == 201, "a dead writer's claim is dropped"
        assert not litter(tmp_path)


def test_a_full_disk(tmp_path):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, 2**20))

    with running_server("--store", tmp_path, preexec_fn=limit_files) as server:
        upload(server.client, "x", np.arange(3))
        assert "disk" in refusal(upload(server.client, "x", np.ones(2**18)), 507, "store_full")["detail"]
        assert_same(download(server.client, "x"), np.arange(3))
        assert not litter(tmp_path)
        reply = server.client.get("/v1/files")
        assert "--data" in refusal(reply, 404, "files_off")["detail"]


def test_a_store_that_has_gone(tmp_path):
    with running_server("--store", tmp_path / "store") as server:
        client = server.client
        assert upload(client, "x", np.ones(1)).status_code == 201
        (tmp_path / "store").rename(tmp_path / "aside")
        asked = [upload(client, "x", np.ones(1)), client.delete("/v1/tensors/x")]
        for reply in *asked, *map(client.get, ["/v1/tensors/x", "/v1/tensors", "/health/ready"]):
            assert "--store names is gone" in refusal(reply, 503, "storage_unavailable")["detail"]
        (tmp_path / "aside").rename(tmp_path / "store")
        assert client.get("/health/ready").is_success
        assert_same(download(client, "x"), np.ones(1))


def put(store, name, values):
    with store.begin(name, Spec(values.dtype, values.shape), False) as incoming:
        incoming.write(values)
        return store.commit([incoming], lambda: None)[0].has_replaced


def delete(store, name):
    store.delete(name, ANYHOW, lambda: None)


def test_a_read_only_store(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    put(store := Uploads(tmp_path, 2**20), "x", np.ones(1))
    monkeypatch.setattr(os, "open", refuse)
    for change in (lambda: put(store, "x", np.ones(1)), lambda: delete(store, "x")):
        with pytest.raises(Refusal, match="Read-only file system") as refused:
            change()
        assert refused.value.code == "storage_unavailable"


def test_an_upload_looks_at_the_others_only_if_something_else_has_changed_them(tmp_path, monkeypatch):
    store, listings, listdir = Uploads(tmp_path, 5000), [], os.listdir
    monkeypatch.setattr(os, "listdir", lambda folder: listings.append(folder) or listdir(folder))
    for index in range(30):
        put(store, f"x{index % 3}", np.ones(100))
    delete(store, "x0")
    assert not listings
    time.sleep(0.02)
    (tmp_path / "copied.safetensors").write_bytes(VERSION_1["C"] + bytes(3000))
    with pytest.raises(Refusal, match="--store-quota"):
        put(store, "x0", np.ones(100))


def test_a_disk_that_ignores_case(tmp_path, monkeypatch):
    def exists(path):
        return path.name.lower() in map(str.lower, os.listdir(path.parent))

    put(store := Uploads(tmp_path, 2**20), "A", np.ones(1))
    monkeypatch.setattr(Path, "exists", exists)
    with pytest.raises(Refusal, match="'a' would replace 'A'"):
        put(store, "a", np.zeros(1))
    assert put(store, "A", np.zeros(1))
