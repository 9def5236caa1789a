"""Results as variables under the CF conventions, which is how both NetCDF and xarray's Zarr hold labels."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from service.core.calendars import DAY, HOUR, MINUTE, SECOND, STANDARD, as_text, period_of
from service.core.coordinates import Coordinates
from service.core.dtypes import BFLOAT16, FLOAT32, FLOAT64, INT64, Array, DType, Shape, is_float
from service.core.labels import Axis
from service.storage.exports.results import Result, is_same_axis, unused
from service.storage.times import NOT_A_TIME

SIGNATURE = {"Conventions": "CF-1.11", "source": "opserve"}  # the attributes of the whole file
LONGEST_NAME = 200  # bytes. NetCDF allows 256, and a file system 255.

_STEPS = {"days": DAY, "hours": HOUR, "minutes": MINUTE, "seconds": SECOND, "milliseconds": 1000, "microseconds": 1}
_NOT_IN_A_NAME = re.compile(r"^[^\w]|^_(?=_)|[/\\\x00-\x1f\x7f\ud800-\udfff]|\s$|(?<=^zarr)\.(?=json$)")
_LATITUDE = {"units": "degrees_north", "standard_name": "latitude", "axis": "Y"}
_LONGITUDE = {"units": "degrees_east", "standard_name": "longitude", "axis": "X"}


class Dimension(NamedTuple):
    size: int
    values: Array | None  # its coordinates, as numbers or text
    attributes: dict[str, Any]


class Variable(NamedTuple):
    """`encode` turns a result's values into the file's, which have this `dtype`."""

    name: str
    dimensions: tuple[str, ...]
    shape: Shape
    dtype: DType
    encode: Callable[[Array], Array]
    attributes: dict[str, Any]
    fill: Any = None  # the value that stands for a missing one


class Dataset(NamedTuple):
    dimensions: dict[str, Dimension]
    variables: list[Variable]


def dataset_of(results: Sequence[Result]) -> Dataset:
    """Results share a dimension only where its name, size and coordinates all agree. A second `time` is `time_2`."""
    known: dict[str, tuple[Axis, int]] = {}

    def dimension(axis: Axis, size: int) -> str:
        for name, (other, other_size) in known.items():
            if size == other_size and is_same_axis(axis, other):
                return name
        name = unused(_legal(str(axis.name)), known)
        known[name] = axis, size
        return name

    dimensions = [tuple(map(dimension, each.axes, each.spec.shape)) for each in results]
    taken = set(known)
    variables = []
    for result, own in zip(results, dimensions, strict=True):
        taken.add(name := unused(_legal(result.name), taken))
        variables.append(_variable(name, own, result))
    return Dataset({name: _dimension(*each) for name, each in known.items()}, variables)


def _legal(name: str) -> str:
    """In NetCDF, and as the name of a folder."""
    short = unicodedata.normalize("NFC", name).encode(errors="replace")[:LONGEST_NAME].decode(errors="ignore")
    return _NOT_IN_A_NAME.sub("_", short) or "_"


def _dimension(axis: Axis, size: int) -> Dimension:
    if (coordinates := axis.coordinates) is None or not size:  # xarray cannot decode an empty axis of times
        return Dimension(size, None, {})
    if coordinates.calendar:
        values, attributes = _counted(coordinates)
        return Dimension(size, values, attributes | {"standard_name": "time", "axis": "T"})
    values = coordinates.values
    attributes = _geography(str(axis.name), coordinates) | _present(units=coordinates.units)
    return Dimension(size, values.astype(FLOAT32) if values.dtype == BFLOAT16 else values, attributes)


def _geography(name: str, coordinates: Coordinates) -> dict[str, str]:
    """CDO knows a grid by these. Coordinates that came in a request have no units, so their name has to tell."""
    if coordinates.kind != "numbers":
        return {}
    for attributes, furthest in (_LATITUDE, 90), (_LONGITUDE, 720):
        is_named_so = name.lower() in (attributes["standard_name"], attributes["standard_name"][:3])
        if coordinates.units == attributes["units"]:
            return attributes
        if coordinates.units is None and is_named_so and (np.abs(coordinates.values) <= furthest).all():
            return attributes
    return {}


def _counted(times: Coordinates, *, may_have_gaps: bool = False) -> tuple[Array, dict[str, Any]]:
    """In whole steps from the first one's midnight, so that no reader has to round."""
    assert times.calendar
    epoch = int(times.values.min()) // DAY * DAY if len(times) else 0
    if may_have_gaps and times.calendar not in (STANDARD, "proleptic_gregorian"):
        # There xarray has no NaT, and shows a gap as the epoch. So that must not pass for one of the dates.
        epoch = min(epoch, period_of("0001", times.calendar).start)
    since = times.values - epoch
    unit, step = next((unit, step) for unit, step in _STEPS.items() if not (since % step).any())
    (start,) = as_text(np.array([epoch]), times.calendar)
    counts = since // step
    attributes = {"units": f"{unit} since {start.replace('T', ' ')}", "calendar": times.calendar}
    return counts.astype(FLOAT64 if counts.max(initial=0) < 2**53 else INT64), attributes


def _variable(name: str, dimensions: tuple[str, ...], result: Result) -> Variable:
    labels, (dtype, shape) = result.labels, result.spec
    fill: Any = None
    if (codebook := labels.codebook) is not None:
        if codebook.calendar:
            meanings, attributes = _counted(codebook, may_have_gaps=True)
            fill = np.nan if meanings.dtype == FLOAT64 else NOT_A_TIME
        else:
            meanings, attributes = codebook.values, {}
        table = np.append(meanings, "" if fill is None else fill)  # where -1 finds it
        return Variable(name, dimensions, shape, table.dtype, table.__getitem__, attributes, fill)

    if is_float(dtype) and result.marks.in_a_file().has_missing_values:
        fill = np.nan
    elif dtype.kind == "i" and result.marks.is_from_search:
        fill = -1
    written = FLOAT32 if dtype == BFLOAT16 else dtype
    attributes = _present(units=labels.units, calendar=labels.calendar)
    return Variable(name, dimensions, shape, written, lambda x: x.astype(written, copy=False), attributes, fill)


def _present(**attributes: str | None) -> dict[str, Any]:
    return {
        key: value.replace("\0", "").encode(errors="replace").decode() for key, value in attributes.items() if value
    }
