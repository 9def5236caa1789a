"""Arithmetic on tensors that broadcast."""

from dataclasses import replace
from functools import partial

import numpy as np

from service.core.dtypes import INT64, is_float
from service.graph import integers
from service.graph.elementwise import formula
from service.graph.expr import Expr
from service.graph.leaves import NUMBER, value_of
from service.graph.reductions import Derivative
from service.kernels import elementwise as kernels
from service.kernels.extremes import GREATEST, LEAST, Extreme
from service.kernels.norms import over
from service.ops.arguments import Arguments
from service.ops.elementwise import elementwise
from service.ops.families import transform
from service.ops.op import Example, Op
from service.ops.promotion import IN_FLOATS, PROMOTED, SIGNED, WIDENED, promote
from service.ops.reduction import slope
from service.ops.units import of_all

arithmetic = partial(elementwise, family="arithmetic")

_BY_ZERO = "Empty tensors give empty results. An integer divided by 0 is refused, and floats follow NumPy."
_NAN_WINS = "Empty tensors give empty results. A NaN wins, and 0.0 is greater than -0.0."


def _extreme_slopes(extreme: Extreme) -> Derivative:
    return slope(
        "1 for the one that is picked, and a half each on a tie.",
        extreme.share_of_pair,
        lambda x, y: extreme.share_of_pair(y, x),
    )


ADD = arithmetic(
    "add",
    "x + y.",
    np.add,
    for_integers=integers.ADD,
    onnx_name="Add",
    tensorflow_names=("Add", "AddV2"),
    typing=WIDENED,
    compared=of_all,
    gradient=slope("1 for each input.", lambda: 1, lambda: 1),
    example=Example([1, 2], 10, gives=[11, 12]),
)
SUBTRACT = arithmetic(
    "subtract",
    "x - y.",
    np.subtract,
    for_integers=integers.SUBTRACT,
    onnx_name="Sub",
    tensorflow_names=("Sub",),
    typing=SIGNED,
    compared=of_all,
    gradient=slope("1 for x, and -1 for y.", lambda: 1, lambda: -1),
    example=Example([3, 5], 1, gives=[2, 4]),
)
MULTIPLY = arithmetic(
    "multiply",
    "x times y.",
    np.multiply,
    for_integers=integers.MULTIPLY,
    onnx_name="Mul",
    tensorflow_names=("Mul",),
    typing=WIDENED,
    gradient=slope("y for x, and x for y.", lambda y: y, lambda x: x),
    example=Example([1, 2], [3, 4], gives=[3, 8]),
)
DIVIDE = arithmetic(
    "divide",
    "x / y.",
    np.divide,
    onnx_name="Div",
    tensorflow_names=("RealDiv",),
    typing=IN_FLOATS,
    gradient=slope("1 / y for x, and -x / y^2 for y.", lambda y: 1 / y, lambda x, y: -x / y / y),
    example=Example([3, 8], 2, gives=[1.5, 4]),
)
FLOOR_DIVIDE = arithmetic(
    "floordiv",
    "x / y, rounded down.",
    np.floor_divide,
    for_integers=integers.FLOOR_DIVIDE,
    aliases=("floor_divide",),
    tensorflow_names=("FloorDiv",),
    typing=WIDENED,
    cost=32,
    temporaries=None,
    edges=_BY_ZERO,
    example=Example([7, -7], 2, gives=[3, -4]),
)
FLOOR_MOD = arithmetic(
    "floormod",
    "What is left of x after floordiv. It has the sign of y.",
    np.mod,
    for_integers=integers.FLOOR_MOD,
    onnx_name="Mod",
    tensorflow_names=("FloorMod",),
    typing=WIDENED,
    cost=32,
    temporaries=None,
    edges=_BY_ZERO,
    compared=of_all,
    gradient=slope(
        "1 for x, -floordiv(x, y) for y, and 0 at the steps where y divides x.",
        lambda x, y: np.mod(x, y) != 0,
        lambda x, y: np.where(np.mod(x, y) == 0, 0, -np.floor_divide(x, y)),
    ),
    example=Example([7, -7], 3, gives=[1, 2]),
)
_POWER = arithmetic(
    "pow",
    "x to the power of y.",
    kernels.power,
    aliases=("power",),
    onnx_name="Pow",
    tensorflow_names=("Pow",),
    typing=IN_FLOATS,
    cost=64,
    temporaries=None,
    gradient=slope(
        "y x^(y - 1) for x, and x^y ln x for y. The first is 0 where y is, and the second where x is.",
        lambda x, y: np.where(y == 0, 0, y * np.float_power(x, y - 1)),
        lambda x, y: np.where(x == 0, 0, np.float_power(x, y) * np.log(x)),
    ),
    example=Example([2, 9], [3, 0.5], gives=[8, 3]),
)


def _power(given: Arguments, x: Expr, y: Expr) -> Expr:
    """x ** 2 is common, and a product is many times as fast."""
    is_written_two = y.op is NUMBER and y.dtype == INT64 and value_of(y) == 2
    return transform.SQUARE(IN_FLOATS.of(x, y)[1][0]) if is_written_two else _POWER.build(given, x, y)


POWER = replace(_POWER, build=_power)
ATAN2 = arithmetic(
    "atan2",
    "atan2(y, x) is the angle of the point (x, y), in radians from -pi to pi.",
    kernels.atan2,
    aliases=("arctan2",),
    tensorflow_names=("Atan2",),
    typing=IN_FLOATS,
    cost=32,
    temporaries=None,
    compared=of_all,
    gradient=slope(
        "x / (x^2 + y^2) for y, -y / (x^2 + y^2) for x, and 0 at the origin.",
        lambda x, y: over(over(y, np.hypot(x, y)), np.hypot(x, y)),
        lambda x, y: over(over(-x, np.hypot(x, y)), np.hypot(x, y)),
    ),
    example=Example([1, 0], [1, -1], gives=[0.7853982, 3.1415927]),
)
HYPOT = arithmetic(
    "hypot",
    "sqrt(x^2 + y^2), without overflow.",
    np.hypot,
    typing=IN_FLOATS,
    cost=24,
    units=of_all,
    gradient=slope(
        "Each input over the result, and 0 at the origin.",
        lambda x, y: over(x, np.hypot(x, y)),
        lambda x, y: over(y, np.hypot(x, y)),
    ),
    example=Example([3, 5], [4, 12], gives=[5, 13]),
)
MAXIMUM = arithmetic(
    "maximum",
    "The greater of x and y.",
    kernels.maximum,
    tensorflow_names=("Maximum",),
    typing=PROMOTED,
    cost=2,
    temporaries=2,
    edges=_NAN_WINS,
    is_arithmetic=False,
    units=of_all,
    gradient=_extreme_slopes(GREATEST),
    example=Example([1, 5], 3, gives=[3, 5]),
)
MINIMUM = arithmetic(
    "minimum",
    "The lesser of x and y.",
    kernels.minimum,
    tensorflow_names=("Minimum",),
    typing=PROMOTED,
    cost=2,
    temporaries=2,
    edges=_NAN_WINS,
    is_arithmetic=False,
    units=of_all,
    gradient=_extreme_slopes(LEAST),
    example=Example([1, 5], 3, gives=[1, 3]),
)
_BETWEEN_NUMBERS = formula(
    "clip",
    kernels.clip,
    lambda x, y, z: GREATEST.share_of_pair(x, y) * LEAST.share_of_pair(np.maximum(x, y), z),
    lambda x, y, z: GREATEST.share_of_pair(y, x) * LEAST.share_of_pair(np.maximum(x, y), z),
    lambda x, y, z: LEAST.share_of_pair(z, np.maximum(x, y)),
    cost=2,
    temporaries=2,
)


def _clip(_: Arguments, x: Expr, low: Expr, high: Expr) -> Expr:
    """The usual case is one step, which is twice as fast as two."""
    if is_float(x.dtype) and x.op is not NUMBER and low.op is high.op is NUMBER:
        return _BETWEEN_NUMBERS(x.dtype, *promote(x, low, high))
    return MINIMUM(MAXIMUM(x, low), high)


CLIP = Op(
    "clipbyvalue",
    "Keep x between low and high, the other two inputs: minimum(maximum(x, low), high).",
    family="arithmetic",
    aliases=("clip",),
    onnx_name="Clip",
    tensorflow_names=("ClipByValue",),
    input_counts=(3,),
    returns=PROMOTED.about,
    build=_clip,
    units=of_all,
    gradient="1 for the input that is picked, and a half each on a tie.",
    edges=_NAN_WINS,
    example=Example([-5, 1, 9], 0, 2, gives=[0, 1, 2]),
)
