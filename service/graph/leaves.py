"""The expressions that read no others."""

from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from service.core.dtypes import BOOL, FLOAT64, INT64, UINT64, Array, DType, greatest, least
from service.core.specs import Spec
from service.graph.expr import Expr, Primitive
from service.graph.forms import Assembled, Constant, Given
from service.graph.marks import UNMARKED, Marks

INPUT = Primitive("input", itemgetter(1), lambda node: Given(node.arguments[0]), marks=itemgetter(2))


def given(position: int, spec: Spec, marks: Marks = UNMARKED) -> Expr:
    return INPUT((position, spec, marks._replace(may_have_faults=not marks.has_missing_values)))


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


def _lower_vector(node: Expr) -> Assembled:
    values = np.frombuffer(node.arguments[0], node.dtype)
    return Assembled(lambda ranges: values[ranges[0].start : ranges[0].stop : ranges[0].step])


_VECTOR = Primitive("vector", itemgetter(1), _lower_vector)


def vector(values: Array) -> Expr:
    """Numbers that are known before anything is run, such as coordinates."""
    return _VECTOR((values.tobytes(), Spec(values.dtype, values.shape)))


class Bare(NamedTuple):
    """A number that stands for an input. Make one with `bare`."""

    dtype: DType  # what it has where there is no tensor for it to follow
    data: bytes

    @property
    def array(self) -> Array:
        return np.frombuffer(self.data, self.dtype).reshape(())


def bare(value: bool | int | float) -> Bare:
    dtype = BOOL if isinstance(value, bool) else FLOAT64
    if type(value) is int:
        dtype = next((each for each in (INT64, UINT64) if least(each) <= value <= greatest(each)), FLOAT64)
    return Bare(dtype, np.array(value, dtype).tobytes())


NUMBER = Primitive(
    "number",
    lambda arguments: Spec(arguments[0].dtype, ()),
    lambda node: Constant(value_of(node)),
    bounds=lambda arguments: (int(arguments[0].array),) * 2,
)


def bare_number(value: Bare, position: int | None = None) -> Expr:
    """With a position among a request's inputs, it has a gradient of its own even if another has its value."""
    return NUMBER((value, position))


def value_of(node: Expr) -> Array:
    value: Bare = node.arguments[0]
    return value.array
