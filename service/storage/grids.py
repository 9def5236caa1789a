"""Samples of the two-dimensional latitudes and longitudes that an array's `coordinates` attribute names.

Every row and every column has some, so they tell grids apart in a small share of the memory that the whole would take.
"""

from functools import partial

import numpy as np

from service.core.coordinates import Coordinates
from service.core.dtypes import FLOAT32, FLOAT64
from service.core.grids import GridSamples
from service.runtime.requester import requester
from service.storage.conventions import decoded
from service.storage.variables import Text, Variable

SAMPLES = 2048  # along one axis, unless that leaves a position with under LEAST_LINES
LEAST_LINES = 4
_LONGEST_SIDE = 2**20
_FURTHEST = 720  # degrees. Anything more is a fill value.


def _kind(variable: Variable) -> str | None:
    units = str(variable.attributes.get("units", "")).lower().replace("degrees", "degree").replace("_", "")
    names = variable.name.rpartition("/")[2].lower(), str(variable.attributes.get("standard_name"))
    for kind, way in ("latitude", "north"), ("longitude", "east"):
        if units in (f"degree{way}", f"degree{way[0]}") or {kind, kind[:3], f"nav_{kind[:3]}"} & {*names}:
            return kind
    return None


def samples_of(variable: Variable) -> dict[str, GridSamples]:
    """By the names of its last two axes. One with more, such as WRF's time, is taken at their first position."""
    kind, names = _kind(variable), variable.dimensions[-2:]
    is_a_grid = len(variable.dimensions) == variable.rank and len(set(names) - {None}) == 2 and all(variable.shape)
    if not kind or not is_a_grid or isinstance(variable.values, Text):
        return {}
    (y, x), (rows, columns) = map(str, names), variable.shape[-2:]
    if not (found := requester().remembered(("grid", variable.identity()), partial(_sampled, variable))):
        return {}
    return {y: GridSamples(kind, x, (rows, columns), found[0]), x: GridSamples(kind, y, (columns, rows), found[1])}


def _lines(size: int, length: int) -> range:
    """Positions that are evenly spaced and the same from either end: 0, 3, 6 and 9 of 10, or 1, 4, 7 and 10 of 12."""
    gaps = max(LEAST_LINES, SAMPLES // length) - 1 | 1
    step = (size - 1) // gaps
    step -= (size - 1 - step * gaps) % 2
    if step < 1:
        return range(size)
    start = (size - 1 - step * gaps) // 2
    return range(start, size - start, step)


def _sampled(variable: Variable) -> tuple[tuple[Coordinates, ...], int]:
    assert not isinstance(variable.values, Text)
    *others, rows, columns = variable.shape
    if max(rows, columns) > _LONGEST_SIDE:
        return (), 0
    array = decoded(variable.values(), True)
    array.prepare()
    found = []
    for ranges, axis in ((range(rows), _lines(columns, rows)), 0), ((_lines(rows, columns), range(columns)), 1):
        working = 3 * FLOAT64.itemsize * len(ranges[0]) * len(ranges[1])
        with requester().holding(working + array.layout.chunk_bytes * array.layout.chunk_copies):
            values = array.read((*[range(1)] * len(others), *ranges)).reshape(*map(len, ranges)).astype(FLOAT64)
            degrees = np.where(np.abs(values) <= _FURTHEST, values, np.nan)
            found.append(Coordinates(np.ascontiguousarray(np.moveaxis(degrees, axis, 0), FLOAT32)))
        hash(found[-1])  # which is kept, so that the event loop does not have to work it out
    return tuple(found), sum(each.nbytes for each in found)
