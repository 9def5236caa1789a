"""Every float op against exact arithmetic, at values that are huge, tiny, far from zero or infinite."""

import math
import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from service.calls.all_ops import POSITIONAL_OPS
from service.engine.jobs import op_job
from tests.ops.cases import cases, examples
from tests.ops.reference import REFERENCE
from tests.ops.reference_numbers import FLOATS, INF, NAN, convert, limits
from tests.ops.reference_tensors import RefusedError
from tests.ops.running import (
    USUAL,
    assert_agrees,
    cut_into,
    execute,
    given_to,
    gives_floats,
    gradients,
    run_job,
    to_array,
)

FLOAT_OPS = [
    op
    for op in POSITIONAL_OPS
    if gives_floats(op) or not op.example.inputs
    if op.name != "matrix_diag_part"  # it only moves values, and refuses the integers that the law draws
]
SHAPES = st.sampled_from([(7,), (2,), (3, 4), (2, 3, 3)])


@st.composite
def awkward_fillers(draw, dtype):
    rng, kind = random.Random(draw(st.integers(0, 2**16))), draw(st.sampled_from(["huge", "tiny", "offset", "mixed"]))
    _, greatest = limits(dtype)
    tiny = 2.0 ** FLOATS[dtype][1] if dtype in FLOATS else 1

    def value():
        if kind == "offset":
            base = greatest // 4 if dtype not in FLOATS else 2.0 ** (FLOATS[dtype][0] - 4)
            return base + rng.randrange(4) * rng.choice([1, 100])
        if kind == "mixed" and rng.random() < 0.2:
            return rng.choice([INF, -INF, 0, -40, 1])
        scales = {"huge": [greatest, greatest**0.75], "tiny": [tiny, tiny**0.75]}.get(kind, [greatest, tiny, 1])
        return rng.uniform(-1, 1) * rng.choice(scales)

    return lambda count: [convert(value(), dtype) for _ in range(count)]


@pytest.mark.sweep
@pytest.mark.parametrize("op", FLOAT_OPS, ids=lambda op: op.name)
@examples(12)
@given(
    data=st.data(), dtype=st.sampled_from(["float64", "float64", "int64", "float32"]), block=st.sampled_from([1, 3, 64])
)
def test_the_result_is_the_exact_one_to_rounding(op, data, dtype, block, tally):
    inputs, arguments = data.draw(cases(op, dtype, SHAPES, awkward_fillers, mixed=False))
    try:
        expected = REFERENCE[op.name](*inputs, **arguments)
    except RefusedError:
        tally.note(checked=False)
        return
    (result,) = run_job(op_job(op, given_to(op, arguments), list(map(to_array, inputs))), cut_into(block, 2 * block))
    assert_agrees(result, expected, tally)


@pytest.mark.parametrize("tuning", [USUAL, cut_into(1, 1)], ids=["whole", "cut"])
@pytest.mark.parametrize(
    ("name", "inputs", "expected"),
    [
        ("logsumexp", [[0.0, -40]], 4.248354255291589e-18),
        ("log_softmax", [[0.0, -40]], [-4.248354255291589e-18, -40]),
        ("std", [[1e300, -1e300]], math.sqrt(2) * 1e300),
        ("std", [[1e-300, -1e-300, 0]], 1e-300),
        ("var", [[1e160, 1e160 * (1 + 2**-40)]], (1e160 * (1 + 2**-40) - 1e160) ** 2 / 2),
        ("std", [1_700_000_000_000_000_000 + np.array([0, 100, 200])], 100),
        ("var", [np.array([2**64 - 1, 2**64 - 2], np.uint64)], 0.5),
        ("sum", [[1e308, 1e308, -1e308]], 1e308),
        ("sum", [[1e308, 1e308, -INF]], -INF),
        ("mean", [[1e308] * 5], 1e308),
        ("amean", [[1e308, -1e308]], 1e308),
        ("trace", [np.diag([1e308, 1e308, -1e308])], 1e308),
        ("dot", [[1e200, 1e200], [2e108, -1e108]], 1e308),
        ("jaccarddistance", [[1e308] * 4, [0.5e308] * 4], 0.5),
    ],
)
def test_a_worked_value(name, inputs, expected, tuning):
    assert execute(name, *inputs, tuning=tuning).tolist() == pytest.approx(expected, rel=1e-14, abs=0)


@pytest.mark.parametrize(
    ("name", "x", "arguments", "expected"),
    [
        ("logsumexp", [[-INF, -INF], [1, 1]], {"dimensions": [1], "g": [0.0, 1]}, [[0, 0], [0.5, 0.5]]),
        ("std", [1e300, -1e300], {}, [math.sqrt(0.5), -math.sqrt(0.5)]),
        ("std", [1e-300, -1e-300], {}, [math.sqrt(0.5), -math.sqrt(0.5)]),
        ("var", [1e300, -1e300], {}, [2e300, -2e300]),
        ("prod", [INF, 2], {}, [2, INF]),
        ("prod", [-INF, 0, 2], {}, [0, -INF, NAN]),
        ("prod", [NAN, 3], {}, [3, NAN]),
    ],
)
def test_a_worked_gradient(name, x, arguments, expected):
    np.testing.assert_allclose(gradients(name, x, **arguments)[0], expected, rtol=1e-14)
