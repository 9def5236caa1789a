"""The expressions that read no others."""

import math
from collections.abc import Sequence
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from service.core.dtypes import BOOL, FLOAT64, INT64, UINT64, Array, DType, greatest, least
from service.core.errors import Refusal, show
from service.core.fields import NON_FINITE
from service.core.specs import Spec
from service.graph.expr import Expr, Primitive
from service.graph.forms import Assembled, Constant, Given
from service.graph.marks import UNMARKED, Marks

LONGEST_TEXT = 256  # characters, of an input. It is kept with its plan.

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


def listed(numbers: Sequence[bool | int | float]) -> Array:
    """In the dtype that they have together, as in NumPy."""
    values = np.array(numbers)
    if values.dtype.kind in "biu":
        return values
    if any(type(number) is int and float(number) != number for number in numbers):
        raise Refusal("invalid_data", "No one dtype holds all of these numbers exactly. Give them as a tensor.")
    return values.astype(FLOAT64, copy=False)


class Bare(NamedTuple):
    """A number or a text that stands for an input. Make one with `bare`."""

    dtype: DType  # what it has where there is no tensor for it to follow
    data: bytes
    text: str | None = None

    @property
    def is_number(self) -> bool:
        return self.text is None or self.text in NON_FINITE

    @property
    def value(self) -> Any:
        """As it was given."""
        return self.array.item() if self.text is None else self.text

    @property
    def array(self) -> Array:
        return np.frombuffer(self.data, self.dtype).reshape(())


def bare(value: bool | int | float | str) -> Bare:
    if isinstance(value, str):
        if len(value) > LONGEST_TEXT or not value.isprintable():
            detail = f"Text as an input has at most {LONGEST_TEXT} printable characters."
            raise Refusal("invalid_field", f"{detail} A tensor is a map with dtype, shape and data.")
        return bare(NON_FINITE.get(value, math.nan))._replace(text=value)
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
    if not value.is_number:
        raise Refusal("invalid_field", f"An op's input is a tensor or a number, but {show(value.text)} is text.")
    return NUMBER((value, position))


def value_of(node: Expr) -> Array:
    value: Bare = node.arguments[0]
    return value.array
