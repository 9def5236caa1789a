"""The stand-ins for histograms, conversions, groups and windows give what the NumPy kernels do."""

from functools import partial

import numpy as np
import pytest

from service.core.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64
from service.core.specs import Spec
from service.kernels import stand_ins
from service.kernels.binning import EvenBins, even_edges, searched_slots, slot_dtype
from service.kernels.blocks import Block
from service.kernels.folds import Reducing
from service.kernels.grouping import Grouping, counting_slots
from service.kernels.numeric import convert
from service.kernels.scaled_sums import SUMMING
from service.kernels.windows import Window
from service.ops.families.floating import _AVERAGING
from tests.kernels.placings import read_only, unaligned

pytest.importorskip("numba")

FLOATS = [FLOAT32, BFLOAT16, FLOAT16]
INTEGERS = list(map(np.dtype, ["int16", "uint16", "int8", "uint8"]))
ODD = [np.nan, np.inf, -np.inf, 0.0, -0.0]


def with_gaps(x):
    return np.repeat(x, 2, axis=-1)[..., ::2]


WITHOUT_GAPS = [np.copy, unaligned, read_only]
LAYOUTS = [*WITHOUT_GAPS, np.asfortranarray, with_gaps]


@pytest.fixture
def both(monkeypatch):
    """What a kernel gives with one stand-in, and with none. The stand-in must take the work if it is `used`."""
    monkeypatch.setattr(stand_ins, "IN_USE", {})
    stand_ins.use("compiled")

    def run(name, kernel, *, used=True):
        answers = []

        def watched(*arguments):
            answers.append(stand_ins.DECLARED[name](*arguments))
            return answers[-1]

        with np.errstate(all="ignore"):
            stand_ins.IN_USE = {name: watched}
            compiled = kernel()
            assert not used or any(answer is not None for answer in answers)
            stand_ins.IN_USE = {}
            return compiled, kernel()

    return run


def assert_equal(got, expected):
    np.testing.assert_array_equal(got, expected, strict=True)


def assert_same_bits(got, expected):
    assert got.dtype == expected.dtype
    assert_equal(got.view(f"u{got.itemsize}"), expected.view(f"u{got.itemsize}"))


def whole_numbers(shape, dtype, odd=()):
    """Their sums are exact in any order."""
    random = np.random.default_rng(0)
    x = random.integers(0 if dtype.kind == "u" else -100, 100, shape).astype(dtype)
    if odd and dtype in FLOATS:
        chosen = random.random(shape) < 0.03
        x[chosen] = random.choice(odd, chosen.sum())
    return x


def around(edges, dtype):
    """Every value of a narrow dtype, or else each edge with its neighbours and some of everything."""
    if dtype != FLOAT32:
        return np.arange(2**16, dtype=np.uint16).view(dtype).reshape(-1, 8)
    near = edges.astype(FLOAT32)
    others = np.random.default_rng(0).integers(0, 2**32, 5000, np.uint32).view(FLOAT32)
    values = [near, np.nextafter(near, np.inf), np.nextafter(near, -np.inf), np.array(ODD, FLOAT32), others]
    return np.tile(np.concatenate(values), (2, 1))


@pytest.mark.parametrize("dtype", FLOATS + INTEGERS, ids=str)
@pytest.mark.parametrize(
    ("bins", "low", "high"), [(1, 0, 1), (12, -0.3, 0.3), (16, 0, 64), (17, -7, 90), (1000, 1, 99)]
)
def test_even_slots(both, dtype, bins, low, high):
    for layout in LAYOUTS:
        x = layout(around(even_edges(low, high, bins), dtype))
        assert_equal(*both("scaled slots", lambda x=x: EvenBins(bins).slots(x, low, high)))


@pytest.mark.parametrize("dtype", [FLOAT32, BFLOAT16, np.dtype("int16")], ids=str)
@pytest.mark.parametrize("edges", [[0, 1], [-np.inf, -0.1, 0, 3, np.inf], [2, 2, 2], np.geomspace(1e-9, 1e9, 101)])
def test_searched_slots(both, dtype, edges):
    edges = np.array(edges, FLOAT64)
    for layout in LAYOUTS:
        x = layout(around(edges, dtype))
        assert_equal(*both("searched slots", lambda x=x: searched_slots(x, edges)))


def test_slots_of_one_element_and_of_none(both):
    for x in np.array(0.5, FLOAT32), np.zeros((0, 3), FLOAT32):
        assert_equal(*both("scaled slots", lambda x=x: EvenBins(4).slots(x, 0, 1), used=x.size))
        assert_equal(*both("searched slots", lambda x=x: searched_slots(x, np.arange(3.0)), used=x.size))


@pytest.mark.parametrize("bins", [1, 16, 300])
@pytest.mark.parametrize("shape", [(1, 200_001, 1), (3, 300, 1), (40, 5, 1), (2, 50, 7), (1, 0, 1)])
def test_counts_of_slots(both, bins, shape):
    for layout in LAYOUTS:
        slots = layout(np.random.default_rng(0).integers(0, bins + 2, shape).astype(slot_dtype(bins)))
        block = Block(slots, slots, False, None)
        assert_equal(*both("count slots", lambda block=block: counting_slots(bins).part(block)[0], used=slots.size))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_narrowing_at_every_tie(both, layout):
    high = np.arange(2**16, dtype=np.uint32)[:, None] << 16
    bits = high | np.array([0, 1, 0xFFF, 0x1000, 0x1001, 0x3000, 0x7FFF, 0x8000, 0x8001, 0xEFFF, 0xF000], np.uint32)
    bits[np.isnan(bits.view(FLOAT32))] |= 1 << 22  # what NumPy makes of a signalling NaN depends on the processor
    x = layout(bits.view(FLOAT32))
    assert_same_bits(*both("narrow", lambda: convert(x, FLOAT16), used=layout is not with_gaps))


def test_a_signalling_nan_stays_a_nan(both):
    x = np.full(2000, 0x7F800001, np.uint32).view(FLOAT32)
    compiled, _ = both("narrow", lambda: convert(x, FLOAT16))
    assert np.isnan(compiled).all()


@pytest.mark.parametrize("dtype", [*FLOATS, np.dtype("int16"), np.dtype("uint8")], ids=str)
@pytest.mark.parametrize(("shape", "axis"), [((5000,), 0), ((9, 300), 1), ((20, 4100), 0), ((2, 40, 9), 1)])
@pytest.mark.parametrize("skip_nan", [False, True])
@pytest.mark.parametrize("accumulator", [SUMMING, _AVERAGING], ids=["sum", "mean"])
def test_groups(both, dtype, shape, axis, skip_nan, accumulator):
    groups, name = 30, f"{accumulator.stand_in} by group"
    fold = Grouping(Reducing(accumulator, Spec(dtype, shape), (axis,), skip_nan=skip_nan), groups)
    line = np.random.default_rng(1).integers(0, groups + 2, shape[axis])
    slots = np.broadcast_to(line.reshape(-1, *[1] * (len(shape) - axis - 1)), shape)
    for layout in LAYOUTS:
        arrays, origin = [layout(whole_numbers(shape, dtype, ODD)), slots], (0,) * len(shape)

        def state(arrays=arrays, origin=origin):
            return fold.in_place(arrays, origin) or fold.part(arrays, origin)

        for got, expected in zip(*both(name, state, used=layout in WITHOUT_GAPS), strict=True):
            assert_equal(got, expected)


@pytest.mark.parametrize("reduce", ["sum", "mean", "min", "max"])
@pytest.mark.parametrize(("before", "after"), [(0, 0), (4, 0), (2, 3), (70, 70)])
@pytest.mark.parametrize("min_count", [None, 1])
@pytest.mark.parametrize("shape", [(70,), (70, 3, 3), (70, 600)])
def test_moving_windows(both, reduce, before, after, min_count, shape):
    window = Window(reduce, before, after, min_count or before + 1 + after, min_count is not None)
    for dtype, layout in zip(FLOATS * 2, LAYOUTS, strict=False):
        lines = layout(whole_numbers(shape, dtype, ODD))
        for start in {0, min(before, 4)}:  # with no halo, and with one
            over = partial(window.over, lines, start, len(lines) - start)
            assert_equal(*both("moving window", over, used=window.skip_nan or len(shape) > 1))
