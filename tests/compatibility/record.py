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
from tests.compatibility import surface

RELEASES = Path(__file__).parent / "releases"
X = {"dtype": "float32", "shape": [2, 3], "data": [1, 0, 2, 3, "NaN", -5]}
STEPS = [
    {"name": "filled", "op": "countNonZero", "inputs": ["x"], "dimensions": [1]},
    {"name": "emptiest", "op": "imin", "inputs": ["filled"]},
    {"name": "picked", "op": "choose", "inputs": ["x"], "condition": "greater_than:1"},
]
INFERENCE = {"inputs": [{"name": "x", "datatype": "FP32", "shape": [1, 3], "data": [1, 0, 2]}]}
UPLOADS = {"c-order": X, "f-order": X | {"order": "F"}, "halves": X | {"dtype": "bfloat16"}}


def post(url, body, **more):
    return {"method": "POST", "url": url, "json": body, **more}


def get(url, method="GET"):
    return {"method": method, "url": url}


def call(op, *inputs, **arguments):
    return post("/v1/execute", {"op": op, "inputs": list(inputs), **arguments})


def graph(*steps, **more):
    return post("/v1/graph", {"inputs": {"x": X}, "steps": list(steps), **more})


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
    get("/v1/files"),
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
]


def record(commit):
    with tempfile.TemporaryDirectory() as store, running_server("--store", store) as server:
        client = server.client
        for name, tensor in UPLOADS.items():
            client.put(f"/v1/tensors/{name}", json=tensor).raise_for_status()
        stored = {path.name: base64.b64encode(path.read_bytes()).decode() for path in Path(store).glob("[!.]*")}
        calls = [{"request": each, **surface.answer(client, each)} for each in (*op_requests(client), *REQUESTS)]
        names = {kind: sorted(set(read(client))) for kind, read in surface.NAMES.items()}
    lines = [{"stored": stored}, *({"kind": kind, "names": each} for kind, each in names.items()), *calls]
    (RELEASES / f"{commit}.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))


if __name__ == "__main__":
    record(sys.argv[1])
