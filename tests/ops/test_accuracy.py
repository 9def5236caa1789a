"""Answers that the obvious NumPy call gets wrong."""

import math
import statistics
import struct
from fractions import Fraction

import numpy as np
import pytest

from service.core.dtypes import read_dtype
from service.core.errors import Refusal
from service.kernels.listed import from_numbers
from tests.ops.cases import edge_values
from tests.ops.reference import REFERENCE, Tensor
from tests.ops.reference_numbers import DTYPES, FLOATS, INF, INTEGERS, MODES, convert, limits, nearest
from tests.ops.running import USUAL, assert_agrees, cut_into, execute, gradients, to_array

either_cut = pytest.mark.parametrize("tuning", [USUAL, cut_into(1, 3)], ids=["whole", "cut"])


@pytest.mark.parametrize(("shape", "axis"), [((20_000_000,), 0), ((20_000_000, 2), 0), ((2, 20_000_000), 1)])
def test_twenty_million_float32_ones_sum_to_twenty_million(shape, axis):
    ones = np.ones(shape, np.float32)
    assert set(execute("sum", ones, dimensions=[axis]).flat) == {20_000_000}
    assert set(execute("sum", ones.T, dimensions=[-1 - axis]).flat) == {20_000_000}


@either_cut
@pytest.mark.parametrize("offset", [1e9, 1e15])
def test_the_variance_of_values_far_from_zero(offset, tuning):
    values = [offset + (i * i % 17) / 8 for i in range(100)]
    assert execute("var", values, tuning=tuning) == pytest.approx(statistics.variance(values), rel=1e-13)
    assert execute("std", values, tuning=tuning) == pytest.approx(statistics.stdev(values), rel=1e-13)


@either_cut
@pytest.mark.parametrize(
    ("dtype", "scale"),
    [("float16", 2.0**13), ("float32", 2.0**120), ("float32", 2.0**-140), ("float64", 2.0**1020), ("float64", 5e-324)],
)
def test_norms_neither_overflow_nor_underflow_on_the_way(dtype, scale, tuning):
    x, y = (np.array([a * scale, 0, b * scale], dtype) for a, b in ((3, 4), (4, 3)))
    assert execute("norm2", x, tuning=tuning) == 5 * scale
    assert execute("euclidean", x, -x, tuning=tuning) == 10 * scale
    assert execute("cosinesimilarity", x, y, tuning=tuning) == pytest.approx(0.96)


@either_cut
def test_a_cosine_survives_a_norm_that_float64_cannot_hold(tuning):
    x, y = [1.5e308] * 4, [1.0, 0.0, 0.0, 0.0]
    assert execute("cosinesimilarity", x, y, tuning=tuning) == 0.5
    assert gradients("cosinesimilarity", x, y, tuning=tuning)[1].tolist() == pytest.approx([0, 0.5, 0.5, 0.5])


@either_cut
def test_a_vector_is_at_no_cosine_distance_from_itself(tuning):
    x = np.random.default_rng(0).normal(size=(20, 7))
    assert not execute("cosinedistance", x, x, dimensions=[1], tuning=tuning).any()


@either_cut
@pytest.mark.parametrize("value", [1000, -1000, 3e38])
def test_logsumexp_neither_overflows_nor_underflows(value, tuning):
    assert execute("logsumexp", np.float32([value] * 4), tuning=tuning) == np.float32(value + math.log(4))


@either_cut
def test_a_product_does_not_overflow_on_the_way(tuning):
    assert execute("prod", [2.0**1000] * 3 + [2.0**-1000] * 3, tuning=tuning) == 1


def test_a_long_product_does_not_underflow_on_the_way():
    assert execute("prod", [0.5] * 3000 + [2.0] * 3001) == 2


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_differences_and_absolute_values_do_not_wrap(dtype):
    least, greatest = limits(dtype)
    low, high = np.array([least], dtype), np.array([greatest], dtype)
    for name in "manhattan", "euclidean":
        assert execute(name, low, high) == execute(name, high, low) == float(greatest - least)
    assert execute("amax", low).item() == execute("amin", low).item() == -least
    assert execute("norm1", low) == execute("normmax", low) == execute("amean", low) == float(-least)


def test_every_float16_widens_to_its_own_value():
    patterns = np.arange(2**16, dtype=np.uint16)
    expected = Tensor("float32", patterns.shape, list(struct.unpack("=65536e", patterns.tobytes())))
    assert_agrees(execute("cast", patterns.view(np.float16), datatype="float32"), expected)


def near_ties(dtype):
    """Numbers at, just under and just over the midpoints between neighbours in a float dtype."""
    bits, bottom, top = FLOATS[dtype]
    steps = {bottom + 1 - bits, -bits, 0, 25 - bits, 54 - bits, 63 - bits, 64 - bits, 100 - bits, top + 1 - bits}
    for step in steps:
        for below in 0, 1, 2 ** (bits - 1), 2 ** (bits - 1) + 1, 2**bits - 1:
            tie = Fraction(2 * below + 1, 2) * Fraction(2) ** step
            for value in tie, tie - 1, tie + 1, *(tie + side * tie / 2**k for side in (1, -1) for k in (22, 30, 51)):
                yield from (value, -value)


@pytest.mark.parametrize("target", DTYPES)
def test_cast_rounds_once_and_saturates(target):
    ends = [end + nudge for end in limits(target) for nudge in (-1, -0.5, 0, 0.5, 1)]
    for source in DTYPES:
        wanted = near_ties(target) if target in FLOATS else ends
        values = [*edge_values(source), *(convert(value, source) for value in wanted)]
        x = Tensor(source, (len(values),), values)
        assert_agrees(execute("cast", to_array(x), datatype=target), REFERENCE["cast"](x, target))


@pytest.mark.parametrize("dtype", FLOATS)
def test_listed_values_round_once(dtype):
    listed = [number for value in near_ties(dtype) for number in (int(value), nearest(value, "float64"))]
    held = [value for value in listed if abs(nearest(value, dtype)) < INF and abs(value) <= limits("float64")[1]]
    expected = Tensor(dtype, (len(held),), [nearest(value, dtype) for value in held])
    assert_agrees(from_numbers(held, read_dtype(dtype)), expected)
    for value in set(listed) - set(held) - {INF, -INF}:
        with pytest.raises(Refusal, match="beyond"):
            from_numbers([value], read_dtype(dtype))


@pytest.mark.sweep
@pytest.mark.parametrize("dtype", DTYPES)
def test_every_mode_at_every_edge(dtype):
    values = edge_values(dtype)
    x = Tensor(dtype, (len(values),), values)
    array, column = to_array(x), x._replace(shape=(len(values), 1))
    name, mask = "match_condition_transform", REFERENCE["match_condition_transform"]
    for mode in MODES:
        for eps in [{"eps": 0.5}, {"eps": 1}, {"eps": 2**63}] if "epsilon" in mode else [{}]:
            condition = {"mode": mode, **eps}
            expected = mask(x, column, condition=condition)
            assert_agrees(execute(name, array, array[:, None], condition=condition), expected)
            for value in {0, 0.1, -1.5, 1e-60, 1e60, 2**53 + 1, 2**64, -INF, *limits(dtype)}:
                condition["value"] = value
                assert_agrees(execute(name, array, condition=condition), mask(x, condition=condition))


@either_cut
@pytest.mark.parametrize("beside", [0, 2**62], ids=["alone", "beside huge ones"])
@pytest.mark.parametrize("name", ["var", "cov", "slope"])
def test_small_negative_int64_lose_no_digits(name, beside, tuning):
    x = np.random.default_rng(0).integers(-1, 2, (40, 7))
    x[0] += beside
    inputs = [x] if name == "var" else [x, x[::-1]]
    found = execute(name, *inputs, dimensions=[1], tuning=tuning)
    expected = execute(name, *(each.astype(float) for each in inputs), dimensions=[1], tuning=tuning)
    np.testing.assert_allclose(found[1:-1], expected[1:-1], rtol=0, atol=2e-15)
