"""`store` in calls and steps: right at any size, and with an upload's promises."""

import io
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import msgpack
import numpy as np
import pytest
import zarr

from harness.calls import MSGPACK, array, npy, outputs, post, refusal, tensor
from harness.servers import running_server, wait_until
from tests.api.sockets import connect, head, outcome

AS_NPY = {"accept": "application/x-npy"}
X = np.random.default_rng(0).integers(-9, 9, (1500, 2000)).astype(np.float32)  # larger than --memory


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    store, data = tmp_path_factory.mktemp("store"), tmp_path_factory.mktemp("data")
    np.save(data / "x.npy", X)
    np.save(data / "f.npy", np.asfortranarray(X))
    zarr.create_array(data / "x.zarr", data=X, chunks=(170, 130))
    return store, data


@pytest.fixture(scope="module")
def small(folders):
    flags = "--memory", "8MiB", "--max-output", "1MiB", "--store-quota", "2GiB"
    with running_server("--store", folders[0], "--data", folders[1], *flags) as server:
        yield server
        assert '"level": "error"' not in server.log


def graph(inputs, outputs=None, **steps):
    """Each step is an expression, or that and the name to store it as."""
    steps = [
        {"name": name, "expression": each}
        if isinstance(each, str)
        else {"name": name, "expression": each[0], "store": each[1]}
        for name, each in steps.items()
    ]
    return {"inputs": inputs, "steps": steps, "outputs": outputs}


def ask(server, *inputs, headers=None, **steps):
    return post(server.client, graph(*inputs, **steps), "/v1/graph", headers)


def fetched(server, name):
    reply = server.client.get(f"/v1/tensors/{name}/data", headers=AS_NPY)
    assert reply.status_code == 200, reply.text
    return np.load(io.BytesIO(reply.content))


def leftovers(folder):
    return [path.name for path in folder.iterdir() if path.name.startswith(".incoming")]


IN_NUMPY = {
    "x": X,
    "x / max(abs(x), dimensions=1, keepDims=True)": X / np.abs(X).max(1, keepdims=True),
    "transpose(x)[::-1]": X.T[::-1],
    "cast(x > 0, datatype='int64')": (X > 0).astype(np.int64),
    "x > 0": X > 0,
    "sum(reshape(x, newShape=[-1, 2]), dimensions=1)": X.reshape(-1, 2).sum(1),
    "sum(x, dimensions=0)": X.sum(0),
    "cumsum(x, dimensions=0)": X.cumsum(0),
    "top_k(x, k=900, dimensions=1)": -np.sort(-X)[:, :900],
    "where(x > 3)": np.argwhere(X > 3),
    "where(x > 99)": np.zeros((0, 2), np.int64),
    "max(x)": X.max(),
    "x[:0]": X[:0],
}


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("text", "file"),
    [
        *((text, "x.npy") for text in IN_NUMPY),
        *((text, each) for text in list(IN_NUMPY)[:3] for each in ("f.npy", "x.zarr")),
    ],
)
def test_a_result_larger_than_memory_is_stored(small, text, file):
    reply, expected = ask(small, {"x": {"file": file}}, y=(text, "result")), IN_NUMPY[text]
    assert reply.status_code == 200, reply.text
    described = {"ref": "result", "dtype": expected.dtype.name, "shape": list(expected.shape)}
    assert msgpack.unpackb(reply.content) == {"outputs": {"y": described}}
    np.testing.assert_array_equal(fetched(small, "result"), expected, strict=True)


def test_a_product_is_stored_without_being_held(server):
    a, b = X.reshape(-1, 3)[:4000], X.reshape(3, -1)[:, :5000]
    body = graph({"a": tensor(a), "b": tensor(b)}, y=("matmul(a, b)", "product"))
    larger = graph({"a": tensor(np.tile(a, (50, 1))), "b": tensor(b)}, y=("matmul(a, b)", "product"))
    assert msgpack.unpackb(post(server.client, larger, "/v1/explain").content)["memory"] < 2**29, "of 4 GB"
    assert post(server.client, body, "/v1/graph").status_code == 200
    np.testing.assert_array_equal(fetched(server, "product"), a @ b)


def test_a_stored_step_runs_whether_or_not_it_is_an_output_and_can_be_used_again(small):
    steps = {"a": ("x * 2", "twice"), "b": ("x * 2", "again"), "c": ("sum(a, dimensions=0)", "sums")}
    reply = ask(small, {"x": {"file": "x.npy"}}, ["d", "b"], **steps, d="max(a - c)")
    found = msgpack.unpackb(reply.content)["outputs"]
    assert (list(found), array(found["d"]), found["b"]["ref"]) == (["d", "b"], (2 * (X - X.sum(0))).max(), "again")
    for name, expected in {"twice": 2 * X, "again": 2 * X, "sums": 2 * X.sum(0)}.items():
        np.testing.assert_array_equal(fetched(small, name), expected)


def test_a_call_may_store_over_its_own_input(small):
    small.client.put("/v1/tensors/own", content=npy(X))
    for _ in range(2):
        reply = small.client.post("/v1/execute", json={"op": "add", "inputs": [{"ref": "own"}, 1], "store": "own"})
        assert reply.json() == {"outputs": [{"ref": "own", "dtype": "float32", "shape": [1500, 2000]}]}
    np.testing.assert_array_equal(fetched(small, "own"), X + 2)


@pytest.mark.parametrize("is_marked", [True, False])
def test_an_upload_and_what_is_stored_of_it_keep_the_mark_of_missing_values(small, folders, is_marked):
    x, client = np.float32([1, np.nan, 3]), small.client
    query = {"dtype": "float32", "shape": 3, "hasMissingValues": str(is_marked).lower()}
    client.put("/v1/tensors/raw", content=x.tobytes(), params=query)
    body = msgpack.packb(tensor(x) | {"hasMissingValues": is_marked})
    client.put("/v1/tensors/packed", content=body, headers={"content-type": MSGPACK})
    ask(small, {"x": {"ref": "raw", "slice": "1:"}}, y=("x * 2", "doubled"))
    for name in ("raw", "packed", "doubled"):
        assert client.get(f"/v1/tensors/{name}").json().get("hasMissingValues", False) == is_marked
        assert (b'"order":"C","missing":"NaN"}' in (folders[0] / f"{name}.safetensors").read_bytes()) == is_marked


@pytest.mark.parametrize(("is_marked", "expected"), [("true", 2), ("false", np.nan)])
def test_a_npy_body_takes_the_mark_from_its_query(small, is_marked, expected):
    file, client, query = io.BytesIO(), small.client, {"hasMissingValues": is_marked}
    np.save(file, np.float32([1, np.nan, 3]))
    client.put("/v1/tensors/saved", content=file.getvalue(), params=query)
    replies = [client.post(f"/v1/ops/{op}", content=file.getvalue(), params=query) for op in ("mean", "median")]
    replies.append(client.post("/v1/execute", json={"op": "mean", "inputs": [{"ref": "saved"}]}))
    np.testing.assert_array_equal([float(reply.json()["outputs"][0]["data"][0]) for reply in replies], [expected] * 3)


def test_stored_results_are_later_read_with_their_marks(small):
    inputs = {"x": tensor(np.float32([[1, 3], [np.nan, np.nan]])) | {"hasMissingValues": True}}
    ask(small, inputs, found=("imax(x, dimensions=[1])", "found"), twice=("2 * x", "twice"))
    later = {"i": {"ref": "found", "slice": "::-1"}, "x": {"ref": "twice"}, "v": tensor(np.float32([10, 20]))}
    body = {"inputs": later, "steps": [{"name": "y", "expression": "concat(gather(v, i), mean(x, dimensions=[0]))"}]}
    np.testing.assert_array_equal(outputs(post(small.client, body, "/v1/graph"))["y"], [np.nan, 20, 2, 6])


def test_what_is_stored_cannot_pass_for_a_gap_or_an_index(small):
    a = tensor(np.float32([[1, 3], [np.nan, np.nan]])) | {"hasMissingValues": True}
    inputs = {"a": a, "b": tensor(np.float32([np.nan, 1]))}
    for text, says in [("a - b", "no missing value"), ("imax(a, dimensions=[1]) + 1", "found nothing")]:
        steps = [{"name": "y", "expression": text, "store": "hidden"}]
        reply = post(small.client, {"inputs": inputs, "steps": steps}, "/v1/graph")
        assert (reply.status_code, says in reply.text) == (422, True)
    index = "imax(a, dimensions=[1])"
    ask(small, inputs, y=("a * b[1]", "weighted"), z=(f"where({index} < 0, -1, {index} + 1)", "next"))
    assert small.client.get("/v1/tensors/weighted").json()["hasMissingValues"]
    assert fetched(small, "next").tolist() == [2, -1]
    reply = post(small.client, {"op": "add", "inputs": [{"ref": "next"}, 1], "store": "hidden"})
    assert (reply.status_code, "found nothing" in reply.text) == (422, True)


def test_a_small_call_that_comes_again_is_stored_again(small):
    for value in range(3):
        post(small.client, {"op": "sum", "inputs": [tensor(np.full(4, value))], "store": "total"})
        assert fetched(small, "total") == 4 * value


def test_a_gradient_is_stored(small):
    body = {"op": "square", "inputs": [{"file": "x.npy"}], "store": "slope"}
    assert post(small.client, body, "/v1/gradient").status_code == 200
    np.testing.assert_array_equal(fetched(small, "slope"), 2 * X)
    body |= {"op": "add", "inputs": [tensor(X[0])] * 2}
    assert refusal(post(small.client, body, "/v1/gradient"), 422, "invalid_field")["field"] == "store"


def test_explain_counts_no_memory_for_a_stored_step_and_stores_nothing(small):
    reply = small.client.post("/v1/explain", json=graph({"x": {"file": "x.npy"}}, y=("x + 1", "explained"))).json()
    assert (reply["outputs"]["y"]["shape"], reply["memory"] < X.nbytes) == ([1500, 2000], True)
    assert small.client.get("/v1/tensors/explained").status_code == 404


@pytest.mark.parametrize(
    ("steps", "headers", "status", "code"),
    [
        ({"a": ("x", "../up")}, None, 422, "invalid_name"),
        ({"a": ("x", 7)}, None, 422, "invalid_field"),
        ({"a": ("x", "same"), "b": ("-x", "same")}, None, 422, "invalid_graph"),
        ({"a": ("x", "a")}, AS_NPY, 406, "not_acceptable"),
        ({"a": ("x[:, :, None] * x[0]", "huge")}, None, 507, "store_full"),
    ],
)
def test_refusals(small, steps, headers, status, code):
    refusal(ask(small, {"x": {"file": "x.npy"}}, headers=headers, **steps), status, code)


def test_store_needs_uploads_to_be_on():
    with running_server() as server:
        refusal(ask(server, {}, y=("1", "one")), 404, "uploads_off")


def test_nothing_is_replaced_unless_all_of_the_work_succeeds(small, folders):
    small.client.put("/v1/tensors/first", content=npy(np.arange(3)))
    steps = {"a": ("x + 1", "first"), "b": "gather(x[0], cast(max(a) + 9999, datatype='int64'))"}
    refusal(ask(small, {"x": {"file": "x.npy"}}, **steps), 422, "invalid_data")
    assert fetched(small, "first").tolist() == [0, 1, 2]
    wait_until(lambda: not leftovers(folders[0]))


# Each of its 2**21 results takes 2**15 pairs, so it is written to for minutes.
SLOW = msgpack.packb(
    graph(
        {
            "a": tensor(np.ones((2**11, 1, 1), np.int8)),
            "b": tensor(np.ones((2**10, 1), np.int8)),
            "c": tensor(np.ones(2**15, np.int8)),
        },
        y=("sum(a * b * c, dimensions=2)", "kept"),
    )
)
OLD = np.arange(5)


def storing_slowly(server, folder, *lines):
    server.client.put("/v1/tensors/kept", content=npy(OLD))
    connection = connect(server, head(len(SLOW), *lines, path="/v1/graph") + SLOW)
    wait_until(lambda: leftovers(folder))
    return connection


def has_its_old_value(server, folder):
    wait_until(lambda: not leftovers(folder))
    return np.array_equal(fetched(server, "kept"), OLD)


def test_after_a_deadline(small, folders):
    with storing_slowly(small, folders[0], "Request-Timeout: 0.5") as connection:
        assert outcome(connection) == (504, "deadline_exceeded")
    assert has_its_old_value(small, folders[0])


def test_after_a_client_that_leaves(small, folders):
    storing_slowly(small, folders[0]).close()
    assert has_its_old_value(small, folders[0])
    small.wait_until_idle()


@pytest.mark.slow
def test_after_sigkill(tmp_path):
    with running_server("--store", tmp_path) as server, storing_slowly(server, tmp_path):
        server.process.send_signal(signal.SIGKILL)
        server.process.wait()
    assert leftovers(tmp_path)
    with running_server("--store", tmp_path) as server:
        assert has_its_old_value(server, tmp_path)


# A disk on which no file gets past its first 4 MiB, though it may claim to be longer.
FILLING_UP = """
import errno, os
from service.cli.main import main
def pwrite(file, data, offset, pwrite=os.pwrite):
    if offset >= 2**22:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    return pwrite(file, data[: 2**22 - offset], offset)
os.pwrite = pwrite
main()
"""


def test_after_a_disk_that_fills_in_the_middle(tmp_path):
    with running_server("--store", tmp_path, command=(sys.executable, "-c", FILLING_UP)) as server:
        server.client.put("/v1/tensors/kept", content=npy(OLD))
        refusal(ask(server, {"x": tensor(X)}, y=("x + 1", "kept")), 507, "store_full")
        refusal(server.client.put("/v1/tensors/kept", content=npy(X)), 507, "store_full")
        assert has_its_old_value(server, tmp_path)


@pytest.mark.parametrize("order", "CF")
def test_a_download_is_sent_as_it_is_read(small, order):
    x = X.copy(order)
    small.client.put("/v1/tensors/large", content=npy(x))
    np.testing.assert_array_equal(fetched(small, "large"), x, strict=True)
    part = small.client.get("/v1/tensors/large/data?slice=5::-2,3:", headers=AS_NPY).content
    assert part == npy(np.ascontiguousarray(x[5::-2, 3:]))
    refusal(small.client.get("/v1/tensors/large/data", headers={"accept": MSGPACK}), 413, "output_too_large")


def test_an_e_tag_names_one_version(small):
    client, tags = small.client, set()
    for _ in range(20):
        tag = client.put("/v1/tensors/tagged", content=npy(OLD)).headers["etag"]
        assert {client.get(f"/v1/tensors/tagged{rest}").headers["etag"] for rest in ("", "/data")} == {tag}
        tags.add(tag)
    assert len(tags) == 20
    for path in ("/v1/tensors/tagged", "/v1/tensors/tagged/data"):
        reply = client.get(path, headers={"if-none-match": f"W/{tag}"})
        assert (reply.status_code, reply.content, reply.headers["etag"]) == (304, b"", tag)
        refusal(client.get(path, headers={"if-match": '"other"'}), 412, "precondition_failed")


@pytest.mark.parametrize(
    ("header", "value", "exists", "holds"),
    [
        ("if-none-match", "*", False, True),
        ("if-none-match", "*", True, False),
        ("if-none-match", "W/{tag}", True, False),
        ("if-none-match", '"other"', True, True),
        ("if-match", "*", False, False),
        ("if-match", "*", True, True),
        ("if-match", '"other", {tag}', True, True),
        ("if-match", "{bare}", True, True),
        ("if-match", "W/{tag}", True, False),
        ("if-match", '"other"', True, False),
        ("if-match", "", True, False),
    ],
)
@pytest.mark.parametrize("way", ["PUT", "DELETE", "store"])
def test_conditional_writes(small, way, header, value, exists, holds):
    client, path = small.client, "/v1/tensors/conditional"
    tag = client.put(path, content=npy(OLD)).headers["etag"]
    if not exists:
        client.delete(path)
    headers = {header: value.format(tag=tag, bare=tag.strip('"'))}
    if way == "store":
        reply = ask(small, {}, headers=headers, y=("1", "conditional"))
    else:
        reply = client.request(way, path, content=npy(OLD + 1) if way == "PUT" else None, headers=headers)
    if way == "DELETE" and not exists:
        refusal(reply, 404, "tensor_not_found")
    elif holds:
        assert reply.is_success
        assert client.get(path).headers.get("etag") != tag
    else:
        refusal(reply, 412, "precondition_failed")
        assert client.get(path).headers.get("etag") == (tag if exists else None)


def test_of_writers_in_two_processes_that_race_from_one_version_one_wins(small, folders):
    def write(server, value):
        return server.client.put("/v1/tensors/raced", content=npy(X + value), headers={"if-match": tag})

    with running_server("--store", folders[0]) as other, ThreadPoolExecutor(4) as threads:
        for _ in range(3):
            tag = small.client.put("/v1/tensors/raced", content=npy(OLD)).headers["etag"]
            statuses = [each.status_code for each in threads.map(write, [small, other] * 2, range(4))]
            assert (statuses.count(200), set(statuses) <= {200, 412, 503}) == (1, True)
            np.testing.assert_array_equal(fetched(other, "raced"), X + statuses.index(200))


def test_outputs_beside_a_stored_step_are_still_bounded(small):
    refusal(ask(small, {"x": {"file": "x.npy"}}, a=("x", "a"), b="x + 1"), 413, "output_too_large")
    assert outputs(ask(small, {"x": {"file": "x.npy"}}, ["b"], a=("x", "a"), b="max(x)"))["b"] == 8
