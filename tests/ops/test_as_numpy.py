"""Ops that follow NumPy, written as people write them."""

import numpy as np
import pytest

from service.calls.graphs import ExpressionStep
from service.core.errors import Refusal
from service.engine.jobs import graph_job
from service.graph import lookups
from tests.ops.running import cut_into, evaluate, run_job, store

RANDOM = np.random.default_rng(0)
INPUTS = {
    "x": RANDOM.uniform(0.1, 3, (4, 5)),
    "y": RANDOM.normal(size=(4, 5)),
    "flags": RANDOM.integers(0, 256, (4, 5), np.uint8),
    "i": RANDOM.integers(-9, 9, (4, 5)),
}
NUMPY = {name: getattr(np, name) for name in dir(np) if not name.startswith("_")}

SPELT_ALIKE = [
    *("atan2(y, x)", "arctan2(y, -1)", "hypot(x, y)", "log2(x)", "log10(x)", "tan(y)", "radians(i)", "degrees(y)"),
    *("isin(i, [1, -3, 5])", "isin(flags, flags[0])", "isin(i, 2)", "searchsorted(sort(x[0]), x)"),
    *("searchsorted([-2, 0, 0, 3], i, side='right')", "searchsorted([1, 2], 1.5)"),
    *("triu(x)", "triu(x, 1)", "tril(x, k=-1)", "tril(x, 99)", "repeat(x, 2)", "repeat(x, 3, 1)"),
    *("repeat(x, [1, 0, 2, 3], 0)", "arange(5)", "arange(2, 9)", "arange(9, 2, -3)", "arange(0, 1, 0.1)"),
    *("arange(1, stop=7, step=2)", "arange(5, 1)", "arange(size(x, 1)) * x", "size(x)", "size(x, -1)"),
    *("flags & 12", "flags | 3", "i & -4", "flags & i", "(flags >> 3) & 1 == 1", "i << 40", "i >> 1", "i >> 70"),
    *("1 << (flags & 7) + (i - i)", "(x > 1) & (y > 0) | ~(i > 0)", "bitwise_and(x > 1, flags)"),
]


@pytest.mark.parametrize("text", SPELT_ALIKE)
def test_the_same_text_gives_what_numpy_gives(text):
    np.testing.assert_allclose(evaluate(text, **INPUTS), eval(text, NUMPY | INPUTS), rtol=1e-14, strict=True)


@pytest.mark.parametrize(
    ("text", "numpy"),
    [
        ("cummax(y, dimensions=1)", "maximum.accumulate(y, 1)"),
        ("cummin(flags, dimensions=0)", "minimum.accumulate(flags, 0)"),
        ("cov(x, y)", "cov(x.ravel(), y.ravel())[0, 1]"),
        ("corr(x, y)", "corrcoef(x.ravel(), y.ravel())[0, 1]"),
        ("slope(y, x[0], dimensions=1)", "polyfit(x[0], y.T, 1)[0]"),
        ("slope(i + 1e15, flags + 1e15)", "polyfit(flags.ravel(), i.ravel(), 1)[0]"),
        ("slope(i + (1 << 62), flags + (1 << 62))", "polyfit(flags.ravel(), i.ravel(), 1)[0]"),
        ("corr(x * 1e300, y * 1e-300)", "corrcoef(x.ravel(), y.ravel())[0, 1]"),
        ("flags << 4", "flags.astype(int) << 4"),
    ],
)
def test_other_text_gives_what_numpy_gives(text, numpy):
    job = graph_job(INPUTS, [ExpressionStep("result", text)], ["result"])
    for (result,) in run_job(job), run_job(job, cut_into(2, 3)):
        np.testing.assert_allclose(result, eval(numpy, NUMPY | INPUTS), rtol=1e-11, strict=True)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("i << 62", "too large for int64"),
        ("i << 200", "too large for int64"),
        ("flags >> i", "negative count"),
        ("flags << -1", "negative count"),
        ("x << 1", "but got float64"),
        ("x & 1", "two bools or two integers"),
        ("i > 0 & (x > 1)", "bind tighter"),
        ("~flags", "a bool"),
        ("cast(flags, datatype='uint64') | i", "No integer dtype holds both"),
        ("searchsorted([1, 3, 2], x)", "falls after position 1"),
        ("searchsorted(concat([1.0], nan * [1], [2.0]), x)", "NaNs last"),
        ("searchsorted(x, 1)", "in a vector"),
        ("arange(0, 5, 0)", "step is 0"),
        ("arange(inf)", "finite"),
        ("arange(1e300)", r"over 2\^57"),
        ("arange(max(i))", "not computed"),
        ("repeat(x, -1)", "count from 0"),
        ("repeat(x, [1, 2], 0)", "2 counts for 4 elements"),
        ("repeat(x, 2, repeats=3)", "repeats"),
        ("isin(i, [0.5, 9007199254740993])", "No one dtype"),
        ("triu(x[0])", "rank 2"),
    ],
)
def test_what_has_no_right_answer_is_refused(text, cause):
    with pytest.raises(Refusal, match=cause):
        evaluate(text, **INPUTS)


@pytest.mark.parametrize("storage", ["C", "big-endian"])
@pytest.mark.parametrize("text", ["searchsorted(a, v)", "searchsorted(a, v, side='right')", "isin(v, a)"])
def test_a_long_vector_is_probed(monkeypatch, text, storage):
    monkeypatch.setattr(lookups, "LONGEST_READ", 0)
    monkeypatch.setattr(lookups, "AT_ONCE", 7)
    a = np.sort([*RANDOM.integers(0, 40, 60), np.nan, np.nan])
    v = np.reshape([*range(-2, 45), np.nan], (6, 8))
    expected = eval(text, NUMPY | {"a": a, "v": v})
    np.testing.assert_array_equal(evaluate(text, a=store(a, storage), v=v), expected, strict=True)
