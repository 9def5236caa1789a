"""An integer result is exact, or it is refused. Only what can overflow is checked."""

import itertools

import numpy as np
import pytest

from service.calls.registry import find_op
from service.core.dtypes import finite_range
from service.core.errors import Refusal
from service.engine.jobs import op_job
from service.graph import overflow
from tests.ops.reference import REFERENCE, RefusedError, Tensor
from tests.ops.running import USUAL, assert_agrees, cut_into, engine_for, evaluate, given_to, to_array

EDGES = {
    "int64": [-(2**63), -(2**62) - 1, -(2**32), -1, 0, 1, 2**31, 2**62, 2**63 - 1],
    "uint64": [0, 1, 2**32, 2**63 - 1, 2**63, 2**64 - 1],
}
SCALARS = [Tensor(dtype, (1,), [value]) for dtype, values in EDGES.items() for value in values]
PAIRS = [Tensor(dtype, (2,), list(pair)) for dtype in EDGES for pair in itertools.product(EDGES[dtype], repeat=2)]
TIMES = np.full(6, 1_700_000_000_000_000_000)


def check_each(name, cases, tuning=USUAL):
    """One call for each case, since a single overflow refuses a whole tensor. Both outcomes must occur."""
    op, refused = find_op(name), []
    with engine_for(tuning) as (_, run):
        for inputs in cases:
            job = op_job(op, given_to(op, {}), list(map(to_array, inputs)))
            try:
                expected = REFERENCE[op.name](*inputs)
            except RefusedError:
                refused.append(inputs)
                with pytest.raises(Refusal, match=r"too large|divided by 0"):
                    run(job)
            else:
                assert_agrees(*run(job), expected)
    assert 0 < len(refused) < len(cases)


@pytest.mark.parametrize("name", ["add", "subtract", "multiply", "floordiv", "floormod"])
def test_arithmetic_on_every_pair_of_edges(name):
    check_each(name, list(itertools.product(SCALARS, repeat=2)))


@pytest.mark.parametrize("name", ["neg", "square"])
def test_a_function_of_every_edge(name):
    check_each(name, [[x] for x in SCALARS])


@pytest.mark.parametrize("tuning", [USUAL, cut_into(1, 1)], ids=["whole", "cut"])
@pytest.mark.parametrize("name", ["sum", "asum", "prod", "cumsum", "cumprod", "dot", "mmul"])
def test_a_reduction_of_every_pair_of_edges(name, tuning):
    weights = [[Tensor(x.dtype, (2,), [1, 2])] * (name in ("dot", "mmul")) for x in PAIRS]
    check_each(name, [[x, *others] for x, others in zip(PAIRS, weights, strict=True)], tuning)


@pytest.mark.parametrize("text", ["sum(x)", "asum(x)", "sum(x, x * 0, groups=1)"])
def test_a_sum_of_terms_that_are_each_far_from_the_end(text):
    x = np.full(1024, 2**53)
    assert evaluate(text, x=x - 1) == 2**63 - 1024
    for too_large in x, -x - 1, 4 * x:  # the last wraps to 0
        with pytest.raises(Refusal, match="too large"):
            evaluate(text, x=too_large)


def test_a_sum_that_fits_may_pass_the_end_on_its_way():
    assert evaluate("sum(x)", x=np.int64([2**63 - 1, 2**63 - 1, -(2**63), -5])) == 2**63 - 7


@pytest.mark.parametrize("text", ["dot(x, y)", "x @ y"])
def test_terms_that_cancel_in_floats_do_not_hide_a_wrap(text):
    with pytest.raises(Refusal, match="too large"):
        evaluate(text, x=np.int64([2**62 + 4, 2**62]), y=np.int64([2**62, -(2**62)]))


@pytest.mark.parametrize(
    "text",
    [
        "sum(t)",
        "sum(t, t * 0, groups=1)",
        "trace(matrix_diag(t))",
        "prod(cast(t, datatype='int16'))",
        "dot(cast(t, datatype='int32'), cast(t, datatype='int32'))",
        "all_distances(t[None], t[None], metric='dot')",
        "cast(t, datatype='int32') * 2147483647 * 3",
    ],
)
def test_the_refusal_names_its_step_and_the_mend(text):
    with pytest.raises(Refusal, match=r"Step 'result': An integer .* too large for int64.*float64") as refused:
        evaluate(text, t=TIMES)
    assert (refused.value.code, refused.value.field) == ("invalid_data", "steps[0]")


def test_the_mends_work():
    assert evaluate("sum(cast(t, datatype='float64'))", t=TIMES) == 1.02e19
    assert evaluate("sum(t - min(t))", t=TIMES) == 0
    assert evaluate("x // where(y == 0, 1, y)", x=np.int8([6, 6]), y=np.int8([0, 4])).tolist() == [6, 1]


@pytest.mark.parametrize(
    ("text", "dtype", "is_checked"),
    [
        ("sum(a)", "uint32", False),
        ("cumsum(a + b)", "int32", False),
        ("a * b - 1", "int32", False),
        ("sum(square(a - b)) ", "int16", False),
        ("sum(abs(a[1:] - b[:-1]))", "int32", False),
        ("sum(where(a > 0, a - b, 0))", "int32", False),
        ("dot(a, b)", "uint16", False),
        ("a @ b", "int16", False),
        ("prod(a)", "bool", False),
        ("sum(a)", "float32", False),
        ("dot(a, b)", "int32", True),
        ("a + b", "int64", True),
    ],
)
def test_only_what_can_overflow_pays_for_the_check(monkeypatch, text, dtype, is_checked):
    checks = []
    monkeypatch.setattr(overflow, "has_wrapped", lambda *_: checks.append(1))
    greatest = np.full(1000, finite_range(np.dtype(dtype))[1], dtype)
    evaluate(text, a=greatest, b=greatest.copy())
    assert bool(checks) == is_checked
