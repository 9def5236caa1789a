"""What holds for the labels of every op."""

import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from service.calls.all_ops import OPS, POSITIONAL_OPS
from service.core.coordinates import Coordinates
from service.core.errors import Refusal
from service.core.labels import UNLABELLED, Axis, labels_from
from service.engine.jobs import op_job
from service.ops.axes import Meeting
from tests.labels.asking import Held, as_xarray, labelled
from tests.ops.cases import cases, examples, usual_dtype
from tests.ops.running import given_to, run_job, to_array

WITH_INPUTS = [op for op in POSITIONAL_OPS if op.input_counts != (0,)]
SHAPES = st.lists(st.sampled_from([3, 2, 4, 3, 1]), min_size=1, max_size=3).map(tuple)

# These ask about positions or order, so how their first input lies is part of the question.
BY_POSITION = {"shape", "diagonal", "gather", "index", "scan", "product", "window"}
BY_POSITION_TOO = {"arg_top_k", "argsort", "sort", "choose", "where", "searchsorted", "repeat"}


def whole_numbers(dtype):
    """So that a sum is the same in any order."""
    return st.randoms(use_true_random=True).map(lambda rng: lambda count: [rng.randint(1, 9) for _ in range(count)])


def drawn(data, op):
    """A call, with each axis named for its key, and the same coordinates wherever axes meet."""
    case = data.draw(cases(op, usual_dtype(op), SHAPES, whole_numbers, mixed=False))
    arguments = given_to(op, case.arguments)
    arrays = [to_array(x) for x in case.inputs]
    plain = op_job(op, arguments, arrays)
    keys = op.axes.inputs(arguments, [x.shape for x in arrays])
    inputs = []
    for x, own in zip(arrays, keys, strict=True):
        axes = [Axis(f"axis {key}", Coordinates(np.arange(size))) for key, size in zip(own, x.shape, strict=True)]
        inputs.append(Held(x, labels_from(axes, "K")))
    return arguments, inputs, plain


@pytest.mark.sweep
@pytest.mark.parametrize("op", WITH_INPUTS, ids=lambda op: op.name)
@examples(12)
@given(data=st.data())
def test_labels_fit_the_shape_and_change_no_value(op, data, tally):
    try:
        arguments, inputs, plain = drawn(data, op)
        (expected,) = run_job(plain)
    except Refusal:
        return tally.note(checked=False)
    tally.note(checked=True)
    assert plain.labels == [UNLABELLED]
    job = op_job(op, arguments, inputs)
    (result,), (labels,) = run_job(job), job.labels
    np.testing.assert_array_equal(result, expected, strict=True)
    for axis, size in zip(labels.axes_for(result.ndim), result.shape, strict=True):
        assert axis.coordinates is None or (axis.name and len(axis.coordinates) == size)
    assert labels.units in (None, "K")
    return None


def rearranged(rng, x, *, may_transpose, may_reverse):
    """The same labelled values, as another program might have written them."""
    values, axes = x.values, list(x.labels.axes)
    for number, axis in enumerate(axes):
        if may_reverse(axis.name) and rng.random() < 0.6:
            values = np.flip(values, number)
            axes[number] = Axis(axis.name, Coordinates(axis.coordinates.values[::-1]))
    order = rng.sample(range(len(axes)), len(axes)) if may_transpose else range(len(axes))
    return Held(values.transpose(order).copy(), x.labels.with_axes(axes[number] for number in order))


def in_one_order(op, arguments, inputs):
    job = op_job(op, arguments, inputs)
    answer = as_xarray(*run_job(job), *job.labels)
    # keepDims leaves an axis of size 1 for each reduced one but the first, if groups or bins take that one's place.
    answer = answer.squeeze([name for name, size in answer.sizes.items() if size == 1 and name not in answer.coords])
    return answer.sortby(list(answer.coords)).transpose(*sorted(answer.dims))


@pytest.mark.sweep
@pytest.mark.parametrize("op", WITH_INPUTS, ids=lambda op: op.name)
@examples(12)
@given(data=st.data(), seed=st.integers(0, 2**16))
def test_transposing_or_reversing_an_input_changes_no_answer(op, data, seed, tally):
    rng = random.Random(seed)
    try:
        arguments, inputs, _ = drawn(data, op)
        expected = in_one_order(op, arguments, inputs)
    except Refusal:
        return tally.note(checked=False)
    tally.note(checked=True)
    first, *others = inputs
    names = max(inputs, key=lambda x: x.values.ndim).labels.names
    is_by_position = op.family in BY_POSITION or op.name in BY_POSITION_TOO
    if not is_by_position:
        if dimensions := getattr(arguments, "dimensions", ()):
            arguments = arguments.model_copy(update={"dimensions": tuple(names[axis] for axis in dimensions if names)})
        elif "dimensions" in type(arguments).model_fields and len(names) == 1:
            arguments = arguments.model_copy(update={"dimensions": names})
        first = rearranged(rng, first, may_transpose=True, may_reverse=lambda _: True)
    if not (is_by_position and op.name == "where"):
        shared = {axis.name for axis, size in zip(first.labels.axes, first.values.shape, strict=True) if size > 1}
        by_name = op.axes.meeting is not Meeting.AS_GIVEN and op.name not in ("concat", "take_along_axis")
        others = [
            rearranged(
                rng, x, may_transpose=by_name and x.values.ndim <= first.values.ndim, may_reverse=shared.__contains__
            )
            for x in others
        ]
    answer = in_one_order(op, arguments, [first, *others])
    assert answer.dims == expected.dims
    assert answer.coords.equals(expected.coords)
    np.testing.assert_allclose(answer, expected, rtol=1e-9, atol=1e-9)
    return None


@pytest.mark.parametrize("op", [op for op in OPS if op not in POSITIONAL_OPS], ids=lambda op: op.name)
def test_the_example_of_an_op_on_labels_holds(op):
    (values,) = op.example.inputs
    x = labelled(values, **op.example.coordinates) if op.example.coordinates else values
    (result,) = run_job(op_job(op, op.arguments.read(op.example.arguments), [x]))
    assert result.tolist() == op.example.gives
