"""The calls that compute, and those that tell what can be computed."""

from collections.abc import Mapping, Sequence
from typing import Any

from ._progress import Progress
from ._requests import ONLY_STEP, Call, as_json, as_msgpack, asking_for, conditions_of, graph_request, outputs_of
from ._values import (
    Answer,
    Array,
    Description,
    Explanation,
    Expression,
    Operand,
    Signature,
    Step,
    WantsLabels,
)
from ._wire import (
    Source,
    answer_of,
    array_of,
    bare,
    document,
    function_input,
    given,
    segment,
    tensor,
)


def _op_arguments(arguments: Mapping[str, Any]) -> dict[str, Any]:
    if arguments.get("store"):
        raise TypeError(
            "This method returns values. To keep a result on the server, use store(name, expression, inputs)."
        )
    return given(arguments)


def execute(
    op: str, /, *inputs: Operand, labels: WantsLabels = False, progress: Progress = False, **arguments: Any
) -> Call[Answer]:
    """Run an op. An argument that is None is left out, so the op's default applies.

    `labels` is True for an `xarray.DataArray` in place of an array, or `Labelled` for one of those.
    `progress` is True for a bar, or a function that is told the share done. Either allows the server's --long-timeout.
    """
    request = dict(op=op, inputs=list(map(tensor, inputs)), **_op_arguments(arguments))
    (output,) = yield from outputs_of("execute", request | asking_for(labels), progress)
    return answer_of(output, labels, inputs)


def gradient(
    op: str,
    /,
    *inputs: Operand,
    output_gradient: Operand | None = None,
    labels: WantsLabels = False,
    progress: Progress = False,
    **arguments: Any,
) -> Call[list[Answer]]:
    """The gradient for each input. `output_gradient` has the output's shape, and is ones by default."""
    upstream = None if output_gradient is None else tensor(output_gradient)
    request = dict(op=op, inputs=list(map(tensor, inputs)), outputGradient=upstream, **_op_arguments(arguments))
    outputs = yield from outputs_of("gradient", request | asking_for(labels), progress)
    return [answer_of(output, labels, inputs) for output in outputs]


def stream(op: str, source: Source, /, **arguments: Any) -> Call[Array]:
    """Run an op on an array, a memmap, `Blocks` or the path of a .npy or ND4J file, sent a block at a time.

    For a file of raw bytes, give `dtype` and `shape` too. Only values are sent, and no labels.
    """
    if arguments.get("labels"):
        raise TypeError("A stream has no labels. Use execute.")
    body, layout = bare(source)
    reply = yield from as_msgpack("POST", f"ops/{segment(op)}", body, **layout, **_op_arguments(arguments))
    return array_of(reply["outputs"][0])


def graph(
    inputs: Mapping[str, Operand],
    steps: Sequence[Step | Expression],
    outputs: Sequence[str] | None = None,
    *,
    labels: WantsLabels = False,
    progress: Progress = False,
) -> Call[dict[str, Answer]]:
    """Run several steps in one request. Returns those named in `outputs`, or else all, unless they are stored."""
    found = yield from outputs_of("graph", graph_request(inputs, steps, outputs) | asking_for(labels), progress)
    return {name: answer_of(each, labels, inputs.values(), name) for name, each in found.items() if "ref" not in each}


def evaluate(
    expression: str,
    inputs: Mapping[str, Operand] | None = None,
    *,
    labels: WantsLabels = False,
    progress: Progress = False,
) -> Call[Answer]:
    """Work out an expression such as "max(abs(a - b))". Its names are the keys of `inputs`."""
    request = graph_request(inputs, [Expression(ONLY_STEP, expression)]) | asking_for(labels)
    outputs = yield from outputs_of("graph", request, progress)
    return answer_of(outputs[ONLY_STEP], labels, (inputs or {}).values())


def call(
    name: str,
    inputs: Mapping[str, Operand] | None = None,
    *,
    labels: WantsLabels = False,
    progress: Progress = False,
) -> Call[dict[str, Answer]]:
    """Call one of the server's functions. `inputs` has its tensors, and any of its parameters."""
    inputs = inputs or {}
    request = {"inputs": {key: function_input(value) for key, value in inputs.items() if value is not None}}
    found = yield from outputs_of(f"functions/{segment(name)}", request | asking_for(labels), progress)
    return {key: answer_of(each, labels, inputs.values(), key) for key, each in found.items()}


def functions() -> Call[list[Signature]]:
    """The functions that this key may call."""
    signatures: list[Signature] = (yield from as_json("GET", "functions"))["functions"]
    return signatures


def function(name: str) -> Call[Signature]:
    """What one function takes and gives."""
    return as_json("GET", f"functions/{segment(name)}")


def store(
    name: str,
    expression: str,
    inputs: Mapping[str, Operand] | None = None,
    *,
    progress: Progress = False,
    if_match: str | None = None,
    if_none_match: str | None = None,
) -> Call[Description]:
    """Work out an expression, and keep its value on the server as `Ref(name)`, whatever its size."""
    request = graph_request(inputs, [Expression(ONLY_STEP, expression, segment(name))])
    kept = (yield from outputs_of("graph", request, progress, conditions_of(if_match, if_none_match)))[ONLY_STEP]
    return {"name": kept["ref"], "dtype": kept["dtype"], "shape": kept["shape"]}


def explain(
    inputs: Mapping[str, Operand], steps: Sequence[Step | Expression], outputs: Sequence[str] | None = None
) -> Call[Explanation]:
    """What `graph` would give and take, and its plan, without running it."""
    return as_msgpack("POST", "explain", document(graph_request(inputs, steps, outputs)))


def ops() -> Call[list[dict[str, Any]]]:
    """The catalogue."""
    entries: list[dict[str, Any]] = (yield from as_json("GET", "ops"))["ops"]
    return entries


def op(name: str) -> Call[dict[str, Any]]:
    """An op's entry in the catalogue, by any of its names."""
    return as_json("GET", f"ops/{segment(name)}")
