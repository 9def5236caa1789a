"""`opserve eval`."""

from argparse import Namespace
from functools import partial

from service.cli.computing import FILE_FORMS, add_options, compute, is_value
from service.cli.flags import CommandError, Parser
from service.cli.questions import expression_question
from service.core.errors import show


def add_arguments(parser: Parser) -> None:
    parser.is_value = is_value
    parser.add_argument("expression", metavar="EXPRESSION", help="names, numbers, ops, operators and slices")
    about = f"what a name stands for: {FILE_FORMS}. Text for an argument is text:2020-03"
    parser.add_argument("inputs", metavar="NAME=FILE", nargs="*", help=about)
    add_options(parser)


def handle(flags: Namespace) -> None:
    files = {}
    for word in flags.inputs:
        name, _, file = word.partition("=")
        if not (name.isidentifier() and file):
            raise CommandError(f"{show(word)} is not NAME=FILE, as a=x.npy is.")
        if name in files:
            raise CommandError(f"{name} is given twice. Keep one.")
        files[name] = file
    compute(files, partial(expression_question, flags.expression), flags)
