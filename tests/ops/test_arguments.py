"""What arguments and names mean, and the calls that planning refuses."""

import numpy as np
import pytest

from service.calls.all_ops import OPS
from service.calls.registry import find_op
from service.core.errors import Refusal
from service.core.text import read_json
from service.ops.condition_forms import LONGEST_TEXT, read_condition
from tests.ops.reference_numbers import MODES
from tests.ops.running import execute

X, INTEGERS = np.zeros((2, 3), np.float32), np.zeros((2, 3), np.uint8)


def test_modes_have_nd4j_numbers_and_factory_names():
    numbered = [name for name in MODES if name != "equals"]
    assert [read_condition({"mode": number}).mode.name for number in range(16)] == numbered
    for factory, number in ("epsEquals", 0), ("epsNotEquals", 1), ("absGreaterThanOrEqual", 12), ("isNan", 9):
        assert read_condition(factory).mode.number == number


@pytest.mark.parametrize(
    "spelling",
    [
        "epsilon_equals:2:0.5",
        " EpsEquals : 2.0 : 5e-1 ",
        '{"mode": 0, "value": 2, "eps": 0.5}',
        {"Mode": 0.0, "Compare": 2, "Eps": 0.5, "And": [], "Or": None, "Not": None},
    ],
)
def test_spellings_of_one_condition(spelling):
    assert read_condition(spelling) == read_condition({"mode": "epsilon_equals", "value": 2, "eps": 0.5})


def test_a_mode_ignores_what_it_does_not_use():
    assert read_condition({"mode": "is_nan", "value": "NaN", "eps": -1}) == read_condition("is_nan")
    assert read_condition("less_than:1:-1") == read_condition("less_than:1")


@pytest.mark.parametrize(
    ("condition", "words"),
    [
        ("equals:nan", "is_nan"),
        ("epsilon_equals:1:-1", "0 or more"),
        ("equals:1:0.1", "epsilon_equals"),
        ({"mode": 0, "eps": 0}, "use equals"),
        ({"mode": 16}, "0 to 15"),
        ("greater_then:1", "greater_than"),
        ("less_than:1:2:3", "mode[:value[:eps]]"),
        ({"and": []}, "needs a mode"),
        ({"and": "is_nan"}, "takes a list"),
        ({"mode": "is_nan", "not": "is_nan"}, "Nest one"),
        ({"or": ["is_nan"] * 64}, "64 terms"),
        ({"not": "{" + " " * LONGEST_TEXT}, "characters"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_condition_says_how_to_mend_it(condition, words):
    with pytest.raises(Refusal) as refusal:
        read_condition(condition)
    assert refusal.value.code == "invalid_condition"
    assert words in refusal.value.detail


def test_a_json_integer_of_thousands_of_digits_is_refused_in_our_own_words():
    with pytest.raises(Refusal, match="too many digits"):
        read_json("9" * 5000)


@pytest.mark.parametrize(
    ("name", "inputs", "arguments", "code", "words"),
    [
        ("sum", [X, X], {}, "wrong_input_count", "takes 1 input"),
        ("where", [X, X], {}, "wrong_input_count", "1 or 3"),
        ("sum", [X], {"dimensions": [2]}, "invalid_axis", "-2 to 1"),
        ("sum", [X], {"dimensions": [True]}, "invalid_field", "integer"),
        ("sum", [X], {"keep_dims": 2}, "invalid_field", "true or false"),
        ("imin", [X[:0]], {"dimensions": [0]}, "empty_reduction", "empty"),
        ("match_condition", [X], {}, "missing_field", "condition"),
        ("dot", [X, X.T], {}, "shape_mismatch", "broadcast"),
        ("equals_with_eps", [X, X], {"eps": -1}, "invalid_field", "0 or more"),
        ("softmax", [X], {}, "missing_field", "[-1] for the last"),
        ("softmax", [X], {"dimensions": [0, 1]}, "invalid_axis", "one axis"),
        ("reshape", [X], {"new_shape": [4, -1]}, "shape_mismatch", "6 elements"),
        ("reshape", [X], {"new_shape": [-1, -1]}, "invalid_shape", "one size"),
        ("reshape", [X], {"new_shape": [-2, -3]}, "invalid_shape", "negative"),
        ("reshape", [X[:0]], {"new_shape": [0, -1]}, "shape_mismatch", "0 elements"),
        ("broadcast_to", [X], {"new_shape": [3]}, "shape_mismatch", "sizes of 1"),
        ("broadcast_to", [X], {"new_shape": [2**40, 2**40, 2, 3]}, "invalid_shape", "overflows"),
        ("permute", [X], {"permutation": [0, 0]}, "invalid_axis", "each axis"),
        ("permute", [X], {"permutation": [0, 2]}, "invalid_axis", "-2 to 1"),
        ("expand_dims", [X], {"dimensions": [0, -4]}, "invalid_axis", "twice"),
        ("squeeze", [X], {"dimensions": [1]}, "invalid_axis", "size 1"),
        ("slice", [X], {"index": "2"}, "invalid_slice", "size 2"),
        ("slice", [X], {"index": [0, 1]}, "invalid_field", "gather"),
        ("concat", [], {}, "wrong_input_count", "1 to 256"),
        ("concat", [X, X.T], {}, "shape_mismatch", "except along axis 0"),
        ("concat", [X[0, 0]], {}, "invalid_axis", "rank 0"),
        ("stack", [X, X[:1]], {}, "shape_mismatch", "equal"),
        ("gather", [X, X], {}, "invalid_dtype", "cast"),
        ("gather", [X, X > 0], {}, "invalid_dtype", "choose"),
        ("gather", [X, [[0, 1], [-3, 2]]], {}, "invalid_data", "flat position 2"),
        ("gather", [X, np.uint64(2**64 - 1)], {}, "invalid_data", "-2 to 1"),
        ("gather", [X[:0], [0]], {}, "invalid_data", "empty"),
        ("take_along_axis", [X, [0]], {"dimensions": [0]}, "shape_mismatch", "as many axes"),
        ("mmul", [X, X], {}, "shape_mismatch", "multiply"),
        ("matrix_diag_part", [INTEGERS], {}, "invalid_dtype", "diagonal"),
        ("matrix_diag_part", [X[0]], {}, "invalid_shape", "rank 2"),
        ("matrix_diag", [np.zeros([1] * 32)], {}, "invalid_shape", "32 axes"),
        ("matrix_set_diag", [X, X[0]], {}, "shape_mismatch", "[2]"),
        ("diag_part", [X], {}, "invalid_shape", "twice"),
        ("cas", [X], {"condition": "is_nan"}, "missing_field", "set"),
        ("cas", [X, X], {"condition": "is_nan", "set": 1}, "invalid_field", "not both"),
        ("cas", [INTEGERS], {"condition": "is_nan", "set": 256}, "invalid_field", "0 to 255"),
        ("cas", [np.int64(1)], {"condition": "is_nan", "set": 2.0**53}, "invalid_field", "BigInt"),
        ("choose", [X, X], {"condition": {"not": "equals"}}, "invalid_condition", "single mode"),
        ("cast", [X], {"datatype": 2}, "invalid_dtype", "not a dtype"),
        ("min_max_datatype", [], {"datatype": 5, "min_or_max": 2}, "invalid_field", '"max"'),
    ],
)
def test_a_bad_call_says_how_to_mend_it(name, inputs, arguments, code, words):
    with pytest.raises(Refusal) as refusal:
        execute(name, *inputs, **arguments)
    assert refusal.value.code == code
    assert words in refusal.value.detail


@pytest.mark.parametrize("dimensions", [[], [2**31 - 1], [1, -2, 1.0]])
def test_ways_to_name_the_whole_tensor(dimensions):
    assert execute("countZero", X, dimensions=dimensions, keep_dims=1).tolist() == [[6]]


def test_a_cached_plan_does_not_confuse_the_two_zeros():
    results = [execute("cas", [np.nan], condition="is_nan", set=zero) for zero in (0.0, -0.0)]
    assert np.signbit(results).tolist() == [[False], [True]]


def test_every_name_of_an_op_finds_it():
    for op in OPS:
        for name in filter(None, (op.name, op.onnx_name, *op.aliases, *op.tensorflow_names)):
            assert find_op(f" {name.upper().replace('_', '')} ") is op


def test_op_numbers_are_unique_within_a_family():
    numbers = [(op.family, op.op_num) for op in OPS if op.op_num is not None]
    assert len(numbers) == len(set(numbers))
