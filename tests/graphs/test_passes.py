"""Which questions share a pass. The reads are counted, and so is what the schedule says of them."""

from dataclasses import replace

import numpy as np
import pytest

from service.calls.graphs import ExpressionStep
from service.engine.explain.forecast import forecast
from service.engine.jobs import Job, graph_job
from service.engine.loops.sources import spec_of
from service.graph.control import materialise
from service.graph.elementwise import ADD
from service.graph.leaves import given
from service.graph.rearranging import total
from tests.graphs.drawing import Counted
from tests.ops.running import cut_into, engine_for, run_job

TUNING = replace(cut_into(256, 1500, run=8), fused_block=256, disk_span=6000, disk_piece=2000, disk_run=32)
STORAGES = {"C": {}, "F": {"fortran": True}, "chunks": {"chunk": (10, 10)}}
NUMPY = {name: getattr(np, name) for name in ("abs", "square", "exp", "trace", "transpose")} | {
    "reshape": lambda x, **given: x.reshape(given["newShape"]),
    "concat": lambda *parts: np.concatenate(parts),
    "stack": lambda *parts: np.stack(parts),
    **{
        name: lambda x, dimensions=None, name=name: getattr(np, name)(x, dimensions)
        for name in ("sum", "mean", "max", "min", "argmax")
    },
}
A, B = np.random.default_rng(0).normal(size=(2, 60, 60))
ROW = A[7].copy()


@pytest.mark.parametrize("storage", STORAGES)
@pytest.mark.parametrize(
    ("texts", "passes"),
    [
        ("max(abs(a - b))", {"a": 1, "b": 1}),
        ("max(a - transpose(b))", {"a": 1, "b": 1}),
        ("sum(square(a - mean(a)))", {"a": 2}),
        ("trace(a)", {"a": 1}),
        ("sum(a * row, dimensions=1)", {"a": 1, "row": 1}),
        ("max(abs(a - b)); sum(square(a)); min(exp(b), dimensions=0); a + b", {"a": 1, "b": 1}),
        ("sum(a); argmax(transpose(a)); max(a[5:30:2, ::-1], dimensions=0); trace(a)", {"a": 1}),
        ("max(a - transpose(b)); sum(b, dimensions=1); min(a[3])", {"a": 1, "b": 1}),
        ("argmax(reshape(a, newShape=[-1, 8]), dimensions=1)", {"a": 1}),
        ("sum(reshape(a - b, newShape=[9, -1]), dimensions=0); max(reshape(b, newShape=[-1]))", {"a": 1, "b": 1}),
        ("sum(a[:40]); max(a[20:])", {"a": 1}),
        ("sum(a[:10]); max(a[50:])", {"a": 1}),
        ("sum(a[10:40]); max(transpose(a[20:30]), dimensions=0)", {"a": 1}),
        ("max(concat(a, abs(b)), dimensions=0); sum(a); min(transpose(b), dimensions=0)", {"a": 1, "b": 1}),
        ("mean(stack(a, b), dimensions=0); max(a)", {"a": 1, "b": 1}),
        ("max(b); sum(b * mean(a))", {"a": 1, "b": 1}),
        ("sum(a * mean(b)); max(a); min(b)", {"a": 1, "b": 1}),
        ("max(a - transpose(a))", {"a": 2}),
    ],
)
def test_passes(storage, texts, passes):
    arrays, texts = {"a": A, "b": B, "row": ROW}, texts.split("; ")
    inputs = {name: Counted(x, **STORAGES[storage] if x.ndim == 2 else {}) for name, x in arrays.items()}
    job = graph_job(inputs, [ExpressionStep(text, text) for text in texts], texts)
    with engine_for(TUNING, threads=2) as (engine, run):
        explained = forecast(engine.schedule(job), job.tensors).passes
        for text, result in zip(texts, run(job), strict=True):
            np.testing.assert_allclose(result, eval(text, NUMPY | arrays), rtol=1e-10)
    expected = [passes.get(name, 0) for name in inputs]
    assert (explained, [x.reads.max() for x in inputs.values()]) == (expected, expected)


def test_equal_subexpressions_are_computed_once():
    texts = ["max(abs(a - b))", "sum(abs(a - b) * (a - b))", "std(a - b)", "var(subtract(a, b))"]
    job = graph_job({"a": A, "b": B}, [ExpressionStep(text, text) for text in texts], texts)
    with engine_for() as (engine, _):
        (stage,) = engine.schedule(job).stages
    assert (len(stage.work.driver.program.instructions), len(stage.work.driver.folds)) == (3, 3)


@pytest.mark.parametrize(("storage", "most"), [({}, 16 * 600), ({"chunk": (50, 50)}, 12)], ids=["flat", "chunks"])
def test_a_trace_reads_only_near_the_diagonal(storage, most):
    x = Counted(np.ones((600, 600), np.int8), **storage)
    assert run_job(graph_job({"x": x}, [ExpressionStep("y", "trace(x * 2)")], ["y"])) == [1200]
    assert x.reads.sum() <= most


def test_the_gradient_of_a_sum_reads_nothing():
    x = Counted(A)
    (slope,) = run_job(graph_job({"x": x}, [ExpressionStep("y", "grad(sum(x), x)")], ["y"]))
    assert (slope == 1).all()
    assert not x.reads.any()


@pytest.mark.parametrize("storage", [{}, {"fortran": True}, {"chunk": (70, 50)}], ids=STORAGES)
@pytest.mark.parametrize(
    ("text", "most_calls"),
    [
        ("max(gather(x, rows))", 30),
        ("max(gather(transpose(x), rows))", 30),
        ("max(take_along_axis(x, rows[:, None], dimensions=1))", 30),
        ("max(gather(reshape(x, newShape=[-1]), rows * 600))", 40),
        ("argmax(reshape(x, newShape=[-1]))", 10),
    ],
)
def test_indices_and_reshapes_read_a_file_about_once_and_in_few_calls(storage, text, most_calls):
    x = Counted(np.ones((600, 800), np.float32), **storage)
    inputs = {"x": x, "rows": np.random.default_rng(0).permutation(600)}
    with engine_for() as (engine, run):
        engine.resources = engine.resources._replace(spare=0)
        run(graph_job(inputs, [ExpressionStep("y", text)], ["y"]))
    assert x.reads.mean() <= 1.5
    assert x.calls <= most_calls


@pytest.mark.parametrize(("depth", "reads"), [(8, 2), (600, 4)])
def test_distances_that_are_worked_out_again_read_only_long_rows_again(depth, reads):
    x = Counted(np.random.default_rng(0).normal(size=(3, depth)).astype(np.float32))
    (found,) = run_job(graph_job({"x": x}, [ExpressionStep("y", "all_distances(x, x, metric='euclidean')")], ["y"]))
    assert not found.diagonal().any()
    assert x.reads.max() <= reads


def test_a_materialised_value_is_not_fused_into_what_reads_it():
    x = given(0, spec_of(A))
    doubled = ADD(x.dtype, x, x)
    kept = materialise(doubled)
    fused, held = (Job((total(each, (0, 1)),), [A]) for each in (doubled, kept))
    with engine_for() as (engine, run):
        assert [len(engine.schedule(job).stages) for job in (fused, held)] == [1, 2]
        np.testing.assert_allclose(run(held)[0], 2 * A.sum())


def test_accumulators_that_are_made_apart_from_the_same_arguments_run_once():
    texts = ["top_k(a, k=3)", "arg_top_k(a, k=3)", "top_k(a, k=4)"]
    job = graph_job({"a": A}, [ExpressionStep(text, text) for text in texts], texts)
    with engine_for() as (engine, _):
        (stage,) = engine.schedule(job).stages
    assert len(stage.work.driver.folds) == 2


@pytest.mark.parametrize("join", ["concat({})", "concat({}, dimensions=1)", "stack({}, dimensions=-1)"])
def test_each_of_many_joined_files_is_read_in_few_calls(join):
    files = {f"x{index}": Counted(np.ones((200, 100), np.float32)) for index in range(128)}
    text = f"sum({join.format(', '.join(files))})"
    (total,) = run_job(graph_job(files, [ExpressionStep("y", text)], ["y"]))
    assert total == 128 * 200 * 100
    assert max(file.calls for file in files.values()) <= 2
