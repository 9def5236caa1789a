from itertools import pairwise

import numpy as np
import pytest

from harness.calls import execute, outputs, post, refusal, tensor
from service.storage.formats.format import HEAD_BYTES
from tests.storage.samples import assert_same, noise, save_zarr
from tests.storage.watched import watched_server

X = np.array([[0, 1, 2], [3, 0, 0]], np.float32)
POSITIVE = {"mode": "greater_than", "value": 0}


def step(name, op, *inputs, **arguments):
    return {"name": name, "op": op, "inputs": list(inputs), **arguments}


def run(client, steps, x=None, headers=None, **more):
    return post(client, {"inputs": {"x": x or tensor(X)}, "steps": steps, **more}, "/v1/graph", headers)


def chain(length):
    """x times 2, 3, 4 and so on. The last is "end"."""
    names = ["x", *map(str, range(1, length)), "end"]
    return [step(name, "add", before, "x") for before, name in pairwise(names)]


@pytest.fixture(scope="module")
def watched(tmp_path_factory):
    with watched_server(tmp_path_factory.mktemp("graphs"), "--memory", "96MiB", "--threads", 2) as running:
        yield running


def test_steps_read_inputs_and_earlier_steps(client):
    steps = [step("filled", "countNonZero", "x", dimensions=[1]), step("emptiest", "imin", "filled")]
    body = {"inputs": {"x": {"dtype": "float32", "data": X.tolist()}}, "steps": steps}
    filled, emptiest = {"dtype": "int64", "shape": [2], "data": [2, 1]}, {"dtype": "int64", "shape": [], "data": [1]}
    assert client.post("/v1/graph", json=body).json() == {"outputs": {"filled": filled, "emptiest": emptiest}}
    assert client.post("/v1/graph", json=body | {"outputs": ["emptiest"]}).json() == {"outputs": {"emptiest": emptiest}}


def test_an_output_may_be_an_input_or_be_read_by_later_steps(client):
    steps = [step("twice", "add", "x", "x"), step("top", "reduce_max", "twice"), step("unit", "divide", "twice", "top")]
    found = outputs(run(client, steps, outputs=["unit", "x", "twice", "unit"]))
    assert list(found) == ["unit", "x", "twice"]
    for name, expected in {"unit": X / 3, "x": X, "twice": 2 * X}.items():
        assert_same(found[name], expected)


def test_npy_is_for_one_output(client):
    steps, accept = [step("a", "imin", "x"), step("b", "imax", "x")], {"accept": "application/x-npy"}
    refusal(run(client, steps, headers=accept), 406, "not_acceptable")
    assert run(client, steps, headers=accept, outputs=["b"]).content.endswith(np.int64(3).tobytes())


@pytest.mark.parametrize(
    ("bad", "code", "field"),
    [
        (step("bad", "imim", "x"), "unknown_op", "op"),
        (step("bad", "imin", "later"), "invalid_graph", "inputs[0]"),
        (step("bad", "imin", "bad"), "invalid_graph", "inputs[0]"),
        (step("bad", "imin", "x", "x"), "wrong_input_count", "inputs"),
        (step("bad", "imin", "x", dimensions=[2]), "invalid_axis", "dimensions"),
        (step("bad", "imin", "x", axis=0), "unknown_field", "axis"),
        (step("bad", "mmul", "x", "count"), "shape_mismatch", "inputs"),
        (step("bad", "reduce_sum", "picked"), "invalid_graph", "inputs[0]"),
        (step("count", "imin", "x"), "invalid_graph", "name"),
        (step("x", "imin", "x"), "invalid_graph", "name"),
        ({"Name": "bad", "Op": "imim", "Inputs": ["x"]}, "unknown_op", "op"),
    ],
)
def test_a_bad_step_is_named_before_any_step_runs_even_if_no_output_needs_it(watched, bad, code, field):
    np.save(watched.data / "unread.npy", noise((100, 100)))
    steps = [step("count", "countZero", "x"), step("picked", "choose", "x", condition=POSITIVE), bad]
    with watched.reads() as reads:
        reply = run(watched.client, [*steps, step("later", "imin", "x")], {"file": "unread.npy"}, outputs=["count"])
    problem = refusal(reply, 422, code)
    assert problem["field"].startswith(f"steps[2].{field}")
    assert problem["detail"].startswith(f"Step {bad.get('name', 'bad')!r}: ")
    assert sum(read.nbytes for read in reads) <= HEAD_BYTES, "only the header"


def test_errors_outside_steps(client):
    good = [step("y", "imin", "x")]
    assert refusal(run(client, good, outputs=["z"]), 422, "invalid_graph")["field"] == "outputs[0]"
    assert refusal(run(client, good, {"ref": "absent"}), 404, "tensor_not_found")["field"] == "inputs.x.ref"
    assert refusal(run(client, []), 422, "missing_field")["field"] == "steps"


def test_a_shape_that_depends_on_the_data_can_be_an_output(client):
    steps = [
        step("mask", "match_condition_transform", "x", condition=POSITIVE),
        step("places", "where", "mask"),
        step("values", "choose", "x", condition=POSITIVE),
    ]
    found = outputs(run(client, steps))
    assert_same(found["places"], np.argwhere(X > 0))
    assert_same(found["values"], X[X > 0])


def test_256_steps_and_256_inputs_and_no_more(client):
    assert_same(outputs(run(client, chain(256), outputs=["end"]))["end"], 257 * X)
    assert "256" in refusal(run(client, chain(257)), 422, "invalid_field")["detail"]
    inputs = {f"x{index}": tensor(X) for index in range(256)}
    body = {"inputs": inputs, "steps": [step("y", "imax", "x255")]}
    assert outputs(post(client, body, "/v1/graph")) == {"y": 3}
    inputs["more"] = tensor(X)
    assert "256" in refusal(post(client, body, "/v1/graph"), 422, "invalid_graph")["detail"]


STATISTICS = [
    "countNonZero",
    "imin",
    "imax",
    "reduce_min",
    "reduce_max",
    "reduce_sum",
    "reduce_mean",
    "std",
    "hasnan",
    "amax",
]


@pytest.mark.parametrize("name", ["once.npy", "once.zarr"])
@pytest.mark.parametrize("axes", [[[0]], [[], [0], [1]]], ids=["one axis", "mixed axes"])
def test_ten_reductions_of_a_file_read_it_once(watched, name, axes):
    x, path = noise((1200, 2000)), watched.data / name
    np.save(path, x) if path.suffix == ".npy" else save_zarr(
        path, x, chunks=(300, 400), compressors=None, overwrite=True
    )
    steps = [step(op, op, "x", dimensions=axes[index % len(axes)]) for index, op in enumerate(STATISTICS)]
    with watched.reads() as reads:
        found = outputs(run(watched.client, steps, {"file": name}))
    assert x.nbytes <= sum(read.nbytes for read in reads) < x.nbytes + 4096
    for each in steps:
        alone = execute(watched.client, each["op"], {"file": name}, dimensions=each["dimensions"])
        np.testing.assert_allclose(found[each["name"]], alone, rtol=1e-6)


@pytest.mark.slow
def test_fused_questions_of_files_larger_than_memory(watched):
    for name, place in ("wide.npy", (4000, 5000)), ("tall.npy", (5000, 4000)):
        np.lib.format.open_memmap(watched.data / name, "w+", np.float32, (6000, 6000))[place] = 3  # 137 MiB, of holes
    texts = {"max(abs(a - b))": 3, "max(abs(a - transpose(b)))": 0, "sum(square(a - mean(a)))": pytest.approx(9)}
    steps = [{"name": text, "expression": text} for text in texts]
    body = {"inputs": {"a": {"file": "wide.npy"}, "b": {"file": "tall.npy"}}, "steps": steps}
    with watched.reads() as reads:
        assert post(watched.client, body, "/v1/explain").is_success
    assert sum(read.nbytes for read in reads) <= 2 * HEAD_BYTES, "explaining reads only the headers"
    assert outputs(post(watched.client, body, "/v1/graph")) == texts


def test_intermediates_are_freed_and_the_graph_is_admitted_as_a_whole(watched):
    x = np.arange(2**19, dtype=np.float64)  # 4 MiB, so that 50 of them are over twice --memory
    np.save(watched.data / "link.npy", x)
    assert_same(outputs(run(watched.client, chain(50), {"file": "link.npy"}, outputs=["end"]))["end"], 51 * x)
    with watched.reads() as reads:
        refusal(run(watched.client, chain(50), {"file": "link.npy"}), 413, "exceeds_memory")
    assert sum(read.nbytes for read in reads) < 4096
