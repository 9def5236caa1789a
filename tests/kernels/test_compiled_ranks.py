"""The stand-ins for counting digits and for the k best, against the NumPy kernels that define them."""

import ml_dtypes
import numpy as np
import pytest

from service.core.dtypes import is_float
from service.kernels import stand_ins
from service.kernels.blocks import Block, BlockPlace
from service.kernels.quantiles import counting_digits, digits_for
from service.kernels.ranking import ranking
from service.kernels.sorting import keys_of
from tests.ops.test_order import evaluate

DTYPES = [np.dtype(each) for each in ("f4", ml_dtypes.bfloat16, "f2", "i4", "u4", "i2", "u2", "i1", "u1")]
KINDS = ["any bits", "normal", "rising", "falling", "nearly sorted", "constant", "few", "odd", "mostly NaN"]


@pytest.fixture
def both_ways(monkeypatch):
    """What a function gives with NumPy's kernels and with one stand-in, and whether that took all it was offered."""

    def run(name, function):
        answers = []

        def spy(*arguments):
            answers.append(stand_ins.load("compiled")[name](*arguments))
            return answers[-1]

        with np.errstate(all="ignore"):
            monkeypatch.setattr(stand_ins, "IN_USE", {})
            expected = function()
            monkeypatch.setattr(stand_ins, "IN_USE", {name: spy})
            found = function()
        return expected, found, bool(answers) and all(answer is not None for answer in answers)

    return run


def lines_of(kind, dtype, shape):
    random = np.random.default_rng(7)
    if kind == "any bits":
        return random.integers(0, 256, (shape[0], shape[1] * dtype.itemsize), np.uint8).view(dtype)
    if kind in ("odd", "mostly NaN"):
        odd = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0] if is_float(dtype) else [0, 1]
        odd += [ml_dtypes.finfo(dtype).min] if is_float(dtype) else [np.iinfo(dtype).min, np.iinfo(dtype).max]
        x = random.choice(np.array(odd).astype(dtype), shape)
        return x if kind == "odd" else np.where(random.random(shape) < 6 / shape[1], x, np.array(odd[0]).astype(dtype))
    normal = 25 * random.standard_normal(shape)
    x = {
        "normal": normal,
        "rising": np.sort(normal),
        "falling": -np.sort(normal),
        "nearly sorted": np.sort(normal) + normal / 100,
        "constant": np.full(shape, -3.0),
        "few": np.round(normal / 100),
    }[kind]
    return (x if is_float(dtype) else x.astype(np.int64)).astype(dtype)


def awkward(x):
    """The same values, read-only and unaligned, with gaps between the rows, which run backwards."""
    room = np.zeros((len(x), x.shape[1] * x.itemsize + 5), np.uint8)
    moved = room[::-1, 1:-4].view(x.dtype)
    moved[...] = x
    moved.flags.writeable = False
    return moved


def block_of(lines, skip_nan=False, start=None):
    x = lines[..., None]
    y = x if start is None else np.broadcast_to(start[:, None, None], x.shape)
    return Block(x, y, skip_nan, BlockPlace((len(x), x.shape[1] + 9), (1,), lines.shape, (0, 9)))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("skip_nan", [False, True])
def test_every_round_of_digits_has_the_same_state(both_ways, kind, dtype, skip_nan):
    lines = awkward(lines_of(kind, dtype, (3, 4999)))
    wanted = np.sort(keys_of(lines))[range(3), [0, 2500, -1]].astype(np.uint64)
    for digit in {digit for searches in (1, 100, 1000) for digit in digits_for(dtype, searches)}:
        start = wanted & ~np.uint64(digit.last)
        part = counting_digits(digit).part
        expected, found, was_used = both_ways("digits", lambda: part(block_of(lines, skip_nan, start)))  # noqa: B023
        assert was_used
        for ours, theirs in zip(found, expected, strict=True):
            np.testing.assert_array_equal(ours, theirs, strict=True)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize(
    ("shape", "k", "by_columns"),
    [
        ((3, 9001), 10, False),
        ((5, 70), 1, False),
        ((2, 20_000), 128, False),
        ((131, 1100), 10, True),
        ((2, 9), 3, True),
    ],
    ids=str,
)
def test_the_k_best_are_the_same(both_ways, kind, dtype, shape, k, by_columns):
    lines = lines_of(kind, dtype, shape)
    lines = awkward(lines.T).T if by_columns else awkward(lines)
    for smallest, skip_nan in np.ndindex(2, 2):
        part, skip_nan = ranking(k, bool(smallest)).part, bool(skip_nan)
        expected, found, was_used = both_ways("best columns", lambda: part(block_of(lines, skip_nan)))  # noqa: B023
        assert was_used
        np.testing.assert_array_equal(found[1], expected[1], strict=True)
        exists = expected[1] >= 0
        assert (found[0].dtype, found[0][exists].tobytes()) == (expected[0].dtype, expected[0][exists].tobytes())


@pytest.mark.parametrize(
    "lines",
    [np.ones((0, 500), "f4"), np.ones((2, 0), "f4"), np.ones((4, 500), "f4")[::2, ::2], np.ones((2, 500))],
    ids=["no lines", "empty lines", "strided", "float64"],
)
def test_what_a_loop_cannot_read_is_declined(lines):
    assert stand_ins.load("compiled")["digits"](digits_for(lines.dtype, 1)[0], block_of(lines)) is None
    assert stand_ins.load("compiled")["best columns"](lines, 3, False, True) is None


@pytest.mark.parametrize(
    ("name", "text", "is_taken"),
    [
        ("digits", "percentile(x, q=[0, 50, 99.9], skipNan=True)", True),
        ("digits", "median(x > 0)", True),
        ("digits", "median(x, condition='greater_than:3')", False),
        ("best columns", "arg_top_k(x, k=10)", True),
        ("best columns", "arg_top_k(x > 0, k=10, smallest=True)", True),
        ("best columns", "top_k(x, k=7, dimensions=0)", True),
        ("best columns", "arg_top_k(x, k=7, dimensions=1, skipNan=False)", True),
        ("best columns", "arg_top_k(x, k=7, condition='less_than:3')", False),
    ],
)
def test_the_engine_uses_them(both_ways, name, text, is_taken):
    x = lines_of("normal", np.dtype("f4"), (512, 1024))
    x[::3, ::5] = x[:, 7] = np.nan
    expected, found, was_used = both_ways(name, lambda: evaluate([text], x=x))
    assert was_used == is_taken
    np.testing.assert_array_equal(found[0], expected[0], strict=True)
