"""`opserve stats`."""

import argparse
import asyncio
import math

from service.cli import surveys
from service.cli.backend import backend_for
from service.cli.surveys import PATH_FORMS, number_text
from service.cli.terminal import Alarming, print_table, progress_bar, say, shape_text
from service.surveys.stats import SUMMARY
from service.surveys.survey import Row

BLOCKS = " ▁▂▃▄▅▆▇█"
HEADER = ("name", "dtype", "shape", ">zeros", ">NaNs", ">infs", ">least", ">mean", ">greatest", ">std", "histogram")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "The exit status is 2 on trouble or if an array was skipped."
    parser.add_argument("path", metavar="PATH", help=PATH_FORMS)
    parser.add_argument(
        "--check-finite", action="store_true", help="exit with 1 if there is a NaN, an infinity or a missing value"
    )
    surveys.add_options(parser)


async def _document(flags: argparse.Namespace) -> Row:
    async with backend_for(flags) as backend:
        with progress_bar() as report:
            return await backend.stats(flags.path, report)


def _cells(row: Row) -> list[str]:
    tallest = max(row["histogram"]) or 1
    return [
        row["name"],
        row["dtype"],
        shape_text(row["shape"]),
        str(row["zeros"]),
        *(Alarming(count) if count else "0" for count in (row["nans"], row["infinities"])),
        *(number_text(row[name]) for name in SUMMARY),
        "".join(BLOCKS[math.ceil((len(BLOCKS) - 1) * count / tallest)] for count in row["histogram"]),
    ]


def handle(flags: argparse.Namespace) -> int:
    document = asyncio.run(_document(flags))
    rows, skipped = document["arrays"], document["skipped"]
    faulty = [row["name"] for row in rows if (row["nans"] or row["infinities"]) and not row.get("isPlaceholder")]
    surveys.say_what_is_left_out(document)
    if flags.json:
        surveys.print_json(document)
    elif rows:
        print_table(HEADER, list(map(_cells, rows)))
    for row in skipped:
        say(f"skipped: {row['detail']}")
    if skipped:
        return 2
    if flags.check_finite and faulty:
        say(f"NaNs or infinities in {len(faulty)} of {len(rows)} arrays, first in {faulty[0]}")
        return 1
    return 0
