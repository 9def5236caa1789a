"""ONNX's own node tests, through HTTP. Every case for these operators is either run or listed with a reason."""

import importlib
import pkgutil
import re
import warnings

import numpy as np
import onnx
import pytest
from onnx.backend.test.case import node as node_cases

from tests.calls import execute, outputs, post, tensor

REDUCTIONS = [f"Reduce{name}" for name in ("Sum", "Prod", "Min", "Max", "Mean", "L1", "L2", "SumSquare", "LogSumExp")]

NOT_APPLICABLE = {
    "test_reduce_log_sum_asc_axes": "there is no op for ReduceLogSum",
    "test_reduce_log_sum_default": "there is no op for ReduceLogSum",
    "test_reduce_log_sum_desc_axes": "there is no op for ReduceLogSum",
    "test_reduce_log_sum_empty_set": "there is no op for ReduceLogSum",
    "test_reduce_log_sum_negative_axes": "there is no op for ReduceLogSum",
    "test_reduce_sum_empty_axes_input_noop": "no dimensions always means the whole tensor",
    "test_reduce_sum_empty_axes_input_noop_example": "no dimensions always means the whole tensor",
}


def load_cases():
    """A module makes its cases when it is imported. ONNX's own collector imports all of them, which is slow."""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # They divide by zero to make infinities.
        for module in pkgutil.iter_modules(node_cases.__path__):
            if re.fullmatch("argm..|reduce.*|nonzero|where|trilu", module.name):
                importlib.import_module(f"{node_cases.__name__}.{module.name}")
    # An "expanded" case is the same data again, with the node rewritten as a graph of other operators.
    return {case.name: case for case in node_cases._NodeTestCases if "_expanded" not in case.name}


def reduce(client, node, x, axes=(), *, keepdims=1):
    return execute(client, node.op_type, x, dimensions=list(map(int, axes)), keepDims=bool(keepdims))


def arg_extreme(client, node, x, *, axis=0, keepdims=1, select_last_index=0):
    along = {"dimensions": [axis], "keepDims": bool(keepdims)}
    if not select_last_index:
        return execute(client, node.op_type, x, **along)
    extreme = node.op_type.replace("Arg", "Reduce")
    return graph(
        client,
        x,
        {"name": "extreme", "op": extreme, "inputs": ["x"], "dimensions": [axis], "keepDims": True},
        {"name": "ties", "op": "match_condition_transform", "inputs": ["x", "extreme"], "condition": "equals"},
        {"name": "last", "op": "last_index", "inputs": ["ties"], "condition": "equals:1", **along},
    )


def non_zero(client, _, x):
    return execute(client, "where", x).T


def where(client, node, *inputs):
    return execute(client, node.op_type, *inputs)


def triangle(client, _, x, k=0, *, upper=1):
    def side(upper, reach):
        return {"op": "matrix_band_part", "minLower": reach if upper else -1, "maxUpper": -1 if upper else reach}

    reach = -int(k) if upper else int(k)
    if reach >= 0:
        return graph(client, x, {"name": "band", "inputs": ["x"], **side(upper, reach)})
    # A band always holds the main diagonal. A triangle that does not is x wherever the opposite band is zero.
    return graph(
        client,
        x,
        {"name": "opposite", "inputs": ["x"], **side(not upper, -reach - 1)},
        {"name": "rest", "op": "where", "inputs": ["opposite", "zero", "x"]},
    )


def graph(client, x, *steps):
    inputs = {"x": tensor(x), "zero": tensor(x.dtype.type(0))}
    return outputs(post(client, {"inputs": inputs, "steps": steps}, "/v1/graph"))[steps[-1]["name"]]


# An adapter takes the node's attributes by keyword, so an attribute that it does not know fails the test.
ADAPTERS = dict.fromkeys(REDUCTIONS, reduce) | {
    "ArgMin": arg_extreme,
    "ArgMax": arg_extreme,
    "NonZero": non_zero,
    "Where": where,
    "Trilu": triangle,
}
CASES = load_cases()
RUN = sorted(CASES.keys() - NOT_APPLICABLE.keys())


def run(client, case, inputs):
    (node,) = case.model.graph.node
    attributes = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
    return ADAPTERS[node.op_type](client, node, *inputs, **attributes)


@pytest.mark.parametrize("name", RUN)
def test_node_case(client, name):
    case = CASES[name]
    ((inputs, (expected,)),) = case.data_sets
    found = run(client, case, inputs)
    # Arithmetic on 16-bit floats returns float32.
    assert found.dtype == (np.float32 if expected.dtype == np.float16 else expected.dtype)
    assert found.shape == expected.shape
    if expected.dtype.kind == "f":
        np.testing.assert_allclose(found, expected, rtol=case.rtol, atol=case.atol)
    else:
        np.testing.assert_array_equal(found, expected)


def test_every_operator_has_cases():
    assert {CASES[name].model.graph.node[0].op_type for name in RUN} == ADAPTERS.keys()


@pytest.mark.parametrize("name", NOT_APPLICABLE)
def test_a_listed_case_exists_and_has_no_mapping(client, name):
    ((inputs, _),) = CASES[name].data_sets
    with pytest.raises((KeyError, TypeError), match=r"ReduceLogSum|noop_with_empty_axes"):
        run(client, CASES[name], inputs)


def test_the_catalogue_names_real_operators_and_every_reduction_is_run(client):
    names = {entry["onnxName"] for entry in client.get("/v1/ops").json()["ops"]} - {None}
    assert [name for name in names if not onnx.defs.has(name)] == []
    assert {name for name in names if name.startswith("Reduce")} == set(REDUCTIONS)
