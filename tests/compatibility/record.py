"""Record a release, from a checkout of it: python -m tests.compatibility.record COMMIT

A record is never edited. A later release gets a record of its own.
"""

import base64
import json
import math
import sys
import tempfile
from pathlib import Path

from harness.servers import running_server
from tests.compatibility import programs, samples, surface

RELEASES = Path(__file__).parent / "releases"
COMMITS = sorted(path.stem for path in RELEASES.glob("*.jsonl"))
X = {"dtype": "float32", "shape": [2, 3], "data": [1, 0, 2, 3, "NaN", -5]}
STEPS = [
    {"name": "filled", "op": "countNonZero", "inputs": ["x"], "dimensions": [1]},
    {"name": "emptiest", "op": "imin", "inputs": ["filled"]},
    {"name": "picked", "op": "choose", "inputs": ["x"], "condition": "greater_than:1"},
]
INFERENCE = {"inputs": [{"name": "x", "datatype": "FP32", "shape": [1, 3], "data": [1, 0, 2]}]}
UPLOADS = {"c-order": X, "f-order": X | {"order": "F"}, "halves": X | {"dtype": "bfloat16"}}


def read(commit):
    return list(map(json.loads, (RELEASES / f"{commit}.jsonl").read_text().splitlines()))


def post(url, body, **more):
    return {"method": "POST", "url": url, "json": body, **more}


def get(url, method="GET"):
    return {"method": method, "url": url}


def call(op, *inputs, **arguments):
    return post("/v1/execute", {"op": op, "inputs": list(inputs), **arguments})


def graph(*steps, **more):
    return post("/v1/graph", {"inputs": {"x": X}, "steps": list(steps), **more})


def expression(text, store=None, **inputs):
    return post("/v1/graph", {"inputs": inputs, "steps": [{"name": "y", "expression": text, "store": store}]})


def file(name, **more):
    return {"file": name, **more}


def vector(dtype, *values):
    return {"dtype": dtype, "data": list(values)}


def op_requests(client):
    for op in client.get("/v1/ops").json()["ops"]:
        example = op["example"]
        yield post("/v1/execute", example)
        yield post("/v1/gradient", example)
        shape = client.post("/v1/execute", json=example).json()["outputs"][0]["shape"]
        weights = {"dtype": "float64", "shape": shape, "data": [i / 4 - 2 for i in range(math.prod(shape))]}
        yield post("/v1/gradient", example | {"outputGradient": weights})
        yield get(f"/v2/models/{op['name']}")


REQUESTS = [
    graph(*STEPS),
    graph(*STEPS, outputs=["emptiest", "x"]),
    call("MEAN", X, keep_dims=1, Dimensions=-1, skipNan=True, offset=0, minLower=[]),
    call("sum", {"dtype": ">i2", "shape": [2], "data": "AAEAAg=="}, dimensions={"dtype": "int32", "data": [0]}),
    call("imax", {"ref": "f-order", "slice": "::-1,1:"}),
    post("/v2/models/countNonZero/infer", INFERENCE | {"parameters": {"dimensions": "1"}}),
    {"method": "POST", "url": "/v1/ops/sum?dtype=uint8&shape=2,2&dimensions=0&keepDims=true", "content": "abcd"},
    {"method": "POST", "url": "/v1/ops/trace?dtype=uint8&shape=2,2", "content": "abcd"},
    *(get(f"/v1/tensors/{name}{part}") for name in UPLOADS for part in ("", "/data", "/data?slice=1,::2")),
    get("/v1/tensors?limit=2"),
    get("/health/live"),
    get("/health/ready"),
    # Refusals
    get("/v1/nothing"),
    get("/v1/ops/nothing"),
    get("/v1/tensors/nothing"),
    get("/v1/execute"),
    get("/v1/tensors/c-order/data?slice=9"),
    get("/v1/tensors/.hidden", "DELETE"),
    {"method": "POST", "url": "/v1/execute", "content": "{", "headers": {"content-type": "application/json"}},
    {"method": "POST", "url": "/v1/execute", "content": "{}", "headers": {"content-type": "text/html"}},
    {"method": "POST", "url": "/v1/ops/sum?dtype=uint8&shape=5", "content": "abcd"},
    call("sum", X) | {"headers": {"request-timeout": "soon"}},
    call("sum", X) | {"headers": {"content-encoding": "unheard-of"}},
    graph(*STEPS) | {"headers": {"accept": "application/x-npy"}},
    call("nothing", X),
    call("sum", X, axis=0),
    call("sum", X, keepDims=True, keep_dims=True),
    call("sum", X, keepDims=2),
    call("sum", X, offset=1),
    call("sum", X, dimensions=[2]),
    call("sum", X, condition="equals:nan"),
    call("sum", X, outputGradient=X),
    call("sum", X, X, X),
    call("sum", X | {"dtype": "text"}),
    call("sum", X | {"shape": [-1]}),
    call("sum", X | {"shape": [7]}),
    call("match_condition", X),
    call("dot", X, X | {"shape": [3, 2]}),
    call("matrix_diag_part", X | {"shape": [6]}),
    call("imin", {"dtype": "int8", "shape": [0], "data": []}),
    call(
        "dot", *({"dtype": "int8", "shape": shape, "data": []} for shape in ([2**20, 1, 0], [2**20, 0])), dimensions=2
    ),
    post("/v1/gradient", {"op": "sum", "inputs": [X], "outputGradient": X}),
    post("/v1/gradient", {"op": "choose", "inputs": [X], "condition": "is_nan", "outputGradient": X | {"shape": [6]}}),
    graph({"name": "y", "op": "sum", "inputs": ["z"]}),
    graph({"name": "x", "op": "sum", "inputs": ["x"]}),
    graph({"name": "y", "op": "sum", "inputs": ["x"], "dimensions": [5]}),
    graph(*STEPS, outputs=["z"]),
    graph(),
    # Expressions
    expression("max(abs(x - mean(x, skipNan=True)), dimensions=[1])", x=X),
    expression("min(x, skipNan=True) + amax(x, skipNan=False)", x=X),
    expression("gather(x, arg_top_k(x[0], k=2), dimensions=1)", x=X),
    expression("gather(x[0], arg_top_k(x[1], k=3))", x=X),
    expression("gather(x[0], i)", x=X, i=vector("int8", -1, 0)),
    expression("grad(sum(square(x[0]) * n), x)", x=X, n=2),
    expression("mean(x, g, dimensions=[1], groups=2)", x=X, g=vector("int8", 0, 1, 0)),
    expression("percentile(x, q=[25, 50], skipNan=True)", x=X),
    expression("dot(x, x[0])", x=X),
    expression("sum(t)", t=vector("int64", 2**62, 2**62, 2**62)),
    expression("t - t[::-1]", t=vector("uint64", 2**63, 2**63 + 5)),
    expression("t // 0", t=vector("int8", 7)),
    expression("x.sum()", x=X),
    post("/v1/explain", expression("sum(square(x - mean(x)), dimensions=[0])", x=X)["json"]),
    call("match_condition", X, condition={"mode": "greater_than"}),
    call("match_condition", X, condition={"mode": "greater_than", "value": None}),
    # Stored results
    get("/v1/tensors/result/data"),
    get("/v1/tensors/anomaly/data"),
    expression("mean(a, skipNan=True)", a={"ref": "anomaly"}),
    expression("max(a)", a={"ref": "anomaly"}),
    expression("a + 1", "result", a={"ref": "result"}),
    call("sum", X, store="result") | {"headers": {"if-none-match": "*"}},
    get("/v1/tensors/result/data"),
    # Files
    *(get(f"/v1/files/{name}") for name in ("sea.nc/t", "sea.zarr/t", "plain.npz/x", "fp8.safetensors/weight")),
    *(expression("x", x=file(name)) for name in ("sea.nc/t", "plain.npz/x", ".private/x.npy")),
    *(expression("x", x=file(name)) for name in ("sea.zarr/t", "fp8.safetensors/weight", "counts.nc/n")),
    *(expression("x", x=file(name, decode=each)) for name in ("sea.nc/t", "sea.zarr/t") for each in (True, False)),
    expression("max(x, dimensions='time')", x=file("sea.nc/t")),
    expression("mean(x, dimensions='time')", x=file("sea.nc/t")),
    expression("sum(x, dimensions='time', skipNan=True)", x=file("sea.nc/t")),
    call("sum", file("plain.npz/x", slice="::-1,0")),
    call("sum", file("nothing.npy")),
    call("sum", X) | {"headers": {"host": "opserve.example"}},
]
STORING = [
    expression("transpose(x) * 2", "result", x=X),
    expression("x - mean(x, dimensions='time', skipNan=True)", "anomaly", x=file("sea.nc/t")),
]


def packed(folder, pattern):
    files = (path for path in sorted(Path(folder).glob(pattern)) if path.is_file())
    return {str(path.relative_to(folder)): base64.b64encode(path.read_bytes()).decode() for path in files}


def record(commit):
    with tempfile.TemporaryDirectory() as store, tempfile.TemporaryDirectory() as data:
        samples.write(Path(data))
        with running_server("--store", store, "--data", data) as server:
            client = server.client
            for name, tensor in UPLOADS.items():
                client.put(f"/v1/tensors/{name}", json=tensor).raise_for_status()
            for request in STORING:
                client.request(**request).raise_for_status()
            folders = {"stored": packed(store, "[!.]*"), "data": packed(data, "**/*")}
            calls = [{"request": each, **surface.answer(client, each)} for each in (*op_requests(client), *REQUESTS)]
            names = {kind: sorted(set(find(client))) for kind, find in surface.NAMES.items()}
    lines = [folders, *({"kind": kind, "names": each} for kind, each in names.items()), *calls, *programs.in_the_docs()]
    (RELEASES / f"{commit}.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))


if __name__ == "__main__":
    record(sys.argv[1])
