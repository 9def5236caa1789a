"""What reaches the terminal: tables, warnings and progress. Text from a file never arrives as control codes."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

Report = Callable[[float], object]  # is told the share of some work that is done

_BOLD, _RED, _PLAIN = "\x1b[1m", "\x1b[31m", "\x1b[0m"


class Alarming(str):
    """A cell that is red on a terminal."""


def printable(text: str) -> str:
    return "".join(each if each.isprintable() else each.encode("unicode_escape").decode() for each in text)


def say(text: object) -> None:
    """One line on standard error."""
    print(f"opserve: {printable(str(text))}", file=sys.stderr)


def shape_text(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape)) or "scalar"


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """A heading that starts with > is of a column of numbers, which is set to the right."""
    is_styled = sys.stdout.isatty() and not os.getenv("NO_COLOR") and os.getenv("TERM") != "dumb"
    table = [[title.removeprefix(">") for title in header], *rows]
    widths = [max(len(printable(cell)) for cell in column) for column in zip(*table, strict=True)]

    def set_out(cell: str, title: str, width: int) -> str:
        text = printable(cell).rjust(width) if title.startswith(">") else printable(cell).ljust(width)
        return f"{_RED}{text}{_PLAIN}" if is_styled and isinstance(cell, Alarming) else text

    first, *rest = ("  ".join(map(set_out, row, header, widths)).rstrip() for row in table)
    print("\n".join([f"{_BOLD}{first}{_PLAIN}" if is_styled else first, *rest]))


@contextmanager
def progress_bar() -> Iterator[Report]:
    """Only on a terminal, and gone at the end."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from tqdm import tqdm  # noqa: PLC0415

    with tqdm(total=1, bar_format="{l_bar}{bar}| {elapsed}<{remaining}", leave=False, miniters=0) as bar:
        yield lambda done: bar.update(min(done, 1) - bar.n)
