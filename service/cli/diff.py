"""`opserve diff`. Values agree if |a - b| <= atol + rtol * |b|, as in NumPy, or if both are NaN."""

import argparse
import asyncio
import math
from collections import Counter
from functools import partial
from typing import Any, NamedTuple

import numpy as np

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
from service.core.errors import Refusal
from service.storage.listing import Listed

EQUAL, CLOSE, DIFFERENT, SKIPPED = "equal", "close", "different", "skipped"
NARROW_FLOATS = {"float16", "bfloat16", "float32"}

Row = dict[str, Any]


class Tolerance(NamedTuple):
    atol: float
    rtol: float

    def steps(self, *, with_care: bool, dtypes: set[str]) -> dict[str, str]:
        """The quick form serves for finite floats. The other also minds NaNs, infinities and long integers."""
        wide = "float32" if dtypes <= NARROW_FLOATS and not (with_care or any(self)) else "float64"
        steps = {"_a": f"cast(a, datatype='{wide}')", "_b": f"cast(b, datatype='{wide}')", "_gap": "abs(_a - _b)"}
        gap, size = "_gap", "_b"
        if with_care:
            gap, size = "_minded", "_finite"
            steps["_finite"] = "where(isfinite(_b), _b, 0)"
            steps["_minded"] = "where((a == b) | (isnan(a) & isnan(b)), 0, where(isnan(_gap), inf, _gap))"
            if not any("float" in dtype for dtype in dtypes):
                exact = "cast(maximum(a, b) - minimum(a, b), datatype='float64')"
                steps["_minded"] = f"where(a == b, 0, where(_gap < 1e18, maximum({exact}, 1), _gap))"
        allowed = f"{self.atol!r} + {self.rtol!r} * abs({size})"
        return steps | {
            "differing": f"countNonZero({gap} > {allowed})" if any(self) else f"countNonZero({gap})",
            "largest": f"max({gap})",
            "position": f"imax({gap})",
            "distance": f"norm2({gap})",
            "length": f"norm2({size})",
        }


def _bound(text: str) -> float:
    if not 0 <= (value := float(text)) < math.inf:
        raise ValueError
    return value


_bound.__name__ = "tolerance"  # which argparse puts in its message


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "The exit status is 0 if they agree, 1 if they differ, and 2 on trouble or if an array was skipped."
    parser.add_argument("a", metavar="A", help=PATH_FORMS)
    parser.add_argument("b", metavar="B", help="the same. Relative errors are of its values")
    parser.add_argument("--atol", type=_bound, default=0.0, help="the difference that is allowed. Default: 0")
    parser.add_argument("--rtol", type=_bound, default=0.0, help="more is allowed, by this share of |B|. Default: 0")
    add_options(parser)


async def _measured(place: Place, a: Listed, b: Listed, tolerance: Tolerance, report: Report) -> Row:
    dtypes, names = {a.entry["dtype"], b.entry["dtype"]}, {"a": a.name, "b": b.name}
    for with_care in (True,) if dtypes & {"int64", "uint64"} else (False, True):
        found = plain(await place.ask(names, tolerance.steps(with_care=with_care, dtypes=dtypes), report))
        if math.isfinite(found["distance"]) and math.isfinite(found["length"]):
            break
    if not found["largest"]:
        return {"verdict": EQUAL}
    return {
        "verdict": DIFFERENT if found["differing"] else CLOSE,
        "differing": found["differing"],
        "largest": found["largest"],
        "at": list(map(int, np.unravel_index(found["position"], a.entry["shape"]))),
        "relativeError": found["distance"] / found["length"] if found["length"] else math.inf,
    }


async def _compare(place: Place, a: Listed | None, b: Listed | None, tolerance: Tolerance, report: Report) -> Row:
    if reasons := [each.entry["detail"] for each in (a, b) if each and not each.is_readable]:
        return {"verdict": SKIPPED, "detail": " ".join(reasons)}
    if not (a and b):
        return {"verdict": DIFFERENT, "onlyIn": "A" if a else "B"}
    unlike = {f"{key}s": [a.entry[key], b.entry[key]] for key in ("shape", "dtype") if a.entry[key] != b.entry[key]}
    row = {"verdict": EQUAL}
    if size_of(a) and "shapes" not in unlike:
        try:
            row = await _measured(place, a, b, tolerance, report)
        except Refusal as refusal:
            return {"verdict": SKIPPED, "detail": reason_for(refusal)}
    return row | {"verdict": DIFFERENT, **unlike} if unlike else row


async def _rows(path_a: str, path_b: str, tolerance: Tolerance, options: PlaceOptions) -> list[Row]:
    async with place_for(options) as place:
        a, b = await arrays_under(place, path_a), await arrays_under(place, path_b)
        names = sorted(a.keys() | b.keys())
        tasks = [
            (size_of(a.get(name) or b[name]), partial(_compare, place, a.get(name), b.get(name), tolerance))
            for name in names
        ]
        rows = await each_in_turn(place, tasks)
    return [
        {"name": label(name, path_a if name in a else path_b), **row} for name, row in zip(names, rows, strict=True)
    ]


def _cells(row: Row) -> list[str]:
    remarks = [f"only in {row['onlyIn']}"] if "onlyIn" in row else []
    remarks += [" against ".join(map(shape_text, row["shapes"]))] if "shapes" in row else []
    remarks += [" against ".join(row["dtypes"])] if "dtypes" in row else []
    return [
        row["name"],
        Alarming(row["verdict"]) if row["verdict"] == DIFFERENT else row["verdict"],
        *(number_text(row.get(key)) for key in ("differing", "largest")),
        str(row.get("at", "-")),
        number_text(row.get("relativeError")),
        ", ".join(remarks),
    ]


def handle(a: str, b: str, atol: float, rtol: float, as_json: bool, **flags: Any) -> int:
    rows = asyncio.run(_rows(a, b, Tolerance(atol, rtol), PlaceOptions.take_from(flags)))
    verdicts = Counter(row["verdict"] for row in rows)
    if as_json:
        print_json({"arrays": rows})
    else:
        if shown := [_cells(row) for row in rows if row["verdict"] in (CLOSE, DIFFERENT)]:
            print_table(("name", "verdict", ">differing", ">largest", "at", ">relative error", ""), shown)
        print(", ".join(f"{verdicts[each]} {each}" for each in (EQUAL, CLOSE, DIFFERENT, SKIPPED) if verdicts[each]))
    for row in rows:
        if row["verdict"] == SKIPPED:
            say(f"skipped: {row['detail']}")
    return 2 if verdicts[SKIPPED] else 1 if verdicts[DIFFERENT] else 0
