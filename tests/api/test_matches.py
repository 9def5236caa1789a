"""{n} in a name: a graph once for each match."""

import json
import sys

import httpx
import msgpack
import numpy as np
import pytest
from opserve_client import Client, Expression, File
from safetensors.numpy import save_file

from harness.calls import array, events, long_work, npy, post, refusal
from harness.servers import running_server

LAYERS = {n: np.random.default_rng(int(n)).normal(size=(3, 2 + int(n) % 2)).astype("f4") for n in ("1", "2", "10")}
WEIGHTS = {"file": "m.safetensors/{n}.weight"}
MANY = 1500


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    data = tmp_path_factory.mktemp("matches")
    weights = {f"{n}.weight": x for n, x in LAYERS.items()}
    save_file(weights | {"=ids": np.arange(3)}, data / "m.safetensors")
    save_file({name: 3 * x for name, x in weights.items()}, data / "1.safetensors")
    save_file({"1.weight": LAYERS["1"], "10.weight": LAYERS["10"]}, data / "2.safetensors")
    shards = {"1.weight": "2.safetensors", "2.weight": "1.safetensors"}
    (data / "m.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    (data / "many").mkdir()
    for n in range(MANY):
        (data / f"many/{n}.npy").write_bytes(npy(np.full(4, n)))
    np.save(data / "as {n} written.npy", np.ones(2))
    flags = "--data", data, "--store", tmp_path_factory.mktemp("store"), "--max-output", "64KiB"
    command = "bash", "-c", 'ulimit -n 256 && exec "$0" -m service "$@"', sys.executable
    with running_server(*flags, command=command) as started:
        yield started
        assert '"level": "error"' not in started.log, started.log


@pytest.fixture(scope="module")
def client(server):
    with httpx.Client(base_url=server.url, timeout=60, verify=False) as opened:
        yield opened


def graph(expression, **inputs):
    return {"inputs": inputs, "steps": [{"name": "y", "expression": expression}]}


def by_name(document):
    return {each["name"]: array(each["outputs"]["y"]) for each in document["matches"]}


def ask(client, body):
    reply = client.post("/v1/graph", json=body)
    assert reply.status_code == 200, reply.text
    return by_name(reply.json())


def test_each_match_is_answered_in_natural_order(client):
    body = graph("(a + b)[1] * k", a=WEIGHTS, b={"file": "1.safetensors/{n}.weight"}, k=2)
    for found in ask(client, body), by_name(msgpack.unpackb(post(client, body, "/v1/graph").content)):
        assert list(found) == ["1", "2", "10"]
        for name, x in LAYERS.items():
            np.testing.assert_array_equal(found[name], (x + 3 * x)[1] * 2)


def test_an_input_without_it_is_shared_and_a_slice_applies_to_each(client):
    found = ask(client, graph("max(w) + s", s={"file": "m.safetensors/=ids"}, w=WEIGHTS | {"slice": "0"}))
    for name, x in LAYERS.items():
        np.testing.assert_allclose(found[name], x[0].max() + np.arange(3), rtol=1e-6)


def test_shards_and_uploads_match(client):
    for name in "2", "1":
        client.put(f"/v1/tensors/delta.{name}", content=npy(LAYERS[name])).raise_for_status()
    found = ask(client, graph("w - d", d={"ref": "delta.{n}"}, w={"file": "m.safetensors.index.json/{n}.weight"}))
    assert list(found) == ["1", "2"]
    np.testing.assert_array_equal(found["1"], np.zeros((3, 3)))
    np.testing.assert_array_equal(found["2"], 3 * LAYERS["2"] - LAYERS["2"])


def test_there_may_be_more_matches_than_open_files(client, server):
    found = ask(client, graph("sum(x)", x={"file": "many/{n}.npy"}))
    assert [(name, x.item()) for name, x in found.items()] == [(str(n), 4 * n) for n in range(MANY)]
    server.wait_until_idle()


def test_floats_leaves_other_arrays_out(client):
    body = graph("sum(w)", w={"file": "m.safetensors/{n}"})
    assert ask(client, body).keys() - ask(client, body | {"floats": True}).keys() == {"=ids"}
    refusal(client.post("/v1/graph", json=graph("x", x=1) | {"floats": True}), 422, "invalid_field")


def test_a_name_that_exists_as_written_wins(client):
    reply = client.post("/v1/graph", json=graph("sum(x)", x={"file": "as {n} written.npy"}))
    assert reply.json()["outputs"]["y"]["data"] == [2]


def test_progress_rises_once_over_all_matches(client):
    with long_work(client, graph("choose(w, condition='greater_than:0')", w=WEIGHTS), "/v1/graph") as reply:
        *progress, (last, data) = events(reply)
    shares = [each["done"] for _, each in progress]
    assert (last, shares[-1], shares) == ("result", 1, sorted(shares))
    assert [each["outputs"]["y"]["shape"] for each in data["matches"]] == [[(x > 0).sum()] for x in LAYERS.values()]


def test_labels(client):
    x = {"dtype": "float32", "data": [1, 2], "dimensionNames": ["k"], "coordinates": {"k": [5, 7]}}
    reply = client.post("/v1/graph", json=graph("x * max(w)", x=x, w=WEIGHTS) | {"labels": True})
    assert [each["outputs"]["y"]["coordinates"] for each in reply.json()["matches"]] == [{"k": [5, 7]}] * 3


def test_csv_has_a_column_for_the_name(client):
    def csv(expression):
        body = graph(expression, w={"file": "m.safetensors/{n}"})
        return client.post("/v1/graph", json=body, headers={"accept": "text/csv"})

    assert csv("size(w)").text == "name,y\n1.weight,9\n2.weight,6\n10.weight,6\n'=ids,3\n"
    assert "'=ids'" in refusal(csv("w"), 406, "not_acceptable")["detail"]


def test_explain_counts_all_matches(client):
    found = client.post("/v1/explain", json=graph("sum(w - mean(w), axis=0)", w=WEIGHTS)).json()
    assert [(each["name"], each["outputs"]["y"]["shape"]) for each in found["matches"]] == [
        (name, [x.shape[1]]) for name, x in LAYERS.items()
    ]
    assert (found["passes"], found["bytesRead"]) == ({"w": 2}, 2 * sum(x.nbytes for x in LAYERS.values()))
    assert found["plan"][0].endswith("Plans: 2.")


@pytest.mark.parametrize(
    ("body", "status", "code", "words"),
    [
        (graph("a + b", a=WEIGHTS, b={"file": "2.safetensors/{n}.weight"}), 422, "missing_match", "safetensors/2.w"),
        (graph("a + b", a=WEIGHTS, b={"ref": "no.{n}"}), 422, "missing_match", "'no.1'"),
        (graph("a", a={"file": "m.safetensors/{n}.bias"}), 404, "file_not_found", "No array matches"),
        (graph("a", a={"file": "no.safetensors/{n}"}), 404, "file_not_found", "no.safetensors"),
        (graph("a", a={"ref": "no.{n}"}), 404, "tensor_not_found", "No array matches"),
        (graph("a", a={"file": "{n}*.safetensors/1.weight"}), 422, "invalid_field", "* and ?"),
        (graph("a + [1, 2, 3]", a=WEIGHTS), 422, "shape_mismatch", "Where {n} is '2'"),
        (graph("gather(a, [2], axis=1)", a=WEIGHTS), 422, None, "Where {n} is '"),
        (graph("max(a) + arange(4000)", a=WEIGHTS), 413, "output_too_large", "--max-output"),
        (graph("a", a=WEIGHTS) | {"steps": [{"name": "y", "expression": "a", "store": "y"}]}, 422, None, "store"),
        (graph("a", a=WEIGHTS) | {"steps": [{"name": "y", "expression": "a", "store": "{n}"}]}, 422, None, "no {n}"),
    ],
)
def test_refusals_say_what_is_wrong(client, server, body, status, code, words):
    reply = client.post("/v1/graph", json=body)
    assert words in refusal(reply, status, code or reply.json()["code"])["detail"]
    server.wait_until_idle()


def test_what_has_no_place_for_matches_says_so(client):
    reply = client.post("/v1/execute", json={"op": "sum", "inputs": [WEIGHTS]})
    assert "only in POST /v1/graph" in refusal(reply, 404, "file_not_found")["detail"]
    reply = client.post("/v1/graph", json=graph("w", w=WEIGHTS), headers={"accept": "application/x-npy"})
    refusal(reply, 406, "not_acceptable")


def test_the_python_client_gives_the_matches_by_name(server):
    inputs, shares = {"w": File("m.safetensors/{n}")}, []
    with Client(server.url) as client:
        for progress in False, shares.append:
            found = client.evaluate_each("max(w)", inputs, floats=True, progress=progress)
            assert list(found.items()) == [(f"{name}.weight", x.max()) for name, x in LAYERS.items()]
        assert client.graph_each(inputs, [Expression("y", "size(w)")])["=ids"] == {"y": 3}
        with pytest.raises(TypeError, match="evaluate_each"):
            client.evaluate("max(w)", inputs)
        with pytest.raises(TypeError, match="No input"):
            client.evaluate_each("x", {"x": 1})
    assert shares[-1] == 1
