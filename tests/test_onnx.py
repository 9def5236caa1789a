"""ONNX's own node tests, through HTTP. Every case for these operators is either run or listed with a reason."""

import importlib
import pkgutil
import warnings

import numpy as np
import onnx
import pytest
from onnx.backend.test.case import node as node_cases

from tests.onnx_adapters import ADAPTERS, REDUCTIONS

NO_MAPPING = {
    "test_reduce_log_sum_asc_axes": "there is no op for ReduceLogSum",
    "test_reduce_log_sum_default": "there is no op for ReduceLogSum",
    "test_reduce_log_sum_desc_axes": "there is no op for ReduceLogSum",
    "test_reduce_log_sum_empty_set": "there is no op for ReduceLogSum",
    "test_reduce_log_sum_negative_axes": "there is no op for ReduceLogSum",
    "test_reduce_sum_empty_axes_input_noop": "no dimensions always means the whole tensor",
    "test_reduce_sum_empty_axes_input_noop_example": "no dimensions always means the whole tensor",
}
NOT_NUMBERS = {
    "test_equal_string": "there is no dtype for strings",
    "test_equal_string_broadcast": "there is no dtype for strings",
    "test_identity_opt": "an input is a tensor, never an optional sequence",
    "test_identity_sequence": "an input is a tensor, never a sequence",
}


def load_cases():
    """A module makes its cases when it is imported. ONNX's own collector imports all of them, which is slow."""
    wanted = {operator.lower() for operator in [*ADAPTERS, "ReduceLogSum"]}
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # They divide by zero to make infinities.
        for module in pkgutil.iter_modules(node_cases.__path__):
            if module.name.replace("_", "") in wanted:
                importlib.import_module(f"{node_cases.__name__}.{module.name}")
    # An "expanded" case is the same data again, with the node rewritten as a graph of other operators.
    return {case.name: case for case in node_cases._NodeTestCases if "_expanded" not in case.name}


CASES = load_cases()
RUN = sorted(CASES.keys() - NO_MAPPING.keys() - NOT_NUMBERS.keys())


def run(client, case, inputs):
    (node,) = case.model.graph.node
    attributes = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
    return ADAPTERS[node.op_type](client, node, *inputs, **attributes)


def documented_dtype(operator, inputs, onnx_dtype):
    """ONNX keeps the first input's dtype, where docs/ops.md widens some results."""
    if operator == "Pow":
        return np.result_type(*inputs) if any(x.dtype.kind == "f" for x in inputs) else np.float64
    if onnx_dtype.kind in "iu" and operator in ("Add", "Sub", "Mul", "Mod", "CumSum", "CumProd", "MatMulInteger"):
        return np.uint64 if onnx_dtype == np.uint64 and operator != "Sub" else np.int64
    return np.float32 if onnx_dtype == np.float16 and operator in REDUCTIONS else onnx_dtype


@pytest.mark.parametrize("name", RUN)
def test_node_case(client, name):
    case = CASES[name]
    ((inputs, outputs),) = case.data_sets
    results = run(client, case, inputs)
    operator = case.model.graph.node[0].op_type
    for found, expected in zip(results if isinstance(results, tuple) else [results], outputs, strict=True):
        assert found.dtype == documented_dtype(operator, inputs, expected.dtype)
        assert found.shape == expected.shape
        if expected.dtype.kind == "f" and (found.dtype == expected.dtype or operator in REDUCTIONS):
            np.testing.assert_allclose(found, expected, rtol=case.rtol, atol=case.atol)
        else:
            np.testing.assert_array_equal(found, expected)


def test_every_operator_has_cases():
    assert {CASES[name].model.graph.node[0].op_type for name in RUN} == ADAPTERS.keys()


@pytest.mark.parametrize("name", NO_MAPPING)
def test_a_listed_case_exists_and_has_no_mapping(client, name):
    ((inputs, _),) = CASES[name].data_sets
    with pytest.raises((KeyError, TypeError), match=r"ReduceLogSum|noop_with_empty_axes"):
        run(client, CASES[name], inputs)


@pytest.mark.parametrize("name", NOT_NUMBERS)
def test_a_listed_case_exists_and_has_no_tensor_of_numbers(name):
    ((inputs, _),) = CASES[name].data_sets
    assert all(isinstance(x, list) or x.dtype == object for x in inputs)


def test_the_catalogue_names_real_operators_and_they_are_run(client):
    names = {entry["onnxName"] for entry in client.get("/v1/ops").json()["ops"]} - {None}
    assert [name for name in names if not onnx.defs.has(name)] == []
    assert {name for name in names if name.startswith("Reduce")} == set(REDUCTIONS)
    assert names - ADAPTERS.keys() == {"Cast"}  # most of its cases are of dtypes that we lack
