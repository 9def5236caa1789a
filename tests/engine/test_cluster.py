"""A real Dask scheduler and two worker processes, on loopback.

A stopped worker (SIGSTOP) keeps the tasks that it is given, which holds a job at a known point.
"""

import asyncio
import multiprocessing
import os
import shutil
import signal
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from itertools import islice
from unittest import mock

import distributed
import httpx
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from harness.calls import events, execute, long_work, outputs, post, refusal, result_of, tensor
from harness.servers import free_port, is_listening, running_server, wait_until
from service.engine.execute.cluster import RELEASE
from service.kernels import stand_ins
from service.storage.stores.disk import DiskEntry
from tests.storage.samples import assert_same, assert_unreadable, flip_a_bit, noise, save_zarr, upload

pytestmark = pytest.mark.slow

FORKS = multiprocessing.get_context("forkserver")  # so that each node does not import everything anew
FORKS.set_forkserver_preload(
    ["distributed", "distributed.http.routing", "zarr", "pytest", "service.engine.execute.cluster"]
)
LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "dashboard": False}
SHAPE = (4200, 4000)
TOTAL = {"op": "reduce_sum", "inputs": [{"file": "x.npy"}]}


async def serve(kind, options):
    async with kind(**LOOPBACK, **options) as node:
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, lambda: asyncio.create_task(node.close()))
        await node.finished()


def run_node(kind, options):
    asyncio.run(serve(kind, options))


def start(kind, **options):
    process = FORKS.Process(target=run_node, args=(kind, options), daemon=True)
    process.start()
    return process


class Dask:
    def __init__(self, folder):
        self.port, self.folder = free_port(), str(folder)
        self.address = f"tcp://127.0.0.1:{self.port}"
        self.scheduler, self.workers, self.client = None, [], None

    def mend(self, workers=2):
        self.scheduler = self.scheduler or start(distributed.Scheduler, port=self.port)
        wait_until(lambda: is_listening(self.port), 60)
        self.workers = [worker for worker in self.workers if worker.is_alive()]
        options = {"scheduler_ip": self.address, "nthreads": 1, "local_directory": self.folder}
        self.workers += [start(distributed.Worker, **options) for _ in range(workers - len(self.workers))]
        self.client = self.client or distributed.Client(self.address, set_as_default=False)
        wait_until(lambda: len(self.client.nthreads()) == workers and not self.tasks(), 60)

    def end(self, how=signal.SIGKILL):
        if self.client:
            self.client.close()
        for process in filter(None, [self.scheduler, *self.workers]):
            send(process, how if process is self.scheduler else signal.SIGKILL)
            process.join()
        self.scheduler, self.workers, self.client = None, [], None

    def tasks(self):
        return self.client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks))

    def on_workers(self, count):
        return np.array(list(self.client.run(lambda dask_worker: count(dask_worker)).values()))

    def executed(self):
        return self.on_workers(lambda worker: worker.state.executed_count)


def send(process, number):
    if process.is_alive():
        os.kill(process.pid, number)


@contextmanager
def stopped(*processes):
    for process in processes:
        send(process, signal.SIGSTOP)
    try:
        yield
    finally:
        for process in processes:
            send(process, signal.SIGCONT)


@pytest.fixture(scope="module")
def x(data_folder):
    values = noise(SHAPE, "uint8").astype(np.float32) / 7  # a hundred values, so every extreme is a tie
    np.save(data_folder / "x.npy", values)
    save_zarr(data_folder / "x.zarr", values, chunks=(700, 1000), compressors=None)
    return values


@pytest.fixture(scope="module")
def nodes(tmp_path_factory):
    cluster = Dask(tmp_path_factory.mktemp("dask"))
    yield cluster
    cluster.end()


@pytest.fixture
def dask(nodes):
    nodes.mend()
    return nodes


def server_for(address, data_folder, *flags):
    return running_server("--data", data_folder, "--scheduler", address, "--distribute-above", "8MiB", *flags)


@pytest.fixture(scope="module")
def front(nodes, x, data_folder, tmp_path_factory):
    with server_for(nodes.address, data_folder, "--store", tmp_path_factory.mktemp("store")) as server:
        yield server
        server.wait_until_idle()
        assert "request failed" not in server.log, server.log


@contextmanager
def job_under_way(dask, front, body=TOTAL, headers=None):
    with ThreadPoolExecutor(1) as pool, stopped(*dask.workers):
        reply = pool.submit(post, front.client, body, headers=headers)
        wait_until(lambda: dask.tasks() > 2)
        yield reply


def assert_away(reply):
    assert reply.headers.get("retry-after") == "1", reply.text
    return refusal(reply, 503, "cluster_unavailable")["detail"]


@pytest.mark.parametrize(
    ("op", "source", "arguments"),
    [
        ("imin", {"file": "x.npy"}, {}),
        ("imax", {"file": "x.zarr"}, {"dimensions": [0]}),
        ("std", {"file": "x.npy", "slice": "::-1,3:"}, {"dimensions": [0], "keepDims": True}),
        ("reduce_mean", {"file": "x.zarr"}, {"dimensions": [1]}),
        ("last_index", {"file": "x.npy"}, {"condition": {"not": {"mode": "greater_than", "value": 1}}}),
    ],
)
def test_answers_are_the_local_ones_and_both_workers_work(dask, front, client, op, source, arguments):
    def sent_bytes():
        return dask.on_workers(lambda worker: worker.transfer_outgoing_bytes_total).sum()

    executed, sent = dask.executed(), sent_bytes()
    assert_same(execute(front.client, op, source, **arguments), execute(client, op, source, **arguments))
    assert (dask.executed() > executed).all()
    assert 0 < sent_bytes() - sent < 2**21, "only states come back"


def test_work_on_the_cluster_reports_progress_and_can_be_stored(dask, front, x):
    executed, body = dask.executed(), {"op": "imin", "inputs": [{"file": "x.npy"}], "dimensions": [0], "store": "least"}
    with stopped(*dask.workers), long_work(front.client, body) as reply:
        assert list(islice(events(reply), 2)) == [("progress", {"done": 0})] * 2
    assert result_of(front.client, body)[0]["ref"] == "least"
    assert_same(execute(front.client, "add", {"ref": "least"}, np.int64(0)), x.argmin(0))
    assert (dask.executed() > executed).any()


def test_a_graph_and_its_first_ties(dask, front, x):
    steps = [{"name": op, "op": op, "inputs": ["x"], "dimensions": [0]} for op in ("imin", "imax")]
    executed = dask.executed()
    found = outputs(post(front.client, {"inputs": {"x": {"file": "x.zarr"}}, "steps": steps}, "/v1/graph"))
    assert_same(found["imin"], x.argmin(0))
    assert_same(found["imax"], x.argmax(0))
    assert (dask.executed() > executed).all()


@pytest.mark.parametrize(
    "text",
    [
        "arg_top_k(x, k=7, dimensions=[0])",
        "percentile(abs(x - 7), q=[50, 99.9])",
        "histogram(x, bins=16)",
        "mean(x, floor(x[:, 0] % 3), dimensions=[0], groups=3)",
        "top_k(all_distances(x[:3], x, metric='euclidean'), k=2, dimensions=[1])",
    ],
)
def test_ranks_counts_and_groups_merge_on_the_cluster(dask, front, client, text):
    graph = {"inputs": {"x": {"file": "x.npy"}}, "steps": [{"name": "y", "expression": text}]}
    executed = dask.executed()
    assert_same(*(outputs(post(each, graph, "/v1/graph"))["y"] for each in (front.client, client)))
    assert (dask.executed() > executed).any()


def test_a_fused_question_of_two_files_in_two_passes(dask, front, client):
    texts = ["max(abs(a[:4000] - transpose(b[:4000])))", "sum(square(a - mean(a)), dimensions=[0])", "max(b[::2])"]
    body = {
        "inputs": {"a": {"file": "x.npy"}, "b": {"file": "x.zarr"}},
        "steps": [{"name": text, "expression": text} for text in texts],
    }
    executed = dask.executed()
    found, expected = (outputs(post(each, body, "/v1/graph")) for each in (front.client, client))
    assert (dask.executed() > executed).all()
    for text in texts:
        assert_same(found[text], expected[text])


def test_parquet_parts_of_which_one_has_a_null(dask, front, data_folder, x):
    pq.write_table(pa.table({"x": list(x[:900])}), data_folder / "cluster-0.parquet")
    pq.write_table(pa.table({"x": [None, x[900]]}), data_folder / "cluster-1.parquet")
    executed = dask.executed()
    assert_same(execute(front.client, "max", {"file": "cluster-*.parquet/x"}, dimensions=[0]), x[:901].max(0))
    assert (dask.executed() > executed).any()


def test_a_small_second_operand_goes_to_the_workers(dask, front, client, x):
    upload(front.client, "probe", x[5])
    expected = execute(client, "euclidean", {"file": "x.npy"}, x[5], dimensions=[1])
    for probe in (tensor(x[5]), {"ref": "probe"}):
        executed = dask.executed()
        assert_same(execute(front.client, "euclidean", {"file": "x.npy"}, probe, dimensions=[1]), expected)
        assert (dask.executed() > executed).all()


def test_other_work_stays_here(dask, front, x):
    executed = dask.executed()
    upload(front.client, "rows", x[:600])
    for source in ({"file": "x.npy", "slice": ":500"}, {"ref": "rows"}):
        assert execute(front.client, "imin", source) == x.argmin()
    assert execute(front.client, "hammingdistance", {"file": "x.npy", "slice": ":600"}, {"ref": "rows"}) == 0
    assert execute(front.client, "cast", {"file": "x.npy", "slice": ":600"}, datatype="bool").shape == (600, 4000)
    assert (dask.executed() == executed).all()


def test_a_request_that_times_out_cancels_its_tasks(dask, front):
    with job_under_way(dask, front, headers={"request-timeout": "3"}) as reply:
        refusal(reply.result(), 504, "deadline_exceeded")
        wait_until(lambda: not dask.tasks())


def test_a_client_that_leaves_cancels_its_tasks(dask, front):
    request = httpx.Request("POST", front.url, json=TOTAL)
    head = "".join(f"{name}: {value}\r\n" for name, value in request.headers.items())
    with stopped(*dask.workers):
        with socket.create_connection(("127.0.0.1", front.port)) as connection:
            connection.sendall(f"POST /v1/execute HTTP/1.1\r\n{head}\r\n".encode() + request.content)
            wait_until(dask.tasks)
        wait_until(lambda: not dask.tasks())
    front.wait_until_idle()


@pytest.mark.parametrize("name", ["x.npy", "x.zarr"])
def test_a_file_that_the_workers_cannot_see(dask, front, data_folder, name):
    with ExitStack() as undo:
        with job_under_way(dask, front, TOTAL | {"inputs": [{"file": name}]}) as reply:
            undo.callback(shutil.move, shutil.move(data_folder / name, data_folder / "aside"), data_folder / name)
        detail = refusal(reply.result(), 422, "unreadable_file")["detail"]
    assert name in detail
    assert "Dask worker" in detail


def test_a_chunk_that_only_the_workers_lack(dask, front, data_folder):
    def lack(name):
        follow = DiskEntry._follow
        DiskEntry._follow = lambda *given: None if given[-1] == name else follow(*given)
        DiskEntry.restore = lambda: setattr(DiskEntry, "_follow", follow)

    dask.client.run(lack, "x.zarr/c/3/1")
    try:
        assert "Dask worker" in assert_unreadable(front.client, "x.zarr")
    finally:
        dask.client.run(lambda: DiskEntry.restore())
    save_zarr(data_folder / "eye.zarr", np.eye(2000, dtype="f4"), chunks=(500, 500))
    executed = dask.executed()
    assert execute(front.client, "sum", {"file": "eye.zarr"}) == 2000
    assert (dask.executed() > executed).any()


def test_the_checksum_of_an_npz_that_the_workers_read(dask, front, data_folder, x):
    np.savez(path := data_folder / "flipped.npz", x=x)
    executed = dask.executed()
    assert execute(front.client, "max", {"file": "flipped.npz/x"}) == x.max()
    assert (dask.executed() > executed).all()
    flip_a_bit(path, x.nbytes // 2)
    assert "checksum" in assert_unreadable(front.client, "flipped.npz/x")


def test_workers_of_another_version(dask, front):
    def pretend(release):
        sys.modules["service.engine.execute.cluster"].RELEASE = release

    dask.client.run(pretend, "0.0.1")
    try:
        detail = assert_away(post(front.client, TOTAL))
    finally:
        dask.client.run(pretend, RELEASE)
    assert f"version 0.0.1 of opserve, and the server has {RELEASE}" in detail


def test_workers_use_each_servers_kernels(dask, data_folder, x):
    """A stand-in that counts its calls shows it, as both sets may well give the same bits."""

    def count_calls():
        declared = stand_ins.load("compiled")
        declared["sum"] = mock.Mock(wraps=declared["sum"])

    def calls():
        return stand_ins.DECLARED["sum"].call_count

    dask.client.run(count_calls)
    for kernels in ("compiled", "numpy"):
        before = sum(dask.client.run(calls).values())
        with server_for(dask.address, data_folder, "--kernels", kernels) as server:
            assert execute(server.client, "sum", {"file": "x.npy"}) == pytest.approx(x.sum(dtype=float))
        assert (sum(dask.client.run(calls).values()) > before) == (kernels == "compiled")
    dask.end()  # as the stand-in keeps all that it was given


def test_workers_that_cannot_load_the_servers_kernels(dask, data_folder, x):
    stand_ins.load("compiled")  # so that the server finds them in the cache
    dask.client.run(lambda: sys.modules.update({"service.kernels.compiled": None}))
    try:
        with server_for(dask.address, data_folder, "--kernels", "compiled") as server:
            detail = assert_away(post(server.client, TOTAL))
    finally:
        dask.client.run(lambda: sys.modules.pop("service.kernels.compiled"))
    assert "The server has compiled kernels, and a Dask worker cannot use them" in detail


def test_workers_that_lack_a_package(dask, front):
    dask.client.run(lambda: sys.modules.update({"service.storage.flat": None}))
    try:
        assert "this release of opserve" in assert_away(post(front.client, TOTAL))
    finally:
        dask.client.run(lambda: sys.modules.pop("service.storage.flat"))


def test_a_worker_killed_in_the_middle(dask, front, client):
    with job_under_way(dask, front) as reply:
        wait_until(lambda: all(dask.client.processing().values()))
        dask.workers[0].kill()
        dask.workers[0].join()
    assert_same(*outputs(reply.result()), *outputs(post(client, TOTAL)))


def test_a_job_that_loses_all_its_workers(dask, front):
    with job_under_way(dask, front, headers={"request-timeout": "4"}) as reply:
        for worker in dask.workers:
            worker.kill()
            worker.join()
    assert "no workers" in assert_away(reply.result())


def test_a_silent_scheduler_holds_up_neither_other_requests_nor_shutdown(dask, data_folder, x):
    with server_for(dask.address, data_folder) as server, ThreadPoolExecutor(1) as pool:
        assert post(server.client, TOTAL).is_success
        with stopped(dask.scheduler):
            reply = pool.submit(post, server.client, TOTAL)
            assert execute(server.client, "imin", {"file": "x.npy", "slice": "0"}) == x[0].argmin()
            assert not reply.done()
            assert_away(reply.result())
            server.process.terminate()
            server.process.wait(20)


def test_a_lost_scheduler_is_a_503_until_it_is_back(dask, front, client):
    with job_under_way(dask, front) as reply:
        dask.end()
    assert_away(reply.result())
    assert_away(post(front.client, TOTAL))
    dask.mend(workers=0)
    assert "no workers" in assert_away(post(front.client, TOTAL, headers={"request-timeout": "3"}))
    dask.mend()
    assert_same(*outputs(post(front.client, TOTAL)), *outputs(post(client, TOTAL)))


def test_a_scheduler_restarted_between_requests_goes_unnoticed(dask, front):
    before = outputs(post(front.client, TOTAL))
    dask.end(signal.SIGTERM)
    dask.mend()
    assert outputs(post(front.client, TOTAL)) == before
