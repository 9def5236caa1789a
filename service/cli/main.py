"""Parse the command line, and turn every expected failure into one line and a non-zero status."""

import os
import sys
from importlib.metadata import version

from service.cli import evaluate, ops, run, serve
from service.cli.flags import CommandError, Parser, flag_for
from service.core.errors import Refusal
from service.ops.registry import ARGUMENT_FIELDS


def main() -> None:
    parser = Parser(prog="opserve", description="Tensor ops over HTTP, and from the shell.")
    parser.add_argument("--version", action="version", version=f"opserve {version('opserve')}")
    commands = parser.add_subparsers(required=True, metavar="{serve,run,eval,ops}")
    for name, module in (("serve", serve), ("run", run), ("eval", evaluate), ("ops", ops)):
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__, allow_abbrev=False)
        command.set_defaults(handle=module.handle, command=command)
        module.add_arguments(command)

    first, words = sys.argv[1:2], sys.argv[2:]
    normalise = {"run": run.normalise, "eval": evaluate.normalise}.get("".join(first), list)
    parsed, unknown = parser.parse_known_args(first + normalise(words))
    options = vars(parsed)
    command = options.pop("command")
    if unknown:
        command.error(f"unrecognized arguments: {' '.join(unknown)}")
    try:
        options.pop("handle")(**options)
        sys.stdout.flush()
    except Refusal as refusal:
        about_a_flag = refusal.field in ARGUMENT_FIELDS.names
        sys.exit(f"opserve: {flag_for(str(refusal.field))}: {refusal}" if about_a_flag else f"opserve: {refusal}")
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (CommandError, OSError) as error:
        sys.exit(f"opserve: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
