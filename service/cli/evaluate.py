"""`opserve eval`."""

import re
from argparse import Namespace
from functools import partial

from service.cli.computing import FILE_FORMS, add_options, compute, is_value, named_files
from service.cli.flags import CommandError, Parser
from service.cli.paths import TEXT
from service.cli.questions import expression_question
from service.core.errors import Refusal

_DATE = re.compile(r"\d{4}-\d\d[-\dT:]*")


def add_arguments(parser: Parser) -> None:
    parser.is_value = is_value
    parser.add_argument("expression", metavar="EXPRESSION", help="names, numbers, ops, operators and slices")
    about = f"what a name stands for: {FILE_FORMS}. Text for an argument is text:2020-03"
    parser.add_argument("inputs", metavar="NAME=FILE", nargs="*", help=about)
    add_options(parser)


def handle(flags: Namespace) -> None:
    files = named_files(flags.inputs)
    try:
        compute(files, partial(expression_question, flags.expression), flags)
    except Refusal as refusal:
        dates = [f"{name}={TEXT}{file}" for name, file in files.items() if _DATE.fullmatch(file)]
        if dates and refusal.code == "file_not_found":
            raise CommandError(f"{refusal.detail} For a date, write {dates[0]}.") from None
        raise
