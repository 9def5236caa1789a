"""`opserve diff`."""

import argparse
import asyncio
import math
from collections import Counter

from service.cli import surveys
from service.cli.backend import backend_for
from service.cli.surveys import PATH_FORMS, number_text
from service.cli.terminal import Alarming, print_table, progress_bar, say, shape_text
from service.surveys.diff import CLOSE, DIFFERENT, EQUAL, SKIPPED, Rules
from service.surveys.survey import Row


def tolerance(text: str) -> float:
    """argparse puts this function's name in its message."""
    if not 0 <= (value := float(text)) < math.inf:
        raise ValueError
    return value


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "The exit status is 0 if they agree, 1 if they differ, and 2 on trouble or if an array was skipped."
    parser.add_argument("a", metavar="A", help=PATH_FORMS)
    parser.add_argument("b", metavar="B", help="the same. Relative errors are of its values")
    parser.add_argument("--atol", type=tolerance, default=0.0, help="the difference that is allowed. Default: 0")
    parser.add_argument("--rtol", type=tolerance, default=0.0, help="more is allowed, by this share of |B|. Default: 0")
    parser.add_argument(
        "--strip-prefix", default="", metavar="TEXT", help="pair names without this start, such as module."
    )
    parser.add_argument("--ignore-dtype", action="store_true", help="let equal values of other dtypes agree")
    surveys.add_options(parser)


async def _document(flags: argparse.Namespace) -> Row:
    rules = Rules(flags.atol, flags.rtol, flags.strip_prefix, flags.ignore_dtype)
    async with backend_for(flags) as backend:
        with progress_bar() as report:
            return await backend.diff(flags.a, flags.b, rules, report)


def _cells(row: Row) -> list[str]:
    remarks = [f"only in {row['onlyIn']}"] if "onlyIn" in row else []
    remarks += [" against ".join(map(shape_text, row["shapes"]))] if "shapes" in row else []
    remarks += [" against ".join(row[key]) for key in ("dtypes", "units") if key in row]
    remarks += [row["detail"]] if "detail" in row else []
    if names := row.get("dimensionNames"):
        remarks.append(" against ".join(f"({', '.join(name or '-' for name in each)})" for each in names))
    if differing := row.get("coordinates"):
        remarks.append("{axis}[{position}] is {values[0]} against {values[1]}".format(**differing))
    return [
        row["name"],
        Alarming(row["verdict"]) if row["verdict"] == DIFFERENT else row["verdict"],
        *(number_text(row.get(key)) for key in ("differing", "largest")),
        str(row.get("at", "-")),
        number_text(row.get("relativeError")),
        ", ".join(remarks),
    ]


def handle(flags: argparse.Namespace) -> int:
    document = asyncio.run(_document(flags))
    rows = document["arrays"]
    verdicts = Counter(row["verdict"] for row in rows)
    if flags.json:
        surveys.print_json(document)
    else:
        if shown := [_cells(row) for row in rows if row["verdict"] in (CLOSE, DIFFERENT)]:
            print_table(("name", "verdict", ">differing", ">largest", "at", ">relative error", ""), shown)
        print(", ".join(f"{verdicts[each]} {each}" for each in (EQUAL, CLOSE, DIFFERENT, SKIPPED) if verdicts[each]))
    for row in rows:
        if row["verdict"] == SKIPPED:
            say(f"skipped: {row['detail']}")
    return 2 if verdicts[SKIPPED] else 1 if verdicts[DIFFERENT] else 0
