"""Work out an expression, such as 'max(abs(a - b))', on array files, in this process or on a server."""

import argparse
from collections.abc import Mapping
from itertools import pairwise
from typing import Any

from service.cli.computing import FILE_FORMS, Options, add_options, compute, opened
from service.cli.flags import CommandError
from service.core.errors import Refusal, show
from service.engine.jobs import graph_job, names_of
from service.engine.loops.sources import Source
from service.graph.leaves import Bare
from service.graph.syntax import Applied, parse
from service.ops.arguments import AxisArguments
from service.ops.graphs import ExpressionStep
from service.ops.registry import ARGUMENT_FIELDS

RESULT = "the expression"  # no input can have this name


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("expression", metavar="EXPRESSION", help="names, numbers, ops, operators and slices")
    parser.add_argument("inputs", metavar="NAME=FILE", nargs="*", help=f"what a name stands for: {FILE_FORMS}")
    add_options(parser)


def normalise(words: list[str]) -> list[str]:
    """Put the flags first, so that they may stand anywhere and argparse does not take -abs(x) for one."""
    rest, positional = list[str](), list[str]()
    for before, word in pairwise(["", *words]):
        is_flag = word.startswith("--") or word in ("-h", "-o")
        is_its_value = before in ("--slice", "--url", "--api-key", "--data-auth", "--output", "-o")
        if is_its_value:
            rest[-1] += f"={word}"
        elif is_flag:
            rest.append(word)
        else:
            positional.append(word)
    return [*filter("--".__ne__, rest), "--", *positional]


def handle(expression: str, inputs: list[str], **flags: Any) -> None:
    options, files = Options.take_from(flags), dict[str, str]()
    for word in inputs:
        name, _, file = word.partition("=")
        if not (name.isidentifier() and file):
            raise CommandError(f"{show(word)} is not NAME=FILE, as a=x.npy is.")
        if name in files:
            raise CommandError(f"{name} is given twice. Keep one.")
        files[name] = file
    step = ExpressionStep(RESULT, expression)
    with opened(files.values(), options) as sources:
        named = dict(zip(files, sources, strict=True))
        try:
            job = graph_job(named, [step], [step.name])
        except Refusal as refusal:
            raise CommandError(refusal.detail.removeprefix(f"Step {show(step.name)}: ")) from None
        compute(
            job,
            options,
            lambda server: server.evaluate(step._replace(text=_with_numbered_axes(expression, named)), named),
        )


def _with_numbered_axes(text: str, inputs: Mapping[str, Source | Bare]) -> str:
    """Values are sent to a server without the names of their axes."""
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
