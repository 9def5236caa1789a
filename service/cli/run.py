"""`opserve run`."""

import argparse
from functools import partial
from typing import Any

from service.cli.computing import FILE_FORMS, Options, add_options, compute, flags_first
from service.cli.flags import flag_for
from service.cli.questions import op_question
from service.core.fields import Flag
from service.core.names import Names
from service.ops.registry import ARGUMENT_FIELDS, OPS, describe_argument, find_op

_SWITCHES = {
    info.alias for op in OPS for info in op.arguments.model_fields.values() if info.annotation in (bool, Flag | None)
}
_NAMES = Names({name: name for name in (*ARGUMENT_FIELDS.names, "slice")})


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("op", metavar="OP", help="see `opserve ops`")
    parser.add_argument("files", metavar="FILE", nargs="*", help=FILE_FORMS)
    add_options(parser)
    group = parser.add_argument_group("the op's arguments", "Write a list as 0,2 and a condition as greater_than:0.5.")
    for name in ARGUMENT_FIELDS.names:
        metavar = "[true|false]" if name in _SWITCHES else "VALUE"
        group.add_argument(
            flag_for(name), dest=name, action="append", default=[], metavar=metavar, help=describe_argument(name)
        )


def normalise(words: list[str]) -> list[str]:
    """Respell each argument as --flag=value, before the files.

    Then --keepDims is --keep-dims, a switch needs no value, and argparse does not take -1,0 for a flag.
    """
    rest, arguments, position = [], [], 0
    while position < len(words):
        word, following = words[position], words[position + 1 : position + 2]
        position += 1
        flag, equals, value = word.partition("=")
        if not flag.startswith("--") or not (name := _NAMES.get(flag.replace("-", ""))):
            rest.append(word)
            continue
        if not equals and name in _SWITCHES and "".join(following).lower() not in ("true", "false"):
            equals, value = "=", "true"
        elif not equals and following:
            equals, value, position = "=", following[0], position + 1
        arguments.append(flag_for(name) + equals + value)
    return arguments + flags_first(rest)


def handle(op: str, files: list[str], **flags: Any) -> None:
    found, options = find_op(op), Options.take_from(flags)
    pairs = [(name, value) for name, values in flags.items() for value in values]
    compute(files, options, partial(op_question, found, pairs))
