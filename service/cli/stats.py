"""`opserve stats`. The least, the mean and so on are those of an array's finite values."""

import argparse
import asyncio
import math
from functools import partial
from typing import Any

from service.cli.places import Place, PlaceOptions, Report, each_in_turn, place_for
from service.cli.surveys import (
    PATH_FORMS,
    add_options,
    arrays_under,
    label,
    number_text,
    plain,
    print_json,
    reason_for,
    size_of,
)
from service.cli.terminal import Alarming, print_table, say, shape_text
from service.core.dtypes import name_of
from service.core.errors import Refusal
from service.storage.listing import Listed

BINS = 12
BLOCKS = " ▁▂▃▄▅▆▇█"
HEADER = ("name", "dtype", "shape", ">zeros", ">NaNs", ">infs", ">least", ">mean", ">greatest", ">std", "histogram")

Row = dict[str, Any]


def _summary(condition: str = "") -> dict[str, str]:
    return {
        "least": f"min(x{condition})",
        "mean": f"mean(x{condition})",
        "greatest": f"max(x{condition})",
        "std": f"std(x, biasCorrected=False{condition})",
    }


USUAL = {"zeros": "countZero(x)", **_summary(), "histogram": f"histogram(x, bins={BINS})"}
# Conditions are dearer, so these are asked only once the mean has shown the need.
NOT_ALL_FINITE = {"nans": "sum(isnan(x))", "infinities": "sum(isinf(x))", **_summary(", condition='is_finite'")}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH", help=PATH_FORMS)
    parser.add_argument(
        "--check-finite",
        action="store_true",
        help="exit with 1 if there is a NaN or an infinity, and with 2 if an array was skipped",
    )
    add_options(parser)


async def _sum_up(place: Place, name: str, array: Listed, report: Report) -> Row:
    """Or a row with only the `detail` of why it was skipped."""
    if not array.is_readable:
        return {"name": name, "detail": array.entry["detail"]}
    row = {"name": name, "dtype": array.entry["dtype"], "shape": array.entry["shape"], "nans": 0, "infinities": 0}
    try:
        found = await place.ask({"x": array.name}, USUAL, report)
        row |= plain(found) | {"dtype": name_of(found["least"].dtype)}
        if size_of(array) and not math.isfinite(row["mean"]):
            row |= plain(await place.ask({"x": array.name}, NOT_ALL_FINITE, report))
    except Refusal as refusal:
        return {"name": name, "detail": reason_for(refusal)}
    return row | dict.fromkeys(_summary()) if row["nans"] + row["infinities"] == size_of(array) else row


async def _rows(path: str, options: PlaceOptions) -> list[Row]:
    async with place_for(options) as place:
        arrays = await arrays_under(place, path)
        tasks = [(size_of(each), partial(_sum_up, place, label(name, path), each)) for name, each in arrays.items()]
        return await each_in_turn(place, tasks)


def _cells(row: Row) -> list[str]:
    tallest = max(row["histogram"]) or 1
    return [
        row["name"],
        row["dtype"],
        shape_text(row["shape"]),
        str(row["zeros"]),
        *(Alarming(count) if count else "0" for count in (row["nans"], row["infinities"])),
        *(number_text(row[name]) for name in _summary()),
        "".join(BLOCKS[math.ceil((len(BLOCKS) - 1) * count / tallest)] for count in row["histogram"]),
    ]


def handle(path: str, check_finite: bool, as_json: bool, **flags: Any) -> int:
    found = asyncio.run(_rows(path, PlaceOptions.take_from(flags)))
    rows, skipped = [row for row in found if "detail" not in row], [row for row in found if "detail" in row]
    if as_json:
        print_json({"arrays": rows, "skipped": skipped})
    elif rows:
        print_table(HEADER, list(map(_cells, rows)))
    for row in skipped:
        say(f"skipped: {row['detail']}")
    if skipped and (check_finite or not rows):
        return 2
    if check_finite and (faulty := [row["name"] for row in rows if row["nans"] or row["infinities"]]):
        say(f"NaNs or infinities in {len(faulty)} of {len(rows)} arrays, first in {faulty[0]}")
        return 1
    return 0
