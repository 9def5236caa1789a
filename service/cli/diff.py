"""`opserve diff`. Values agree if |a - b| <= atol + rtol * |b|, as in NumPy, or if both are NaN or missing."""

import argparse
import asyncio
import math
from collections import Counter
from functools import partial
from typing import NamedTuple

import numpy as np

from service.cli import surveys
from service.cli.backend import Backend, backend_for
from service.cli.lining_up import misfit
from service.cli.readings import Reading, dtype_as_read
from service.cli.surveys import PATH_FORMS, Row, label, number_text, plain, size_of
from service.cli.terminal import Alarming, Report, print_table, say, shape_text
from service.core.errors import Refusal
from service.core.labels import UNLABELLED
from service.storage.listing import Listed
from service.storage.times import TimeUnits, is_numpy_time, time_units

EQUAL, CLOSE, DIFFERENT, SKIPPED = "equal", "close", "different", "skipped"
NARROW_FLOATS = {"float16", "bfloat16", "float32"}


class Tolerance(NamedTuple):
    atol: float
    rtol: float

    def quick_steps(self, a: Reading, b: Reading) -> dict[str, str]:
        """These serve for finite floats. Any other value shows in the distance or the length."""
        is_narrow = {a.dtype, b.dtype} <= NARROW_FLOATS and not any(self)
        return _gap_in("float32" if is_narrow else "float64") | self._measures("_gap", "_b")

    def careful_steps(self, a: Reading, b: Reading) -> dict[str, str]:
        """These also mind NaNs, infinities, missing integers and long ones."""
        steps, gap = _gap_in("float64"), "_gap"
        if not (a.is_float or b.is_float):
            steps, gap = steps | _INTEGER_GAP, "_exact"
        steps["_no_a"] = a.is_missing("a")
        steps["_no_b"] = b.is_missing("b")
        steps["_minded"] = f"where(_no_a | _no_b, where(_no_a & _no_b, 0, inf), where(a == b, 0, {gap}))"
        steps["_finite"] = "where(_no_b | isinf(_b), 0, _b)"
        return steps | self._measures("_minded", "_finite")

    def _measures(self, gap: str, size: str) -> dict[str, str]:
        allowed = f"{self.atol!r} + {self.rtol!r} * abs({size})"
        return {
            "differing": f"countNonZero({gap} > {allowed})" if any(self) else f"countNonZero({gap})",
            "largest": f"max({gap}, skipNan=False)",
            "position": f"imax({gap})",
            "distance": f"norm2({gap}, skipNan=False)",
            "length": f"norm2({size}, skipNan=False)",
        }


def _gap_in(dtype: str) -> dict[str, str]:
    return {"_a": f"cast(a, datatype='{dtype}')", "_b": f"cast(b, datatype='{dtype}')", "_gap": "abs(_a - _b)"}


# Floats can lose a small gap between long integers. Only those are taken in integers, where a large one may overflow.
_INTEGER_GAP = {
    "_near": "_gap < 1e18",
    "_greater": "where(_near, maximum(a, b), 0)",
    "_lesser": "where(_near, minimum(a, b), 0)",
    "_exact": "where(_near, maximum(cast(_greater - _lesser, datatype='float64'), 1), _gap)",
}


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
    surveys.add_options(parser)


async def _measures(backend: Backend, a: Reading, b: Reading, allowed: Tolerance, report: Report) -> Row:
    if a.is_float or b.is_float:
        a, b = a.as_floats(), b.as_floats()
    if not (a.missing or b.missing or {a.dtype, b.dtype} & {"int64", "uint64"}):
        found = plain(await backend.evaluate({"a": a, "b": b}, allowed.quick_steps(a, b), report))
        if math.isfinite(found["distance"]) and math.isfinite(found["length"]):
            return found
    return plain(await backend.evaluate({"a": a, "b": b}, allowed.careful_steps(a, b), report))


def _verdict(found: Row, shape: list[int]) -> Row:
    if not found["largest"]:
        return {"verdict": EQUAL}
    return {
        "verdict": DIFFERENT if found["differing"] else CLOSE,
        "differing": found["differing"],
        "largest": found["largest"],
        "at": list(map(int, np.unravel_index(found["position"], shape))),
        "relativeError": found["distance"] / found["length"] if found["length"] else math.inf,
    }


def _units(array: Listed) -> tuple[TimeUnits | str | None, str]:
    """Something to compare, if the file states any, and the words for it."""
    stored, attributes = array.entry.get("storedDtype", ""), array.entry.get("attributes", {})
    text = stored if is_numpy_time(stored) else str(attributes.get("units", array.entry.get("units", ""))).strip()
    calendar = f" ({attributes['calendar']})" if "calendar" in attributes else ""
    return time_units(stored, attributes) or text or None, text + calendar


def _unlike(a: Listed, b: Listed, decode: bool | None) -> Row:
    """How they differ apart from their axes and values."""
    dtypes = [dtype_as_read(a.entry, decode), dtype_as_read(b.entry, decode)]
    found: Row = {"dtypes": dtypes} if dtypes[0] != dtypes[1] else {}
    (units_a, text_a), (units_b, text_b) = _units(a), _units(b)
    if units_a and units_b and units_a != units_b:
        found["units"] = [text_a, text_b]
    return found


async def _compare(
    backend: Backend, a: Listed | None, b: Listed | None, allowed: Tolerance, decode: bool | None, report: Report
) -> Row:
    a, b = (each and surveys.with_only_numbers(each) for each in (a, b))
    if reasons := [each.entry["detail"] for each in (a, b) if each and not each.is_readable]:
        return {"verdict": SKIPPED, "detail": " ".join(dict.fromkeys(reasons))}
    if not (a and b):
        return {"verdict": DIFFERENT, "onlyIn": "A" if a else "B"}
    row = {"verdict": EQUAL}
    readings = Reading.of(a, decode), Reading.of(b, decode)
    try:
        are_named = a.entry.get("dimensionNames") and b.entry.get("dimensionNames")
        labels = [await backend.labels(each) if are_named else UNLABELLED for each in readings]
        apart = misfit(labels[0], tuple(a.entry["shape"]), labels[1], tuple(b.entry["shape"]))
        if size_of(a) and not apart:  # the expressions line them up, in A's order
            row = _verdict(await _measures(backend, *readings, allowed, report), a.entry["shape"])
    except Refusal as refusal:
        return {"verdict": SKIPPED, "detail": surveys.reason_for(refusal)}
    unlike = apart | _unlike(a, b, decode)
    return row | {"verdict": DIFFERENT, **unlike} if unlike else row


async def _rows(flags: argparse.Namespace) -> list[Row]:
    allowed = Tolerance(flags.atol, flags.rtol)
    async with backend_for(flags) as backend:
        a = await surveys.arrays_under(backend, flags.a)
        b = await surveys.arrays_under(backend, flags.b)
        names = sorted(a.keys() | b.keys())
        tasks = [partial(_compare, backend, a.get(name), b.get(name), allowed, flags.decode) for name in names]
        sizes = [size_of(a.get(name) or b[name]) for name in names]
        rows = dict(zip(names, await surveys.run_all(tasks, sizes, backend.concurrency), strict=True))
    return [{"name": label(name, flags.a if name in a else flags.b), **row} for name, row in rows.items()]


def _cells(row: Row) -> list[str]:
    remarks = [f"only in {row['onlyIn']}"] if "onlyIn" in row else []
    remarks += [" against ".join(map(shape_text, row["shapes"]))] if "shapes" in row else []
    remarks += [" against ".join(row[key]) for key in ("dtypes", "units") if key in row]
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
    rows = asyncio.run(_rows(flags))
    verdicts = Counter(row["verdict"] for row in rows)
    if flags.json:
        surveys.print_json({"arrays": rows})
    else:
        if shown := [_cells(row) for row in rows if row["verdict"] in (CLOSE, DIFFERENT)]:
            print_table(("name", "verdict", ">differing", ">largest", "at", ">relative error", ""), shown)
        print(", ".join(f"{verdicts[each]} {each}" for each in (EQUAL, CLOSE, DIFFERENT, SKIPPED) if verdicts[each]))
    for row in rows:
        if row["verdict"] == SKIPPED:
            say(f"skipped: {row['detail']}")
    return 2 if verdicts[SKIPPED] else 1 if verdicts[DIFFERENT] else 0
