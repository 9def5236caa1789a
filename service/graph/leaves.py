"""The expressions that read no others."""

from typing import Any

import numpy as np

from service.core.dtypes import INT64
from service.core.specs import Spec
from service.graph.expr import Expr, Primitive
from service.graph.forms import Assembled, Constant, Given

INPUT = Primitive("input", lambda arguments: arguments[1], lambda node: Given(node.arguments[0]))


def given(position: int, spec: Spec) -> Expr:
    return INPUT((position, spec))


def _lower_constant(node: Expr) -> Constant:
    return Constant(np.frombuffer(node.arguments[0], node.dtype).reshape(()))


# The value is kept as bytes, because 0.0 equals -0.0 and NaN equals nothing.
_CONSTANT = Primitive("constant", lambda arguments: arguments[1], _lower_constant)


def constant(value: Any, spec: Spec) -> Expr:
    return _CONSTANT((np.array(value, spec.dtype).tobytes(), spec))


def _lower_positions(_: Expr) -> Assembled:
    return Assembled(lambda ranges: np.arange(ranges[0].start, ranges[0].stop, ranges[0].step, dtype=INT64))


_POSITIONS = Primitive("positions", lambda size: Spec(INT64, (size,)), _lower_positions)


def positions(size: int) -> Expr:
    """0, 1, 2 and so on."""
    return _POSITIONS(size)
