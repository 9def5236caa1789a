"""Gradients: central differences for every op, and worked cases where differences say nothing."""

import math
import random

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from service.core.errors import Refusal
from service.engine.jobs import gradient_job
from tests.ops.cases import STORAGE_LISTS, WITH_GRADIENTS, cases, dtypes_of, examples, usual_dtype
from tests.ops.reference import REFERENCE, RefusedError, Tensor
from tests.ops.reference_numbers import FLOATS, INF, NAN, nearest
from tests.ops.running import USUAL, cut_into, given_to, gradients, run_job, store, to_array, to_tensor

STEP = 2.0**-20
SHAPES = st.lists(st.sampled_from([3, 2, 1]), max_size=3).map(tuple)
TUNINGS = st.builds(cut_into, st.sampled_from([1, 2]), st.sampled_from([3, 1, 100]))
every_op = pytest.mark.parametrize("op", WITH_GRADIENTS, ids=lambda op: op.name)


@st.composite
def smooth_fillers(draw, dtype):
    """Values whose sizes all differ, so that no step crosses a tie or a kink."""
    rng = random.Random(draw(st.integers(0, 2**16)))
    if dtype not in FLOATS:
        return lambda count: rng.choices([0, 1], k=count)
    sizes, signs = rng.sample(range(200), 200), rng.choice([[1], [1, -1]])
    return lambda count: [nearest(rng.choice(signs) * (sizes.pop() + 20.3) / 256, dtype) for _ in range(count)]


def off_the_values(condition):
    """The same condition, with no element on its boundary."""
    if isinstance(condition, list):
        return list(map(off_the_values, condition))
    if "mode" in condition:
        return condition | {"value": condition["value"] + 0.0007}
    return {word: off_the_values(term) for word, term in condition.items()}


def numbers(tensor):
    return [getattr(value, "value", value) for value in tensor.values]


@pytest.mark.sweep
@every_op
@examples(15)
@given(data=st.data(), storages=STORAGE_LISTS, tuning=TUNINGS, weighted=st.sampled_from([True, True, False]))
def test_the_gradient_is_the_central_difference_of_the_reference(op, data, storages, tuning, weighted, tally):
    inputs, arguments = data.draw(cases(op, usual_dtype(op), SHAPES, smooth_fillers, mixed=False))
    if "condition" in arguments:
        arguments["condition"] = off_the_values(arguments["condition"])
    if arguments.get("datatype") in FLOATS:
        arguments["datatype"] = "float64"  # a narrower one would round the step away
    output = REFERENCE[op.name](*inputs, **arguments)
    weights = [math.cos(i) + 0.3 if weighted else 1 for i in range(len(output.values))]
    # A negative element has no logarithm, square root or power.
    is_defined = not (op.name in ("sqrt", "log", "log2", "log10", "pow") or "entropy" in op.name) or not any(
        map(math.isnan, numbers(output))
    )
    tally.note(checked=is_defined)
    assume(is_defined)

    def nudged(which, position, step):
        x = inputs[which]
        moved = x._replace(values=[value + step * (i == position) for i, value in enumerate(x.values)])
        return numbers(REFERENCE[op.name](*inputs[:which], moved, *inputs[which + 1 :], **arguments))

    def is_ids(which):
        return which == len(inputs) - 1 or op.name == "confusion_matrix"

    def slope(which, position):
        if inputs[which].dtype not in FLOATS or ("groups" in arguments and is_ids(which)):
            return 0
        pairs = zip(weights, nudged(which, position, STEP), nudged(which, position, -STEP), strict=True)
        # An output that is not finite comes from no elements, or has no derivative.
        return sum(weight * (up - down) for weight, up, down in pairs if math.isfinite(up)) / (2 * STEP)

    g = store(to_array(Tensor("float64", output.shape, weights)), storages[-1]) if weighted else None
    job = gradient_job(op, given_to(op, arguments), list(map(store, map(to_array, inputs), storages)), g)
    expected = [[slope(which, position) for position in range(len(x.values))] for which, x in enumerate(inputs)]
    for results in run_job(job), run_job(job, tuning, threads=2):
        for result, x, slopes in zip(map(to_tensor, results), inputs, expected, strict=True):
            assert (result.dtype, result.shape) == (x.dtype, x.shape)
            assert result.values == pytest.approx(slopes, rel=1e-5, abs=1e-6)


@pytest.mark.sweep
@every_op
@examples(8)
@given(data=st.data(), storages=STORAGE_LISTS, tuning=TUNINGS, g_dtype=st.sampled_from([None, *FLOATS]))
def test_any_input_gets_a_gradient_of_its_own_shape_and_dtype(op, data, storages, tuning, g_dtype, tally):
    """Empty tensors, NaNs and integers too. What is not a float on both sides has a gradient of zero."""
    dtype = data.draw(st.sampled_from(dtypes_of(op)[-6:][::-1]))
    inputs, arguments = data.draw(cases(op, dtype))
    try:
        output = REFERENCE[op.name](*inputs, **arguments)
    except RefusedError:
        tally.note(checked=False)
        return
    tally.note(checked=True)
    g = g_dtype and store(np.ones(output.shape, g_dtype), storages[-1])
    arrays, given_arguments = list(map(to_array, inputs)), given_to(op, arguments)
    results = run_job(gradient_job(op, given_arguments, list(map(store, arrays, storages)), g), tuning)
    assert [(x.dtype, x.shape) for x in results] == [(x.dtype, x.shape) for x in inputs]
    by_default = run_job(gradient_job(op, given_arguments, list(map(store, arrays, storages)), None), tuning)
    for result, default in zip(map(to_tensor, results), map(to_tensor, by_default), strict=True):
        assert result.values == pytest.approx(default.values, nan_ok=True)
        if result.dtype not in FLOATS or output.dtype not in FLOATS:
            assert not any(result.values)


WORKED = {
    "tied maxima share": ("max", [[3, 1, 3, 3, 3]], {}, [[0.25, 0, 0.25, 0.25, 0.25]]),
    "both zeros tie": ("min", [[0.0, 1, -0.0]], {}, [[0.5, 0, 0.5]]),
    "tied sizes keep their signs": ("amax", [[-3, 1, 3]], {}, [[-0.5, 0, 0.5]]),
    "infinities tie": ("max", [[-INF, -INF]], {}, [[0.5, 0.5]]),
    "a tie that is left out gets nothing": ("normmax", [[-3, 1, 3]], {"condition": "less_than:2"}, [[-1, 0, 0]]),
    "a skipped NaN gets nothing": ("max", [[NAN, 1, 2]], {"skip_nan": True}, [[0, 0, 1]]),
    "only skipped NaNs": ("min", [[NAN, NAN]], {"skip_nan": True}, [[0, 0]]),
    "the first NaN is the extreme": ("max", [[1, NAN, 2]], {}, [[0, 1, 0]]),
    "a product with one zero": ("prod", [[2, 0, 3]], {}, [[0, 6, 0]]),
    "a product with two zeros": ("prod", [[2, 0, 0]], {}, [[0, 0, 0]]),
    "a zero that is left out": ("prod", [[2, 0, 3]], {"condition": "not_equals:0"}, [[3, 0, 2]]),
    "the kink of amin": ("amin", [[0, 1]], {}, [[0, 0]]),
    "the kink of asum": ("asum", [[-2, 0, 3]], {}, [[-1, 0, 1]]),
    "the kink of amean": ("amean", [[-2, 0]], {}, [[-0.5, 0]]),
    "the kink of norm1": ("norm1", [[-2, 0, 3]], {}, [[-1, 0, 1]]),
    "the kink of norm2": ("norm2", [[[0, 0], [0, -4]]], {"dimensions": [1]}, [[[0, 0], [0, -1]]]),
    "the kink of entropy": ("entropy", [[0, 1]], {}, [[0, -1]]),
    "the kink of shannonentropy": ("shannonentropy", [[0]], {}, [[0]]),
    "the kink of logentropy": ("logentropy", [[0, 0]], {}, [[0, 0]]),
    "the kink of std": ("std", [[0.1] * 7], {}, [[0] * 7]),
    "the kink of manhattan": ("manhattan", [[1, 2], [1, 3]], {}, [[0, -1], [0, 1]]),
    "the kink of euclidean": ("euclidean", [[1, 2], [1, 2]], {}, [[0, 0], [0, 0]]),
    "a cosine with a zero vector": ("cosinesimilarity", [[0, 0], [1, 2]], {}, [[0, 0], [0, 0]]),
    "a tie in jaccard": ("jaccarddistance", [[1, 1], [1, 3]], {}, [[-0.0625, -0.25], [-0.0625, 0.125]]),
    "the variance of one element": ("var", [[5]], {}, [[0]]),
    "a fill value": ("mean", [[1, -9999, 3]], {"condition": "not_equals:-9999"}, [[0.5, 0, 0.5]]),
    "a mean of nothing": ("mean", [[1, 2]], {"condition": "is_nan"}, [[0, 0]]),
    "skipNan in a variance": ("var", [[1, NAN, 3]], {"skip_nan": True}, [[-2, 0, 2]]),
    "a softmax with -inf": ("logsumexp", [[-6e4, -6e4, -INF]], {}, [[0.5, 0.5, 0]]),
    "broadcast both ways": ("multiply", [[[1], [2]], [3, 4, 5]], {}, [[[12], [12]], [3, 3, 3]]),
    "a broadcast scalar": ("dot", [[1, 2, 3], 2], {}, [[2, 2, 2], 6]),
    "broadcast over nothing": ("add", [[], [7]], {}, [[], [0]]),
    "a scalar": ("reduce_sqnorm", [3], {"dimensions": [0]}, [6]),
    "an empty tensor": ("max", [[[], []]], {"dimensions": [1]}, [[[], []]]),
    "a NaN that is not chosen": ("where", [[1, 0], [1, NAN], 5], {}, [[0, 0], [1, 0], 1]),
    "a tied maximum": ("maximum", [[1, 2, 3], 2], {}, [[0, 0.5, 1], 1.5]),
    "a NaN is the minimum": ("minimum", [[NAN, 1], [0, NAN]], {}, [[1, 0], [0, 1]]),
    "the ends of a clip": ("clip", [[-2, -1, 0, 1, 2], -1, 1], {}, [[0, 0.5, 1, 0.5, 0], 1.5, 1.5]),
    "the kink of abs": ("abs", [[-2, 0, 3]], {}, [[-1, 0, 1]]),
    "steps": ("round", [[0.5, 1.2]], {}, [[0, 0]]),
    "a step of floormod": ("floormod", [[6, 7], 3], {}, [[0, 1], -2]),
    "powers of zero": ("pow", [[0, 0], [2, 0]], {}, [[0, 0], [0, 0]]),
    "a sigmoid far out": ("sigmoid", [[-6e4, 0, 6e4]], {}, [[0, 0.25, 0]]),
    "a log_softmax with -inf": ("log_softmax", [[0, -INF]], {}, [[-1, 1]]),
    "the best two": ("top_k", [[3, 1, 3, 3]], {"k": 2}, [[1, 0, 1, 0]]),
    "fewer than k": ("top_k", [[3, NAN]], {"k": 2}, [[1, 0]]),
    "a tied median": ("median", [[1, 2, 2, 5, 7, 9]], {}, [[0, 0.25, 0.25, 0.5, 0, 0]]),
    "a running product with zeros": ("cumprod", [[2, 0, 3, 0, 5]], {}, [[1, 8, 0, 0, 0]]),
    "a running product with an infinity": ("cumprod", [[INF, 2]], {}, [[3, INF]]),
    "groups": ("mean", [[1, 2, 3, 4], [0, 0, -1, 2]], {"groups": 3}, [[0.5, 0.5, 0, 1], [0, 0, 0, 0]]),
    "a value that is set": ("cas", [[1, NAN]], {"condition": "is_nan", "set": 0}, [[1, 0]]),
}


@pytest.mark.parametrize(("name", "inputs", "arguments", "expected"), WORKED.values(), ids=WORKED)
def test_a_worked_case(name, inputs, arguments, expected):
    for dtype in FLOATS:
        arrays = [np.array(x, dtype) for x in inputs]
        for tuning in USUAL, cut_into(1, 2):
            results = gradients(name, *arrays, tuning=tuning, **arguments)
            assert [x.astype(float).tolist() for x in results] == expected, dtype


def test_a_16_bit_gradient_is_summed_in_float64():
    _, by_scalar = gradients("add", np.zeros(5000, np.float16), np.float16(0), g=np.ones(5000, np.float16))
    assert (by_scalar.dtype, by_scalar) == (np.float16, 5000)


@pytest.mark.parametrize("value", [1e17, -1e30])
def test_a_softmax_of_large_values_sums_to_one(value):
    assert gradients("logsumexp", [value, value])[0].tolist() == [0.5, 0.5]


def test_a_product_that_underflows_still_has_its_gradient():
    (result,) = gradients("prod", [2.0**-600, 2.0**-600, 4.0])
    assert result.tolist() == [2.0**-598, 2.0**-598, 0]


@pytest.mark.parametrize(("name", "x"), [("sqrt", 0.0), ("log", 0.0), ("exp", INF), ("square", INF), ("sin", INF)])
def test_no_output_gradient_gives_none_even_beside_an_infinity(name, x):
    assert gradients(name, [x], g=[0.0])[0].tolist() == [0]


@pytest.mark.parametrize("g", [NAN, INF])
def test_an_element_that_is_left_out_gets_zero_whatever_the_output_gradient(g):
    assert gradients("sum", [1.0, 5.0], g=g, condition="less_than:2")[0][1] == 0
    assert gradients("sum", [1.0, NAN], g=g, skip_nan=True)[0][1] == 0


@pytest.mark.parametrize(
    ("name", "g", "arguments", "code"),
    [
        ("sum", np.ones(2), {}, "shape_mismatch"),
        ("sum", np.ones(()), {"keep_dims": True}, "shape_mismatch"),
        ("sum", np.ones((), np.int32), {}, "invalid_dtype"),
        ("choose", np.ones(3), {"condition": "greater_than:1"}, "shape_mismatch"),
        ("choose", np.ones(()), {"condition": "greater_than:1"}, "shape_mismatch"),
        ("where", np.ones((2, 1)), {}, "shape_mismatch"),
    ],
)
def test_an_output_gradient_that_does_not_fit_is_refused(name, g, arguments, code):
    with pytest.raises(Refusal) as refusal:
        gradients(name, [1.0, 2.0, 3.0], g=g, **arguments)
    assert refusal.value.code == code
    assert refusal.value.field.startswith("outputGradient")
