"""`opserve run`."""

import re
from argparse import SUPPRESS, Action, ArgumentParser, Namespace
from collections import deque
from functools import partial
from typing import Any

from service.calls.all_ops import OPS, describe_argument
from service.calls.registry import ARGUMENT_FIELDS, find_op
from service.cli.computing import FILE_FORMS, add_options, compute, is_value
from service.cli.flags import CommandError, Parser, expansion_hint, flag_for
from service.cli.questions import op_question
from service.core.errors import Refusal
from service.core.fields import Flag
from service.core.text import read_scalar

_NUMBER = re.compile(r"[+-]?(?!0\d)\.?\d.*")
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
        flags.arguments = _with_one_selection(flags.arguments, parser)


def _with_one_selection(pairs: list[tuple[str, Any]], parser: ArgumentParser) -> list[tuple[str, Any]]:
    """`--at lat=-5..5 --at station=Oslo,Bern` is one map. JSON is left as it is."""
    selection: dict[str, Any] = {}
    others = []
    for name, text in pairs:
        if name != "at" or text.lstrip().startswith("{"):
            others.append((name, text))
            continue
        axis, _, wanted = text.partition("=")
        if not (axis and wanted) or axis in selection:
            parser.error("argument --at: give each axis once, as in time=2020-03, lat=-5..5 or station=Oslo,Bern")
        if ".." in wanted:
            ends = zip(("from", "to"), wanted.split("..", 1), strict=True)
            selection[axis] = {key: _coordinate(end) for key, end in ends if end}
        else:
            selection[axis] = list(map(_coordinate, wanted.split(","))) if "," in wanted else _coordinate(wanted)
    return [*others, ("at", selection)] if selection else others


def _coordinate(text: str) -> int | float | str:
    """A word such as NaN or true is a name here, and so is 007."""
    return read_scalar(text) if _NUMBER.fullmatch(text) else text


def add_arguments(parser: Parser) -> None:
    parser.usage = "%(prog)s OP [FILE ...] [options] [the op's arguments]"
    parser.is_value = lambda word: is_value(word) or bool(_argument_in(word))
    about = f"an op from `opserve ops`, and its inputs: {FILE_FORMS}"
    parser.add_argument("call", metavar="OP [FILE ...]", nargs="+", action=_ReadCall, help=about)
    add_options(parser)
    group = parser.add_argument_group(
        "the op's arguments", "Write a list as 0,2, a condition as greater_than:0.5, and a selection as --at lat=-5..5."
    )
    for name in ARGUMENT_FIELDS.names:  # only for --help
        metavar = "[true|false]" if name in _SWITCHES else "VALUE"
        group.add_argument(flag_for(name), default=SUPPRESS, metavar=metavar, help=describe_argument(name))


def handle(flags: Namespace) -> None:
    files = {f"inputs[{position}]": file for position, file in enumerate(flags.files)}
    op = find_op(flags.op)
    hint = expansion_hint(flags.files) if len(files) > op.input_counts[0] == 1 else ""
    if len(files) > op.input_counts[-1] and (hint := expansion_hint(flags.files)):  # before thousands are opened
        raise CommandError(f"{op.name} takes {op.how_many} of the {len(files)} files that it got.{hint}")
    try:
        compute(files, partial(op_question, op, flags.arguments), flags)
    except Refusal as refusal:
        is_about_inputs = refusal.code == "file_not_found" or refusal.field in ("inputs", "groups")
        raise CommandError(refusal.detail + hint) if hint and is_about_inputs else refusal from None
