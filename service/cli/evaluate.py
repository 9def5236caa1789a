"""`opserve eval`."""

from argparse import Namespace
from functools import partial

from service.cli.computing import FILE_FORMS, add_options, compute, is_value, named_files
from service.cli.flags import Parser
from service.cli.questions import expression_question


def add_arguments(parser: Parser) -> None:
    parser.is_value = is_value
    parser.add_argument("expression", metavar="EXPRESSION", help="names, numbers, ops, operators and slices")
    about = f"what a name stands for: {FILE_FORMS}. Text for an argument is text:2020-03"
    parser.add_argument("inputs", metavar="NAME=FILE", nargs="*", help=about)
    add_options(parser)


def handle(flags: Namespace) -> None:
    compute(named_files(flags.inputs), partial(expression_question, flags.expression), flags)
