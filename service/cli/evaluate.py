"""`opserve eval`."""

import re
from argparse import Namespace
from functools import partial

from service.cli import matching
from service.cli.computing import FILE_FORMS, add_options, compute, is_value, named_files
from service.cli.flags import CommandError, Parser
from service.cli.paths import TEXT
from service.cli.questions import expression_question
from service.core.errors import Refusal

_DATE = re.compile(r"\d{4}-\d\d[-\dT:]*")

FOR_MATCHES = {
    "--floats": "match only arrays of floats",
    "--common": "match only what every input with {n} has",
    "--sort": "put the greatest result first",
    "--copy-rest": "with --output X.safetensors, copy the first input's other arrays and its metadata",
}


def add_arguments(parser: Parser) -> None:
    parser.is_value = is_value
    parser.add_argument("expression", metavar="EXPRESSION", help="names, numbers, ops, operators and slices")
    about = f"what a name stands for: {FILE_FORMS}. Text for an argument is text:2020-03"
    parser.add_argument("inputs", metavar="NAME=FILE", nargs="*", help=about)
    add_options(parser)
    each = parser.add_argument_group("with {n} in a name, as in w='m.safetensors/{n}.weight', for each match")
    for flag, about in FOR_MATCHES.items():
        each.add_argument(flag, action="store_true", help=about)


def handle(flags: Namespace) -> None:
    files = named_files(flags.inputs)
    if any(map(matching.has_placeholder, files.values())) and matching.evaluate(files, flags):
        return
    for flag in FOR_MATCHES:
        if getattr(flags, flag.removeprefix("--").replace("-", "_")):
            raise CommandError(f"{flag} needs {{n}} in the name of an input, as in w='m.safetensors/{{n}}'.")
    try:
        compute(files, partial(expression_question, flags.expression), flags)
    except Refusal as refusal:
        dates = [f"{name}={TEXT}{file}" for name, file in files.items() if _DATE.fullmatch(file)]
        if dates and refusal.code == "file_not_found":
            raise CommandError(f"{refusal.detail} For a date, write {dates[0]}.") from None
        raise
