"""Compare tensors that broadcast, test each element, and combine the answers. Comparisons are exact, with no eps."""

from functools import partial

import numpy as np

from service.ops.elementwise import elementwise
from service.ops.op import Example
from service.ops.promotion import COMPARED, LOGICAL
from service.ops.units import of_all

answering = partial(elementwise, family="comparison", typing=COMPARED)
comparing = partial(
    answering, compared=of_all, edges="Empty tensors give empty results. With a NaN, only not_equals is true."
)
testing = partial(answering, edges="Empty tensors give empty results. Integers are finite.")
combining = partial(answering, typing=LOGICAL, edges="Empty tensors give empty results. NaN is non-zero, and so true.")

EQUALS = comparing(
    "equals",
    "x == y.",
    np.equal,
    onnx_name="Equal",
    tensorflow_names=("Equal",),
    example=Example([1, 2], 2, gives=[False, True]),
)
NOT_EQUALS = comparing(
    "not_equals",
    "x != y.",
    np.not_equal,
    tensorflow_names=("NotEqual",),
    example=Example([1, 2], 2, gives=[True, False]),
)
LESS = comparing(
    "less",
    "x < y.",
    np.less,
    onnx_name="Less",
    tensorflow_names=("Less",),
    example=Example([1, 2], 2, gives=[True, False]),
)
LESS_EQUAL = comparing(
    "less_equal",
    "x <= y.",
    np.less_equal,
    onnx_name="LessOrEqual",
    tensorflow_names=("LessEqual",),
    example=Example([2, 3], 2, gives=[True, False]),
)
GREATER = comparing(
    "greater",
    "x > y.",
    np.greater,
    onnx_name="Greater",
    tensorflow_names=("Greater",),
    example=Example([2, 3], 2, gives=[False, True]),
)
GREATER_EQUAL = comparing(
    "greater_equal",
    "x >= y.",
    np.greater_equal,
    onnx_name="GreaterOrEqual",
    tensorflow_names=("GreaterEqual",),
    example=Example([1, 2], 2, gives=[False, True]),
)
IS_NAN = testing(
    "isnan",
    "Whether each element is NaN.",
    np.isnan,
    op_num=2,
    onnx_name="IsNaN",
    tensorflow_names=("IsNan",),
    example=Example([1, np.nan], gives=[False, True]),
)
IS_INF = testing(
    "isinf",
    "Whether each element is an infinity.",
    np.isinf,
    op_num=1,
    onnx_name="IsInf",
    tensorflow_names=("IsInf",),
    example=Example([1, -np.inf], gives=[False, True]),
)
IS_FINITE = testing(
    "isfinite",
    "Whether each element is neither NaN nor an infinity.",
    np.isfinite,
    op_num=3,
    tensorflow_names=("IsFinite",),
    example=Example([1, np.inf], gives=[True, False]),
)
AND = combining(
    "boolean_and",
    "Whether both are non-zero.",
    np.logical_and,
    onnx_name="And",
    tensorflow_names=("LogicalAnd",),
    example=Example([0, 2], 1, gives=[False, True]),
)
OR = combining(
    "boolean_or",
    "Whether either is non-zero.",
    np.logical_or,
    onnx_name="Or",
    tensorflow_names=("LogicalOr",),
    example=Example([0, 2], 0, gives=[False, True]),
)
NOT = combining(
    "boolean_not",
    "Whether each element is zero.",
    np.logical_not,
    onnx_name="Not",
    tensorflow_names=("LogicalNot",),
    example=Example([0, 2], gives=[True, False]),
)
