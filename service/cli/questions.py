"""One op or one expression from the command line, as a job for this process and as a request for a server."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from service.cli.flags import CommandError, flag_for
from service.core.errors import Refusal, show
from service.engine.jobs import Job, graph_job, names_of, op_job
from service.engine.loops.sources import Source
from service.graph.leaves import Bare
from service.graph.syntax import Applied, parse
from service.ops.arguments import AxisArguments
from service.ops.graphs import ExpressionStep, find_step_op
from service.ops.op import Op
from service.ops.registry import ARGUMENT_FIELDS, find_op
from service.wire.queries import read_text_fields
from service.wire.requests import read_arguments

Operand: TypeAlias = Source | Bare

RESULT = "the expression"  # no input can have this name
_HISTOGRAM, _EDGES = find_op("histogram"), find_op("histogram_bin_edges")


class Question(NamedTuple):
    """Values are sent to a server without the names of their axes, so in its requests those are numbers."""

    title: str
    inputs: Sequence[Operand]
    job: Job
    request: Callable[[list[Any], dict[str, str]], tuple[str, dict[str, Any]]]  # from the inputs, and more fields
    stream: tuple[str, list[tuple[str, str]]] | None = None  # a path and a query, if an only input may be the body
    edges: "Question | None" = None  # for a histogram


def op_question(op: Op, pairs: list[tuple[str, str]], inputs: Sequence[Operand]) -> Question:
    try:
        given = read_text_fields(pairs, ARGUMENT_FIELDS, op.arguments)
        job = op_job(op, arguments := read_arguments(op, given), inputs)
    except Refusal as refusal:
        if refusal.field in ARGUMENT_FIELDS.names:
            raise CommandError(f"{flag_for(str(refusal.field))}: {refusal}") from None
        raise
    if inputs and "dimensions" in given and (names := names_of(inputs[0])):
        given["dimensions"] = list(dict(arguments.with_axes_numbered(names))["dimensions"])
        pairs = [*(pair for pair in pairs if pair[0] != "dimensions"), ("dimensions", str(given["dimensions"]))]
    of_edges = [pair for pair in pairs if pair[0] in _EDGES.arguments.fields.names]
    return Question(
        op.name,
        inputs,
        job,
        lambda tensors, more: ("/v1/execute", {"op": op.name, "inputs": tensors, **given, **more}),
        (f"/v1/ops/{op.name}", pairs),
        op_question(_EDGES, of_edges, inputs) if op is _HISTOGRAM else None,
    )


def expression_question(text: str, names: Sequence[str], inputs: Sequence[Operand]) -> Question:
    named = dict(zip(names, inputs, strict=True))
    try:
        job = graph_job(named, [ExpressionStep(RESULT, text)], [RESULT])
    except Refusal as refusal:
        raise CommandError(refusal.detail.removeprefix(f"Step {show(RESULT)}: ")) from None

    def request(tensors: list[Any], more: dict[str, str]) -> tuple[str, dict[str, Any]]:
        step = {"name": RESULT, "expression": _with_numbered_axes(text, named), **more}
        return "/v1/graph", {"inputs": dict(zip(names, tensors, strict=True)), "steps": [step]}

    edges = None
    if isinstance(term := parse(text), Applied) and find_step_op(term.op) is _HISTOGRAM:
        taken = [spot.text for spot, name, _ in term.arguments if _EDGES.arguments.fields.meaning(name)]
        edges = expression_question(f"{_EDGES.name}({', '.join([term.inputs[0].spot.text, *taken])})", names, inputs)
    return Question(text, inputs, job, request, edges=edges)


def _with_numbered_axes(text: str, inputs: Mapping[str, Operand]) -> str:
    edits, terms = [], [parse(text)]
    for term in terms:
        if isinstance(term, Applied):
            terms += term.inputs
            for spot, name, value in term.arguments:
                source = inputs.get(term.inputs[0].spot.text) if term.inputs else None
                if ARGUMENT_FIELDS.meaning(name) == "dimensions" and source and (names := names_of(source)):
                    axes = AxisArguments.check({"dimensions": value}).with_axes_numbered(names).dimensions
                    edits.append((spot, f"dimensions={list(axes)}"))
    for spot, new in sorted(edits, reverse=True):
        text = text[: spot.start] + new + text[spot.start + len(spot.text) :]
    return text
