"""In a stack, each call gets the very bits that it would get alone, whatever the others are."""

import numpy as np
import pytest
from hypothesis import given, note
from hypothesis import strategies as st

from service.calls.all_ops import POSITIONAL_OPS
from service.calls.graphs import ExpressionStep
from service.core.dtypes import is_float
from service.core.errors import Refusal
from service.engine.execute.interpreter import run_now
from service.engine.jobs import gradient_job, graph_job, op_job
from service.engine.stacks import Stacks, with_nans
from tests.graphs.drawing import Drawing
from tests.ops.cases import LARGE_SHAPES, SMALL_SHAPES, cases, dtypes_of, edge_values, examples
from tests.ops.running import engine_for, given_to, to_array

SEEDS = st.integers(0, 2**32)
SHAPES = SMALL_SHAPES | st.sampled_from([(1, 1000), (17,), (9000,), (129, 2), *LARGE_SHAPES])


@pytest.fixture(scope="module")
def engine():
    with engine_for() as (engine, _), np.errstate(all="ignore"):
        yield engine


def another_like(x, rng):
    """Mostly with all of its digits in use, so that any other order of additions would show."""
    kind = rng.integers(8)
    if kind == 0 or not is_float(x.dtype):
        values = rng.permutation(x.ravel())
    else:
        values = (rng.standard_normal(x.size) * 10.0 ** rng.choice([0, 0, 0, 1, -3])).astype(x.dtype)
    if kind == 1 and x.size:
        edges = edge_values(x.dtype.name)
        values[rng.integers(x.size)] = edges[rng.integers(len(edges))]
    return values.reshape(x.shape)


def compared(job, engine, seed):
    """How many calls were answered from a stack."""
    schedule = engine.schedule(job)
    if not schedule.needs_no_run or (stacks := Stacks(job, schedule, engine)).tallest == 1:
        return 0
    rng = np.random.default_rng(seed)
    count = min(rng.choice([2, 3, 5, 9, 17]), stacks.tallest)
    calls = [job.tensors]
    calls += [
        [another_like(x, rng) if at in stacks.inputs else x for at, x in enumerate(job.tensors)]
        for _ in range(count - 1)
    ]
    outputs = stacks.run({at: [call[at].tobytes() for call in calls] for at in stacks.inputs}, count)
    if outputs is None:
        return 0
    again = with_nans(outputs)
    for index, call in enumerate(calls):
        for stack, alone in zip(outputs, run_now(schedule, call), strict=True):  # which must not refuse it either
            assert (stack.dtype, stack.shape[1:]) == (alone.dtype, alone.shape)
            assert index in again or stack[index, ...].tobytes() == alone.tobytes()
    return count - len(again)


@pytest.mark.sweep
@pytest.mark.parametrize("op", POSITIONAL_OPS, ids=lambda op: op.name)
@examples(15)
@given(data=st.data(), seed=SEEDS)
def test_an_op_and_its_gradients(op, data, seed, engine):
    dtypes = dtypes_of(op)
    dtype = data.draw(st.sampled_from(dtypes + [each for each in ("float64", "float32") if each in dtypes] * 5))
    case = data.draw(cases(op, dtype, SHAPES))
    arrays = list(map(to_array, case.inputs))
    for make in (op_job, lambda *call: gradient_job(*call, None)):
        try:
            job = make(op, given_to(op, case.arguments), arrays)
        except Refusal:
            return
        compared(job, engine, seed)


@examples(100)
@given(seed=SEEDS, sizes=st.sampled_from([[1, 2, 3, 4, 7], [3, 9, 17], [1, 5, 67, 130]]))
def test_a_graph(seed, sizes, engine):
    note(drawing := Drawing(seed, sizes, ["float64", "float64", "float32", "float32", "float16", "int64"], steps=6))
    compared(drawing.job(drawing.inputs, drawing.ends()), engine, seed)


@pytest.mark.parametrize(
    "text",
    [
        *(f"{op}(x)" for op in ("sum", "mean", "var", "norm2", "logsumexp", "prod", "imin")),
        *(f"{op}(x, dimensions={axis})" for op in ("sum", "softmax", "log_softmax", "cumsum") for axis in (0, 1)),
        "sum(transpose(x) * transpose(y))",
        "dot(x, y, dimensions=1) + 0.1",
        "top_k(softmax(x / 0.7, dimensions=-1), k=1, dimensions=-1)",
        "grad(sum(tanh(x) * y), x)",
    ],
)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_float_sums_are_stacked(text, dtype, engine):
    rng = np.random.default_rng(0)
    for shape in (1, 1), (1, 1000), (130, 3), (67, 65):
        inputs = {name: rng.standard_normal(shape).astype(dtype) for name in "xy"}
        job = graph_job(inputs, [ExpressionStep("result", text)], ["result"])
        assert compared(job, engine, seed=shape[1]) > 1
