"""`opserve run`."""

from argparse import SUPPRESS, Action, ArgumentParser, Namespace
from collections import deque
from functools import partial
from typing import Any

from service.calls.registry import ARGUMENT_FIELDS, OPS, describe_argument, find_op
from service.cli.computing import FILE_FORMS, add_options, compute, is_value
from service.cli.flags import Parser, flag_for
from service.cli.questions import op_question
from service.core.fields import Flag

_SWITCHES = {
    info.alias for op in OPS for info in op.arguments.model_fields.values() if info.annotation in (bool, Flag | None)
}


def _argument_in(word: str) -> str | None:
    """The op's argument that a flag names, in any spelling: --keep-dims, --keepDims or --keepdims=true."""
    flag = word.partition("=")[0]
    return ARGUMENT_FIELDS.meaning(flag.replace("-", "")) if flag.startswith("--") else None


class _ReadCall(Action):
    """Reads the op, its files and its arguments. argparse cannot, as a switch takes a word only if it is a bool."""

    def __call__(self, parser: ArgumentParser, flags: Namespace, values: Any, _: str | None = None) -> None:
        words = deque(values)
        operands = []
        flags.arguments = []
        while words:
            word = words.popleft()
            if not (name := _argument_in(word)):
                operands.append(word)
            elif "=" in word:
                flags.arguments.append((name, word.partition("=")[2]))
            elif name in _SWITCHES and not (words and words[0].lower() in ("true", "false")):
                flags.arguments.append((name, "true"))
            elif words:
                flags.arguments.append((name, words.popleft()))
            else:
                parser.error(f"argument {word}: expected one argument")
        if not operands:
            parser.error("the following arguments are required: OP")
        flags.op, *flags.files = operands


def add_arguments(parser: Parser) -> None:
    parser.usage = "%(prog)s OP [FILE ...] [options] [the op's arguments]"
    parser.is_value = lambda word: is_value(word) or bool(_argument_in(word))
    about = f"an op from `opserve ops`, and its inputs: {FILE_FORMS}"
    parser.add_argument("call", metavar="OP [FILE ...]", nargs="+", action=_ReadCall, help=about)
    add_options(parser)
    group = parser.add_argument_group("the op's arguments", "Write a list as 0,2 and a condition as greater_than:0.5.")
    for name in ARGUMENT_FIELDS.names:  # only for --help
        metavar = "[true|false]" if name in _SWITCHES else "VALUE"
        group.add_argument(flag_for(name), default=SUPPRESS, metavar=metavar, help=describe_argument(name))


def handle(flags: Namespace) -> None:
    files = {f"inputs[{position}]": file for position, file in enumerate(flags.files)}
    compute(files, partial(op_question, find_op(flags.op), flags.arguments), flags)
