"""Parse the command line, and turn every expected failure into one line and a non-zero status."""

import argparse
import io
import os
import sys
from contextlib import nullcontext
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any, NamedTuple

from service.cli.flags import CommandError, Parser, expansion_hint
from service.cli.importing import importing_quickly
from service.cli.stopping import stopping_cleanly
from service.cli.terminal import printable, say
from service.core.errors import Refusal

INTERRUPTED, CUT_OFF = 130, 141  # as a shell reports SIGINT and SIGPIPE


class Command(NamedTuple):
    """Its module is imported only when it is the one to run."""

    module: str
    about: str
    gives_a_verdict: bool = False  # in its status, where 1 is then a finding and trouble is 2
    handles_signals: bool = False  # itself


COMMANDS = {
    "serve": Command(
        "serve",
        "Start the server. Every flag is also a variable: --max-body is OPSERVE_MAX_BODY.",
        handles_signals=True,
    ),
    "key": Command("key", "Make a key for a caller, and print its entry for the file of --keys."),
    "run": Command("run", "Run an op on array files, in this process or on a server."),
    "eval": Command("evaluate", "Work out an expression, such as 'max(abs(a - b))', on array files."),
    "call": Command("call", "Call a function, from a file of them or on a server. With no name, list them."),
    "ls": Command("ls", "List the arrays in a folder or a file."),
    "stats": Command("stats", "Sum up each array in a folder or a file.", gives_a_verdict=True),
    "diff": Command("diff", "Compare two files or folders, array by array.", gives_a_verdict=True),
    "ops": Command("ops", "List the ops, or describe one."),
}


class _Version(argparse.Action):
    def __call__(self, *_: Any) -> None:
        print(f"opserve {import_module('importlib.metadata').version('opserve')}")
        sys.exit(0)


def _top_parser() -> Parser:
    parser = Parser(prog="opserve", description="Questions about arrays, over HTTP and from the shell.")
    parser.add_argument("--version", action=_Version, nargs=0, help="print the version")
    commands = parser.add_subparsers(required=True, metavar=f"{{{','.join(COMMANDS)}}}")
    for name, command in COMMANDS.items():
        commands.add_parser(name, help=command.about)
    return parser


@cache
def _imported(command: Command) -> ModuleType:
    with importing_quickly():
        return import_module(f"service.cli.{command.module}")


def main() -> None:
    name, *words = sys.argv[1:] or [""]
    if not (command := COMMANDS.get(name)):
        _top_parser().parse_args()
        return
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        module = _imported(command)
        parser = Parser(prog=f"opserve {name}", description=command.about, allow_abbrev=False)
        module.add_arguments(parser)
        flags, extra = parser.parse_known_intermixed_args(words)
        if extra:
            hint = "" if any(word.startswith("-") for word in extra) else expansion_hint(words)
            shown = " ".join([*extra[:3], "..."] if extra[3:] else extra)
            parser.error(f"unrecognized arguments: {shown}{hint and '.'}{hint}")
        with nullcontext() if command.handles_signals else stopping_cleanly():
            status = module.handle(flags)
        sys.stdout.flush()
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = CUT_OFF if command.gives_a_verdict else 0
    except (Refusal, CommandError, OSError) as error:
        if not command.gives_a_verdict:
            sys.exit(f"opserve: {printable(str(error))}")
        say(error)
        status = 2
    except KeyboardInterrupt:
        status = INTERRUPTED
    if status:
        sys.exit(status)
