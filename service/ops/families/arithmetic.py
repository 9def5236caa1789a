"""Arithmetic on two float tensors that broadcast, so that a graph can centre, scale and take ratios."""

from typing import Unpack

import numpy as np

from service.core.dtypes import FLOATS
from service.graph.elementwise import formula
from service.graph.slopes import Slope
from service.ops.op import Example, Identity, Op, shared_dtype


def binary(
    ufunc: np.ufunc,
    summary: str,
    slopes: tuple[Slope, Slope],
    about: str,
    example: Example,
    **identity: Unpack[Identity],
) -> Op:
    primitive = formula(ufunc.__name__, ufunc, *slopes)
    return Op(
        ufunc.__name__,
        summary,
        family="arithmetic",
        input_counts=(2,),
        input_dtypes=FLOATS,
        returns="the inputs' dtype",
        build=lambda _, x, y: primitive(shared_dtype(x, y), x, y),
        gradient=about,
        edges="Empty tensors give empty results. NaNs, infinities and division by zero follow IEEE 754.",
        example=example,
        **identity,
    )


ADD = binary(
    np.add,
    "x + y.",
    (lambda: 1, lambda: 1),
    "1 for each input.",
    Example([1, 2], 10, gives=[11, 12]),
    onnx_name="Add",
    tensorflow_names=("Add", "AddV2"),
)
SUBTRACT = binary(
    np.subtract,
    "x - y.",
    (lambda: 1, lambda: -1),
    "1 for x, and -1 for y.",
    Example([3, 5], 1, gives=[2, 4]),
    onnx_name="Sub",
    tensorflow_names=("Sub",),
)
MULTIPLY = binary(
    np.multiply,
    "x times y.",
    (lambda y: y, lambda x: x),
    "y for x, and x for y.",
    Example([1, 2], [3, 4], gives=[3, 8]),
    onnx_name="Mul",
    tensorflow_names=("Mul",),
)
DIVIDE = binary(
    np.divide,
    "x / y.",
    (lambda y: 1 / y, lambda x, y: -x / y / y),
    "1 / y for x, and -x / y^2 for y.",
    Example([3, 8], 2, gives=[1.5, 4]),
    onnx_name="Div",
    tensorflow_names=("RealDiv",),
)
