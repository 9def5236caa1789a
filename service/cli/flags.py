"""What the subcommands share."""

import argparse
import os
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from service.cli.terminal import printable


class CommandError(Exception):
    """Printed as one line."""


class Parser(argparse.ArgumentParser):
    """An argument parser whose errors are one line, and for which not all that starts with a dash is a flag."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.is_value: Callable[[str], bool] = lambda word: word.startswith("-/")  # an array in standard input

    def _parse_optional(self, word: str) -> Any:
        """argparse asks this of each word, and takes None for "not a flag". It has no public way to be told."""
        return None if self.is_value(word) else super()._parse_optional(word)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {printable(message)}. See {self.prog} --help.\n")


def expansion_hint(words: Sequence[str]) -> str:
    """For a command that got too many files. It is empty unless they look like what a shell made of a pattern."""
    paths = [word for word in words if os.path.lexists(word)]
    if len(paths) < 2 or len({os.path.splitext(each)[1] for each in paths}) > 1:
        return ""
    suffix = os.path.splitext(paths[0])[1]
    example = "*.npy" if suffix == ".npy" else f"*{suffix}/<array>"
    return f" If the shell expanded a pattern, quote it to read its files as one array, as in '{example}'"


def flag_for(field: str) -> str:
    from pydantic.alias_generators import to_snake  # noqa: PLC0415 - `opserve --help` starts without it

    return "--" + to_snake(field).replace("_", "-")


def _kernels(word: str) -> str:
    """argparse would not hold the variable to `choices`."""
    if word not in ("compiled", "numpy"):
        raise argparse.ArgumentTypeError(f"expected compiled or numpy, not {word!r}")
    return word


def add_backend_options(parser: argparse.ArgumentParser, about_url: str) -> None:
    """Where arrays are, and how they are read."""
    parser.add_argument(
        "--decode",
        action=argparse.BooleanOptionalAction,
        help="apply fill values, scale and offset. Default: yes, but an array that could be read either way is refused",
    )
    parser.add_argument(
        "--data-auth",
        choices=("keys", "anonymous", "machine"),
        default=os.getenv("OPSERVE_DATA_AUTH") or "keys",
        help="for s3:// names, as for a server (OPSERVE_DATA_AUTH)",
    )
    parser.add_argument(
        "--kernels",
        type=_kernels,
        metavar="{compiled,numpy}",
        default=os.getenv("OPSERVE_KERNELS") or None,
        help="which compute here (OPSERVE_KERNELS). Default: compiled for long work, if the fast extra is installed",
    )
    parser.add_argument("--url", help=about_url)
    parser.add_argument("--api-key", default=os.getenv("OPSERVE_API_KEY"), help="the server's key (OPSERVE_API_KEY)")
