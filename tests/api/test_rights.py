"""The law of rights: to a key, a server with what it may not read is the same as a server without it.

Routes get stores only as a caller sees them, and each route needs its cases here.
"""

import json
import shutil
from contextlib import ExitStack, contextmanager
from urllib.parse import quote

import h5py
import numpy as np
import pytest
import zarr
from fastapi.routing import iter_route_contexts
from safetensors.numpy import save_file

from harness.calls import npy, outputs, post, refusal, tensor
from harness.servers import running_server
from service.api.app import create_app
from service.api.keys import digest_of
from service.settings import Settings
from tests.storage.buckets import Bucket, moto_server, variables_for

X = np.arange(4, dtype=np.float32)
KEYS = f"""
[team]
sha256 = "{digest_of(b"team-key").hex()}"
files = ["ours", "deep/er/", "grid.zarr/t", "grid.zarr/lat", "model/model.safetensors.index.json", "lone.npy/x"]
uploads = "ours."
functions = ["double", "lookup"]

[nobody]
sha256 = "{digest_of(b"nobody-key").hex()}"
"""
FUNCTIONS = """
[double]
inputs = { x = "float32[-1]" }
steps = { y = "2 * x" }

[lookup]
inputs = { x = "float32[-1]" }
data = { table = { file = "table.npy" } }
steps = { y = "x + table" }
"""
SECRET_FUNCTION = '[secret]\ninputs = { x = "float32[-1]" }\nsteps = { y = "3 * x" }\n'

FILES = [
    *("secret/a.npy", "secret", "secret/", "secret/b.npy", "secret.npy", "secret.npy/x", "secret/damaged.npy"),
    *("ours-secret/a.npy", "OURS/a.npy", "deep/secret.npy", "deep/error/a.npy", "deep", "lone.npy", "ours/a.npy"),
    *("ours/../secret/a.npy", "ours//../secret.npy", "./secret.npy", "ours/%2e%2e/secret.npy", "/secret.npy", "."),
    *("secret/../ours/a.npy", "deep/er/../secret.npy", "deep/./secret.npy", "deep//secret.npy", "secret\\a.npy"),
    *("*/a.npy", "*.npy", "secre?/*.npy", "*/*/*.npy", "deep/*.npy", "*", "grid.zarr/*", "ours/*/a.npy"),
    *("ours/file.npy", "ours/folder/a.npy", "ours/root/secret.npy", "ours/root", "back/a.npy", "ours/linked.zarr"),
    *("grid.zarr", "grid.zarr/t", "grid.zarr/time", "grid.zarr/secret", "grid.zarr/*t", "ours/outer.h5/x"),
    *("model/model.safetensors.index.json/w", "model/1.safetensors/w", "model/*.safetensors/w"),
]
UPLOADS = ["secret.a", "ours", "ours2.a", "Ours.a", "ours.a", "ours.a/../secret.a"]
NAMES_OF_FUNCTIONS = ["secret", "secre", "Secret", "%73ecret", "double"]
REFERENCES = [*({"file": name} for name in FILES), *({"ref": name} for name in UPLOADS)]
STORES = ["secret.a", "secret.new"]


def graph(x, **step):
    return {"inputs": {"x": x}, "steps": [{"name": "y", "expression": "x + 1", **step}], "labels": True}


def bodies(path, documents):
    return [(path, {"json": each}) for each in documents]


def paths(template, names, **options):
    return [(template.format(name), options) for name in names]


def pages(path, names):
    queries = [{}, {"limit": 1}, *({field: name} for name in names for field in ("prefix", "after"))]
    return [(path, {"params": {"limit": 2} | each if each else {}}) for each in queries]


SENT = {"dtype": "float32", "shape": [4], "data": X.tolist()}
INFERENCE = {"inputs": [{"name": "x", "datatype": "FP32", "shape": [4], "data": X.tolist()}]}
TEMPLATES = [
    *({"file": name} for name in ("{n}", "{n}/a.npy", "secret/{n}", "deep/{n}", "ours/{n}", "grid.zarr/{n}")),
    *({"file": name} for name in ("ours/{n}/secret.npy", "model/1.safetensors/{n}", "model/*.safetensors/{n}")),
    *({"ref": name} for name in ("{n}", "{n}.a", "secret.{n}")),
]
PAIRS = [{"x": {"file": "ours/{n}.npy"}, "z": {"file": "secret/{n}.npy"}}]
GRAPHS = [
    *map(graph, REFERENCES + TEMPLATES),
    *(graph(SENT) | {"inputs": each} for each in PAIRS),
    *(graph(SENT, store=name) for name in STORES),
]
PLACES = [*REFERENCES, {"file": ""}, {"ref": ""}, {"file": "ours"}, {"file": "model"}]
NAMES_NOTHING = []

CASES = {
    "POST /v1/execute": bodies(
        "/v1/execute",
        [
            *({"op": "sum", "inputs": [x]} for x in REFERENCES),
            *({"op": "neg", "inputs": [SENT], "store": name} for name in STORES),
        ],
    ),
    "POST /v1/gradient": bodies("/v1/gradient", [{"op": "sum", "inputs": [x]} for x in REFERENCES]),
    "POST /v1/graph": bodies("/v1/graph", GRAPHS),
    "POST /v1/explain": bodies("/v1/explain", GRAPHS),
    "POST /v1/stats": bodies("/v1/stats", PLACES),
    "POST /v1/diff": [
        *bodies("/v1/diff", [{"a": x, "b": {"file": "ours/a.npy"}} for x in PLACES]),
        *bodies("/v1/diff", [{"a": {"ref": "ours.a"}, "b": x} for x in PLACES[-12:]]),
    ],
    "GET /v1/files": pages("/v1/files", FILES),
    "GET /v1/files/{path:path}": paths("/v1/files/{}", [quote(name, safe="").replace(".", "%2e") for name in FILES]),
    "GET /v1/tensors": pages("/v1/tensors", UPLOADS),
    "GET /v1/tensors/{name}": paths("/v1/tensors/{}", UPLOADS, headers={"if-match": '"other"'})[:4],
    "GET /v1/tensors/{name}/data": paths("/v1/tensors/{}/data", UPLOADS),
    "PUT /v1/tensors/{name}": paths("/v1/tensors/{}", STORES, json=SENT, headers={"if-none-match": "*"}),
    "DELETE /v1/tensors/{name}": paths("/v1/tensors/{}", STORES, headers={"if-match": '"other"'}),
    "GET /v1/functions": [("/v1/functions", {})],
    "GET /v1/functions/{function}": paths("/v1/functions/{}", NAMES_OF_FUNCTIONS),
    "POST /v1/functions/{function}": [
        *paths("/v1/functions/{}", NAMES_OF_FUNCTIONS, json={"inputs": {"x": SENT}}),
        *bodies("/v1/functions/lookup", [{"inputs": {"x": x}} for x in REFERENCES]),
        *bodies("/v1/functions/lookup", [{"inputs": {"x": SENT, "table": {"file": "secret.npy"}}}]),
    ],
    "POST /v2/repository/index": [("/v2/repository/index", {})],
    **{
        f"{method} /v2/models/{{model}}{version}{end}": paths(
            f"/v2/models/{{}}{version.format(version=1)}{end}", NAMES_OF_FUNCTIONS, json=body
        )
        for version in ("", "/versions/{version}")
        for method, end, body in [("GET", "", None), ("GET", "/ready", None), ("POST", "/infer", INFERENCE)]
    },
    "GET /openapi.json": [("/openapi.json", {})],
    "GET /metrics": [("/metrics", {})],
    **dict.fromkeys(("POST /v1/ops/{op}", "GET /v1/ops", "GET /v1/ops/{op}", "GET /v2", "GET /v2/"), NAMES_NOTHING),
    **dict.fromkeys(("GET /", "GET /docs"), NAMES_NOTHING),
    **{f"GET {start}/health/{end}": NAMES_NOTHING for start in ("", "/v2") for end in ("live", "ready")},
}


def write_files(folder, with_secrets):
    own = ["ours/a.npy", "ours/b/a.npy", "deep/er/a.npy", "table.npy"]
    secrets = ["secret/a.npy", "secret.npy", "ours-secret/a.npy", "deep/secret.npy", "deep/error/a.npy", "lone.npy"]
    for name in own + secrets * with_secrets:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(npy(X))
    grid = zarr.open_group(folder / "grid.zarr")
    grid.create_array("t", data=np.ones((4, 4)), dimension_names=["time", "lat"])
    grid.create_array("lat", data=X, dimension_names=["lat"])
    zarr.create_array(folder / "ours/linked.zarr", shape=(4,), dtype="f4", compressors=None)
    (folder / "model").mkdir()
    (folder / "model/model.safetensors.index.json").write_text(json.dumps({"weight_map": {"w": "1.safetensors"}}))
    with h5py.File(folder / "ours/outer.h5", "w") as file:
        file["x"] = h5py.ExternalLink("../secret/inner.h5", "x")
    if with_secrets:
        (folder / "secret/damaged.npy").write_bytes(b"no")
        (folder / "secret/chunk").write_bytes(X.tobytes())
        grid.create_array("time", data=X + 2000, dimension_names=["time"])
        grid.create_array("secret", data=X)
        save_file({"w": X}, folder / "model/1.safetensors")
        with h5py.File(folder / "secret/inner.h5", "w") as file:
            file["x"] = X


def write_links(folder, with_secrets):
    (folder / "ours/linked.zarr/c").mkdir()
    links = {
        "file.npy": "../secret.npy",
        "folder": "../secret",
        "root": "..",
        "linked.zarr/c/0": "../../../secret/chunk",
    }
    for name, target in links.items():
        (folder / "ours" / name).symlink_to(target)
    if with_secrets:
        (folder / "back").symlink_to("ours")


def as_(name):
    return {"authorization": f"Bearer {name}-key"}


@contextmanager
def two_servers(tmp_path_factory, s3_port=None):
    """One with secrets, and one without."""
    with ExitStack() as stack:
        started = []
        for with_secrets in True, False:
            home = tmp_path_factory.mktemp("rights")
            (home / "keys.toml").write_text(KEYS)
            (home / "functions.toml").write_text(FUNCTIONS + SECRET_FUNCTION * with_secrets)
            write_files(data := home / "data", with_secrets)
            env = {"OPSERVE_API_KEY": "owner-key"}
            if s3_port:
                Bucket(s3_port, home.name).put_folder("served", data)
                shutil.rmtree(data)
                data, env = f"s3://{home.name}/served", env | variables_for(s3_port)
            else:
                write_links(data, with_secrets)
            flags = ["--keys", home / "keys.toml", "--functions", home / "functions.toml", "--access-log"]
            flags += ["--data", data, "--store", home / "store", "--store-quota", "64KiB"]
            started.append(server := stack.enter_context(running_server(*flags, env=env)))
            server.client.headers.update(as_("owner"))
            for name in ["ours.a", *UPLOADS[:3] * with_secrets]:
                server.client.put(f"/v1/tensors/{name}", json=SENT).raise_for_status()
        yield started
        assert not any(word in each.log for each in started for word in ("-key", '"level": "error"'))


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    with two_servers(tmp_path_factory) as both:
        yield both


@pytest.fixture
def server(servers):
    return servers[0]


def test_every_route_has_its_cases():
    routes = iter_route_contexts(create_app(Settings()).routes)
    assert {f"{method} {route.path}" for route in routes for method in (route.methods or set()) - {"HEAD"}} == set(
        CASES
    )


def assert_no_difference(servers, route, cases):
    def answers(caller, path, options):
        options = options | {"headers": options.get("headers", {}) | as_(caller)}
        replies = [each.client.request(route.split()[0], path, **options) for each in servers]
        return [(reply.status_code, reply.text) for reply in replies]

    owner_can_tell = False
    for path, options in cases:
        if '"store"' not in json.dumps(options) and route != "PUT /v1/tensors/{name}":
            with_secrets, without = answers("owner", path, options)  # which also fills the caches
            owner_can_tell |= with_secrets != without
        for caller in "team", "nobody":
            with_secrets, without = answers(caller, path, options)
            assert with_secrets == without, (caller, path, options)
            assert with_secrets[0] not in (401, 500), (caller, path, options)
    assert owner_can_tell or route.startswith("PUT"), "no case comes near a secret"


@pytest.mark.sweep
@pytest.mark.parametrize("route", [route for route, cases in CASES.items() if cases])
def test_what_a_key_may_not_read_makes_no_difference_to_it(servers, route):
    assert_no_difference(servers, route, CASES[route])


@pytest.mark.slow
def test_nor_does_it_in_a_bucket(tmp_path_factory):
    """All routes share one view of the store, so two of them stand for the rest."""
    with moto_server() as port, two_servers(tmp_path_factory, port) as both:
        assert_no_difference(both, "GET /v1/files", pages("/v1/files", ["secret/", "*/a.npy"]))
        assert_no_difference(both, "GET /v1/files/{path:path}", CASES["GET /v1/files/{path:path}"])
        test_a_key_reads_its_own_files(both[0])


def test_a_key_reads_its_own_files(server):
    listed = server.client.get("/v1/files", headers=as_("team")).json()["files"]
    names = {each["name"] for each in listed} - {"ours/linked.zarr"}
    assert names == {"deep/er/a.npy", "grid.zarr/lat", "grid.zarr/t", "ours/a.npy", "ours/b/a.npy"}
    assert [each["extents"] for each in listed if each["name"] == "grid.zarr/t"] == [{"lat": [0, 3]}]
    assert outputs(post(server.client, {"op": "sum", "inputs": [{"file": "our*/a.npy"}]}, headers=as_("team"))) == [6]
    assert server.client.get("/v1/files", headers=as_("nobody")).json() == {"files": []}


def test_a_function_reads_data_that_its_caller_may_not(server):
    def call(x):
        return post(server.client, {"inputs": {"x": x}}, "/v1/functions/lookup", as_("team"))

    for x in tensor(X), tensor(X), {"file": "ours/a.npy"}, {"ref": "ours.a"}:
        assert outputs(call(x))["y"].tolist() == (2 * X).tolist()
    refusal(call({"file": "table.npy"}), 404, "file_not_found")
    inferred = server.client.post("/v2/models/lookup/infer", json=INFERENCE, headers=as_("team"))
    assert inferred.json()["outputs"][0]["data"] == (2 * X).tolist()


def test_a_frame_that_another_key_has_left_calls_nothing(server):
    for caller, status in [("owner", 200), ("owner", 200), ("team", 404)]:
        reply = post(server.client, {"inputs": {"x": tensor(X)}}, "/v1/functions/secret", as_(caller))
        assert reply.status_code == status
        assert server.client.post("/v2/models/secret/infer", json=INFERENCE, headers=as_(caller)).status_code == status


def test_a_key_writes_only_under_its_prefix(server):
    client, team = server.client, as_("team")
    assert client.put("/v1/tensors/ours.new", json=SENT, headers=team).status_code == 201
    assert client.delete("/v1/tensors/ours.new", headers=team).status_code == 204
    for caller, name in [("team", "secret.a"), ("team", "ours2.a"), ("nobody", "ours.a")]:
        refusal(client.put(f"/v1/tensors/{name}", json=SENT, headers=as_(caller)), 403, "forbidden")
        refusal(client.delete(f"/v1/tensors/{name}", headers=as_(caller)), 403, "forbidden")
        refusal(client.post("/v1/graph", json=graph(SENT, store=name), headers=as_(caller)), 403, "forbidden")
        assert client.get(f"/v1/tensors/{name}/data").json()["data"] == SENT["data"]


def test_a_full_store_does_not_tell_what_others_keep(servers):
    large = npy(np.ones(2**14))
    replies = [each.client.put("/v1/tensors/ours.large", content=large, headers=as_("team")) for each in servers]
    assert refusal(replies[0], 507, "store_full") == replies[1].json()


def test_with_no_key_the_docs_show_no_function(server):
    for caller, shown in [("wrong", set()), ("team", {"double", "lookup"})]:
        found = server.client.get("/openapi.json", headers=as_(caller)).json()["paths"]
        assert {name for name in ("double", "lookup", "secret") if f"/v1/functions/{name}" in found} == shown


def test_the_name_is_in_the_log_and_the_metrics_on_both_paths(server):
    for x in tensor(X), {"file": "ours/a.npy"}:
        outputs(post(server.client, {"op": "norm1", "inputs": [x]}, headers=as_("team")))
    assert server.metric("opserve_key_requests_total", key="team", op="reduce_norm1", status="200") == 2
    assert [json.loads(line)["key"] for line in server.log.splitlines() if "norm1" in line] == ["team"] * 2
    refusal(server.client.get("/metrics", headers=as_("team")), 403, "forbidden")
