"""A NaN spreads unless an input declares missing values, and a search that found nothing picks no element."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from service.calls.all_ops import POSITIONAL_OPS
from service.calls.graphs import ExpressionStep
from service.core.errors import Refusal
from service.engine.jobs import graph_job
from service.engine.loops.sources import WithMissingValues
from service.graph.expr import walk
from service.ops.arguments import SkipArguments
from tests.ops.running import evaluate, gives_floats

NAN = np.nan
X = np.float32([[0.5, NAN, 0.25], [0.125, 0.75, 0.5], [NAN, NAN, NAN]])
GIVE_VALUES = [op for op in POSITIONAL_OPS if issubclass(op.arguments, SkipArguments)]
IDS = np.int64([10, 20, 30])


def call_of(op, more=""):
    inputs = "x, y" if op.input_counts[0] == 2 else "x"
    return f"{op.name}({inputs}, dimensions=-1{', q=30' * (op.name == 'percentile')}{more})"


def test_every_reduction_that_gives_floats_follows_the_rule():
    reductions = [op for op in POSITIONAL_OPS if "keep_dims" in op.arguments.model_fields]
    others = {op.name for op in reductions if op not in GIVE_VALUES and gives_floats(op)}
    assert others == {"top_k", "histogram_bin_edges"}


@pytest.mark.parametrize("op", GIVE_VALUES, ids=lambda op: op.name)
def test_a_nan_spreads_unless_it_is_a_missing_value(op):
    y, marked = np.float32([0.25, 0.5, 0.75]), WithMissingValues(X)
    without = evaluate(call_of(op), x=X[0, ::2], y=y[::2])
    whole = evaluate(call_of(op), x=X[1], y=y)
    spread = [1, whole, 1] if op.name == "hammingdistance" else [NAN, whole, NAN]

    assert_allclose(evaluate(call_of(op), x=X, y=y), spread, rtol=1e-6)
    assert_allclose(evaluate(call_of(op, ", skipNan=False"), x=marked, y=y), spread, rtol=1e-6)
    assert_allclose(evaluate(call_of(op), x=marked, y=y), [without, whole, NAN], rtol=1e-6)
    assert_allclose(evaluate(call_of(op, ", skipNan=True"), x=X, y=y)[:2], [without, whole], rtol=1e-6)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("max(abs(plain - 1))", NAN),
        ("max(abs(marked - 1))", 0.875),
        ("max(plain + marked[1, 0], skipNan=True)", 0.875),
        ("max(plain + marked)", 1.5),
        ("max(plain) + max(marked)", NAN),  # each reduction goes by what it reads itself
        ("sum(marked, dimensions=1, skipNan=True)", [0.75, 1.375, 0]),
        ("sum(marked, dimensions=1, condition='greater_than:0.6')", [0, 0.75, NAN]),
        ("max(marked, dimensions=1, condition='greater_than:0.6')", [-np.inf, 0.75, NAN]),
        ("sum(marked[:, 1], ids // 10 - 1, groups=3)", [NAN, 0.75, NAN]),
        ("max(marked[0], ids // 10 - 1, groups=4)", [0.5, NAN, 0.25, NAN]),
        ("amin(marked[0], ids // 10 - 1, groups=4)", [0.5, NAN, 0.25, NAN]),
        ("weighted_mean(ids, marked[0])", 50 / 3),
        ("dot(ids, marked, dimensions=1)", [12.5, 31.25, NAN]),
        ("grad(dot(plain[1], marked[0]), plain)[1]", [0.5, 0, 0.25]),
        ("grad(sum(marked, dimensions=1), marked)", ~np.isnan(X)),
        ("imax(plain, dimensions=1)", [0, 1, -1]),
        ("top_k(plain[0], k=2)", [0.5, 0.25]),
        ("trace(marked)", NAN),
        ("marked @ ids", [NAN, 31.25, NAN]),
        ("all_distances(marked, marked[1:2], metric='manhattan')", [[NAN], [0], [NAN]]),
    ],
)
def test_the_mark_follows_an_expression(text, expected):
    assert_allclose(evaluate(text, plain=X, marked=WithMissingValues(X), ids=IDS), expected, rtol=1e-6)


MIXED = {
    "a": WithMissingValues(np.float32([[1, NAN], [3, 4]])),
    "b": np.float32([[1, 2], [NAN, 6]]),
    "w": np.float32([[1, 2], [3, 4]]),
}


@pytest.mark.parametrize(
    "text",
    [
        "max(abs(a - b))",
        "median(transpose(a - b))",
        "euclidean(a, b)",
        "sum(concat(a, b))",
        "sum(where(a > 0, b, 0))",
        "max(a - mean(b))",
        "max(a + log(-w))",
        "max(a @ b)",
        "max(cumsum(a - b, dimensions=1))",
        "max(max(a - b, dimensions=1, skipNan=False))",
        "sum((a - b)[:, 0], w[0] - 1, groups=2)",
        "grad(sum(square(a - b)), b)",
    ],
)
def test_missing_values_do_not_hide_the_nan_of_another_input(text):
    with pytest.raises(Refusal, match=r"is no missing value.*skipNan") as refused:
        evaluate(text, **MIXED)
    assert refused.value.code == "invalid_data"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("sum(a * w)", 26),
        ("dot(a, w)", 26),
        ("sum(sum(a * w, dimensions=0))", 26),
        ("max(a @ w)", 22),
        ("sum(where(w < 4, a, nan))", 4),
        ("sum(a * where(w < 4, w, nan))", 10),
        ("sum(where(isnan(a), b, a))", 10),
        ("sum(a + where(isnan(b), 0, b))", 15),
        ("sum(where(isnan(b), nan, a - b))", -2),
        ("sum(a + transpose(b))", 17),  # its NaN is at a's gap
        ("sum((a - b)[:, 1])", -2),
        ("sum(gather(a - b, cast(w[0] * 0, datatype='int8')))", 0),
        ("sum(a - b, condition='is_finite')", -2),
        ("sum(a - b, skipNan=True)", -2),
        ("sum(a - b, skipNan=False)", NAN),
        ("sum((a * w)[:, 0], b[:, 0] - 1, groups=1)", [1]),
        ("sum((a * w)[:0])", NAN),
    ],
)
def test_gaps_are_left_out_beside_an_input_that_declares_none(text, expected):
    assert_array_equal(evaluate(text, **MIXED), expected)


@pytest.mark.parametrize("text", ["max(abs(a - 2 * a))", "max(abs(b - w))", "sum(where(w < 4, a, nan))"])
def test_only_a_mixed_expression_pays_for_a_check(text):
    job = graph_job(MIXED, [ExpressionStep("y", text)], ["y"])
    assert "check" not in {node.op.name for node in walk(job.outputs)}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("gather(ids / 1, sort(imax(x, dimensions=1)) + 1)", [NAN, 20, 30]),
        ("gather(ids / 1, min(imax(x, dimensions=1)) + 1)", NAN),
        ("gather(ids / 1, max(imax(x, dimensions=1)) + 1)", 30),
        ("gather(ids / 1, top_k(imax(x, dimensions=1), k=3) % 3)", [20, 10, NAN]),
        ("gather(ids / 1, minimum(imax(x, dimensions=1), 0) + 1)", [20, 20, NAN]),
        ("gather(ids / 1, cast(imax(x, dimensions=1) / 2, datatype='int8'))", [10, 10, NAN]),
        ("gather(ids / 1, where(ids > 10, imax(x, dimensions=1) + 1, 0))", [10, 30, NAN]),
        ("gather(ids, sort(imax(x[:2], dimensions=1) + 1))", [20, 30]),
        ("gather(ids, min(imax(x[:2], dimensions=1) - 1) + 1)", 10),
        ("gather(ids, argsort(imax(x, dimensions=1) + 1))", [30, 10, 20]),
        ("gather(ids, bincount(imax(x, dimensions=1) + 1, groups=3))", [20, 20, 20]),
        ("gather(ids, sum(imax(x, dimensions=1), condition='greater_than:-1'))", 20),
        ("gather(ids / 1, imax(x, dimensions=1))", [10, 20, NAN]),
        ("gather(ids, imax(x, dimensions=1), fill=-1)", [10, 20, -1]),
        ("gather(ids / 1, arg_top_k(x[1], k=3, condition='less_than:0.6'))", [30, 10, NAN]),
        ("gather(ids / 1, first_index(x, condition='greater_than:0.6', dimensions=1)[::-1])", [NAN, 20, NAN]),
        ("gather(ids / 1, cast(imin(x, dimensions=1), datatype='uint8'))", [30, 10, NAN]),
        ("gather(ids / 1, imax(x[2:]) % 3)", NAN),
        ("gather(ids / 1, (imax(x, dimensions=1) + 1)[1:])", [30, NAN]),
        ("gather(ids / 1, imax(x, dimensions=1) - 1)", [NAN, 10, NAN]),
        ("gather(ids / 1, imax(x[0], ids // 10 - 1, groups=3) % 3)", [10, NAN, 30]),
        ("gather(ids / 1, concat(imax(x, dimensions=1), imin(x, dimensions=1))[2:4])", [NAN, 30]),
        ("gather(ids / 1, concat(imax(x, dimensions=1), ids[:1] // 10) % 3)", [10, 20, NAN, 20]),
        (
            "gather(ids / 1, stack(imax(x, dimensions=1) % 3, imin(x, dimensions=1) % 3))",
            [[10, 20, NAN], [30, 10, NAN]],
        ),
        ("gather(ids / 1, gather(imax(x, dimensions=1) + 1, 3 - ids // 10))", [NAN, 30, 20]),
        ("gather(ids / 1, gather(ids // 10 - 1, imax(x[2]), fill=-1))", NAN),
        ("take_along_axis(x[::-1], imax(x, dimensions=1, keepDims=True), dimensions=1, fill=9)", [[NAN], [0.75], [9]]),
        ("gather(ids, imax(x[:2], dimensions=1))", [10, 20]),
        ("gather(ids, maximum(imax(x, dimensions=1), 0))", [10, 20, 10]),
        ("gather(ids, where(imax(x, dimensions=1) < 0, -1, 0))", [10, 10, 30]),
        ("gather(ids, -1)", 30),
        ("gather(ids, -1, fill=0)", 0),
        ("grad(gather(x[1], imax(x, dimensions=1)), x)[1]", [1, 1, 0]),
    ],
)
def test_a_search_that_found_nothing_picks_no_element(text, expected):
    assert_array_equal(evaluate(text, x=X, ids=IDS), expected)


@pytest.mark.parametrize("text", ["sort({} + 1)", "min({} + 1)", "sum({})", "cumsum({})", "amax({})"])
def test_an_op_that_would_lose_track_of_it_is_refused(text):
    with pytest.raises(Refusal, match=r"found nothing for the value at flat position 2.*where\("):
        evaluate(f"gather(ids / 1, {text.format('imax(x, dimensions=1)')})", x=X, ids=IDS)


def test_integers_have_no_nan_for_it():
    with pytest.raises(Refusal, match=r"found nothing for the index at flat position 2.*Give fill") as refused:
        evaluate("gather(ids, imax(x, dimensions=1))", x=X, ids=IDS)
    assert refused.value.code == "invalid_data"
    with pytest.raises(Refusal, match=r"fill is 0\.5"):
        evaluate("gather(ids, imax(x), fill=0.5)", x=X, ids=IDS)


@pytest.mark.parametrize(("x", "y"), [((2, 3), (3,)), ((3,), (3, 3)), ((3, 3), (3, 1)), ((1, 3), (3, 1))], ids=str)
def test_a_dot_product_that_numpy_would_take_for_a_matrix_product_is_refused(x, y):
    with pytest.raises(Refusal, match=r"x @ y.*dimensions"):
        evaluate("dot(x, y)", x=np.ones(x), y=np.ones(y))
    assert (
        evaluate("dot(x, y, dimensions=[0, 1])", x=np.ones(x), y=np.ones(y))
        == np.broadcast(np.ones(x), np.ones(y)).size
    )


def test_a_missing_value_is_not_cast_to_an_integer():
    assert_array_equal(evaluate("cast(x[1], datatype='int8')", x=WithMissingValues(8 * X)), [1, 6, 4])
    with pytest.raises(Refusal, match="position 1 is missing"):
        evaluate("mean(cast(x, datatype='int8'))", x=WithMissingValues(X))
