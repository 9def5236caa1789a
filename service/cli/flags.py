"""What the subcommands share."""

import argparse
import os
from typing import NoReturn

from service.cli.terminal import printable


class CommandError(Exception):
    """Printed as one line."""


class Parser(argparse.ArgumentParser):
    """An argument parser whose errors are one line."""

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {printable(message)}. See {self.prog} --help.\n")


def flag_for(field: str) -> str:
    from pydantic.alias_generators import to_snake  # noqa: PLC0415 - `opserve --help` starts without it

    return "--" + to_snake(field).replace("_", "-")


def add_place_options(parser: argparse.ArgumentParser, about_url: str) -> None:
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
    parser.add_argument("--url", help=about_url)
    parser.add_argument("--api-key", default=os.getenv("OPSERVE_API_KEY"), help="the server's key (OPSERVE_API_KEY)")
