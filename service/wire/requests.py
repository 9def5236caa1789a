"""A decoded body as a validated call or graph."""

from typing import Any, NamedTuple

import numpy as np

from service.core.errors import Refusal, at_field, shorten, show
from service.core.fields import NON_FINITE, Fields, is_unset, number
from service.engine.loops.sources import read_all, spec_of
from service.graph.leaves import Bare, bare
from service.ops.arguments import Arguments
from service.ops.condition_forms import MAX_TERMS
from service.ops.graphs import ExpressionStep, OpStep, Step, find_step_op
from service.ops.op import Op
from service.ops.registry import ARGUMENT_FIELDS, find_op
from service.storage.upload_format import check_upload_name
from service.wire.formats import Format
from service.wire.tensors import Operand, Reference, is_numpy_layout, read_tensor

MAX_GRAPH = 256
MAX_AXES = 1024  # in a tensor of dimensions, where repeats are allowed

_CALL = Fields(("op", "inputs", *ARGUMENT_FIELDS.names, "outputGradient", "store"))
_STEP = Fields(("name", "op", "expression", "inputs", *ARGUMENT_FIELDS.names, "store"))
_GRAPH = Fields(("inputs", "steps", "outputs"))


class Call(NamedTuple):
    """A validated request for one op."""

    op: Op
    arguments: Arguments
    inputs: list[Operand | Bare]
    output_gradient: Operand | Bare | None = None
    numpy_layout: bool = False
    store: str | None = None


class Graph(NamedTuple):
    """A validated request for several steps."""

    inputs: dict[str, Operand | Bare]
    steps: list[Step]
    outputs: list[str]
    numpy_layout: bool

    @property
    def stored(self) -> list[str | None]:
        """For each output, the upload that it goes to."""
        names = {step.name: step.store for step in self.steps}
        return [names.get(output) for output in self.outputs]


def _tensor(raw: object, format: Format, field: str) -> Operand | Bare:
    try:
        if isinstance(raw, int | float) or (isinstance(raw, str) and raw in NON_FINITE):
            return _bare(raw)
        return read_tensor(raw, format)
    except Refusal as refusal:
        raise refusal.within(field) from None


def _bare(raw: object) -> Bare:
    return bare(raw if isinstance(raw, bool) else number(raw))


def _list(present: dict[str, Any], name: str, of: str) -> list[Any]:
    items = present.pop(name, [])
    if not isinstance(items, list):
        kind = show(items) if isinstance(items, dict | bytes | memoryview) else "a single value"
        raise Refusal("invalid_field", f"{name} must be a list of {of}, but is {kind}.", name)
    if len(items) > MAX_GRAPH:
        raise Refusal("invalid_field", f"{name} has {len(items)} entries, but may have at most {MAX_GRAPH}.", name)
    return items


def _op(present: dict[str, Any]) -> Op:
    if "op" not in present:
        raise Refusal("missing_field", "op is required: a name such as countNonZero. GET /v1/ops lists them.", "op")
    return find_op(present.pop("op"))


def read_call(raw: object, format: Format, *, for_gradient: bool = False) -> Call:
    present = _CALL.read(raw)
    op, inputs, gradient = _op(present), _list(present, "inputs", "tensors"), present.pop("outputGradient", None)
    if gradient is not None and not for_gradient:
        raise Refusal("unknown_field", "outputGradient belongs to POST /v1/gradient.", "outputGradient")
    numpy_layout = any(map(is_numpy_layout, inputs)) or (for_gradient and is_numpy_layout(gradient))
    store = _store(present)
    return Call(
        op,
        read_arguments(op, present, format),
        [_tensor(tensor, format, f"inputs[{index}]") for index, tensor in enumerate(inputs)],
        None if gradient is None else _tensor(gradient, format, "outputGradient"),
        numpy_layout,
        store,
    )


def _store(present: dict[str, Any]) -> str | None:
    if isinstance(name := present.pop("store", None), str):
        with at_field("store"):
            check_upload_name(name)
        return name
    if name is None:
        return None
    raise Refusal("invalid_field", f"store must be the name for an upload, but is {show(name)}.", "store")


def read_arguments(op: Op, present: dict[str, Any], format: Format = Format.JSON) -> Arguments:
    try:
        return _arguments(op, present, format)
    except Refusal:
        if format is not Format.MSGPACK:
            raise
    # No argument takes a msgpack-numpy scalar as it is, so only a refused call pays for the search.
    plain = {}
    for name, value in present.items():
        with at_field(name):
            plain[name] = _plain_scalars(value, 2 * MAX_TERMS)
    return _arguments(op, plain, format)


def _arguments(op: Op, present: dict[str, Any], format: Format) -> Arguments:
    if isinstance(present.get("dimensions"), dict) and "dimensions" in op.arguments.fields.names:
        with at_field("dimensions"):
            present = present | {"dimensions": _axes(read_tensor(present["dimensions"], format))}
    return op.read_arguments(present)


def _axes(tensor: Operand) -> list[int]:
    if isinstance(tensor, Reference) or spec_of(tensor).dtype.kind not in "iu" or spec_of(tensor).size > MAX_AXES:
        raise Refusal("invalid_field", f"A tensor of dimensions must be inline, with at most {MAX_AXES} integers.")
    axes: list[int] = read_all(tensor).ravel().tolist()
    return axes


def _plain_scalars(value: Any, depth: int) -> Any:
    """msgpack-numpy writes a NumPy scalar, such as the result of `x.mean()`, as a map."""
    if depth and isinstance(value, list):
        return [_plain_scalars(item, depth - 1) for item in value]
    if not depth or not isinstance(value, dict):
        return value
    if not is_numpy_layout(value):
        return {key: _plain_scalars(item, depth - 1) for key, item in value.items()}
    tensor = read_tensor(value, Format.MSGPACK)
    return tensor.item() if isinstance(tensor, np.ndarray) and not tensor.ndim else value


def read_graph(raw: object, format: Format) -> Graph:
    present = _GRAPH.read(raw)
    tensors = present.get("inputs", {})
    if not isinstance(tensors, dict) or len(tensors) > MAX_GRAPH:
        raise Refusal("invalid_graph", f"inputs must be a map from names to at most {MAX_GRAPH} tensors.", "inputs")
    numpy_layout = any(map(is_numpy_layout, tensors.values()))
    inputs: dict[str, Operand | Bare] = {}
    for key, tensor in tensors.items():
        name = key if isinstance(key, str) else key.decode(errors="replace")
        field = f"inputs.{shorten(name)}"
        if name in inputs:
            raise Refusal("duplicate_field", f"Two inputs are called {show(name)}.", field)
        inputs[_name(name, field)] = _tensor(tensor, format, field)
    steps = [_step(step, index, format) for index, step in enumerate(_list(present, "steps", "steps"))]
    if not steps:
        raise Refusal("missing_field", "steps is required: a list of at least one step.", "steps")
    for index, step in enumerate(steps):
        if step.store and any(step.store == earlier.store for earlier in steps[:index]):
            detail = f"An earlier step is stored as {show(step.store)} too. Choose another name."
            raise Refusal("invalid_graph", detail, f"steps[{index}].store")
    outputs = _names(present, "outputs") or [step.name for step in steps]
    return Graph(inputs, steps, list(dict.fromkeys(outputs)), numpy_layout)


def _name(value: object, field: str) -> str:
    if isinstance(value, str) and 0 < len(value) <= 256 and value.isprintable():
        return value
    raise Refusal("invalid_graph", f"A name is 1 to 256 printable characters, but got {show(value)}.", field)


def _names(present: dict[str, Any], field: str) -> list[str]:
    return [_name(name, f"{field}[{index}]") for index, name in enumerate(_list(present, field, "names"))]


def _step(raw: object, index: int, format: Format) -> Step:
    entries = raw.items() if isinstance(raw, dict) else ()
    label = next((value for key, value in entries if key.lower() in ("name", b"name")), None)
    with at_field(f"steps[{index}]", f"Step {show(label) if isinstance(label, str) else index}: "):
        present = _STEP.read(raw)
        name, store = _name(present.pop("name", None), "name"), _store(present)
        if "expression" in present:
            return ExpressionStep(name, _expression(present), store)
        if "op" not in present:
            raise Refusal("missing_field", "A step needs an op such as countNonZero, or an expression.", "op")
        op = find_step_op(present.pop("op"))
        inputs = [_step_input(each, f"inputs[{at}]") for at, each in enumerate(_list(present, "inputs", "names"))]
        return OpStep(name, op, read_arguments(op, present, format), inputs, store)


def _step_input(raw: object, field: str) -> str | Bare:
    if not isinstance(raw, int | float):
        return _name(raw, field)
    with at_field(field):
        return _bare(raw)


def _expression(present: dict[str, Any]) -> str:
    if not isinstance(text := present.pop("expression"), str):
        raise Refusal("invalid_field", f"expression must be text, but is {show(text)}.", "expression")
    for name, value in present.items():
        if not is_unset(value):
            raise Refusal("invalid_field", f"A step with an expression has no {name}: write it all in the text.", name)
    return text
