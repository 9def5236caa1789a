"""A function is a graph with a signature. Here is its record, and the reading of a call of it."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple, TypeAlias

from pydantic import BeforeValidator, Field

from service.calls.graphs import ExpressionStep
from service.core.dtypes import DType, Shape, name_of
from service.core.errors import Refusal, at_field, shorten, show
from service.core.fields import Flag, Model, documented_as, flag, integer, number
from service.core.names import simplify
from service.core.specs import Spec
from service.graph.leaves import LONGEST_TEXT, Bare, bare
from service.wire.formats import Format
from service.wire.requests import WantsLabels, named_tensors
from service.wire.tensors import Operand, Reference, is_numpy_layout, read_tensor

ANY_SIZE = -1

Parameter: TypeAlias = bool | int | float | str

_KINDS = {
    bool: "true or false",
    int: "a whole number within int64",
    float: "a number",
    str: f"text of up to {LONGEST_TEXT} printable characters",
}


class TensorType(NamedTuple):
    """What an input has to be."""

    dtype: DType
    shape: Shape  # with ANY_SIZE

    def __str__(self) -> str:
        return str(Spec(*self))

    def check(self, name: str, spec: Spec) -> None:
        sizes = zip(self.shape, spec.shape, strict=False)
        fits = len(self.shape) == len(spec.shape) and all(wanted in (ANY_SIZE, size) for wanted, size in sizes)
        if spec.dtype != self.dtype or not fits:
            legend = ", where -1 is any size" * (ANY_SIZE in self.shape)
            code = "invalid_dtype" if spec.dtype != self.dtype else "invalid_shape"
            raise Refusal(code, f"{name} is {spec}, but must be {self}{legend}.", f"inputs.{name}")


@dataclass(frozen=True, eq=False)
class Function:
    """One entry of --functions. Its steps and its data are not for callers to see."""

    name: str
    summary: str
    inputs: Mapping[str, TensorType]
    parameters: Mapping[str, Parameter]  # with their defaults
    data: Mapping[str, Reference]
    steps: tuple[ExpressionStep, ...]
    outputs: tuple[str, ...]
    size: int = 1  # roughly, the steps that it takes to build its job
    sample_shapes: tuple[Shape, ...] = ()  # small ones of its inputs, for which its steps fit

    def describe(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "summary": self.summary,
            "inputs": {name: {"dtype": name_of(x.dtype), "shape": x.shape} for name, x in self.inputs.items()},
            "parameters": self.parameters,
            "outputs": self.outputs,
        }

    def operands(
        self, tensors: Mapping[str, Operand], parameters: Mapping[str, Parameter]
    ) -> dict[str, Operand | Bare]:
        """All the inputs of its graph. The tensors keep the order of the body, as a frame needs."""
        for name, wanted in self.inputs.items():
            if name not in tensors:
                raise Refusal("missing_field", f"{self.name} needs the input {name}, a {wanted}.", f"inputs.{name}")
        return {**tensors, **self.values(parameters), **self.data}

    def values(self, parameters: Mapping[str, Parameter]) -> dict[str, Bare]:
        """Of all its parameters, as inputs of its graph."""
        return {name: bare(value) for name, value in {**self.parameters, **parameters}.items()}

    def parameter(self, name: str, raw: object) -> Parameter:
        """It is of the kind that its default is. A whole number will do for a float."""
        default = self.parameters[name]
        with suppress(Refusal):
            match default:
                case bool():
                    return flag(raw)
                case int() if abs(whole := integer(raw)) < 2**63:
                    return whole
                case float():
                    return float(number(raw))
                case str() if isinstance(raw, str) and bare(raw):
                    return raw
        raise Refusal("invalid_field", f"The parameter {name} must be {_KINDS[type(default)]}, but is {show(raw)}.")

    def lacks(self, kind: str, name: str) -> Refusal:
        """Its data get the same answer as any other name, so that callers can neither set nor find them."""
        inputs, parameters = (", ".join(names) or "none" for names in (self.inputs, self.parameters))
        detail = f"{self.name} has no {kind} {show(name)}. Its inputs: {inputs}. Its parameters: {parameters}."
        return Refusal("unknown_field", detail)


class FunctionRequest(Model):
    inputs: Annotated[dict[str, Annotated[Any, documented_as("Argument")]], BeforeValidator(named_tensors)] = Field(
        default_factory=dict, description="Tensors, which need no dtype, and parameters."
    )
    labels: WantsLabels = False
    numpy_layout: Flag = Field(False, description="In msgpack, write the outputs as msgpack-numpy does.")


class FunctionCall(NamedTuple):
    """A validated call. The dtypes and shapes of its tensors are checked once they are all open."""

    operands: dict[str, Operand | Bare]
    numpy_layout: bool
    wants_labels: bool


def read_function_call(function: Function, raw: object, format: Format) -> FunctionCall:
    request = FunctionRequest.read(raw)
    tensors, parameters = {}, {}
    for name, given in request.inputs.items():
        with at_field(f"inputs.{shorten(name)}"):
            if name in function.inputs:
                tensors[name] = read_tensor(_with_dtype(given, function.inputs[name].dtype), format)
            elif name not in function.parameters:
                raise function.lacks("input", name)
            elif given is not None:
                parameters[name] = function.parameter(name, given)
    numpy_layout = request.numpy_layout or any(map(is_numpy_layout, request.inputs.values()))
    return FunctionCall(function.operands(tensors, parameters), numpy_layout, request.labels)


def _with_dtype(raw: object, dtype: DType) -> object:
    """The signature has the dtype, so a tensor may leave it out, or be just its list of numbers."""
    if isinstance(raw, list | int | float):
        raw = {"data": raw}
    if not isinstance(raw, dict) or is_numpy_layout(raw):
        return raw
    fields = {simplify(key if isinstance(key, str) else key.decode(errors="replace")) for key in raw}
    return raw | {"dtype": name_of(dtype)} if fields.isdisjoint(("dtype", "ref", "file")) else raw


def find_function(functions: Mapping[str, Function], name: str) -> Function:
    if function := functions.get(name):
        return function
    raise Refusal("function_not_found", f"There is no function {show(name)}. GET /v1/functions lists them.")
