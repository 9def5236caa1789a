"""What the subcommands share."""

import argparse
from typing import NoReturn

from pydantic.alias_generators import to_snake


class CommandError(Exception):
    """Printed as one line."""


class Parser(argparse.ArgumentParser):
    """An argument parser whose errors are one line."""

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}. See {self.prog} --help.\n")


def flag_for(field: str) -> str:
    return "--" + to_snake(field).replace("_", "-")
