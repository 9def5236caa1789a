"""--data s3://. `make interop` runs these again, on another server."""

import itertools
import json
import os
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import distributed
import numpy as np
import pytest
from safetensors.numpy import save

from harness.calls import array, execute, npy, outputs, post, refusal, result_of
from harness.servers import running_server, wait_until
from service.core.errors import Refusal
from service.storage.stores import s3_client
from service.storage.stores.roots import s3_root
from tests.storage.buckets import KEY, SECRET, Bucket, proxy_to, variables_for
from tests.storage.samples import (
    IRIS,
    assert_same,
    assert_unreadable,
    data_in,
    listing_of,
    nd4j_bytes,
    noise,
    pages,
    read_file,
    save_zarr,
    small_netcdf,
    small_npz,
    small_parquet,
    total_of,
    values_of,
)

X = noise((1024, 9000), "u1")
ODD_NAME = "a b+c%20#?é.npy"


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("originals")
    files = {
        "x.npy": npy(X),
        "3.nc": small_netcdf("NETCDF3_CLASSIC"),
        "4.nc": (IRIS / "rotated_pole.nc").read_bytes(),
        "a.npz": small_npz(np.savez_compressed),
        "t.parquet": small_parquet(),
        "a/w.bin": nd4j_bytes(noise((2, 3)).T),
        "a/1.safetensors": save({"w": noise(5)}),
        "a/index": json.dumps({"weight_map": {"w": "1.safetensors"}}).encode(),
        "a-b/damaged.npy": b"no",
        "empty.npy": b"",
        ".private/x.npy": npy(np.ones(2)),
        "a/._w.npy": b"no",
        ODD_NAME: npy(np.ones(2)),
    }
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(content)
    save_zarr(folder / "x.zarr", X, chunks=(256, 3000), compressors=None)
    holed = np.tril(noise((8, 10)))
    save_zarr(folder / "2.zarr", holed, chunks=(4, 5), zarr_format=2)
    save_zarr(folder / "shards.zarr", holed, chunks=(2, 1), shards=(4, 5))
    shutil.make_archive(folder / "2.zarr", "zip", folder / "2.zarr")
    return folder


@pytest.fixture(scope="module")
def bucket(s3_port, originals):
    made = Bucket(s3_port, "arrays")
    made.put_folder("served", originals)
    made.put("secret.npy", npy(np.ones(1)))
    return made


@pytest.fixture(scope="module")
def shared_proxy(s3_port):
    with proxy_to(s3_port) as running:
        yield running


@pytest.fixture
def proxy(shared_proxy):
    shared_proxy.reset()
    yield shared_proxy
    shared_proxy.reset()


@pytest.fixture(scope="module")
def front(bucket, shared_proxy):
    flags = ("--data", "s3://arrays/served/", "--memory", "128MiB", "--log-level", "debug", "--access-log")
    with running_server(*flags, env=variables_for(shared_proxy.port)) as server:
        yield server
        assert not any(word in server.log for word in (KEY, SECRET, '"level": "error"')), server.log


def assert_unavailable(reply):
    assert reply.headers["retry-after"]
    assert KEY not in reply.text
    return refusal(reply, 503, "storage_unavailable")["detail"]


def test_a_bucket_gives_what_a_folder_gives(front, originals):
    with running_server("--data", originals) as local:
        listing = local.client.get("/v1/files").json()
        assert front.client.get("/v1/files").json() == listing
        assert (len(listing["files"]), len(listing["unreadable"])) == (24, 2)
        for each in listing["files"]:
            assert_same(*(values_of(server.client, each["name"], decode=True) for server in (front, local)))
        assert pages(front.client, "files", limit=3) == pages(local.client, "files", limit=3)
    for name in "nothing.npy", "a/nothing/x", "../secret.npy", "a/../../secret.npy", "x.npy/more", "a\0", "a":
        refusal(total_of(front.client, name), 404, "file_not_found")
    for there, absent in (".private/x.npy", ".privatE/x.npy"), ("a/._w.npy", "a/._W.npy"):
        details = [refusal(total_of(front.client, name), 404, "file_not_found")["detail"] for name in (there, absent)]
        assert details[0] == details[1].replace(absent, there)


@pytest.mark.parametrize(
    ("name", "text", "index", "most"),
    [
        ("x.npy", "7", np.s_[7], 9000),
        ("x.npy", "::100,5:25", np.s_[::100, 5:25], 220),
        ("x.zarr", "300,2999:3001", np.s_[300, 2999:3001], 2 * 256 * 3000),
    ],
)
def test_a_slice_fetches_only_what_it_needs(front, proxy, name, text, index, most):
    assert_same(values_of(front.client, name, slice=text), X[index])
    assert most <= sum(each.nbytes for each in proxy.seen) < most + 4096


def test_progress_of_work_on_a_bucket(front):
    (greatest,) = result_of(front.client, {"op": "max", "inputs": [{"file": "x.zarr"}]})
    assert array(greatest) == X.max()


def holding_chunks(wait):
    def fault(_, path):
        if "/c/" in path:
            wait()

    return fault


def test_the_next_spans_are_fetched_while_the_first_are_awaited(front, proxy):
    everyone, arrivals = threading.Barrier(12, timeout=4), itertools.count()
    proxy.fault = holding_chunks(lambda: next(arrivals) < 12 and everyone.wait())  # a new chunk is looked at again
    assert execute(front.client, "var", {"file": "x.zarr"}) == pytest.approx(X.var(ddof=1))
    assert sum("/c/" in each.path and each.nbytes > 1 for each in proxy.seen) == 12


@pytest.mark.sweep
@pytest.mark.parametrize("fault", [500, 503, "short", "broken"])
@pytest.mark.parametrize("name", ["x.npy", "x.zarr"])
def test_a_fault_is_retried_and_one_that_lasts_is_a_503(front, proxy, name, fault):
    def is_of_values(method, path):
        return method == "GET" and ("/c/0/0" in path or path.endswith(".npy"))

    faults = iter([fault, fault])
    proxy.fault = lambda *request: next(faults, None) if is_of_values(*request) else None
    assert_same(values_of(front.client, name, slice=":2,:9"), X[:2, :9])
    proxy.fault = lambda *request: fault if is_of_values(*request) else None
    assert name in assert_unavailable(total_of(front.client, name))


def test_a_refused_key_is_not_a_missing_chunk(front, proxy):
    proxy.fault = lambda _, path: 403 if "/c/" in path else None
    assert "denied access" in assert_unavailable(total_of(front.client, "x.zarr"))


def test_a_stall_is_a_503_within_the_deadline(front, proxy):
    over = threading.Event()
    proxy.fault = holding_chunks(lambda: over.wait(20))
    reply = post(front.client, {"op": "sum", "inputs": [{"file": "x.zarr"}]}, headers={"request-timeout": "2"})
    over.set()
    assert "did not answer within 1 s" in assert_unavailable(reply)
    front.wait_until_idle()


@pytest.mark.slow
def test_local_work_is_done_while_requests_of_every_kind_wait_for_the_bucket(bucket, proxy, tmp_path):
    def sum_of(expression):
        body = {"inputs": {"x": {"file": "x.zarr"}}, "steps": [{"name": "y", "expression": f"sum({expression})"}]}
        return lambda: post(client, body, "/v1/graph")

    over, stalled = threading.Event(), []
    flags = ("--data", "s3://arrays/served", "--store", tmp_path, "--threads", 1)
    with running_server(*flags, env=variables_for(proxy.port)) as server, ThreadPoolExecutor(32) as clients:
        client = server.client
        proxy.fault = holding_chunks(lambda: over.wait(20))
        stalled += map(clients.submit, [sum_of("x"), sum_of("reshape(x, newShape=[9000, 1024]), dimensions=[0]")] * 2)
        wait_until(lambda: server.metric("opserve_pool_requests") == 4)
        opening = []
        proxy.fault = lambda _, path: opening.append(path) or (over.wait(20) and None)
        stalled += map(clients.submit, [lambda: client.get("/v1/files"), lambda: total_of(client, "x.npy")] * 8)
        wait_until(lambda: sum("/c/" not in path for path in opening) >= 16)

        assert client.put("/v1/tensors/local", content=npy(X)).status_code == 201
        assert execute(client, "sum", {"ref": "local"}) == X.sum()
        assert not any(each.done() for each in stalled)
        proxy.fault = lambda *_: 403
        over.set()


def once_before(is_the_one, change):
    """A fault that holds the requests from a chosen one on, until the bucket has been changed."""
    lock, done = threading.Lock(), []

    def fault(method, path):
        with lock:
            if not done and is_the_one(method, path):
                done.append(change())

    return fault


def test_an_object_that_is_replaced_during_a_request(front, proxy, bucket, tmp_path):
    bucket.put("served/moving.npy", npy(np.ones(9000)))
    gets = itertools.count()
    proxy.fault = once_before(
        lambda method, _: method == "GET" and next(gets), lambda: bucket.put("served/moving.npy", npy(np.zeros(9000)))
    )
    assert "changed" in assert_unreadable(front.client, "moving.npy")
    assert execute(front.client, "sum", {"file": "moving.npy"}) == 0

    for name, value in ("old", 1.0), ("new", 2.0):
        save_zarr(tmp_path / name, np.full(8, value), chunks=(2,), shards=(8,), compressors=None)
    bucket.put_folder("served/moving.zarr", tmp_path / "old")
    gets = itertools.count()
    proxy.fault = once_before(
        lambda _, path: "/c/" in path and next(gets), lambda: bucket.put_folder("served/moving.zarr", tmp_path / "new")
    )
    assert "changed" in assert_unreadable(front.client, "moving.zarr")


@pytest.fixture
def here(proxy, bucket, monkeypatch):
    """Gives a prefix of the bucket as --data, in this process."""
    for name, value in variables_for(proxy.port).items():
        monkeypatch.setenv(name, value)
    yield lambda prefix: data_in(f"s3://arrays/{prefix}")
    s3_client.Bucket._store.cache_clear()


@pytest.mark.parametrize("change", ["rewritten", "deleted"])
def test_chunks_that_change_between_two_reads(here, bucket, tmp_path, change):
    save_zarr(tmp_path, np.ones(6), chunks=(2,), compressors=None)
    bucket.put_folder(f"{change}/x", tmp_path)
    with here(change).open("x") as x:
        assert_same(x.read((range(4),)), np.ones(4))  # the chunks are new, and sound
        for key in f"{change}/x/c/1", f"{change}/x/c/2":
            bucket.put(key, bytes(16)) if change == "rewritten" else bucket.objects.delete(key)
        with pytest.raises(Refusal, match="while it was being read"):
            x.read((range(4, 6),))


def test_an_archived_object_is_the_only_one_that_cannot_be_read(here, bucket):
    for name, kind in ("a", "STANDARD"), ("frozen", "GLACIER"), ("z", "STANDARD"):
        bucket.owner.put_object(Bucket=bucket.name, Key=f"cold/{name}.npy", Body=npy(np.ones(2)), StorageClass=kind)
    names, faults = listing_of(here("cold"))
    assert (names, list(faults)) == (["a.npy", "z.npy"], ["frozen.npy"])
    assert "archived" in faults["frozen.npy"]


def test_keys_with_an_empty_part(here, bucket):
    for key in "a.npy", "/top.npy", "sub//b.npy", "sub//.c.npy", "sub/c.npy":
        bucket.owner.put_object(Bucket=bucket.name, Key=f"odd/{key}", Body=npy(np.ones(2)))
    names, faults = listing_of(data := here("odd"))
    assert (names, list(faults)) == (["a.npy", "sub/c.npy"], ["/top.npy", "sub//b.npy"])
    assert "'//'" in faults["sub//b.npy"]
    assert_same(read_file(data, "sub/c.npy"), np.ones(2))


@pytest.mark.slow
def test_a_bucket_that_is_deleted_during_a_request(s3_port, proxy, tmp_path):
    save_zarr(tmp_path, np.ones(64), chunks=(8,))
    (doomed := Bucket(s3_port, "doomed")).put_folder("x", tmp_path)
    with running_server("--data", "s3://doomed", env=variables_for(proxy.port)) as server:
        assert execute(server.client, "sum", {"file": "x"}) == 64
        proxy.fault = once_before(lambda _, path: "/c/" in path, doomed.delete)
        for reply in total_of(server.client, "x"), total_of(server.client, "x"), server.client.get("/v1/files"):
            assert "does not exist" in assert_unavailable(reply)


def command(*words, env):
    clean = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}
    return subprocess.run([sys.executable, "-m", "service", *words], env=clean | env, capture_output=True, text=True)


def test_the_command_takes_s3_names(bucket, proxy):
    done = command("eval", "max(x - 1.5)", "x=s3://arrays/served/x.zarr", env=variables_for(proxy.port))
    assert done.stdout.split() == ["float64[]", "97.5"], done.stderr
    assert all(each.is_signed for each in proxy.seen)


def test_without_keys_nothing_starts_unless_it_is_told_how(bucket, proxy):
    only_endpoint = {"AWS_ENDPOINT_URL": variables_for(proxy.port)["AWS_ENDPOINT_URL"]}
    for words in ["serve", "--data", "s3://arrays"], ["run", "sum", "s3://arrays/served/x.npy"]:
        done = command(*words, env=only_endpoint)
        assert done.returncode
        assert all(word in done.stderr for word in ("AWS_ACCESS_KEY_ID", "anonymous", "machine")), done.stderr
    assert not proxy.seen
    done = command("run", "sum", "s3://arrays/served/x.npy", "--data-auth", "anonymous", env=only_endpoint)
    assert "denied access" in done.stderr  # the bucket is not public
    assert {each.is_signed for each in proxy.seen} == {False}


def test_a_role_is_only_configured_and_nothing_is_asked_at_the_start(proxy, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", variables_for(proxy.port)["AWS_ENDPOINT_URL"])
    assert s3_root("s3://arrays", "machine").bucket.auth == "machine"
    assert not proxy.seen


@pytest.mark.slow
def test_dask_workers_read_with_their_own_keys(bucket, proxy, s3_port, tmp_path):
    def worker_with(variables):
        words = ["-m", "distributed.cli.dask_worker", cluster.scheduler_address, "--host", "127.0.0.1", "--no-nanny"]
        words += ["--no-dashboard", "--dashboard-address", "127.0.0.1:0", "--local-directory", tmp_path]
        return subprocess.Popen([sys.executable, *words], env=os.environ | variables, stderr=subprocess.DEVNULL)

    def tasks(dask_scheduler):
        return [distributed.protocol.pickle.dumps(task.run_spec) for task in dask_scheduler.tasks.values()]

    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with (
        distributed.LocalCluster(n_workers=0, processes=False, protocol="tcp://", **options) as cluster,
        running_server(
            *("--data", "s3://arrays/served", "--scheduler", cluster.scheduler_address, "--distribute-above", 1),
            env=variables_for(proxy.port),
        ) as server,
        ThreadPoolExecutor(1) as pool,
    ):
        # The job waits for its first worker, as on an adaptive cluster.
        total = pool.submit(execute, server.client, "sum", {"file": "x.zarr"})
        waiting = b"".join(wait_until(lambda: tasks(cluster.scheduler)))
        assert b"arrays" in waiting
        assert not any(word.encode() in waiting for word in (KEY, SECRET))
        assert cluster.scheduler.adaptive_target() > 0
        with worker_with(variables_for(s3_port)) as worker:
            try:
                assert total.result() == X.sum()
                assert execute(server.client, "sum", {"file": "x.npy"}) == X.sum()
                zipped, plain = (execute(server.client, "sum", {"file": name}) for name in ("2.zarr.zip", "2.zarr"))
                assert zipped == plain
                assert execute(server.client, "max", {"file": "4.nc/air_pressure_at_sea_level"}) > 10**5
            finally:
                worker.kill()
    assert sum(each.nbytes for each in proxy.seen) < 10**5


def test_a_reshape_beside_a_read_that_is_fetched_ahead(front):
    steps = [{"name": "y", "expression": "sum(x + reshape(reshape(x, newShape=[-1]), newShape=[1024, 9000]))"}]
    steps += [{"name": "z", "expression": "sum(reshape(x, newShape=[9000, 1024]), dimensions=[0])"}]
    found = outputs(post(front.client, {"inputs": {"x": {"file": "x.npy"}}, "steps": steps}, "/v1/graph"))
    assert found["y"] == 2 * X.sum(dtype=np.int64)
    assert_same(found["z"], X.reshape(9000, 1024).sum(0, np.uint64))
