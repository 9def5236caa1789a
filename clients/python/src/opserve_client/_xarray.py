"""Labels to and from `xarray.DataArray`. Nothing here imports xarray or cftime until one of their values is made."""

import re
import sys
from collections.abc import Iterable
from typing import Any

import numpy as np

from ._values import Array, Labelled, Labels

_TIME = re.compile(r"(-?\d{4,6})-(\d\d)-(\d\d)T(\d\d):(\d\d):(\d\d)(?:\.(\d{6}))?")  # as the server writes one
_REFORM = np.datetime64("1582-10-15")  # before it, NumPy's calendar is not the standard one
_NUMPY_CALENDARS = ("standard", "proleptic_gregorian")
_NANOSECOND_YEARS = range(1678, 2262)


def is_data_array(value: object) -> bool:
    xarray = sys.modules.get("xarray")  # if nobody has imported it, the value is not one of its own
    return xarray is not None and isinstance(value, xarray.DataArray)


def labels_of(x: Any) -> Labels:
    labels = Labels(dimensionNames=list(map(str, x.dims)), coordinates={})
    calendars = set()
    for name, values in _axes(x).items():
        labels["coordinates"][name], calendar = _listed(name, values)
        calendars |= {calendar} - {None}
    if len(calendars) > 1:
        raise ValueError(
            f"A tensor has one calendar, but this has {sorted(map(str, calendars))}. Use convert_calendar."
        )
    if calendars:
        labels["calendar"] = str(calendars.pop())
    if isinstance(units := x.attrs.get("units"), str):
        labels["units"] = units
    return labels


def _axes(x: Any) -> dict[str, Array]:
    """The coordinates that have their axis's name."""
    return {str(name): x[name].values for name in x.dims if name in x.coords and x[name].dims == (name,)}


def _listed(name: str, values: Array) -> tuple[list[Any], str | None]:
    """With their calendar, if they are times."""
    if values.dtype.kind == "M":
        if (values.astype("datetime64[us]") != values).any():
            raise _refusal(name, "NaT, or times finer than a microsecond", "Drop the first, and use .dt.round('us')")
        is_old = (values.astype("datetime64[D]") < _REFORM).any()
        return np.datetime_as_string(values, unit="us").tolist(), "proleptic_gregorian" if is_old else "standard"
    if values.dtype.kind == "f":
        return _fewest_digits(values).tolist(), None
    if values.dtype.kind == "S":
        values = np.strings.decode(values, "utf-8")
    items = values.tolist()
    if values.dtype.kind in "iu" or all(isinstance(item, str) for item in items):
        return items, None
    if all(getattr(item, "calendar", None) for item in items):  # cftime's
        return [item.isoformat() for item in items], items[0].calendar
    if isinstance(items[0], tuple):
        raise _refusal(name, "a MultiIndex", "Use unstack")
    what = type(items[0]).__name__ if values.dtype == object else values.dtype
    raise _refusal(name, f"{what} values", "Make numbers, dates or text of them with assign_coords")


def _refusal(name: str, what: str, mend: str) -> TypeError:
    return TypeError(f"The coordinates of {name!r} cannot be {what}. {mend}, or send x.drop_vars({name!r}).")


def _fewest_digits(floats: Array) -> Array:
    """As float64, such that a float32's 0.1 is still 0.1."""
    return floats.astype(str).astype(np.float64) if floats.itemsize < 8 else floats


def data_array(found: Labelled, inputs: Iterable[object], name: str | None = None) -> Any:
    """Coordinates get the dtype that they have in the inputs, or xarray would not align the two."""
    try:
        import xarray  # noqa: PLC0415
    except ImportError as error:
        raise ImportError("labels=True gives a DataArray: install the xarray extra, or use labels=Labelled.") from error
    values = np.asarray(found.values)
    labels = found.labels
    calendar = labels.get("calendar")
    sent = {axis: own.dtype for x in reversed([*inputs]) if is_data_array(x) for axis, own in _axes(x).items()}
    coordinates = {axis: _vector(own, calendar, sent.get(axis)) for axis, own in labels.get("coordinates", {}).items()}

    attributes = {"units": labels["units"]} if "units" in labels else {}
    if values.dtype == object:
        values = _vector(values.ravel().tolist(), calendar, None).reshape(values.shape)
    elif calendar and " since " in attributes.get("units", ""):
        attributes["calendar"] = calendar
    dims = _dims(labels.get("dimensionNames") or [None] * values.ndim)
    return xarray.DataArray(values, coordinates, dims, name, attributes)


def _dims(names: list[str | None]) -> list[str]:
    """xarray wants a name of its own for each axis."""
    dims: list[str] = []
    for number, name in enumerate(names):
        dim = name or f"dim_{number}"
        while dim in dims or (dim != name and dim in names):
            dim += "_"
        dims.append(dim)
    return dims


def _vector(items: list[Any], calendar: str | None, sent: np.dtype[Any] | None) -> Array:
    present = [item for item in items if item is not None]
    if calendar and all(isinstance(item, str) and _TIME.fullmatch(item) for item in present):
        return _times(items, calendar, wants_cftime=sent is not None and sent.kind == "O")
    has_numbers = any(isinstance(item, float) for item in items)  # among which the server writes NaN as text
    values = np.array(items, np.float64 if has_numbers else None)
    if sent is not None and sent.kind == values.dtype.kind == "f":
        narrow = values.astype(sent)
        return narrow if np.array_equal(_fewest_digits(narrow), values, equal_nan=True) else values
    return values


def _times(texts: list[str | None], calendar: str, *, wants_cftime: bool) -> Array:
    """As xarray opens a file: datetime64 where that can hold them, and else cftime's dates."""
    dates = [_fields(text) if text else None for text in texts]
    fit = calendar in _NUMPY_CALENDARS and all(date[0] in _NANOSECOND_YEARS for date in dates if date)
    if fit and not wants_cftime:
        return np.array(texts, "datetime64[ns]")
    import cftime  # noqa: PLC0415

    kind = type(cftime.num2date(0, "days since 1970-01-01", calendar))  # xarray takes only each calendar's own class
    return np.array([kind(*date) if date else None for date in dates], object)


def _fields(text: str) -> list[int]:
    found = _TIME.fullmatch(text)
    assert found
    return list(map(int, found.groups("0")))
