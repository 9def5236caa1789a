"""The nearest rows are those of exact arithmetic, though most are screened out in float32."""

import math
from fractions import Fraction

import numpy as np
import pytest
from ml_dtypes import bfloat16

from service.calls.graphs import ExpressionStep
from service.engine.jobs import graph_job
from service.graph import screening
from service.kernels import stand_ins
from service.kernels.screening import BY_COSINE, BY_DISTANCE, BY_DOT, Screen
from tests.ops.running import STORAGES, USUAL, cut_into, evaluate, run_job, store
from tests.ops.tracing import SLACK, allocated_and_promised

ROWS, DEPTH, QUERIES, K = 3000, 400, 17, 5  # three blocks of rows, and too many queries for the compiled loop
METRICS = ("dot", "cosinesimilarity", "cosinedistance", "euclidean")


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def ordinary(rows=ROWS, depth=DEPTH, queries=QUERIES):
    return noise(queries, depth, seed=1), noise(rows, depth)


def near_ties(q, x):
    """The best and the worst rows differ in their last bits, where float32's sums put them in another order."""
    q = q[0] + q / 8
    x[::150] = q[0] * (1 + noise(20, DEPTH) / 2**21) + noise(DEPTH, seed=2)
    x[7::150] = -x[::150]
    return q, x


def on_a_grid(x):
    """So that float64 holds every sum exactly, in any order."""
    return np.round(x * 64) / 64


def cancelling(q, x):
    """Huge terms that cancel hide what tells the rows apart."""
    q, x = on_a_grid(q), on_a_grid(x)
    q[:, 0] = q[:, -1] = 1
    x[:, 0] = 2.0**24
    x[:, -1] = -(2.0**24)
    return q, x


def duplicates(q, x):
    return q, np.tile(x[:300], (10, 1))


def not_finite(q, x):
    x[::400, 3], x[5::700, 8], x[9::900, 1], x[11::300] = np.nan, np.inf, -np.inf, 0
    return q, x


def odd_queries(q, x):
    q[0], q[1, 5], q[2, 7] = 0, np.nan, np.inf
    return q, x


def odd_scales(q, x):
    x[::200] *= np.float32(1e25)
    x[1::200] *= np.float32(1e-25)
    x[2::200] *= np.float32(1e-42)
    return q, x


def scaled(by_q, by_x):
    return lambda q, x: (q * np.float32(by_q), x * np.float32(by_x))


DATA = {
    "ordinary": scaled(1, 1),
    "near ties": near_ties,
    "cancelling": cancelling,
    "far from zero": lambda q, x: (on_a_grid(q) + 200, on_a_grid(x) + 200),
    "duplicates": duplicates,
    "all equal": lambda q, x: (q, np.ones_like(x)),
    "not finite": not_finite,
    "odd queries": odd_queries,
    "odd scales": odd_scales,
    "large": scaled(2**25, 2**25),
    "small": scaled(2**-33, 2**-33),
    "overflowing": scaled(2**63, 2**63),
    "underflowing": scaled(2**-75, 2**-75),
}


def exact(metric, q, x):
    """Products of float32 are exact in float64, and the widest float then adds them. Rounded as a result is."""
    q, x = q.astype(float), x.astype(float)

    def total(terms):
        return terms.sum(-1, np.longdouble)

    with np.errstate(all="ignore"):
        if metric == "euclidean":
            return np.sqrt([total((each - x) ** 2) for each in q]).astype(np.float32)
        dots = np.array([total(each * x) for each in q])
        cosines = dots / np.sqrt(total(q * q)[:, None] * total(x * x))
        return {"dot": dots, "cosinesimilarity": cosines, "cosinedistance": 1 - cosines}[metric].astype(np.float32)


def search(of, arguments, tuning=USUAL, threads=1, **inputs):
    steps = [ExpressionStep(op, f"{op}({of}, {arguments})") for op in ("top_k", "arg_top_k")]
    return run_job(graph_job(inputs, steps, ["top_k", "arg_top_k"]), tuning, threads)


def assert_same(found, expected):
    for own, other in zip(found, expected, strict=True):
        np.testing.assert_array_equal(own, other, strict=True)


@pytest.fixture
def worked_out(monkeypatch):
    """How many cells each call works out in float64, in a product that is screened."""
    cells = []

    def counting(function):
        def counted(*arguments):
            result = function(*arguments)
            cells.append(result.size)
            return result

        return counted

    for name in "of_block", "of_pairs":
        monkeypatch.setattr(screening, name, counting(getattr(screening, name)))
    return cells


@pytest.mark.sweep
@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("data", DATA)
def test_the_best_are_those_of_exact_arithmetic(data, metric):
    q, x = DATA[data](*ordinary())
    cells = exact(metric, q, x)
    for arguments in "smallest=True", "smallest=False", "skipNan=False":
        arguments += f", k={K}, dimensions=1"
        values, positions = search("d", arguments, d=cells)
        for count in 2, QUERIES:
            found = search(f"all_distances(q, x, metric='{metric}')", arguments, q=q[:count], x=x)
            assert_same(found, (values[:count], positions[:count]))


def test_float32_alone_gets_the_near_ties_wrong(worked_out):
    q, x = near_ties(*ordinary())
    arguments = f"k={K}, dimensions=1"
    expected = search("d", arguments, d=exact("dot", q, x))
    assert not np.array_equal(search("d", arguments, d=q @ x.T)[1], expected[1])
    assert_same(search("q @ x.T", arguments, q=q, x=x), expected)
    assert 0 < sum(worked_out) < QUERIES * ROWS / 50


@pytest.mark.parametrize("scale", [2.0**-33, 1, 2.0**25])
@pytest.mark.parametrize("merit", [BY_DOT, BY_COSINE, BY_DISTANCE], ids=["dot", "cosine", "euclidean"])
def test_the_bound_holds_where_rounding_errors_add_up(merit, scale):
    """After a large term, each small one is lost whole."""
    q = np.full((1, 1024), scale * 2**-12.01, np.float32)
    q[0, :64] = scale * 2
    x = np.concatenate([q, -q, q[:, ::-1], q * noise(4, 1024)])
    merits, error = Screen(merit, q, 1, merit.is_distance)._estimate(x)
    for row, estimate in zip(x.tolist(), merits[0].tolist(), strict=True):
        dot = sum(Fraction(a) * Fraction(b) for a, b in zip(q[0].tolist(), row, strict=True))
        squares = sum(Fraction(b) ** 2 for b in row)
        expected = {BY_DOT: dot, BY_COSINE: dot / math.sqrt(squares), BY_DISTANCE: dot - squares / 2}[merit]
        assert abs(Fraction(estimate) - expected) <= error.item()


DISTANCES = "all_distances(q, x, metric='cosinedistance')"
SEARCHES = [
    ("q @ x.T", "dimensions=1"),
    ("x @ q.T", "dimensions=0, keepDims=True"),
    ("(x @ q.T).T", "dimensions=-1, smallest=True"),
    ("all_distances(x, q, metric='euclidean')", "dimensions=0, smallest=True"),
    (f"where(labels == 1, {DISTANCES}, inf)", "dimensions=1, smallest=True"),
    (f"where(labels == 1, {DISTANCES}, nan)", "dimensions=1, smallest=True, skipNan=False"),
    (f"where(labels == 1, {DISTANCES}, 0.9)", "dimensions=1, smallest=True"),
    (f"where(labels == 9, {DISTANCES}, inf)", "dimensions=1, smallest=True"),
    (f"where(labels > 0, where(allowed, {DISTANCES}, nan), inf)", "dimensions=1, smallest=True"),
    (f"where(allowed[:, :1], {DISTANCES}, nan)", "dimensions=1, smallest=True"),
    ("where(allowed.T, x @ q.T, -inf)", "dimensions=0"),
    ("where(labels[:, None] == 1, x @ q.T, -inf)", "dimensions=0"),
]


def tables():
    q, x = ordinary()
    labels = np.arange(ROWS) % 3
    labels[[5, 2900]] = 9
    return {"q": q, "x": x, "labels": labels, "allowed": noise(QUERIES, ROWS, seed=3) > 0}


@pytest.mark.parametrize(("of", "arguments"), SEARCHES)
def test_searches_are_screened_as_people_write_them(of, arguments, worked_out):
    arguments += f", k={K}"
    assert_same(search(of, arguments, **tables()), search("d", arguments, d=evaluate(of, **tables())))
    assert 0 < sum(worked_out) < QUERIES * ROWS / 50


@pytest.mark.parametrize(
    ("of", "arguments"),
    [
        ("q @ x.T", "dimensions=0"),
        ("q @ x.T", "dimensions=[0, 1]"),
        ("q @ x.T", "dimensions=1, condition={'mode': 'less_than', 'value': 0}"),
        ("(q @ x.T)[:, 1:]", "dimensions=1"),
        ("(q @ x.T)[:, ::-1]", "dimensions=1"),
        ("abs(q @ x.T)", "dimensions=1"),
        ("where(allowed, -inf, q @ x.T)", "dimensions=1"),
        ("where(q @ x.T < 0, q @ x.T, -inf)", "dimensions=1"),
        ("where(allowed, q[:1] @ x.T, -inf)", "dimensions=1"),
        ("where(labels == 1, x @ q[0], -inf)", "dimensions=0"),
    ],
)
def test_whatever_else_lies_between_a_product_and_its_ranking(of, arguments):
    arguments += f", k={K}"
    assert_same(search(of, arguments, **tables()), search("d", arguments, d=evaluate(of, **tables())))


def test_one_query_is_screened_unless_a_compiled_loop_takes_it(worked_out):
    q, x = ordinary()
    assert_same(search("x @ q", f"k={K}", q=q[0], x=x), search("d", f"k={K}", d=exact("dot", q[:1], x)[0]))
    assert sum(worked_out) == ROWS if stand_ins.IN_USE else 0 < sum(worked_out) < ROWS / 50


@pytest.mark.sweep
@pytest.mark.parametrize("queries", [1, 3, QUERIES])
@pytest.mark.parametrize("of_rows", [np.float64, np.float32, np.float16, bfloat16, np.int8, np.uint8, np.int32, bool])
@pytest.mark.parametrize("of_queries", [np.float64, np.float32, None])
def test_dtypes(of_queries, of_rows, queries):
    """Small whole numbers have exact sums, and many ties."""
    q, x = (np.round(each * 3).astype(int) for each in ordinary(2999, 70, queries))
    q, x = q.astype(of_queries or of_rows), x.astype(of_rows)
    x[77] = q[0].astype(of_rows)
    wide_q, wide_x = q.astype(float), x.astype(float)
    for metric, expected in ("dot", wide_q @ wide_x.T), ("euclidean", np.linalg.norm(wide_q[:, None] - wide_x, axis=2)):
        of, arguments = f"all_distances(q, x, metric='{metric}')", f"k={K}, dimensions=1, smallest=True"
        cells = evaluate(of, q=q, x=x)
        np.testing.assert_allclose(cells, expected.astype(cells.dtype), rtol=1e-14)
        assert_same(search(of, arguments, q=q, x=x), search("d", arguments, d=cells))


@pytest.mark.parametrize("storage", STORAGES)
@pytest.mark.parametrize("queries", [1, QUERIES])
def test_neither_storage_nor_threads_change_the_best(queries, storage):
    q, x = ordinary(34_001, 33, queries)  # two parts
    arguments = f"k={K}, dimensions=1"
    expected = search("d", arguments, d=(q.astype(float) @ x.T).astype(np.float32))
    assert_same(search("q @ x.T", arguments, cut_into(2**12, 2**14), 2, q=q, x=store(x, storage)), expected)


@pytest.mark.parametrize(("rows", "depth"), [(1, 4096), (5, 1024), (130, 32), (1031, 2100), (70_003, 32)])
def test_a_product_with_few_rows(rows, depth):
    q, x = ordinary(rows, depth, 3)
    for metric in METRICS:
        expected = exact(metric, q, x)
        np.testing.assert_array_equal(evaluate(f"all_distances(q, x, metric='{metric}')", q=q, x=x), expected)
        np.testing.assert_array_equal(evaluate(f"all_distances(x, q, metric='{metric}')", q=q, x=x), expected.T)


def test_the_gradient_goes_to_the_rows_that_were_picked(worked_out):
    inputs = tables()
    best = f"top_k(where(labels == 1, q @ x.T, -inf), k={K}, dimensions=1)"
    picked = inputs["x"][evaluate(f"arg_{best}", **inputs)]
    worked_out.clear()
    np.testing.assert_allclose(evaluate(f"grad(sum({best}), q)", **inputs), picked.sum(1, float), rtol=1e-6)
    assert worked_out


@pytest.mark.sweep
@pytest.mark.parametrize("queries", [1, 16, 64])
@pytest.mark.parametrize("dtype", [np.float16, np.float64])
@pytest.mark.parametrize("fill", [None, 1])
@pytest.mark.parametrize("op", ["top_k({}, k=5, dimensions=1)", "max({})"])
def test_memory_stays_within_the_plan(op, fill, dtype, queries):
    q, x = (each.astype(dtype) for each in ordinary(10_000, 64, queries))
    if fill:
        q[:] = x[:] = fill
    step = ExpressionStep("y", op.format("all_distances(q, x, metric='euclidean')"))
    allocated, promised = allocated_and_promised(graph_job({"q": q, "x": x}, [step], ["y"]))
    assert allocated <= promised + SLACK
