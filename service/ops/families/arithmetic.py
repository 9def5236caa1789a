"""Arithmetic on two float tensors that broadcast, so that a graph can centre, scale and take ratios."""

from collections.abc import Callable
from typing import Any, Unpack

import numpy as np

from service.core.dtypes import FLOATS, Array
from service.kernels.numeric import as_float64, working
from service.ops.arguments import Arguments
from service.ops.op import Example, Gradient, Identity, Op, shared_dtype
from service.ops.plan import Node, elementwise, pullback


def binary(
    ufunc: np.ufunc,
    summary: str,
    slopes: tuple[Callable[[Array, Array], Any], Callable[[Array, Array], Any]],
    about_slopes: str,
    example: Example,
    **identity: Unpack[Identity],
) -> Op:
    def build(_: Arguments, x: Node, y: Node) -> Node:
        # float32 has over twice the digits of a 16-bit float, so rounding twice is as exact as rounding once.
        return elementwise(lambda a, b: ufunc(working(a), working(b)), shared_dtype(x, y), x, y)

    def gradient(_: Arguments, g: Node, *inputs: Node) -> list[Node]:
        def chain(slope: Callable[[Array, Array], Any]) -> Callable[..., Array]:
            return lambda g, x, y: as_float64(g) * slope(as_float64(x), as_float64(y))

        return [pullback(chain(slope), x, g, *inputs) for slope, x in zip(slopes, inputs, strict=True)]

    return Op(
        ufunc.__name__,
        summary,
        family="arithmetic",
        input_counts=(2,),
        input_dtypes=FLOATS,
        returns="the inputs' dtype",
        build=build,
        gradient=Gradient(about_slopes, gradient),
        edges="Empty tensors give empty results. NaNs, infinities and division by zero follow IEEE 754.",
        example=example,
        **identity,
    )


ADD = binary(
    np.add,
    "x + y.",
    (lambda *_: 1, lambda *_: 1),
    "1 for each input.",
    Example([1, 2], 10, gives=[11, 12]),
    onnx_name="Add",
    tensorflow_names=("Add", "AddV2"),
)
SUBTRACT = binary(
    np.subtract,
    "x - y.",
    (lambda *_: 1, lambda *_: -1),
    "1 for x, and -1 for y.",
    Example([3, 5], 1, gives=[2, 4]),
    onnx_name="Sub",
    tensorflow_names=("Sub",),
)
MULTIPLY = binary(
    np.multiply,
    "x times y.",
    (lambda _, y: y, lambda x, _: x),
    "y for x, and x for y.",
    Example([1, 2], [3, 4], gives=[3, 8]),
    onnx_name="Mul",
    tensorflow_names=("Mul",),
)
DIVIDE = binary(
    np.divide,
    "x / y.",
    (lambda _, y: 1 / y, lambda x, y: -x / y / y),
    "1 / y for x, and -x / y^2 for y.",
    Example([3, 8], 2, gives=[1.5, 4]),
    onnx_name="Div",
    tensorflow_names=("RealDiv",),
)
