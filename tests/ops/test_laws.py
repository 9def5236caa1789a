"""What holds for every op. Each law is written once and run over the registry."""

import itertools
import random
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from service.calls.all_ops import POSITIONAL_OPS
from service.calls.registry import find_op
from service.core.errors import Refusal
from service.engine.jobs import op_job
from service.graph import percentiles, softmax
from tests.ops.cases import (
    LARGE_SHAPES,
    REDUCTIONS,
    STORAGE_LISTS,
    Case,
    cases,
    dtypes_of,
    edge_values,
    examples,
    usual_dtype,
)
from tests.ops.reference import REFERENCE, RefusedError, Tensor
from tests.ops.reference_numbers import DTYPES, NAN
from tests.ops.running import USUAL, assert_agrees, cut_into, execute, given_to, run_job, store, to_array, to_tensor

every_op = pytest.mark.parametrize("op", POSITIONAL_OPS, ids=lambda op: op.name)
ADD_AN_AXIS = ("matrix_diag", "expand_dims", "stack", "percentile")  # and so refuse the greatest rank
TINY_TUNINGS = st.builds(cut_into, st.sampled_from([1, 2, 4]), st.sampled_from([7, 3, 1, 20, 1000]), st.integers(1, 4))
MIDDLING_TUNINGS = st.builds(
    cut_into, st.sampled_from([1024, 128]), st.sampled_from([3000, 700]), st.sampled_from([8, 128])
)


def check(op, case, storages, tuning, tally):
    """The reference's answer however the inputs are stored and cut, and the same bits on any number of threads."""
    arguments, arrays = given_to(op, case.arguments), [to_array(x) for x in case.inputs]
    try:
        expected = REFERENCE[op.name](*case.inputs, **case.arguments)
    except RefusedError:
        with pytest.raises(Refusal):
            run_job(op_job(op, arguments, arrays))
        tally.note(checked=False)
        return
    job = op_job(op, arguments, list(map(store, arrays, storages)))
    (whole,), (cut,), (threaded,) = run_job(job), run_job(job, tuning), run_job(job, tuning, threads=3)
    assert_agrees(whole, expected, tally)
    assert_agrees(cut, expected)
    assert threaded.tobytes() == cut.tobytes()

    (planned,) = job.outputs
    bounded = planned.op.is_selection
    assert whole.shape[bounded:] == planned.shape[bounded:]
    assert whole.shape <= planned.shape


@pytest.fixture(params=["singly", "together"])
def long_lines(monkeypatch, request):
    """Every line is taken for a long one."""
    monkeypatch.setattr(percentiles, "LONGEST_SORTED", 0)
    if request.param == "together":
        monkeypatch.setattr(percentiles, "MOST_FOUND_SINGLY", 0)


@pytest.mark.sweep
@pytest.mark.parametrize("dtype", DTYPES)
@examples(10)
@given(data=st.data(), storages=STORAGE_LISTS)
@pytest.mark.usefixtures("long_lines")
def test_percentiles_by_counting_bits_give_the_reference(dtype, data, storages, tally):
    op = find_op("percentile")
    case = data.draw(cases(op, dtype))
    # With groups, the tables of counts are cut into blocks too, and tiny ones would take minutes.
    check(op, case, storages, USUAL if "groups" in case.arguments else cut_into(4, 7), tally)


@pytest.mark.sweep
@pytest.mark.parametrize("dtype", dtypes_of(find_op("softmax")))
@examples(10)
@given(data=st.data(), storages=STORAGE_LISTS, tuning=TINY_TUNINGS)
@pytest.mark.parametrize("most", [0, 64], ids=["two", "one"])
def test_softmax_in_passes_gives_the_reference(dtype, most, data, storages, tuning, tally):
    op = find_op("softmax")
    with mock.patch.multiple(softmax, LARGEST_AT_ONCE=-1, IN_CACHE=4, MOST_IN_ONE_PASS=most):
        check(op, data.draw(cases(op, dtype)), storages, tuning, tally)


def test_the_registry_and_the_reference_have_the_same_ops():
    assert sorted(op.name for op in POSITIONAL_OPS) == sorted(REFERENCE)


@pytest.mark.sweep
@pytest.mark.parametrize(("name", "dtype"), [(op.name, dtype) for op in POSITIONAL_OPS for dtype in dtypes_of(op)])
@examples(3)
@given(data=st.data(), storages=STORAGE_LISTS, tuning=TINY_TUNINGS)
def test_small_tensors_give_the_reference(name, dtype, data, storages, tuning, tally):
    op = find_op(name)
    check(op, data.draw(cases(op, dtype)), storages, tuning, tally)


@pytest.mark.sweep
@every_op
@examples(5)
@given(data=st.data(), storages=STORAGE_LISTS, tuning=MIDDLING_TUNINGS)
def test_large_tensors_give_the_reference(op, data, storages, tuning, tally):
    dtype = data.draw(st.sampled_from(dtypes_of(op)[::-1]))
    check(op, data.draw(cases(op, dtype, st.sampled_from(LARGE_SHAPES))), storages, tuning, tally)


@pytest.mark.sweep
@pytest.mark.parametrize("op", [op for op in POSITIONAL_OPS if op.name not in ADD_AN_AXIS], ids=lambda op: op.name)
@examples(2)
@given(data=st.data(), storages=STORAGE_LISTS)
def test_the_greatest_rank_gives_the_reference(op, data, storages, tally):
    check(
        op,
        data.draw(cases(op, "float32" if usual_dtype(op) == "float64" else "int32", st.just((2, *[1] * 29, 3, 2)))),
        storages,
        cut_into(2, 5),
        tally,
    )


@pytest.mark.parametrize("shape", LARGE_SHAPES, ids=str)
@pytest.mark.parametrize("name", ["countNonZero", "imin", "last_index"])
def test_every_arrangement_of_a_block_gives_the_reference(name, shape):
    """These three use every primitive of layout.py. Zeros are rare, so that counts pass what a byte holds."""
    op, values = find_op(name), random.Random(0).choices([0.0, 1.0, 2.0, NAN], [1, 100, 100, 20], k=np.prod(shape))
    x, arguments = Tensor("float16", shape, values), {"condition": {"mode": "equals"}} if name == "last_index" else {}
    array = to_array(x)
    for count in range(1, len(shape) + 1):
        for axes in itertools.combinations(range(len(shape)), count):
            arguments["dimensions"] = list(axes)
            expected = REFERENCE[name](x, **arguments)
            for order, tuning in itertools.product("CF", [USUAL, cut_into(256, 3000, 8)]):
                assert_agrees(*run_job(op_job(op, given_to(op, arguments), [store(array, order)]), tuning), expected)


@pytest.mark.sweep
@pytest.mark.parametrize("op", REDUCTIONS, ids=lambda op: op.name)
@pytest.mark.parametrize("dtype", ["int64", "uint8", "float32", "float64"])
def test_every_pair_of_edge_values_reduces_to_the_reference(op, dtype, tally):
    values = edge_values(dtype)
    x = Tensor(dtype, (len(values) ** 2, 2), [v for pair in itertools.product(values, repeat=2) for v in pair])
    inputs = [x, x._replace(values=x.values[::-1])][: op.input_counts[0]]
    fields = op.arguments.model_fields
    arguments = {"dimensions": [1]}
    if "condition" in fields and fields["condition"].is_required():
        arguments["condition"] = {"mode": "greater_than"}
    for flags in [{"skip_nan": True}, {"skip_nan": False}] if "skip_nan" in fields and "float" in dtype else [{}]:
        # In Fortran order each column is a block of its own, so that the two values meet in a merge.
        check(op, Case(inputs, arguments | flags), "FF", cut_into(len(values) ** 2, len(values) ** 2, run=2**12), tally)


@pytest.mark.parametrize(
    "op", [op for op in REDUCTIONS if "condition" in op.arguments.model_fields], ids=lambda op: op.name
)
def test_an_empty_axis_gives_what_leaving_everything_out_gives(op):
    # For `all` the condition is the question, and an empty axis is the case where nothing fails it.
    condition = {"mode": "is_finite" if op.name == "all" else "is_nan"}
    for dtype in DTYPES:
        left_out = execute(op.name, *[np.ones((2, 3), dtype)] * op.input_counts[0], dimensions=[1], condition=condition)
        nothing = [np.ones((2, 0), dtype)] * op.input_counts[0]
        try:
            REFERENCE[op.name](*map(to_tensor, nothing), dimensions=[1], condition=condition)
        except RefusedError:
            assert left_out.tolist() == [-1, -1]
            with pytest.raises(Refusal):
                execute(op.name, *nothing, dimensions=[1], condition=condition)
        else:
            empty = execute(op.name, *nothing, dimensions=[1], condition=condition)
            assert_agrees(empty, to_tensor(left_out))


@every_op
def test_the_example_holds(op):
    (result,) = run_job(op_job(op, op.arguments.read(op.example.arguments), op.example.inputs))
    assert result.shape == np.shape(op.example.gives)
    np.testing.assert_allclose(result.astype(float), np.array(op.example.gives, float), rtol=1e-6)
