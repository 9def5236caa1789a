"""A result, for a person to read.

float32[2, 3] (time, lat) in K
time \\ lat     -10      0   10
2020-01-01  299.25  301.5  300
2020-01-02   299.5    nan  301
"""

import math
from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from service.cli.terminal import print_table, printable
from service.core.coordinates import Coordinates
from service.core.dtypes import Array, is_float
from service.core.labels import Axis, Labels
from service.engine.loops.sources import spec_of
from service.kernels.numeric import working
from service.labels.comparing import is_widened
from service.storage.exports.results import LONE_NAME

T = TypeVar("T")

MOST_ROWS = 60  # beyond which only the first and the last are shown
ROWS_AT_AN_END = 10
MOST_COLUMNS = 8
COLUMNS_AT_AN_END = 3
LEFT_OUT = "..."


def print_result(values: Array, labels: Labels) -> None:
    print(printable(_heading(values, labels)))
    if values.ndim and values.size and labels.every_coordinates:
        _print_grid(values, labels)
    elif labels.codebook is not None:
        print(printable(" ".join(value_texts(values.reshape(-1), labels))))
    else:
        print(np.array2string(values if values.dtype == bool else working(values), separator=", "))


def _heading(values: Array, labels: Labels) -> str:
    parts = [str(spec_of(values)) if labels.codebook is None else f"{labels.codebook.kind}{list(values.shape)}"]
    if labels.axes:
        parts.append(f"({', '.join(name or '-' for name in labels.names)})")
    if labels.units and labels.codebook is None:
        parts.append(f"in {labels.units}")
    calendars = {each.calendar for each in labels.every_coordinates} - {None, "standard", "proleptic_gregorian"}
    return ", ".join([" ".join(parts), *(f"{each} calendar" for each in sorted(map(str, calendars)))])


def _print_grid(values: Array, labels: Labels) -> None:
    """The last of several axes runs across, and the others down."""
    axes = labels.axes_for(values.ndim)
    names = [axis.name or f"axis {number}" for number, axis in enumerate(axes)]
    down = max(values.ndim - 1, 1)
    rows = _ends(math.prod(values.shape[:down]), MOST_ROWS, ROWS_AT_AN_END)
    places = np.unravel_index(rows, values.shape[:down])
    shown = values[places].reshape(len(rows), -1)
    columns = _ends(shown.shape[1], MOST_COLUMNS, COLUMNS_AT_AN_END)

    titles = [LONE_NAME]
    if values.ndim > 1:
        titles = _with_gap(axis_texts(axes[-1], columns), columns, LEFT_OUT)
        names[down - 1] += f" \\ {names[-1]}"
    stubs = zip(*map(axis_texts, axes, places), strict=True)
    cells = np.array(value_texts(shown[:, columns].reshape(-1), labels), object).reshape(len(rows), -1).tolist()
    body = [[*stub, *_with_gap(own, columns, LEFT_OUT)] for stub, own in zip(stubs, cells, strict=True)]
    header = [*(name.lstrip(">") for name in names[:down]), *(f">{title}" for title in titles)]
    print_table(header, _with_gap(body, rows, [LEFT_OUT] * len(header)))


def _ends(count: int, most: int, at_an_end: int) -> Array:
    return np.arange(count) if count <= most else np.r_[:at_an_end, count - at_an_end : count]


def _with_gap(items: Sequence[T], positions: Array, gap: T) -> list[T]:
    if positions[-1] == len(items) - 1:
        return list(items)
    half = len(items) // 2
    return [*items[:half], gap, *items[half:]]


def _narrowed(coordinates: Coordinates) -> Coordinates:
    """A request widens float32, and 10.1 is not to be shown as 10.10000038."""
    values = coordinates.values
    return coordinates.with_values(values.astype(np.float32)) if is_widened(values) else coordinates


def coordinate_texts(coordinates: Coordinates, positions: Array) -> list[str]:
    """Times go without the clock, or without its seconds, if none of these needs it."""
    listed = _narrowed(coordinates).at(positions).as_list()
    texts = [f"{each:.10g}" if isinstance(each, float) else str(each) for each in listed]
    for ending in ("T00:00:00", ":00") if coordinates.calendar else ():
        if all(text.endswith(ending) for text in texts):
            return [text.removesuffix(ending) for text in texts]
    return texts


def axis_texts(axis: Axis, positions: Array) -> list[str]:
    if axis.coordinates is None or not axis.coordinates.is_read:
        return [f"[{each}]" for each in positions]
    return coordinate_texts(axis.coordinates, positions)


def value_texts(values: Array, labels: Labels) -> list[str]:
    if labels.codebook is not None:
        found = iter(coordinate_texts(labels.codebook, values[values >= 0]))
        return [next(found) if each >= 0 else "none" for each in values]
    return [f"{float(each):.7g}" if is_float(values.dtype) else str(each) for each in values]
