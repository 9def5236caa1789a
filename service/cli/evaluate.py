"""`opserve eval`."""

import argparse
from functools import partial
from typing import Any

from service.cli.computing import FILE_FORMS, Options, add_options, compute, flags_first
from service.cli.flags import CommandError
from service.cli.questions import expression_question
from service.core.errors import show


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("expression", metavar="EXPRESSION", help="names, numbers, ops, operators and slices")
    parser.add_argument("inputs", metavar="NAME=FILE", nargs="*", help=f"what a name stands for: {FILE_FORMS}")
    add_options(parser)


normalise = flags_first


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
