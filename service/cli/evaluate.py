"""`opserve eval`."""

import argparse
from functools import partial
from itertools import pairwise
from typing import Any

from service.cli.computing import FILE_FORMS, FLAGS_WITH_VALUES, Options, add_options, compute
from service.cli.flags import CommandError
from service.cli.questions import expression_question
from service.core.errors import show


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("expression", metavar="EXPRESSION", help="names, numbers, ops, operators and slices")
    parser.add_argument("inputs", metavar="NAME=FILE", nargs="*", help=f"what a name stands for: {FILE_FORMS}")
    add_options(parser)


def normalise(words: list[str]) -> list[str]:
    """Put the flags first, so that they may stand anywhere and argparse does not take -abs(x) for one."""
    rest, positional = list[str](), list[str]()
    for before, word in pairwise(["", *words]):
        is_flag = word.startswith("--") or word in ("-h", "-o")
        is_its_value = before in FLAGS_WITH_VALUES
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
    compute(list(files.values()), options, partial(expression_question, expression, list(files)))
