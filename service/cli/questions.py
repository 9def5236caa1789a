"""The op or the expression on the command line, with its inputs. It is planned here even if a server is to answer it,
so that a mistake is found before anything is sent."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from service.calls.graphs import ExpressionStep
from service.calls.registry import ARGUMENT_FIELDS
from service.cli.flags import CommandError, flag_for
from service.core.errors import Refusal, show
from service.engine.jobs import Job, graph_job, op_job
from service.engine.loops.sources import Source
from service.graph.leaves import Bare
from service.ops.op import Op
from service.wire.queries import read_text_fields
from service.wire.requests import read_arguments

Operand: TypeAlias = Source | Bare

RESULT = "the expression"  # no input can have this name


class Call(NamedTuple):
    op: Op
    arguments: Mapping[str, Any]  # as a request has them


class Question(NamedTuple):
    asked: Call | str  # an op, the text of an expression, or a function's name
    inputs: Mapping[str, Operand]
    job: Job
    names: Sequence[str] = (RESULT,)  # of its outputs. Only a function has several.


def op_question(op: Op, pairs: Sequence[tuple[str, Any]], inputs: Mapping[str, Operand]) -> Question:
    operands = list(inputs.values())
    try:
        given = read_text_fields(pairs, ARGUMENT_FIELDS, op.arguments)
        arguments = read_arguments(op, given)
        job = op_job(op, arguments, operands)
    except Refusal as refusal:
        if refusal.field in ARGUMENT_FIELDS.names:
            raise CommandError(f"{flag_for(str(refusal.field))}: {refusal}") from None
        raise
    return Question(Call(op, given), inputs, job)


def expression_question(text: str, inputs: Mapping[str, Operand]) -> Question:
    try:
        job = graph_job(inputs, [ExpressionStep(RESULT, text)], [RESULT])
    except Refusal as refusal:
        raise CommandError(refusal.detail.removeprefix(f"Step {show(RESULT)}: ")) from None
    return Question(text, inputs, job)
