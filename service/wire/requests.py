"""A decoded body, or a query, as a validated call or graph."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from service.core.errors import Refusal, either, shorten, show
from service.core.fields import Fields, is_unset
from service.core.text import read_list, read_scalar
from service.engine.jobs import Step
from service.engine.loops.sources import BigEndian, swap_bytes
from service.ops.arguments import Arguments
from service.ops.condition_forms import MAX_TERMS
from service.ops.op import Op
from service.ops.registry import OPS, find_op
from service.wire.formats import Format
from service.wire.tensors import Header, Operand, TensorLayout, is_numpy_layout, read_tensor

MAX_GRAPH = 256
MAX_AXES = 1024  # in a tensor of dimensions or a list as text, where repeats are allowed

ARGUMENT_NAMES = list(dict.fromkeys(name for op in OPS for name in op.arguments.fields.names))
_CALL = Fields(("op", "inputs", *ARGUMENT_NAMES, "outputGradient"))
_STEP = Fields(("name", "op", "inputs", *ARGUMENT_NAMES))
_GRAPH = Fields(("inputs", "steps", "outputs"))
ARGUMENT_FIELDS = Fields(ARGUMENT_NAMES)
QUERY_FIELDS = Fields((*ARGUMENT_NAMES, *TensorLayout.fields.names))
_LISTS = ("dimensions", "shape")


class Call(NamedTuple):
    op: Op
    arguments: Arguments
    inputs: list[Operand]
    output_gradient: Operand | None = None
    numpy_layout: bool = False


class Graph(NamedTuple):
    inputs: dict[str, Operand]
    steps: list[Step]
    outputs: list[str]
    numpy_layout: bool


@contextmanager
def at_field(field: str, context: str = "") -> Iterator[None]:
    try:
        yield
    except Refusal as refusal:
        raise refusal.within(field, context) from None


def _tensor(raw: object, format: Format, field: str) -> Operand:
    try:
        return read_tensor(raw, format)
    except Refusal as refusal:
        raise refusal.within(field) from None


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
    return Call(
        op,
        read_arguments(op, present, format),
        [_tensor(tensor, format, f"inputs[{index}]") for index, tensor in enumerate(inputs)],
        None if gradient is None else _tensor(gradient, format, "outputGradient"),
        numpy_layout,
    )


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
    own, given = op.arguments.fields.names, {}
    for name, value in present.items():
        if name in own:
            given[name] = value
        elif not is_unset(value):
            takes = f"Its arguments are {', '.join(own)}." if own else "It takes no arguments."
            raise Refusal("unexpected_argument", f"{op.name} does not take {name}. {takes}", name)
    if isinstance(given.get("dimensions"), dict):
        with at_field("dimensions"):
            given["dimensions"] = _axes(read_tensor(given["dimensions"], format))
    return op.arguments.check(given)


def _axes(tensor: Operand) -> list[int]:
    array = tensor.unswapped if isinstance(tensor, BigEndian) else tensor
    if not isinstance(array, np.ndarray) or array.dtype.kind not in "iu" or array.size > MAX_AXES:
        raise Refusal("invalid_field", f"A tensor of dimensions must be inline, with at most {MAX_AXES} integers.")
    axes: list[int] = (array if array is tensor else swap_bytes(array)).ravel().tolist()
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
    inputs: dict[str, Operand] = {}
    for key, tensor in tensors.items():
        name = key if isinstance(key, str) else key.decode(errors="replace")
        field = f"inputs.{shorten(name)}"
        if name in inputs:
            raise Refusal("duplicate_field", f"Two inputs are called {show(name)}.", field)
        inputs[_name(name, field)] = _tensor(tensor, format, field)
    steps = [_step(step, index, format) for index, step in enumerate(_list(present, "steps", "steps"))]
    if not steps:
        raise Refusal("missing_field", "steps is required: a list of at least one step.", "steps")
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
        name, op, inputs = _name(present.pop("name", None), "name"), _op(present), _names(present, "inputs")
        return Step(name, op, read_arguments(op, present, format), inputs)


def read_text_fields(pairs: Iterable[tuple[str, Any]], fields: Fields) -> dict[str, Any]:
    """Fields in their text forms. Repeats of a list add up, and a value that is not text passes as it is."""
    present: dict[str, Any] = {}
    for key, text in pairs:
        for name, value in fields.read({key: text}).items():
            if name in present and name not in _LISTS:
                raise Refusal("duplicate_field", f"{name} is given twice. Only {either(_LISTS)} may repeat.", name)
            with at_field(name):
                if name in _LISTS:
                    present.setdefault(name, []).extend(_items(value))
                else:
                    present[name] = read_scalar(value) if isinstance(value, str) and name != "condition" else value
    return present


def _items(value: Any) -> list[Any]:
    if not isinstance(value, str):
        return value if isinstance(value, list) else [value]
    if (count := value.count(",") + 1) > MAX_AXES:  # --max-values sees text as one value
        raise Refusal("invalid_field", f"A list as text has at most {MAX_AXES} items, but this has {count}.")
    return read_list(value)


def take_raw_header(present: dict[str, Any]) -> Header | None:
    """Remove the fields that describe raw bytes from a query's. With none of them, the body is a .npy file."""
    layout = {name: present.pop(name) for name in TensorLayout.fields.names if name in present}
    return TensorLayout.check(layout).header() if layout else None
