"""`opserve stats`. The least, the mean and so on are those of an array's finite values. Missing ones count as NaNs."""

import argparse
import asyncio
import math
from functools import partial
from typing import Any

from service.cli.places import Place, PlaceOptions, Report, each_in_turn, place_for
from service.cli.readings import Reading, dtype_as_read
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
from service.core.errors import Refusal
from service.storage.listing import Listed

BINS = 12
BLOCKS = " ▁▂▃▄▅▆▇█"
SUMMARY = ("least", "mean", "greatest", "std")
HEADER = ("name", "dtype", "shape", ">zeros", ">NaNs", ">infs", ">least", ">mean", ">greatest", ">std", "histogram")

Row = dict[str, Any]


def _summary(argument: str) -> dict[str, str]:
    return {
        "least": f"min(x, {argument})",
        "mean": f"mean(x, {argument})",
        "greatest": f"max(x, {argument})",
        "std": f"std(x, biasCorrected=False, {argument})",
    }


def _usual_steps(x: Reading) -> dict[str, str]:
    """A NaN or an infinity shows in the mean, even where the file declares missing values."""
    steps = {"zeros": "countZero(x)", **_summary("skipNan=False"), "histogram": f"histogram(x, bins={BINS})"}
    return steps | {"nans": f"countNonZero({x.is_missing('x')})"} if x.missing else steps


def _careful_steps(x: Reading) -> dict[str, str]:
    """Conditions are dearer, so these are asked only once the usual steps have shown the need."""
    if x.missing:
        counts = {"zeros": f"countZero(x, {x.condition})", "histogram": f"histogram(x, bins={BINS}, {x.condition})"}
    else:
        counts = {"nans": "countNonZero(isnan(x))", "infinities": "countNonZero(isinf(x))"}
    return counts | _summary(x.condition)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "The exit status is 2 on trouble or if an array was skipped."
    parser.add_argument("path", metavar="PATH", help=PATH_FORMS)
    parser.add_argument(
        "--check-finite", action="store_true", help="exit with 1 if there is a NaN, an infinity or a missing value"
    )
    add_options(parser)


async def _sum_up(place: Place, name: str, array: Listed, decode: bool | None, report: Report) -> Row:
    """Or a row with only the `detail` of why it was skipped."""
    if not array.is_readable:
        return {"name": name, "detail": array.entry["detail"]}
    x, dtype = Reading.of(array, decode), dtype_as_read(array.entry, decode)
    row = {"name": name, "dtype": dtype, "shape": array.entry["shape"], "nans": 0, "infinities": 0}
    try:
        row |= plain(await place.ask({"x": x}, _usual_steps(x), report))
        if size_of(array) and (row["nans"] or not math.isfinite(row["mean"])):
            row |= plain(await place.ask({"x": x}, _careful_steps(x), report))
    except Refusal as refusal:
        return {"name": name, "detail": reason_for(refusal)}
    return row | dict.fromkeys(SUMMARY) if row["nans"] + row["infinities"] == size_of(array) else row


def _holds_only_attributes(array: Listed) -> bool:
    """CF describes a projection or a mesh on a scalar, whose value means nothing and is seldom written."""
    attributes = array.entry.get("attributes", {})
    return array.entry.get("shape") == [] and ("grid_mapping_name" in attributes or "cf_role" in attributes)


async def _rows(path: str, options: PlaceOptions) -> tuple[list[Row], list[str]]:
    """And the names of those that --check-finite objects to."""
    async with place_for(options) as place:
        arrays = await arrays_under(place, path)
        tasks = [
            (size_of(each), partial(_sum_up, place, label(name, path), each, options.decode))
            for name, each in arrays.items()
        ]
        rows = await each_in_turn(place, tasks)
    checked = [row for row, array in zip(rows, arrays.values(), strict=True) if not _holds_only_attributes(array)]
    return rows, [row["name"] for row in checked if row.get("nans") or row.get("infinities")]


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


def handle(path: str, check_finite: bool, as_json: bool, **flags: Any) -> int:
    found, faulty = asyncio.run(_rows(path, PlaceOptions.take_from(flags)))
    rows, skipped = [row for row in found if "detail" not in row], [row for row in found if "detail" in row]
    if as_json:
        print_json({"arrays": rows, "skipped": skipped})
    elif rows:
        print_table(HEADER, list(map(_cells, rows)))
    for row in skipped:
        say(f"skipped: {row['detail']}")
    if skipped:
        return 2
    if check_finite and faulty:
        say(f"NaNs or infinities in {len(faulty)} of {len(rows)} arrays, first in {faulty[0]}")
        return 1
    return 0
