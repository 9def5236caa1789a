"""The record that declares an op. Validation, the catalogue, OpenAPI and the reference derive from it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypedDict

import numpy as np

from service.core.dtypes import DTYPES, FLOAT64, Array, DType, Shape, is_float, name_of
from service.core.errors import Refusal, either
from service.core.specs import Spec
from service.ops.arguments import Arguments
from service.ops.plan import Node, Selection, Whole, constant


class Example:
    """A call, by the wire's names, and its result. Inputs are float32 unless they are arrays."""

    def __init__(self, *inputs: Any, gives: Any, **arguments: Any) -> None:
        self.inputs: list[Array] = [np.asarray(values, getattr(values, "dtype", np.float32)) for values in inputs]
        self.gives = gives
        self.arguments = arguments


@dataclass(frozen=True)
class Gradient:
    """`plan` takes the arguments, the output's gradient (perhaps a scalar to broadcast) and the inputs."""

    about: str
    plan: Callable[..., Sequence[Node]]


ZERO = Gradient("Zero.", lambda _given, _g, *inputs: [constant(0, x.spec) for x in inputs])


class Identity(TypedDict, total=False):
    """What other systems call an op."""

    op_num: int
    aliases: tuple[str, ...]
    onnx_name: str
    tensorflow_names: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Op:
    name: str
    summary: str
    family: str
    returns: str
    build: Callable[..., Node]  # (arguments, *inputs)
    gradient: Gradient
    example: Example
    arguments: type[Arguments] = Arguments
    input_counts: tuple[int, ...] = (1,)
    input_dtypes: tuple[DType, ...] = DTYPES
    for_other_dtypes: str = "Convert it with the op cast."
    edges: str = "Empty tensors give empty results, and a NaN is a value like any other."
    op_num: int | None = None
    aliases: tuple[str, ...] = ()
    onnx_name: str | None = None
    tensorflow_names: tuple[str, ...] = ()

    def plan(self, given: Arguments, inputs: Sequence[Node]) -> Node:
        if len(inputs) not in self.input_counts:
            expected = either(self.input_counts) + (" input" if self.input_counts == (1,) else " inputs")
            raise Refusal("wrong_input_count", f"{self.name} takes {expected}, but got {len(inputs)}.", "inputs")
        for index, x in enumerate(inputs):
            if x.dtype not in self.input_dtypes:
                detail = f"{self.name} takes {either(map(name_of, self.input_dtypes))}, but got {name_of(x.dtype)}."
                raise Refusal("invalid_dtype", f"{detail} {self.for_other_dtypes}", f"inputs[{index}].dtype")
        return self.build(given, *inputs)

    def plan_gradient(self, given: Arguments, inputs: Sequence[Node], g: Node | None) -> Sequence[Node]:
        output = self.plan(given, inputs)
        if g is None:
            g = constant(1, Spec(FLOAT64, ()))
        elif not is_float(g.dtype):
            detail = f"outputGradient must have a float dtype, but is {name_of(g.dtype)}."
            raise Refusal("invalid_dtype", detail, "outputGradient.dtype")
        else:
            check_gradient_shape(g.shape, output.shape, rows_unknown=isinstance(output, Selection))
        if is_float(output.dtype) and any(is_float(x.dtype) for x in inputs):
            return self.gradient.plan(given, g, *inputs)
        if isinstance(output, Selection) and g.shape:
            return [_zeros_if_it_fits(x.spec, g.shape, output) for x in inputs]
        return ZERO.plan(given, g, *inputs)


def _zeros_if_it_fits(spec: Spec, g_shape: Shape, output: Selection) -> Node:
    def zeros(rows: Array) -> Array:
        check_gradient_shape(g_shape, (int(rows), *output.shape[1:]))
        return np.zeros(spec.shape, spec.dtype)

    return Whole(spec=spec, inputs=output.inputs[:1], function=zeros)


def check_gradient_shape(given: Sequence[int], expected: Sequence[int], *, rows_unknown: bool = False) -> None:
    known = slice(int(rows_unknown), None)
    if len(given) != len(expected) or given[known] != expected[known]:
        detail = f"outputGradient has shape {list(given)}, but must have the output's, {list(expected)}."
        raise Refusal("shape_mismatch", detail, "outputGradient.shape")


def shared_dtype(x: Node, y: Node) -> DType:
    if x.dtype != y.dtype:
        detail = f"The inputs are {name_of(x.dtype)} and {name_of(y.dtype)}, but must have one dtype."
        raise Refusal("dtype_mismatch", f"{detail} Convert one with the op cast.", "inputs")
    return x.dtype
