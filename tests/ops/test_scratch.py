"""Admission trusts a schedule's `peak_bytes`, so no job may allocate more."""

import math
import random

import numpy as np
import pytest

from service.calls.all_ops import POSITIONAL_OPS
from service.engine.jobs import gradient_job, op_job
from service.ops.families.histogram import GroupCountArguments
from tests.ops.cases import REDUCTIONS, WITH_GRADIENTS, can_group, dtypes_of
from tests.ops.running import given_to, store
from tests.ops.shape_cases import FITS
from tests.ops.tracing import SLACK, allocated_and_promised

REQUIRED = {"condition": "greater_than:0", "min_lower": 1, "max_upper": 2, "datatype": "bfloat16", "min_or_max": 0}
# The pattern's integers would make these overflow, or divide by zero.
REFUSING = {"floordiv", "floormod", "prod", "reduce_prod", "cumprod"}
NESTED = {"or": ["is_nan", {"and": ["epsilon_not_equals:1", {"not": "abs_less_than:0.1"}]}]}


def tensor(dtype, shape):
    pattern, size = np.array([3, 0, 1, 2, np.nan if "float" in dtype else 1, 1, 1], dtype), math.prod(shape)
    return np.tile(pattern, size // len(pattern) + 1)[:size].reshape(shape)


def call(op, dtype, shape, storage, **wanted):
    if op.name == "arange":
        return given_to(op, {"stop": math.prod(shape)}), []
    if op.name == "searchsorted":
        return given_to(op, {}), [store(x, storage) for x in (np.ones(shape[0], dtype), tensor(dtype, shape))]
    if op.name in FITS:
        rng = random.Random(sum(shape))
        arguments, others, below = FITS[op.name](rng, shape)
        inputs = [tensor(dtype, each) for each in (shape, *others)]
        if below is not None:
            inputs[1] = np.random.default_rng(0).integers(-below, below, others[0])
        return given_to(op, arguments), [store(x, storage) for x in inputs]
    if op.arguments is GroupCountArguments:
        return given_to(op, {"groups": 50}), [store(tensor(dtype, shape), storage)] * op.input_counts[0]
    if can_group(op) and storage.endswith("F"):
        ids = tensor("int8", [shape[axis] for axis in wanted.get("dimensions", (0, 1))])
        given, inputs = call(op, dtype, shape, "C", groups=7, **wanted)
        return given, [*(store(x, storage) for x in inputs), ids]
    count, fields = op.input_counts[0 if can_group(op) else -1], op.arguments.model_fields
    shapes = {"diag": [(400,)], "matrix_diag": [(2000, 8)], "diag_part": [(400, 400)]}.get(op.name, [shape] * count)
    if op.name == "matrix_set_diag":
        shapes[1] = (min(shape),)
    arguments = {name: REQUIRED[name] for name, field in fields.items() if field.is_required()}
    arguments |= {name: value for name, value in wanted.items() if name in fields}
    if count == 2 and op.family == "mask":
        arguments["condition"] = "epsilon_equals"
    make = np.ones if op.name in REFUSING and "float" not in dtype else tensor
    return given_to(op, arguments), [store(make(shape=shape, dtype=dtype), storage) for shape in shapes]


@pytest.mark.sweep
@pytest.mark.parametrize("op", POSITIONAL_OPS, ids=lambda op: op.name)
@pytest.mark.parametrize(
    ("dtype", "shape", "storage", "arguments"),
    [
        ("float64", (300, 400), "unaligned F", {"dimensions": [1], "skip_nan": True}),
        ("float64", (2, 40_000), "C", {"dimensions": [0], "condition": NESTED}),
        ("float16", (30_000, 4), "big-endian", {"dimensions": [0], "condition": "abs_less_than:3"}),
        ("float32", (40_000, 3), "C", {"dimensions": [1]}),
        ("int8", (4000, 100), "F", {"condition": "abs_less_than:3"}),
        ("bool", (4000, 100), "C", {"dimensions": [0]}),
        ("int64", (300, 400), "unaligned", {}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_job_allocates_no_more_than_its_schedule_says(op, dtype, shape, storage, arguments):
    other = "int16" if op.family == "bitwise" else "bfloat16"
    given, inputs = call(op, dtype if dtype in dtypes_of(op) else other, shape, storage, **arguments)
    backward = [gradient_job(op, given, inputs, None)] if op in WITH_GRADIENTS else []
    for job in op_job(op, given, inputs), *backward:
        allocated, promised = allocated_and_promised(job)
        assert allocated <= promised + SLACK


@pytest.mark.sweep
@pytest.mark.parametrize("op", REDUCTIONS, ids=lambda op: op.name)
def test_a_reduction_makes_nothing_as_large_as_a_mask_of_its_input(op):
    given, inputs = call(op, "float32", (1500, 1400), "C", dimensions=[0], condition="less_than:3")
    allocated, _ = allocated_and_promised(op_job(op, given, inputs))
    assert allocated < inputs[0].size // 2
