"""Softmax, logsumexp, sigmoid and pow at sizes and values where they take their quick ways."""

from unittest import mock

import numpy as np
import pytest

from service.calls.graphs import ExpressionStep
from service.core.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64
from service.core.specs import Spec
from service.engine.compile.holding import Holding
from service.engine.jobs import graph_job
from service.engine.loops.layouts import in_memory
from service.kernels import elementwise, logarithms, stand_ins
from service.kernels.blocks import Block, BlockPlace
from service.kernels.folds import Reducing
from service.kernels.numeric import convert
from service.kernels.stacks import stacked_fold
from tests.ops.running import evaluate, execute, store
from tests.ops.tracing import SLACK, allocated_and_promised

narrow = pytest.mark.parametrize("dtype", [FLOAT32, BFLOAT16, FLOAT16], ids=str)


def logits(shape, dtype):
    """Lines of every spread and offset, and some that have ties, infinities or a NaN."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=shape) * rng.choice([0.01, 1, 30, 400], (shape[0], 1))
    x += rng.choice([0, 0, -511, 511, -900, 900], (shape[0], 1))
    x[0], x[1], x[2, ::2], x[3, -1], x[4, 1], x[5, -2] = 3, -np.inf, -np.inf, np.inf, np.nan, -np.nan
    return x.astype(dtype)


@np.errstate(all="ignore")
def in_float64(name, x):
    x = x.astype(FLOAT64)
    shifted = x - x.max(1, keepdims=True)
    excess = np.log1p(np.exp(np.sort(shifted, 1)[:, :-1]).sum(1, keepdims=True))
    excess[np.isnan(shifted).any(1)] = np.nan
    if name == "logsumexp":
        return np.where(np.isinf(x.max(1)), x.max(1), x.max(1) + excess[:, 0])
    return np.exp(shifted - excess) if name == "softmax" else shifted - excess


@narrow
@pytest.mark.parametrize("shape", [(7, 5), (40, 1001), (17, 9001)], ids=str)
@pytest.mark.parametrize("name", ["softmax", "log_softmax", "logsumexp"])
@pytest.mark.parametrize("storage", ["C", "unaligned", "F", "strided"])
def test_long_lines_are_rounded_once(name, shape, dtype, storage):
    x = logits(shape, dtype)
    expected = convert(in_float64(name, x), FLOAT32 if name == "logsumexp" else dtype).astype(FLOAT32)
    by_rows = execute(name, store(x, storage), dimensions=[1])
    by_columns = execute(name, store(x.T.copy(), storage), dimensions=[0])
    np.testing.assert_array_equal(by_rows.astype(FLOAT32), expected)
    np.testing.assert_array_equal(by_columns.T.astype(FLOAT32), expected)


@pytest.mark.parametrize("view", ["{}[::-3, 5:900:7]", "transpose({})", "max({}, dimensions=0)", "{}[17]"])
def test_any_part_of_a_softmax_in_one_pass_is_that_of_the_whole(view):
    x = np.random.default_rng(0).normal(size=(300, 1000)).astype(FLOAT32)
    whole = execute("softmax", x + x, dimensions=[1])
    found = evaluate(view.format("softmax(x + x, dimensions=1)"), x=x)
    np.testing.assert_array_equal(found, evaluate(view.format("x"), x=whole))


FLAT_FILE = in_memory(2)._replace(loaded=False, on_disk=True)


@pytest.mark.parametrize(
    ("text", "layout", "holds_sums"),
    [
        ("softmax(x / 2, dimensions=1)", in_memory(2), False),
        ("softmax(x, dimensions=1)", FLAT_FILE, False),
        ("softmax(x, dimensions=0)", FLAT_FILE, True),
        ("softmax(x, dimensions=1)", FLAT_FILE._replace(chunk=(500, 100)), True),
        ("softmax(transpose(x), dimensions=1)", FLAT_FILE, True),
        ("softmax(mmul(x, x), dimensions=1)", in_memory(2), True),
        ("softmax(reshape(x, newShape=[-1]))", in_memory(2), True),
    ],
)
def test_a_softmax_takes_one_pass_if_its_lines_are_cheap_to_read(text, layout, holds_sums):
    job = graph_job({"x": np.zeros((1000, 1000), FLOAT32)}, [ExpressionStep("y", text)], ["y"])
    held = Holding(job.outputs, (), [layout], 2**30).held
    assert any(node.op.name == "state" for node in held) == holds_sums


@narrow
@pytest.mark.parametrize("text", ["max(softmax(x, dimensions=1))", "logsumexp(x, dimensions=0)", "max(x ** x)"])
def test_the_quick_ways_keep_within_their_memory(text, dtype):
    job = graph_job({"x": logits((600, 1000), dtype)}, [ExpressionStep("y", text)], ["y"])
    allocated, promised = allocated_and_promised(job)
    assert allocated <= promised + SLACK


def assert_within(found, exact, last_bits):
    with np.errstate(all="ignore"):
        expected = exact.astype(FLOAT32)
    is_plain = np.isfinite(expected)
    np.testing.assert_array_equal(found[~is_plain], expected[~is_plain])
    error = np.abs(found[is_plain] - exact[is_plain]) / np.spacing(np.abs(expected[is_plain])).astype(FLOAT64)
    assert error.max() <= last_bits


@pytest.mark.parametrize("storage", ["C", "unaligned F", "strided"])
def test_a_sigmoid_keeps_its_digits_down_to_the_least_float32(storage):
    x = np.append(np.linspace(-110, 30, 200_000), [np.nan, -np.inf, np.inf, -0.0]).astype(FLOAT32).reshape(-1, 4)
    assert_within(execute("sigmoid", store(x, storage)), 1 / (1 + np.exp(-x.astype(FLOAT64))), 4)


def test_a_power_of_float32_is_the_nearest_one_but_for_ties():
    edges = [0, -0.0, 1, -1, 0.5, -0.5, 2, 3, -3, 10, 1e-45, 3e38, -3e38, np.inf, -np.inf, np.nan]
    x = np.append(edges, np.random.default_rng(0).normal(size=300) * 10).astype(FLOAT32)
    with np.errstate(all="ignore"):
        exact = np.float_power(x[:, None], x)
    found = execute("pow", x[:, None], x)
    assert_within(found, exact, 0.500001)
    np.testing.assert_array_equal(np.signbit(found[exact == 0]), np.signbit(exact[exact == 0]))


@pytest.fixture
def compiled():
    """The stand-ins by name. They are not in use, so the kernels give NumPy's answers."""
    with mock.patch.dict(stand_ins.IN_USE), np.errstate(all="ignore"):
        stand_ins.use("compiled")
        stand_ins.IN_USE.clear()
        yield stand_ins.DECLARED


def block_of(x):
    return Block(x, x, False, BlockPlace(x.shape, (1,), x.shape, (0, 0, 0)))


@narrow
@pytest.mark.parametrize("storage", ["C", "unaligned"])
@pytest.mark.parametrize("along_rows", [True, False])
def test_compiled_sums_of_exponentials_are_those_of_numpy(compiled, dtype, storage, along_rows):
    x = logits((17, 9001), dtype)
    x = store(x[:, :, None] if along_rows else x.T.copy()[None], storage)[:, :-1]
    top, rest = compiled["exponentials"](block_of(x))
    own_top, own_rest = logarithms.LOG_OF_EXPONENTIALS.part(block_of(x))
    np.testing.assert_allclose(rest, own_rest, rtol=x.shape[1] * 2.0**-52, atol=1e-80)
    np.testing.assert_array_equal(top[~np.isnan(rest)], own_top[~np.isnan(rest)])


def test_the_compiled_exponential_is_within_its_bound(compiled):
    gaps = -np.geomspace(1e-10, 699, 300_000).astype(FLOAT32)
    pairs = np.stack([np.zeros_like(gaps), gaps])[None]
    _, rest = compiled["exponentials"](block_of(pairs))
    np.testing.assert_allclose(rest[0], np.exp(gaps.astype(FLOAT64)), rtol=3 * 2.0**-52)  # NumPy's own is off by one


@narrow
@pytest.mark.parametrize("storage", ["C", "F", "unaligned", "strided"])
def test_the_compiled_softmax_is_that_of_numpy(compiled, dtype, storage):
    x = logits((200, 3001), dtype)
    found = convert(compiled["softmax"](store(x.astype(FLOAT32), storage), 1, dtype), dtype)
    np.testing.assert_array_equal(found.astype(FLOAT32), logarithms.softmax(x, 1, dtype).astype(FLOAT32))


@pytest.mark.parametrize("storage", ["C", "F", "unaligned", "strided"])
def test_the_compiled_sigmoid_is_that_of_numpy(compiled, storage):
    x = store(logits((20, 301), FLOAT32), storage)
    np.testing.assert_allclose(compiled["sigmoid"](x), elementwise.sigmoid(x), rtol=2.0**-21, atol=3e-45)


def test_the_stand_ins_take_empty_blocks_and_gaps_or_decline(compiled):
    empty = np.zeros((3, 0, 1), FLOAT32)
    assert compiled["sigmoid"](empty).shape == empty.shape
    assert compiled["softmax"](empty, 1, FLOAT32) is None
    assert compiled["exponentials"](block_of(empty)) is None
    assert compiled["exponentials"](block_of(np.zeros((3, 8, 1), FLOAT32)[:, ::2])) is None


@pytest.mark.parametrize(("op", "name"), [("softmax",) * 2, ("sigmoid",) * 2, ("logsumexp", "exponentials")])
@pytest.mark.parametrize("size", [5000, 100_000])
def test_the_stand_ins_are_used(compiled, op, name, size):
    answers = []
    stand_ins.IN_USE[name] = lambda *given: answers.append(compiled[name](*given)) or answers[-1]
    execute(op, np.ones(size, FLOAT32))
    assert answers
    assert all(answer is not None for answer in answers)


@pytest.mark.parametrize("shape", [(1, 1000), (1000, 3), (3, 1000)], ids=str)
@pytest.mark.parametrize("axis", [0, 1])
def test_a_stack_has_the_very_sums_of_its_calls(compiled, shape, axis):
    stand_ins.IN_USE.update(compiled)
    calls = logits((16, shape[0] * shape[1]), FLOAT32).reshape(16, *shape)
    alone = Reducing(logarithms.LOG_OF_EXPONENTIALS, Spec(FLOAT32, shape), (axis,))
    _, rests = stacked_fold(alone, 16).part([calls], (0, 0, 0))
    np.testing.assert_array_equal(rests, [alone.part([x], (0, 0))[1] for x in calls])


@pytest.mark.parametrize("dtype", [FLOAT32, FLOAT64], ids=str)
@pytest.mark.parametrize(
    "function", [elementwise.on_runs(np.log10), lambda x: elementwise.atan2(x, x * x)], ids=["log10", "atan2"]
)
def test_a_block_of_one_reversed_element_is_rounded_like_the_rest(function, dtype):
    x = np.random.default_rng(0).random(200).astype(dtype)
    one_by_one = [function(x[at : at + 1][::-1]).item() for at in range(len(x))]
    assert one_by_one == function(x).tolist()
