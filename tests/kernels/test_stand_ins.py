"""A compiled stand-in gives what the NumPy kernel gives, on any block."""

import itertools
from collections import Counter
from functools import partial
from importlib import import_module

import numpy as np
import pytest

from service.calls.registry import find_op
from service.core.dtypes import BFLOAT16, BOOL, FLOAT16, FLOAT32, FLOAT64
from service.engine.jobs import op_job
from service.graph.reductions import Scope
from service.kernels import stand_ins
from service.kernels.conditions import MODE_NAMED, MODES, Comparison, Junction, Negation
from service.kernels.numeric import canonical, working
from service.kernels.sieves import sieve_for
from service.ops.reduction import _HAS_VALUES
from service.wire.requests import read_arguments
from tests.kernels.placings import read_only, unaligned
from tests.ops.running import run_job

SUMS = ("sum", "mean", "amean", "norm1", "norm2", "reduce_sqnorm", "var")
PAIRS = ("dot", "euclidean", "cosinesimilarity")
EXTREMES = ("min", "max", "amin", "amax", "imin", "imax", "iamin", "iamax")
COUNTS = ("countNonZero", "match_condition")
OPS = SUMS + PAIRS + EXTREMES + COUNTS

FLOATS = (FLOAT32, BFLOAT16, FLOAT16)
DTYPES = (*FLOATS, *map(np.dtype, ("int8", "uint8", "int16", "uint16")))

RUN = 4096  # as in compiled/lines.py. To import that would compile every loop while tests are collected.
SHAPES = (  # and their reduced axes
    ((RUN - 1,), [0]),
    ((RUN,), [0]),
    ((3, RUN + 1), [1]),
    ((2, 2 * RUN + 3), [0, 1]),
    ((37, 67), [1]),
    ((1, RUN + 1), [0]),
    ((10, RUN - 1), [0]),
    ((11, RUN + 1), [0]),
    ((3, 9, 131), [1]),
    ((4096, 4), [0]),
    ((1031, 3), [1]),
    ((5, 7, 129), [0, 2]),
)
POSITIVE = {"mode": "greater_than", "value": 0.5}
SELECTIONS = (
    {"skipNan": False},
    {"skipNan": True},
    {"skipNan": False, "condition": POSITIVE},
    {"skipNan": False, "condition": {"mode": "not_equals", "value": 1}},
    {"skipNan": True, "condition": {"mode": "not_equals", "value": 1}},
    {"skipNan": True, "condition": {"mode": "abs_less_than", "value": 2}},
    {"skipNan": False, "condition": {"mode": "epsilon_not_equals", "value": 1}},
)
SPECIALS = (np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-45, -1e-40, 6e-8, 3e38, -65504)


PLACINGS = (
    np.asarray,
    unaligned,
    read_only,
    np.asfortranarray,
    lambda x: np.concatenate([x, x], -1)[..., : x.shape[-1]],
    lambda x: np.repeat(x, 2, -1)[..., ::2],
    lambda x: x[::-1],
    lambda x: x[..., ::-1],
    lambda x: np.broadcast_to(x[:1], x.shape),
    lambda x: np.broadcast_to(x[..., :1], x.shape),
)


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def draw(rng, shape, dtype):
    if dtype not in FLOATS:
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        return rng.integers(*pick(rng, [(low, high), (0, 2), (high - 1, high), (low, low + 1)]), shape, dtype, True)
    x = rng.standard_normal(shape)
    x = pick(rng, [x, x, np.rint(x), x + 1000, x * 0, -np.abs(x), x * 1e-40, x * 1e-6, x * 1e37])
    for share in pick(rng, [(), (), (3e-4,), (3e-4, 3e-4), (0.3,), (0.3, 0.3), (0.999,)]):
        x[rng.random(shape) < share] = pick(rng, SPECIALS)
    if rng.random() < 0.3:
        x[pick(rng, [np.s_[:1], np.s_[..., :1]])] = pick(rng, (np.nan, np.nan, 1e4))
    return x.astype(dtype)


def job_for(name, tensors, axes, selection):
    op = find_op(name)
    given = {"condition": POSITIVE} if name == "match_condition" else {}
    given |= {key: value for key, value in selection.items() if key in op.arguments.fields.names}
    return op_job(op, read_arguments(op, {"dimensions": axes, **given}), tensors)


def fold_for(name, tensors, axes, selection):
    (node,) = job_for(name, tensors, axes, selection).outputs
    return node.op.lower(node).fold


def in_blocks(fold, tensors):
    return fold.part(list(map(canonical, tensors)), (0,) * tensors[0].ndim)


def in_place(fold, tensors):
    return fold.in_place(tensors, (0,) * tensors[0].ndim) or in_blocks(fold, tensors)


@pytest.fixture
def compiled(monkeypatch):
    """Turns the stand-ins on, whatever --kernels is, and counts the blocks that each of them takes."""
    taken = Counter()

    def counted(name, *arguments, **options):
        state = stand_ins.DECLARED[name](*arguments, **options)
        taken[name] += state is not None
        return state

    monkeypatch.setattr(stand_ins, "IN_USE", {name: partial(counted, name) for name in stand_ins.load("compiled")})
    with np.errstate(all="ignore"):
        yield taken


def by_numpy(fold, tensors):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(stand_ins, "IN_USE", {})
        return in_blocks(fold, tensors)


def check(name, tensors, axes, selection):
    fold = fold_for(name, tensors, axes, selection)
    finish, expected_state = fold.accumulator.finish, by_numpy(fold, tensors)
    expected = finish(*expected_state)
    allowed = 0
    if name in SUMS + PAIRS and expected.dtype.kind == "f":
        n = tensors[0].size // expected.size
        allowed = 4 * n * 2.0**-52 * (1 if name == "cosinesimilarity" else np.abs(expected))
        if name in ("sum", "mean", "dot"):  # whose terms may cancel
            terms = np.abs(np.prod([working(x).astype(FLOAT64) for x in tensors], 0))
            sizes = np.where(np.isfinite(terms), terms, 0).sum(tuple(axes), keepdims=True)
            allowed = 4 * n * 2.0**-52 * sizes
    for way in (in_blocks, in_place):
        state = way(fold, tensors)
        case = f"{way.__name__} of {tensors[0].shape} with strides {tensors[0].strides}, over {axes}, {selection}"
        assert [(each.dtype, each.shape) for each in state] == [(each.dtype, each.shape) for each in expected_state]
        # A state must also merge with NumPy's, as one block may be declined and the next not.
        merged = fold.merge(state, expected_state), fold.merge(expected_state, expected_state)
        for found, wanted, slack in ((finish(*state), expected, 1), (finish(*merged[0]), finish(*merged[1]), 2)):
            is_same = (found == wanted) | ((found != found) & (wanted != wanted))
            assert (is_same | (np.abs(found - wanted) < slack * allowed)).all(), case


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("name", OPS)
def test_a_stand_in_gives_what_numpy_does(name, dtype, compiled, request):
    rng = np.random.default_rng([OPS.index(name), DTYPES.index(dtype)])
    rounds = (3 if dtype == FLOAT32 else 1) * (12 if request.config.getoption("--whole-sweeps") else 1)
    for shape, axes in SHAPES * rounds:
        tensors = [pick(rng, PLACINGS)(draw(rng, shape, dtype)) for _ in range(1 + (name in PAIRS))]
        check(name, tensors, axes, pick(rng, SELECTIONS))


@pytest.mark.parametrize("name", OPS)
def test_a_stand_in_takes_the_usual_blocks(name, compiled):
    rng = np.random.default_rng(0)
    dtypes = FLOATS if name in (*EXTREMES, "countNonZero") else DTYPES
    selections = SELECTIONS[: 1 if name in (*PAIRS, "countNonZero") else 2 if name in EXTREMES else 4]
    for dtype, axis, selection in itertools.product(dtypes, (0, 1), selections):
        tensors = [read_only(draw(rng, (70, 70), dtype))] * (1 + (name in PAIRS))
        compiled.clear()
        assert fold_for(name, tensors, [axis], selection).in_place(tensors, (0, 0))
        assert compiled.total() == 1, (dtype, axis, selection)


@pytest.mark.parametrize("name", ["norm1", "norm2", "reduce_sqnorm", "var", "dot"])
def test_slabs_give_what_blocks_do(name, monkeypatch):
    """They are NumPy's own quicker way, for blocks that are large."""
    monkeypatch.setattr(stand_ins, "IN_USE", {})
    rng = np.random.default_rng(OPS.index(name))
    shapes = (((270_001,), [0]), ((67, 4099), [0]), ((67, 4099), [1]), ((3, 1301, 70), [1]), ((4100, 65), [1]))
    for (shape, axes), dtype in zip(shapes * 2, (FLOAT32,) * 5 + DTYPES[1:6], strict=True):
        with np.errstate(all="ignore"):
            tensors = [pick(rng, PLACINGS[:4])(draw(rng, shape, dtype))] * (1 + (name in PAIRS))
            check(name, tensors, axes, pick(rng, SELECTIONS[:1] * 3 + SELECTIONS[1:3]))
            if dtype == FLOAT32:
                plain = [np.ascontiguousarray(x) for x in tensors]
                assert fold_for(name, plain, axes, {}).in_place(plain, (0,) * len(shape))


@pytest.mark.parametrize("inputs", [1, 2])
def test_a_gap_in_either_input_is_no_value(inputs, compiled):
    tensors = [np.ones((3, RUN), FLOAT32) for _ in range(inputs)]
    tensors[-1][0], tensors[-1][1, 1:] = np.nan, np.nan
    fold_inputs = job_for("dot", tensors * (3 - inputs), [1], {}).outputs[0].inputs[:inputs]
    node = _HAS_VALUES(Scope((1,), BOOL, False, skip_nan=True), *fold_inputs)
    fold = node.op.lower(node).fold
    assert in_place(fold, tensors)[0].ravel().tolist() == [0, 1, RUN]
    assert compiled.total() == (inputs == 1)


def test_every_stand_in_for_a_plain_reduction_is_tested():
    x = np.ones(3, FLOAT32)
    tested = {fold_for(name, [x] * (1 + (name in PAIRS)), [0], {}).accumulator.stand_in for name in OPS}
    modules = {name: getattr(kernel, "func", kernel).__module__ for name, kernel in stand_ins.load("compiled").items()}
    of_reductions = [f"service.kernels.compiled.{each}" for each in ("sums", "counting", "extremes")]
    declared = {name for name, module in modules.items() if module in of_reductions}
    assert declared - set(map(stand_ins.sifting, tested)) == tested


@pytest.mark.parametrize("shape", [(0, 5, 5), (5, 0, 5), (5, 5, 0), (5, 0, 1)])
def test_the_loops_decline_an_empty_block(shape):
    assert import_module("service.kernels.compiled.sums")._values(np.empty(shape, FLOAT32)) is None


def test_the_shapes_straddle_a_run_of_the_loops():
    assert import_module("service.kernels.compiled.lines").RUN == RUN


@pytest.mark.parametrize("name", ["sum", "var", "norm2", "dot"])
def test_neither_threads_nor_alignment_change_a_bit(name, compiled):
    """The values cancel, so that the last bits of a float64 sum show in the float32 result."""
    x = np.random.default_rng(0).standard_normal((1025, 2050), FLOAT32) * FLOAT32.type(1e10)
    x = np.concatenate([x, -x[::-1], np.ones((1, 2050), FLOAT32)])
    found = []
    for threads, placed in ((1, x), (3, x), (1, unaligned(x))):
        tensors = [placed, np.abs(x)][: 1 + (name in PAIRS)]
        jobs = [job_for(name, tensors, axes, {}) for axes in ([], [0], [1])]
        found.append([run_job(job, threads=threads)[0].tobytes() for job in jobs])
    assert found[0] == found[1] == found[2]
    assert compiled.total() > 9


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_a_sieve_passes_what_its_condition_does(dtype):
    values = (0, -0.0, 1, -3, 0.1, -2.5, 1e-50, 1e-42, 65505, 2**24 + 1, -1e39, 2**64 - 1, np.inf, -np.inf)
    if dtype == FLOAT32:
        with np.errstate(over="ignore"):
            near = np.array([*values, *SPECIALS], FLOAT32).view(np.uint32)[:, None] + np.arange(5, dtype=np.uint32) - 2
        x = np.concatenate([near.view(dtype), -near.view(dtype)]).ravel()
    else:
        x = working(np.arange(256**dtype.itemsize).astype(f"u{dtype.itemsize}").view(dtype))
    above, below = Comparison(MODE_NAMED["greater_than"], -3), Comparison(MODE_NAMED["less_than_or_equal"], 0.1)
    between = Junction(np.logical_and, (above, below))
    conditions = [between, Negation(between), *(Comparison(mode, value) for mode in MODES for value in values)]
    sieves = 0
    for condition, skip_nan in itertools.product(conditions, (False, True)):
        if sieve := sieve_for(condition, skip_nan, dtype):
            with np.errstate(all="ignore"):
                expected = condition.on(dtype)(x) & ((x == x) | (not skip_nan))
                assert (sieve.passes(x) == expected).all(), (condition, skip_nan)
            sieves += 1
    assert sieves > len(conditions)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16"])
@pytest.mark.parametrize("value", [0.5, -0.5, 2.25, -127.5, 127.5, 255.5, -1e9 - 0.5, np.inf, -np.inf, np.nan])
def test_integers_meet_a_fraction_as_they_would_in_float64(dtype, value):
    x = np.arange(np.iinfo(dtype).min, np.iinfo(dtype).max + 1).astype(dtype)
    for mode in MODES:
        comparison, expected = Comparison(mode, value), mode.holds(x.astype(np.float64), value, 1e-5)
        if comparison.is_plain:
            np.testing.assert_array_equal(comparison.on(x.dtype)(x), expected, mode.name)
            sieve = sieve_for(comparison, False, x.dtype)
            assert not sieve or (sieve.passes(x) == expected).all(), mode.name
