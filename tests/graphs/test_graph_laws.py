"""What holds for every graph, however it is fused, stored and cut up."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, note
from hypothesis import strategies as st

from service.calls.graphs import ExpressionStep
from service.engine.jobs import op_job
from service.graph.leaves import Bare
from tests.graphs.drawing import ACCUMULATING, EVERY_KIND, Drawing
from tests.ops.cases import examples
from tests.ops.reference import REFERENCE
from tests.ops.running import assert_agrees, cut_into, run_job, to_tensor
from tests.ops.tracing import SLACK, allocated_and_promised

SEEDS = st.integers(0, 2**32)
SMALL = [2, 3, 4, 4, 6, 6, 8]
DTYPES = ["float32"] * 4 + ["float16", "bfloat16", "float64", "int8", "uint8", "int64", "bool"]
SMOOTH = (
    EVERY_KIND[0],
    ["add", "subtract", "multiply"] * 3
    + ["divide", "maximum", "clip", "where", "pow", "floormod", "softmax", "log_softmax"]
    + ["exp", "sin", "cos", "tanh", "sigmoid", "abs", "neg", "square", "round"],
    [
        "sum",
        "mean",
        "max",
        "amin",
        "std",
        "var",
        "norm2",
        "logsumexp",
        "prod",
        "dot",
        "euclidean",
        "trace",
        "mmul",
        "top_k",
        "percentile",
        "sort",
        "cumsum",
        "cumprod",
        "weighted_mean",
        "all_distances",
    ],
)


def tiny_tuning(rng):
    block, span = rng.choice([1, 4, 16]), rng.choice([3, 7, 20, 50, 1000])
    tuning = cut_into(block, span, rng.randint(1, 4))
    return replace(
        tuning, fused_block=block, disk_span=8 * span, disk_piece=rng.choice([8, 64]), disk_run=rng.randint(1, 8)
    )


def alone(step, values):
    """One step's result from the engine and from the reference."""
    planned = step.planned()
    inputs = [values.get(each, each) for each in planned.inputs]
    (result,) = run_job(op_job(planned.op, planned.arguments, inputs))
    tensors = [to_tensor(x.array)._replace(is_bare=True) if isinstance(x, Bare) else to_tensor(x) for x in inputs]
    return result, REFERENCE[planned.op.name](*tensors, **step.arguments)


@examples(250)
@given(SEEDS)
def test_fused_equals_step_by_step_and_the_reference(tally, seed):
    graph = Drawing(seed, SMALL, DTYPES)
    note(repr(graph))
    outputs = {
        *graph.ends(),
        *(step.name for step in graph.steps if step.op in ACCUMULATING or graph.rng.random() < 0.1),
    }
    job, tuning = graph.job(graph.stored(), sorted(outputs)), tiny_tuning(graph.rng)
    fused = dict(zip(sorted(outputs), run_job(job, tuning), strict=True))
    assert [x.tobytes() for x in run_job(job, tuning, threads=3)] == [x.tobytes() for x in fused.values()]

    values = dict(graph.inputs)
    for step in graph.steps:
        values[step.name], expected = alone(step, values)
        assert_agrees(values[step.name], expected, tally)
        if step.op in ACCUMULATING:  # the steps after it go on from these very bits
            values[step.name] = fused[step.name]
            assert_agrees(fused[step.name], expected)
        elif step.name in fused:
            assert_agrees(fused[step.name], to_tensor(values[step.name]))


@examples(60)
@given(SEEDS)
def test_no_more_is_allocated_than_the_schedule_says(seed):
    graph = Drawing(seed, [240, 300, 400], DTYPES, steps=6)
    note(repr(graph))
    job = graph.job(graph.stored(), graph.ends())
    allocated, promised = allocated_and_promised(job)
    assert allocated <= promised + SLACK


@examples(150)
@given(SEEDS)
def test_grad_is_the_central_difference(tally, seed):
    graph = Drawing(seed, [2, 3, 4], ["float64"], SMOOTH, steps=7)
    note(repr(graph))
    noise, step = np.random.default_rng(seed + 1), 1e-6
    directions = {name: noise.uniform(-1, 1, x.shape) for name, x in graph.inputs.items() if x.dtype.kind == "f"}
    loss = ExpressionStep("loss", " + ".join(f"sum(sin({name}))" for name in graph.ends()))
    slopes = [ExpressionStep(f"d{name}", f"grad(loss, {name})") for name in directions]
    job = graph.job(graph.stored(), [each.name for each in slopes], [loss, *slopes])
    found = run_job(job, tiny_tuning(graph.rng))
    assert [x.shape for x in found] == [x.shape for x in directions.values()]

    def loss_at(distance):
        moved = {name: np.asarray(graph.inputs[name] + distance * direction) for name, direction in directions.items()}
        return float(run_job(graph.job(graph.inputs | moved, ["loss"], [loss]))[0])

    below, here, above = map(loss_at, (-step, 0, step))
    # Where the two sides disagree there is a kink, a step or a steep bend, and differences say nothing.
    is_smooth = abs((above - here) - (here - below)) < 1e-3 * step
    slope = sum(np.sum(x * direction) for x, direction in zip(found, directions.values(), strict=True))
    # A negative number has no slope by its exponent, even one that stays whole because it is x - x.
    is_defined = not (
        np.isnan(slope) and any(each.op == "pow" and each.inputs[1] in graph.specs for each in graph.steps)
    )
    tally.note(checked=is_smooth and is_defined)
    if is_smooth and is_defined:
        assert slope == pytest.approx((above - below) / (2 * step), rel=1e-4, abs=1e-5)
