"""CSV: a row for each element, and a column for each axis and each result.

    time,station,result
    2020-01-01T00:00:00,Oslo,-3.5
    2020-01-01T00:00:00,Bern,NaN

R and pandas both read NaN, Inf, TRUE, and the NA of a time or a text that is missing.
"""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import product

import numpy as np

from service.core.calendars import SECOND
from service.core.coordinates import Coordinates
from service.core.dtypes import BOOL, FLOAT32, FLOAT64, Array, is_float
from service.core.errors import Refusal, show
from service.engine.loops.tiling import consecutive_tiles
from service.storage.exports.results import Read, Result, is_same_axis, unused

PIECE_BYTES = 2**17  # at most, unless one row is longer. Making a piece holds the GIL.
WIDEST_NUMBER = 32  # bytes, of a number or a time with its comma

_FORMULA = re.compile(r"[\t\r\n]|\s*[-=+@\uff0d\uff1d\uff0b\uff20]")  # the last four are the full-width forms
_NEEDS_QUOTES = re.compile(r'[",;\s]|^$')
_NOT_FINITE = {"nan": "NaN", "inf": "Inf", "-inf": "-Inf"}


def text_cell(text: str) -> str:
    """An apostrophe keeps a spreadsheet from running it as a formula."""
    if _FORMULA.match(text):
        text = "'" + text
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


def number_cells(values: Array) -> list[str]:
    """A float has the fewest digits that give it back in its own dtype, or in float32 if that is narrower."""
    if values.dtype == BOOL:
        return ["TRUE" if each else "FALSE" for each in values.tolist()]
    if not is_float(values.dtype):
        return list(map(str, values.tolist()))
    cells = list(map(repr, values.tolist())) if values.dtype == FLOAT64 else values.astype(FLOAT32).astype(str).tolist()
    return cells if np.isfinite(values).all() else [_NOT_FINITE.get(cell, cell) for cell in cells]


def _cells_from(coordinates: Coordinates | None) -> Callable[[Array], list[str]]:
    """From positions in these coordinates, or else from values that stand for themselves."""
    if coordinates is None:
        return number_cells
    if coordinates.kind == "numbers":
        return lambda positions: number_cells(coordinates.values[positions])
    has_fractions = coordinates.kind == "times" and bool((coordinates.values % SECOND).any())

    def cells(positions: Array) -> list[str]:
        is_there = positions >= 0
        texts = coordinates.at(positions[is_there]).as_list()
        if has_fractions:  # readers want one form for a whole column
            texts = [text if "." in text else f"{text}.000000" for text in texts]
        found = map(text_cell, texts)
        return [next(found) if each else "NA" for each in is_there.tolist()]

    return cells


class Table:
    def __init__(self, results: Sequence[Result], match: str | None = None) -> None:
        """With a match of `{n}`, the first column is `name`, and has that in every row."""
        self._start = "" if match is None else text_cell(match) + ","
        first = results[0]
        for other in results[1:]:
            if other.spec.shape != first.spec.shape or not all(map(is_same_axis, first.axes, other.axes)):
                raise _not_one_table(first, other)
        self._shape = first.spec.shape
        self._axes = [_cells_from(axis.coordinates) for axis in first.axes]
        self._results = [_cells_from(each.labels.codebook) for each in results]

        titles: dict[str, None] = {} if match is None else {"name": None}
        for name in [*(str(axis.name) for axis in first.axes), *(each.name for each in results)]:
            titles[unused(name, titles)] = None
        self.header = _encoded(",".join(map(text_cell, titles)) + "\n")

        columns = [*(axis.coordinates for axis in first.axes), *(each.labels.codebook for each in results)]
        self._widest_row = sum(WIDEST_NUMBER + (0 if each is None else each.values.itemsize) for each in columns)
        self._widest_row += len(self._start)
        self.least_bytes = len(self.header) + (len(self._start) + 2 * len(columns)) * math.prod(self._shape)

    def rows(self, reads: Sequence[Read]) -> Iterator[bytes]:
        if not math.prod(self._shape):
            return
        for region in consecutive_tiles(self._shape, max(PIECE_BYTES // self._widest_row, 1)):
            along = [cells(np.arange(part.start, part.stop)) for cells, part in zip(self._axes, region, strict=True)]
            values = [cells(read(region).reshape(-1)) for cells, read in zip(self._results, reads, strict=True)]
            rows = zip(product(*along), zip(*values, strict=True), strict=True)
            yield _encoded("".join([self._start + ",".join(place + own) + "\n" for place, own in rows]))


def _encoded(text: str) -> bytes:
    return text.encode(errors="backslashreplace")


def _not_one_table(first: Result, other: Result) -> Refusal:
    a, b = (
        ", ".join(f"{axis.name}: {size}" for axis, size in zip(each.axes, each.spec.shape, strict=True))
        for each in (first, other)
    )
    fault = f"{show(first.name)} has ({a}) and {show(other.name)} has " + (f"({b})" if a != b else "other coordinates")
    mend = "Ask for them one at a time, or as NetCDF."
    return Refusal("not_acceptable", f"The outputs in a CSV must share their axes, but {fault}. {mend}")
