"""The bits of integers, such as a file's quality flags. Negative ones are in two's complement."""

from collections.abc import Callable
from functools import partial

import numpy as np

from service.core.dtypes import DTYPES, INT64, UINT64, is_float
from service.core.errors import Refusal
from service.graph import integers
from service.graph.expr import Expr, Primitive
from service.ops.arguments import Arguments
from service.ops.op import Example, Op
from service.ops.promotion import PROMOTED, promote, promoted_dtype

on_bits = partial(
    Op, family="bitwise", input_counts=(2,), input_dtypes=tuple(dtype for dtype in DTYPES if not is_float(dtype))
)
_MASKING = "Empty tensors give empty results. A uint64 with a signed integer is refused, as no dtype holds both."


def _masking(primitive: Primitive) -> Callable[[Arguments, Expr, Expr], Expr]:
    def build(_: Arguments, x: Expr, y: Expr) -> Expr:
        if is_float(dtype := promoted_dtype([x, y])):
            detail = "No integer dtype holds both a uint64 and a signed integer. Convert one with the op cast."
            raise Refusal("invalid_dtype", detail, "inputs[1].dtype")
        return primitive(dtype, *promote(x, y))

    return build


BITWISE_AND = on_bits(
    "bitwise_and",
    "x & y: the bits that both have.",
    returns=PROMOTED.about,
    build=_masking(integers.BITWISE_AND),
    edges=_MASKING,
    example=Example(np.array([5, 2], np.uint8), np.uint8(4), gives=[4, 0]),
)
BITWISE_OR = on_bits(
    "bitwise_or",
    "x | y: the bits that either has.",
    returns=PROMOTED.about,
    build=_masking(integers.BITWISE_OR),
    edges=_MASKING,
    example=Example(np.array([5, 2], np.uint8), np.uint8(4), gives=[5, 6]),
)
LEFT_SHIFT = on_bits(
    "left_shift",
    "x << y: x times 2 to the power of y.",
    returns="uint64 if x is, else int64",
    build=lambda _, x, y: integers.LEFT_SHIFT(UINT64 if x.dtype == UINT64 else INT64, x, y),
    edges="Empty tensors give empty results. A negative y is refused, and so is a result that does not fit.",
    example=Example(np.array([1, 200], np.uint8), np.uint8(2), gives=[4, 800]),
)
RIGHT_SHIFT = on_bits(
    "right_shift",
    "x >> y: x over 2 to the power of y, rounded down.",
    returns="the first input's dtype",
    build=lambda _, x, y: integers.RIGHT_SHIFT(x.dtype, x, y),
    edges="Empty tensors give empty results. A negative y is refused. One past the last bit gives 0 or -1.",
    example=Example(np.array([13, -13], np.int8), np.int8(2), gives=[3, -4]),
)
