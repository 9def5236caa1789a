"""`opserve stats`. The least, the mean and so on are those of an array's finite values. Missing ones count as NaNs."""

import argparse
import asyncio
import math
from functools import partial

from service.cli import surveys
from service.cli.backend import Backend, backend_for
from service.cli.readings import Reading, dtype_as_read
from service.cli.surveys import PATH_FORMS, Row, label, number_text, plain, size_of
from service.cli.terminal import Alarming, Report, print_table, say, shape_text
from service.core.errors import Refusal, show
from service.storage.listing import Listed

BINS = 12
BLOCKS = " ▁▂▃▄▅▆▇█"
SUMMARY = ("least", "mean", "greatest", "std")
HEADER = ("name", "dtype", "shape", ">zeros", ">NaNs", ">infs", ">least", ">mean", ">greatest", ">std", "histogram")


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
    surveys.add_options(parser)


async def _sum_up(backend: Backend, name: str, array: Listed, decode: bool | None, report: Report) -> Row:
    """Or a row with only the `detail` of why it was skipped."""
    if not array.is_readable:
        return {"name": name, "detail": array.entry["detail"]}
    x = Reading.of(array, decode)
    dtype = dtype_as_read(array.entry, decode)
    row = {"name": name, "dtype": dtype, "shape": array.entry["shape"], "nans": 0, "infinities": 0}
    try:
        row |= plain(await backend.evaluate({"x": x}, _usual_steps(x), report))
        if size_of(array) and (row["nans"] or not math.isfinite(row["mean"])):
            row |= plain(await backend.evaluate({"x": x}, _careful_steps(x), report))
    except Refusal as refusal:
        return {"name": name, "detail": surveys.reason_for(refusal)}
    return row | dict.fromkeys(SUMMARY) if row["nans"] + row["infinities"] == size_of(array) else row


def _holds_only_attributes(array: Listed) -> bool:
    """CF describes a projection or a mesh on a scalar, whose value means nothing and is seldom written."""
    attributes = array.entry.get("attributes", {})
    return array.entry.get("shape") == [] and ("grid_mapping_name" in attributes or "cf_role" in attributes)


async def _rows(flags: argparse.Namespace) -> tuple[list[Row], list[str]]:
    """And the names of those that --check-finite objects to."""
    async with backend_for(flags) as backend:
        arrays = await surveys.arrays_under(backend, flags.path, with_extents=False)
        texts = [name for name, each in arrays.items() if surveys.is_text(each)]
        if len(texts) < len(arrays):  # or else nothing would be checked, which must not pass
            for name in texts:
                say(f"left out: {show(name)} holds text")
                del arrays[name]
        arrays = {name: surveys.with_only_numbers(each) for name, each in arrays.items()}
        tasks = [partial(_sum_up, backend, label(name, flags.path), x, flags.decode) for name, x in arrays.items()]
        rows = await surveys.run_all(tasks, list(map(size_of, arrays.values())), backend.concurrency)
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


def handle(flags: argparse.Namespace) -> int:
    found, faulty = asyncio.run(_rows(flags))
    rows = [row for row in found if "detail" not in row]
    skipped = [row for row in found if "detail" in row]
    if flags.json:
        surveys.print_json({"arrays": rows, "skipped": skipped})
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
