"""Expressions, bare numbers, grad and /v1/explain, as a client sees them."""

import re
from functools import reduce

import msgpack
import numpy as np
import pytest

from harness.calls import outputs, post, refusal, tensor
from tests.storage.samples import assert_same

A = np.array([[1.5, -2, 0], [4, 0.25, -6]], np.float32)
B = np.array([[1, 2, 3], [4, 0, -6]], np.int8)


def graph(*texts, **inputs):
    """The last step is y, and those before it are s0, s1 and so on."""
    names = [*(f"s{index}" for index in range(len(texts) - 1)), "y"]
    steps = [{"name": name, "expression": text} for name, text in zip(names, texts, strict=True)]
    return {"inputs": {"a": tensor(A), "b": tensor(B), **inputs}, "steps": steps, "outputs": ["y"]}


def ask(client, *texts, **inputs):
    return post(client, graph(*texts, **inputs), "/v1/graph")


@pytest.mark.parametrize(
    "text",
    [
        "a + b * 2.0 - 1",
        "-a ** 2 / 4",
        "a // 0.5 % 3",
        "2 ** -a[0, :2]",
        "(a > 0) & ~(b == 4) | (a <= -6)",
        "(a != b) == (a >= b)",
        "a @ a[0]",
        "a[::-1, None, 1:][..., 0]",
        "a[None:1, -1]",
        "a[()]",
        "a * True",
        "a * 0x10 + 1_000 + 1e-3",
        "b < 300",
        "b * 0.5",
        "a < inf",
        "  (a +\r\n\tb\u00a0)\n",
    ],
)
def test_an_expression_means_what_it_does_in_numpy(client, text):
    expected = eval(" ".join(text.split()), {"a": A, "b": B, "inf": np.inf})
    assert_same(outputs(ask(client, text))["y"], expected)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("ReduceMax(abs(a - b), Dimensions=(1,), keep_dims=True)", abs(A - B).max(1, keepdims=True)),
        ("sum(a, condition={'and': ['greater_than:0', {'mode': 'less_than', 'value': inf}]})", np.float32(5.75)),
        ("sum(a, dimensions=None, condition='')", A.sum()),
        ("cast(b, datatype='float16') * 0.1", B.astype(np.float16) * 0.1),
        ("min_max_datatype(datatype='int8', minOrMax='max')", np.int8(127)),
        ("7", np.int64(7)),
        ("1 / -0.0", np.float64(-np.inf)),
        ("9**9**9**9", np.float64(np.inf)),
        ("a * (1 / 3)", A * np.float64(1 / 3)),
        ("a", A),
    ],
)
def test_calls_and_numbers(client, text, expected):
    assert_same(outputs(ask(client, text))["y"], np.asarray(expected))


def test_names_are_taken_as_they_are_written(client):
    micro, mu = "\u00b5", "\u03bc"  # Python's own parser reads the first as the second
    found = ask(client, f"{micro} - {mu} + inf + max(max)", **{micro: 5, mu: 3, "inf": 10, "max": 100})
    assert outputs(found) == {"y": 112}


def test_a_step_has_a_dtype_of_its_own_and_a_number_among_the_inputs_does_not(client):
    assert outputs(ask(client, "0.5", "a * s0"))["y"].dtype == np.float64
    assert outputs(ask(client, "a * half", half=0.5))["y"].dtype == np.float32


def test_bare_numbers_in_calls_and_steps(client):
    def call(op, *inputs):
        return outputs(client.post("/v1/execute", json={"op": op, "inputs": inputs}))[0]

    x = {"dtype": "uint8", "data": [1, 200]}
    assert_same(call("maximum", x, 7), np.uint8([7, 200]))
    assert_same(call("maximum", x, -7), np.int64([1, 200]))
    assert_same(call("less", x, 10**20), np.array([True, True]))
    assert_same(call("minimum", "-Infinity", x), np.full(2, -np.inf))
    assert_same(call("where", x, 1, False), np.int64([1, 1]))
    assert_same(call("identity", True), np.array(True))
    refusal(client.post("/v1/execute", json={"op": "abs", "inputs": [10**400]}), 422, "invalid_field")
    step = {"name": "y", "op": "clip", "inputs": ["x", 2, "Infinity"]}
    assert outputs(client.post("/v1/graph", json={"inputs": {"x": x}, "steps": [step]}))["y"].tolist() == [2, 200]
    slopes = outputs(post(client, {"op": "multiply", "inputs": [0.5, 0.5]}, "/v1/gradient"))
    assert slopes == [0.5, 0.5], "equal numbers are still two inputs"


@pytest.mark.parametrize(
    ("text", "place", "mend"),
    [
        ("1 + a.sum()", 5, "sum(a)"),
        ("a.mT", 1, "no methods"),
        ("np.abs(a)", 1, "abs(x)"),
        ("max(a, b)", 1, "maximum(a, b)"),
        ("min(a, 0)", 1, "minimum(a, b)"),
        ("sum(a, 1)", 1, "sum(x, dimensions=1)"),
        ("sum(a, axes=1)", 8, "dimensions="),
        ("transpose(a, axes=[1, 0])", 14, "permutation="),
        ("sum(a, dimensions=b)", 19, "not computed"),
        ("cast(a, datatype=float32)", 18, "quotes"),
        ("a[[0, 2]]", 3, "gather"),
        ("a[a > 0]", 3, "choose"),
        ("a[1.5:]", 3, "integer"),
        ("concat([a, b])", 8, "concat(a, b)"),
        ("a < b & a", 5, "(a > 0) & (b > 0)"),
        ("~a", 1, "boolean_not"),
        ("0 < a < 1", 1, "one pair"),
        ("a > 0 and b > 0", 1, "Use &"),
        ("not a", 1, "Use ~"),
        ("a ^ 2", 1, "**"),
        ("a if b else 0", 1, "where"),
        ("  abs(aa)", 7, "Did you mean a?"),
        ("cast(a, 'é')", 9, "datatype="),
        ("float16(a)", 1, "cast(x, datatype='float16')"),
        ("sum(a, condition={[1]: 2})", 18, "keys"),
        ("(µ + 1) * sqrtt(a)", 2, "not an input"),
        ("a * sqrtt(a)", 5, "sqrt"),
        ("a + 1e999", 5, "inf"),
        ("a # - b", 3, "'#'"),
        ("a + \0", 5, "character"),
        ("a + (b", 5, "does not parse"),
        ("1if a else 2", 1, "where"),
        ("__import__(a)", 1, "no op"),
        ("(lambda: 1)()", 1, "names, numbers"),
        ("sum(*a)", 5, "names, numbers"),
        ("sum(a, **b)", 8, "name=value"),
    ],
)
def test_bad_text_gets_its_place_and_a_mend(client, text, place, mend):
    problem = refusal(ask(client, text), 422, "invalid_expression")
    assert problem["field"] == "steps[0].expression"
    assert problem["detail"].startswith(f"Step 'y': At character {place},")
    assert mend in problem["detail"]


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("1 + sum(a, dimensions=[5])", "invalid_axis"),
        ("1 + (a + a[:, :2])", "shape_mismatch"),
        ("1 + dot(a)", "wrong_input_count"),
        ("1 + a[7]", "invalid_slice"),
        ("1 + abs(a, keepDims=True)", "unexpected_argument"),
        ("1 + sum(a, keepDims=True, keep_dims=True)", "duplicate_field"),
        ("1 + sum(where(a))", "invalid_graph"),
        ("1 + grad(a, 2 * a)", "invalid_graph"),
    ],
)
def test_an_ops_own_refusal_keeps_its_code(client, text, code):
    assert re.match("Step 'y': At character [56],", refusal(ask(client, text), 422, code)["detail"])


def test_a_bad_index_names_its_step_and_is_found_even_where_it_is_not_used(client):
    problem = refusal(ask(client, "gather(a, b[0])", "s0[0]"), 422, "invalid_data")
    assert (problem["field"], problem["detail"][:40]) == ("steps[0]", "Step 's0': The index at flat position 1 ")


def test_an_expression_stands_alone_in_its_step(client):
    body = graph("a")
    body["steps"][0] |= {"op": "", "inputs": [], "keepDims": False}  # as a typed client sends them
    assert_same(outputs(post(client, body, "/v1/graph"))["y"], A)
    body["steps"][0] |= {"dimensions": [0]}
    assert refusal(post(client, body, "/v1/graph"), 422, "invalid_field")["field"] == "steps[0].dimensions"


def test_the_limits(client):
    assert ask(client, "abs(" * 64 + "a" + ")" * 64).is_success
    assert ask(client, "a".ljust(4096)).is_success
    for text in "abs(" * 65 + "a" + ")" * 65, "(" * 2000 + "a" + ")" * 2000, "-" * 4000 + "a", "a+" * 2000 + "a":
        assert "64 levels" in refusal(ask(client, text), 422, "invalid_expression")["detail"]
    assert "4096" in refusal(ask(client, "a".ljust(4097)), 422, "invalid_expression")["detail"]
    steps = [f"s{index - 1}" + "+1" * 64 if index else "b" + "+1" * 64 for index in range(64)]
    assert_same(outputs(ask(client, *steps))["y"], B.astype(np.int64) + 4096)
    assert "4096 ops" in refusal(ask(client, *steps, "s63 + 1"), 422, "invalid_expression")["detail"]


def test_a_chain_that_would_double_its_work_at_every_step(client):
    """Fused all the way, the last step would need the first in tens of thousands of arrangements."""
    text = "(permute(x, permutation=[1, 0, 2, 3, 4, 5]) + permute(x, permutation=[1, 2, 3, 4, 5, 0])[::-1]) / 2"
    steps = [text.replace("(x", f"(s{index}") for index in range(60)]
    x = expected = np.arange(64.0).reshape([2] * 6)
    for _ in steps:
        expected = (expected.swapaxes(0, 1) + np.moveaxis(expected, 0, -1)[::-1]) / 2
    assert_same(outputs(ask(client, "x", *steps, x=tensor(x)))["y"], expected)


def test_nested_gathers_of_a_small_tensor_need_little(client):
    body = graph("a[0]", *(f"gather(s{index}, i) + s{index}" for index in range(8)), i=tensor([2, 0, 1]))
    assert post(client, body, "/v1/explain", {"accept": "application/json"}).json()["memory"] < 2**20
    expected = reduce(lambda x, _: x[[2, 0, 1]] + x, range(8), A[0])
    assert_same(outputs(post(client, body, "/v1/graph"))["y"], expected)


def test_grad_of_a_loss(client):
    x, w, t = np.random.default_rng(0).normal(size=(5, 3)), np.float32([1, 2, 3]), np.arange(5)
    inputs = {"x": tensor(x), "w": tensor(w), "t": tensor(t)}
    expected = (2 * x.T @ (x @ w - t) / 5).astype(np.float32)
    assert_same(outputs(ask(client, "mean((x @ w - t) ** 2)", "grad(s0, w)", **inputs))["y"], expected)
    body = graph("mean((x @ w - t) ** 2)", "", **inputs)
    body["steps"][1] = {"name": "y", "op": "grad", "inputs": ["s0", "w"]}
    assert_same(outputs(post(client, body, "/v1/graph"))["y"], expected)
    assert_same(outputs(ask(client, "grad(x, a)", **inputs))["y"], np.zeros_like(A))
    assert_same(outputs(ask(client, "grad(a * b, b)"))["y"], np.zeros_like(B))
    assert_same(outputs(ask(client, "grad(a, a)"))["y"], np.ones_like(A))


def test_a_gradient_of_a_gradient_is_right_or_refused(client):
    assert_same(outputs(ask(client, "grad(grad(sum(a) * 3, a) * a, a)"))["y"], np.full_like(A, 3))
    assert "gradient of a gradient" in refusal(ask(client, "grad(grad(a**2, a), a)"), 422, "invalid_graph")["detail"]


def test_the_gradient_route_is_the_one_op_case(client):
    for op in "softmax", "std", "amax":
        (slope,) = outputs(post(client, {"op": op, "inputs": [tensor(A)], "dimensions": [1]}, "/v1/gradient"))
        assert_same(outputs(ask(client, f"grad({op}(a, dimensions=[1]), a)"))["y"], slope)


def test_explain(client):
    body = graph("sum(square(a - mean(a)), dimensions=[0])", "where(a)", "max(b)", unused=tensor(A), k=2) | {
        "outputs": []
    }
    found = msgpack.unpackb(post(client, body, "/v1/explain").content)
    assert found["outputs"] == {
        "s0": {"dtype": "float32", "shape": [3]},
        "s1": {"dtype": "int64", "shape": [-1, 2]},
        "y": {"dtype": "int8", "shape": []},
    }
    assert found["passes"] == {"a": 3, "b": 1, "unused": 0, "k": 0}
    assert (found["bytesRead"], found["scratch"]) == (0, 0)
    assert found["plan"][0] == "Input a: float32[2, 3], in memory."
    assert post(client, body, "/v1/explain", {"accept": "application/json"}).json() == found
    refusal(post(client, body, "/v1/explain", {"accept": "application/x-npy"}), 406, "not_acceptable")


def test_explain_answers_for_what_is_too_large_to_run_and_the_413_names_the_step(client):
    vast = "broadcast_to(a[0], newShape=[1000000, 1000000, 3])"
    body = graph(f"sum({vast}, dimensions=[2])", "max(s0)")
    assert post(client, body, "/v1/explain", {"accept": "application/json"}).json()["memory"] > 4 * 10**12
    problem = refusal(post(client, body, "/v1/graph"), 413, "exceeds_memory")
    assert problem["field"] == "steps[0]"
    assert problem["detail"].startswith("Step 's0' has to hold float32[1000000, 1000000] whole.")
    assert refusal(ask(client, "a", vast), 413, "output_too_large")["field"] == "steps[1]"


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("transpose(a, dimensions=0)", "unexpected_argument"),
        ("sum(a, biasCorrected=False)", "unexpected_argument"),
        ("expand_dims(a, dimensions=[0, 0])", "invalid_axis"),
    ],
)
def test_no_argument_is_dropped_in_silence(client, text, code):
    refusal(ask(client, text), 422, code)


def test_a_gradient_of_a_percentiles_gradient_is_refused_and_not_zero(client):
    refusal(ask(client, "grad(grad(percentile(a * a, q=30), a), a)"), 422, "invalid_graph")
