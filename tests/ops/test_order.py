"""Ranks, percentiles, groups and products at sizes that take their other paths, against NumPy and flox."""

import math
import tracemalloc
import warnings

import flox
import numpy as np
import pytest
from threadpoolctl import threadpool_info

from service.calls.graphs import ExpressionStep
from service.calls.registry import find_op
from service.core.errors import Refusal
from service.engine.engine import Engine
from service.engine.jobs import graph_job, op_job
from service.engine.loops.passes import Pass
from service.graph import sorting
from service.graph.expr import walk
from service.settings import Settings
from tests.graphs.drawing import Counted
from tests.ops.running import USUAL, cut_into, execute, given_to, run_job
from tests.ops.tracing import SLACK, allocated_and_promised

NOISE = np.random.default_rng(0)
N = 2**19 + 77
LONG = {
    "normal": NOISE.standard_normal(N, np.float32),
    "sorted": np.arange(N, dtype=np.float32),
    "constant": np.full(N, 0.1, np.float32),
    "narrow": 1e9 + NOISE.random(N) * 1e-5,
    "nearly all equal": np.where(NOISE.random(N) < 1e-4, NOISE.integers(-9, 9, N), 3),
    "float16": NOISE.standard_normal(N).astype(np.float16),
    "int8": NOISE.integers(-128, 128, N).astype(np.int8),
}
long_lines = pytest.mark.parametrize("x", LONG.values(), ids=LONG)


def evaluate(texts, tuning=USUAL, threads=1, **inputs):
    return run_job(graph_job(inputs, [ExpressionStep(text, text) for text in texts], texts), tuning, threads)


@long_lines
def test_percentiles_of_a_long_line(x):
    q, ordered = [0, 0.001, 50, 99.9, 100], np.sort(x).astype(np.float64)
    assert execute("percentile", x, q=q, method="higher").tolist() == [
        ordered[math.ceil(each * (N - 1) / 100)] for each in q
    ]
    np.testing.assert_allclose(
        execute("percentile", x, q=q), np.percentile(ordered, q), rtol=1e-7 if x.itemsize < 8 else 1e-13
    )


@pytest.mark.parametrize("kind", ["normal", "constant", "float16"])
def test_many_percentiles_of_a_long_line(kind):
    x = LONG[kind]
    ordered = np.sort(x).astype(np.float64)
    found = execute("percentile", x, q=[each / 10 for each in range(1001)], method="lower")
    assert found.tolist() == ordered[np.arange(1001) * (N - 1) // 1000].tolist()


def test_many_percentiles_take_no_more_nodes_than_some():
    def nodes(x, count):
        op = find_op("percentile")
        return len(walk(op_job(op, given_to(op, {"q": [each / 10 for each in range(count)]}), [x]).outputs))

    for x in LONG["normal"], LONG["normal"][:1000]:
        assert nodes(x, 1000) <= nodes(x, 20) + 2  # a round more, of shorter digits


@pytest.mark.parametrize("q", [0, 50, 95, 100, [40, 41, 47]])
@pytest.mark.parametrize("gaps", [0, 0.02])
def test_percentiles_of_columns_that_are_only_partitioned(q, gaps):
    x = NOISE.standard_normal((1100, 40)).round(2)
    x[NOISE.random(x.shape) < gaps] = np.nan
    x[:, 3] = np.nan
    with warnings.catch_warnings(action="ignore"):
        expected = np.nanpercentile(x, q, axis=0)
    np.testing.assert_allclose(execute("percentile", x, q=q, dimensions=[0], skip_nan=True), expected, atol=1e-13)


def ties_and_oddities(dtype, shape):
    x = (NOISE.standard_normal(shape) * 3).astype(dtype)
    if x.dtype.kind == "f":
        odd = NOISE.choice([0.0, -0.0, np.nan, -np.nan, np.inf, -np.inf, 1, 1], shape)
        x = np.where(NOISE.random(shape) < 0.5, odd, x).astype(dtype)
    return x


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int64", "bool"])
@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("run", [2**11, 2**20], ids=["merged", "at once"])
def test_a_sort_is_stable(monkeypatch, dtype, descending, run):
    monkeypatch.setattr(sorting, "LONGEST_UNMERGED", 0)
    monkeypatch.setattr(sorting, "SHORTEST_RUN", run)
    x = ties_and_oddities(dtype, (20_011, 2))
    order = np.argsort(x.astype(float) * (-1 if descending else 1), 0, kind="stable")
    expected = np.take_along_axis(x, order, 0)
    call = f"sort(x, dimensions=0, descending={descending})"
    values, positions, some = evaluate([call, f"arg{call}", f"arg{call}[5000:17000:7, 1]"], x=x)
    assert np.array_equal(positions, order)
    assert np.array_equal(some, order[5000:17000:7, 1])
    np.testing.assert_array_equal(values, expected)
    assert np.array_equal(np.signbit(values[values == 0]), np.signbit(expected[expected == 0]))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.sweep
@pytest.mark.parametrize("text", ["sort(x)", "argsort(x)", f"percentile(x, q={list(range(100))})", "top_k(x, k=40000)"])
def test_work_on_a_long_line_takes_what_it_reserves(monkeypatch, dtype, text):
    monkeypatch.setattr(sorting, "LONGEST_UNMERGED", 0)
    monkeypatch.setattr(sorting, "SHORTEST_RUN", 2**16)
    job = graph_job({"x": ties_and_oddities(dtype, 2**18 + 1)}, [ExpressionStep("y", text)], ["y"])
    allocated, promised = allocated_and_promised(job)
    assert allocated <= promised + SLACK


def test_the_gradient_of_a_merged_sort(monkeypatch):
    monkeypatch.setattr(sorting, "LONGEST_UNMERGED", 0)
    monkeypatch.setattr(sorting, "SHORTEST_RUN", 4)
    x = NOISE.permutation(50).astype(float)
    (found,) = evaluate(["grad(sum(sort(x) * g), x)"], x=x, g=np.arange(50.0))
    assert found.tolist() == x.tolist()


@pytest.mark.parametrize(("text", "most_bytes"), [("sort(x)", 3 * 2**28), ("argsort(x)", 5 * 2**28)])
def test_a_long_sort_is_many_short_turns_in_little_memory(text, most_bytes):
    engine = Engine(Settings.model_construct(memory=2**31, threads=2))
    job = graph_job({"x": np.broadcast_to(np.float32(0), 2**26)}, [ExpressionStep("y", text)], ["y"])
    schedule = engine.schedule(job)
    assert schedule.peak_bytes < most_bytes
    assert sum(stage.work.spans.count for stage in schedule.stages if isinstance(stage.work, Pass)) >= 64


@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_the_best_of_a_large_part_of_a_matrix(dtype):
    x = ties_and_oddities(dtype, (300, 400))
    expected = np.argsort(-x.ravel().astype(float), kind="stable")[:9000]
    for stored in x, np.asfortranarray(x):  # whose blocks' positions interleave
        assert execute("arg_top_k", stored, k=9000, tuning=cut_into(2**10, 2**15)).tolist() == expected.tolist()


def test_the_upper_neighbour_may_have_other_leading_bits():
    assert execute("median", np.repeat(np.float32([-1, 4, np.nan]), 2**18), skip_nan=True) == 1.5


@long_lines
@pytest.mark.parametrize("smallest", [False, True])
def test_the_best_of_a_long_line(x, smallest):
    expected = np.argsort(x.astype(float) * (1 if smallest else -1), kind="stable")[:100]
    assert execute("arg_top_k", x, k=100, smallest=smallest).tolist() == expected.tolist()


@long_lines
def test_the_histogram_of_a_long_line(x):
    edges = execute("histogram_bin_edges", x, bins=16)
    assert execute("histogram", x, bins=16).tolist() == np.histogram(x.astype(np.float64), edges)[0].tolist()


@pytest.mark.parametrize("bins", [1, 12, 16, 17])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("order", "CF")
def test_few_bins_count_values_on_and_beside_every_edge(bins, dtype, order):
    edges = np.linspace(-0.3, 0.7, bins + 1)
    on = edges.astype(dtype)
    values = np.concatenate([np.nextafter(on, dtype(-9)), on, np.nextafter(on, dtype(9)), [np.nan, np.inf, -np.inf]])
    x = np.asarray(np.resize(values, (300, 301)), dtype, order=order)
    expected = np.histogram(x[np.isfinite(x)].astype(float), edges)[0]
    assert execute("histogram", x, bins=bins, range=[-0.3, 0.7]).tolist() == expected.tolist()


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("odd", [1, np.inf, -np.inf, np.nan])
def test_an_extreme_with_a_condition_whether_or_not_the_plain_one_meets_it(dtype, odd):
    x = np.random.default_rng(1).normal(size=(3, 200_000)).astype(dtype)
    x[1, 7] = odd
    for op, pick in ("max", np.nanmax), ("min", np.nanmin):
        for condition, holds in ("is_finite", np.isfinite(x)), ("less_than:2", x < 2):
            expected = pick(np.where(holds, x, np.nan), 1)
            assert execute(op, x, condition=condition, dimensions=[1]).tolist() == expected.tolist()


def test_values_on_and_beside_every_edge():
    edges = np.linspace(-0.3, 0.7, 1001)
    for dtype in np.float32, np.float64:
        x = np.concatenate([np.nextafter(edges.astype(dtype), dtype(way)) for way in (-9, 9)] + [edges.astype(dtype)])
        assert (
            execute("histogram", x, bins=1000, range=[-0.3, 0.7]).tolist()
            == np.histogram(x.astype(float), edges)[0].tolist()
        )


@pytest.mark.parametrize(
    ("shape", "groups"), [((60_000,), 2), ((60_000,), 50_000), ((365, 300), 12), ((4000, 20), 900)]
)
@pytest.mark.parametrize(
    ("op", "arguments", "func"),
    [
        ("sum", {"skip_nan": True}, "nansum"),
        ("mean", {}, "mean"),
        ("mean", {"skip_nan": True}, "nanmean"),
        ("max", {"skip_nan": True}, "nanmax"),
        ("min", {}, "min"),
        ("var", {"skip_nan": True, "bias_corrected": False}, "nanvar"),
        ("match_condition", {"condition": "is_finite"}, "count"),
    ],
)
def test_groups_equal_flox(shape, groups, op, arguments, func):
    noise = np.random.default_rng(1)
    x, labels = (
        np.where(noise.random(shape) < 1e-3, np.nan, noise.normal(size=shape)),
        noise.integers(0, groups, shape[0]),
    )
    with warnings.catch_warnings(action="ignore"):
        expected, present = flox.groupby_reduce(x.T, labels, func=func, engine="numpy")
    found = execute(op, x, labels, dimensions=[0], groups=groups, **arguments)
    np.testing.assert_allclose(found[present], expected.T, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int8", "int64"])
def test_products_of_several_blocks(dtype):
    x, y = (NOISE.integers(-9, 9, shape).astype(dtype) for shape in [(2, 530, 520), (520, 3)])
    assert np.array_equal(execute("mmul", x, y), x.astype(float) @ y)
    assert np.array_equal(execute("mmul", y.T, x.mT), y.T.astype(float) @ x.mT)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_distances_of_near_equal_rows_far_from_zero(dtype):
    x = (1e5 + NOISE.normal(size=(20, 600))).astype(dtype)
    y = np.concatenate([x, NOISE.normal(size=(520, 600)).astype(dtype)])
    expected = execute("euclidean", x[:, None], y, dimensions=[2])
    np.testing.assert_allclose(
        execute("all_distances", x, y, metric="euclidean"), expected, rtol=16 * np.finfo(dtype).eps
    )


def test_nearest_neighbours_never_hold_the_matrix():
    queries, table = (np.broadcast_to(np.float32(0), (rows, 384)) for rows in (5000, 200_000))
    step = ExpressionStep(
        "y", "arg_top_k(all_distances(q, x, metric='euclidean'), k=10, smallest=True, dimensions=[1])"
    )
    engine = Engine(Settings.model_construct(memory=2**28, threads=2))
    assert (
        engine.schedule(graph_job({"q": queries, "x": Counted(table, (8000, 384))}, [step], ["y"])).peak_bytes < 2**28
    )
    assert {
        pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas" and "numpy" in pool["filepath"]
    } <= {1}


def test_long_scans_do_not_depend_on_where_they_are_cut():
    x = 1 + NOISE.normal(size=(3, 2500)) / 50
    texts = ["cumsum(x, dimensions=1)", "cumprod(x, dimensions=1)", "cumsum(x, dimensions=0, reverse=True)"]
    expected = [x.cumsum(1), x.cumprod(1), x[::-1].cumsum(0)[::-1]]
    for found in evaluate(texts, x=x), evaluate(texts, cut_into(128, 700), threads=2, x=x):
        assert all(map(np.array_equal, found, expected))
    assert execute("cumsum", np.ones(3000, np.float16))[-1] == 3000
    assert execute("cumsum", [1e308, 1e308, -1e308]).tolist() == [1e308, np.inf, 1e308]
    assert execute("cumprod", [1e300, 1e300, 1e-300]).tolist() == pytest.approx([1e300, np.inf, 1e300])


@pytest.mark.parametrize(
    ("texts", "passes"),
    [
        (
            [
                "top_k(abs(x), k=3)",
                "arg_top_k(x, k=3, dimensions=0)",
                "histogram(x, range=[0, 1])",
                "cumsum(x, dimensions=1)",
            ],
            1,
        ),
        (["median(x, dimensions=0)", "percentile(x * 2, q=[1, 99], dimensions=0)", "mean(x, dimensions=1)"], 1),
        (["mean(x, x > 0, groups=2)", "bincount(x > 1, groups=2)"], 1),
        (["histogram(x)"], 2),
        (["percentile(abs(x), q=[50, 99.9])"], 2),
        ([f"percentile(abs(x), q={list(range(100))})", "mean(x)"], 3),
    ],
)
def test_passes(texts, passes):
    x = Counted(LONG["normal"][: 2**19].reshape(512, -1), chunk=(100, 300))
    evaluate(texts, cut_into(2**14, 2**17), x=x)
    assert x.reads.max() == passes


@pytest.mark.parametrize(
    ("text", "code", "words"),
    [
        ("top_k(x, k=7)", "invalid_field", "only 6"),
        ("top_k(x, k=0)", "invalid_field", "1 or more"),
        ("top_k(x, k=1, groups=2)", "unexpected_argument", "groups"),
        ("percentile(x, q=nan)", "invalid_field", "0 to 100"),
        ("percentile(x, q=[])", "invalid_field", "1 to 1024"),
        ("median(x, method='mean')", "invalid_field", "midpoint"),
        ("histogram(x, edges=[0, 2, 2])", "invalid_field", "position 2"),
        ("histogram(x, edges=[0, 2], bins=4)", "invalid_field", "one or the other"),
        ("histogram(x, range=[0, inf])", "invalid_field", "finite"),
        ("sum(x, groups=2)", "wrong_input_count", "group ids"),
        ("sum(x, x)", "wrong_input_count", "no groups"),
        ("sum(x, x[0], groups=9, dimensions=0)", "shape_mismatch", "[2]"),
        ("sum(x, x, groups=4)", "invalid_data", "position 4"),
        ("bincount(x / 2, groups=9)", "invalid_data", "position 1"),
        ("confusion_matrix(x, x[0], groups=9)", "shape_mismatch", "equal"),
        ("confusion_matrix(x, x, groups=1000000000)", "invalid_shape", "overflows"),
        ("cumsum(x)", "missing_field", "one axis"),
        ("all_distances(x, x[0], metric='dot')", "shape_mismatch", "x[None]"),
    ],
)
def test_a_bad_call(text, code, words):
    with pytest.raises(Refusal) as refusal:
        evaluate([text], x=np.arange(6.0).reshape(2, 3))
    assert (refusal.value.code, words in refusal.value.detail) == (code, True), refusal.value.detail


@pytest.mark.parametrize(
    "text",
    [
        "histogram(x, bins=10**12)",
        "histogram_bin_edges(x, bins=10**12)",
        "var(x, x, groups=10**12)",
        "bincount(x, groups=10**12)",
    ],
)
def test_what_would_be_too_large_is_refused_from_its_shapes(text):
    tracemalloc.start()
    with pytest.raises(Refusal, match="--memory"):
        evaluate([f"max({text})".replace("10**12", str(10**12))], x=np.arange(6.0))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 2**22


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("last", [9, np.nan])
def test_top_k_heeds_the_last_of_an_odd_line(axis, last):
    lines = np.random.default_rng(0).normal(size=(300, 1001)).astype(np.float32)
    lines[::3, -1] = last
    found = execute("top_k", lines if axis else lines.T.copy(), k=5, dimensions=[axis], skipNan=False)
    np.testing.assert_array_equal(found if axis else found.T, np.sort(lines)[:, :-6:-1])
