"""Functions of one tensor, which keep its shape."""

from collections.abc import Callable
from functools import partial

import numpy as np

from service.core.dtypes import BOOL, DType, Shape
from service.graph import integers
from service.graph.elementwise import formula
from service.graph.expr import Expr
from service.graph.softmax import log_softmax, softmax
from service.kernels.elementwise import on_runs, sigmoid
from service.ops.arguments import OneAxisArguments
from service.ops.elementwise import elementwise
from service.ops.op import Example, Op
from service.ops.promotion import AS_SIZE, IN_FLOATS, PROMOTED, SIGNED, WIDENED
from service.ops.reduction import slope

transforming = partial(elementwise, family="transform")
smooth = partial(transforming, typing=IN_FLOATS, cost=12, temporaries=None)
stepped = partial(transforming, typing=PROMOTED._replace(about="the input's dtype"))


rounding = partial(stepped, for_integers=formula("whole", np.asarray))

SQRT = smooth(
    "sqrt",
    "The square root.",
    np.sqrt,
    onnx_name="Sqrt",
    tensorflow_names=("Sqrt",),
    cost=1,
    temporaries=0,
    gradient=slope("1 / (2 sqrt(x)).", lambda x: 0.5 / np.sqrt(x + 0)),
    example=Example([4, 9], gives=[2, 3]),
)
EXP = smooth(
    "exp",
    "e to the power of x.",
    on_runs(np.exp),
    op_num=23,
    onnx_name="Exp",
    tensorflow_names=("Exp",),
    gradient=slope("exp(x).", lambda x: np.exp(x)),
    example=Example([0, 1], gives=[1, 2.7182817]),
)
EXPM1 = smooth(
    "expm1",
    "exp(x) - 1, with all its digits near 0.",
    on_runs(np.expm1),
    op_num=51,
    tensorflow_names=("Expm1",),
    gradient=slope("exp(x).", lambda x: np.exp(x)),
    example=Example([0, 1e-10], gives=[0, 1e-10]),
)
LOG = smooth(
    "log",
    "The natural logarithm.",
    on_runs(np.log),
    op_num=24,
    onnx_name="Log",
    tensorflow_names=("Log",),
    gradient=slope("1 / x.", lambda x: 1 / (x + 0)),
    example=Example([1, 10], gives=[0, 2.3025851]),
)
LOG1P = smooth(
    "log1p",
    "log(1 + x), with all its digits near 0.",
    on_runs(np.log1p),
    op_num=44,
    tensorflow_names=("Log1p",),
    gradient=slope("1 / (1 + x).", lambda x: 1 / (1 + x)),
    example=Example([0, 1e-10], gives=[0, 1e-10]),
)
LOG2 = smooth(
    "log2",
    "The logarithm to base 2.",
    on_runs(np.log2),
    gradient=slope("1 / (x ln 2).", lambda x: 1 / ((x + 0) * np.log(2))),
    example=Example([1, 8], gives=[0, 3]),
)
LOG10 = smooth(
    "log10",
    "The logarithm to base 10.",
    on_runs(np.log10),
    gradient=slope("1 / (x ln 10).", lambda x: 1 / ((x + 0) * np.log(10))),
    example=Example([1, 100], gives=[0, 2]),
)
SIN = smooth(
    "sin",
    "The sine, of radians.",
    on_runs(np.sin),
    op_num=27,
    onnx_name="Sin",
    tensorflow_names=("Sin",),
    gradient=slope("cos(x).", lambda x: np.cos(x)),
    example=Example([0, 1], gives=[0, 0.841471]),
)
COS = smooth(
    "cos",
    "The cosine, of radians.",
    on_runs(np.cos),
    op_num=22,
    onnx_name="Cos",
    tensorflow_names=("Cos",),
    gradient=slope("-sin(x).", lambda x: -np.sin(x)),
    example=Example([0, 1], gives=[1, 0.5403023]),
)
TAN = smooth(
    "tan",
    "The tangent, of radians.",
    on_runs(np.tan),
    tensorflow_names=("Tan",),
    gradient=slope("1 / cos(x)^2.", lambda x: 1 / np.square(np.cos(x))),
    example=Example([0, 1], gives=[0, 1.5574077]),
)
RADIANS = smooth(
    "radians",
    "Degrees as radians.",
    lambda x: x * (np.pi / 180),
    aliases=("deg2rad",),
    cost=1,
    temporaries=0,
    gradient=slope("pi / 180.", lambda: np.pi / 180),
    example=Example([0, 180], gives=[0, 3.1415927]),
)
DEGREES = smooth(
    "degrees",
    "Radians as degrees.",
    lambda x: x * (180 / np.pi),
    aliases=("rad2deg",),
    cost=1,
    temporaries=0,
    gradient=slope("180 / pi.", lambda: 180 / np.pi),
    example=Example([0, 1], gives=[0, 57.29578]),
)
TANH = smooth(
    "tanh",
    "The hyperbolic tangent.",
    on_runs(np.tanh),
    op_num=29,
    onnx_name="Tanh",
    tensorflow_names=("Tanh",),
    gradient=slope("1 / cosh(x)^2.", lambda x: np.square(1 / np.cosh(x))),
    example=Example([0, 1], gives=[0, 0.7615942]),
)
SIGMOID = smooth(
    "sigmoid",
    "1 / (1 + exp(-x)), without overflow.",
    sigmoid,
    op_num=26,
    onnx_name="Sigmoid",
    tensorflow_names=("Sigmoid",),
    cost=16,
    temporaries=3,
    gradient=slope("sigmoid(x) sigmoid(-x).", lambda x: sigmoid(x) * sigmoid(-x)),
    example=Example([-1000, 0, 1000], gives=[0, 0.5, 1]),
)
ABS = transforming(
    "abs",
    "The absolute value.",
    np.abs,
    for_integers=integers.ABS,
    op_num=0,
    onnx_name="Abs",
    tensorflow_names=("Abs",),
    typing=AS_SIZE,
    gradient=slope("sign(x).", lambda x: np.sign(x)),
    example=Example([-2, 3], gives=[2, 3]),
)
NEG = transforming(
    "neg",
    "-x.",
    np.negative,
    for_integers=integers.NEGATE,
    op_num=3,
    aliases=("negative",),
    onnx_name="Neg",
    tensorflow_names=("Neg",),
    typing=SIGNED,
    gradient=slope("-1.", lambda: -1),
    example=Example([-2, 3], gives=[2, -3]),
)
SQUARE = transforming(
    "square",
    "x times x.",
    np.square,
    for_integers=integers.SQUARE,
    op_num=12,
    tensorflow_names=("Square",),
    typing=WIDENED,
    gradient=slope("2x.", lambda x: 2 * x),
    example=Example([-2, 3], gives=[4, 9]),
)
SIGN = stepped(
    "sign",
    "-1, 0 or 1, and NaN for NaN.",
    lambda x: x if x.dtype == BOOL else np.sign(x),
    op_num=1,
    onnx_name="Sign",
    tensorflow_names=("Sign",),
    example=Example([-2, 0, 3], gives=[-1, 0, 1]),
)
FLOOR = rounding(
    "floor",
    "Round down to a whole number.",
    np.floor,
    op_num=18,
    onnx_name="Floor",
    tensorflow_names=("Floor",),
    example=Example([-1.5, 1.5], gives=[-2, 1]),
)
CEIL = rounding(
    "ceil",
    "Round up to a whole number.",
    np.ceil,
    op_num=17,
    onnx_name="Ceil",
    tensorflow_names=("Ceil",),
    example=Example([-1.5, 1.5], gives=[-1, 2]),
)
ROUND = rounding(
    "round",
    "Round to the nearest whole number, and a half to the even one.",
    np.rint,
    op_num=4,
    aliases=("rint",),
    onnx_name="Round",
    tensorflow_names=("Round", "Rint"),
    example=Example([0.5, 1.5, 2.6], gives=[0, 2, 3]),
)

normalising = partial(
    Op,
    family="transform",
    arguments=OneAxisArguments,
    returns=IN_FLOATS.about,
    edges="Empty tensors give empty results. A line with a NaN, with inf, or with nothing but -inf is all NaN.",
)


def _along_its_axis(function: Callable[[Expr, Shape, DType], Expr]) -> Callable[[OneAxisArguments, Expr], Expr]:
    return lambda given, x: function(x, (given.axis(len(x.shape)),), IN_FLOATS.of(x)[0])


SOFTMAX = normalising(
    "softmax",
    "exp(x) over its sum along one axis, without overflow.",
    onnx_name="Softmax",
    tensorflow_names=("Softmax",),
    build=_along_its_axis(softmax),
    gradient="y (g - sum(g y)), for the result y and its gradient g.",
    example=Example([1000, 1000], gives=[0.5, 0.5]),
)
LOG_SOFTMAX = normalising(
    "log_softmax",
    "The logarithm of softmax, without underflow.",
    onnx_name="LogSoftmax",
    tensorflow_names=("LogSoftmax",),
    build=_along_its_axis(log_softmax),
    gradient="g - softmax(x) sum(g), for the result's gradient g.",
    example=Example([0, -1000], gives=[0, -1000]),
)
