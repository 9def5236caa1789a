"""A file's labels, by the CF conventions. Names and units come with an array, and coordinates when they are asked for.

Coordinates that cannot be had become `Unread`, so that only work which needs them is refused.
"""

from collections.abc import Hashable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from service.core.calendars import STANDARD, instants_of, is_time_units, read_calendar
from service.core.coordinates import Coordinates, Unread
from service.core.dtypes import INT64, Array, Shape, is_float
from service.core.errors import Refusal, show
from service.core.grids import GridSamples
from service.core.labels import Axis, Labels, labels_from
from service.core.sizes import MIB, show_size
from service.runtime.requester import requester
from service.storage.arrays import CONVERTED_AT_ONCE, StoredArray
from service.storage.conventions import decoding_of
from service.storage.decoding import Missing
from service.storage.grids import samples_of
from service.storage.variables import Scope, Text, Variable, joined

MOST_BYTES = 64 * MIB  # of one axis
SHARE_OF_MEMORY = 16  # One axis takes at most this fraction, so that work which does not need it still has room.
MOST_AUXILIARY = 16

_LASTING = ("unreadable_file", "file_not_found", "invalid_data", "invalid_field")  # as long as the file stays so


def label(array: StoredArray, names: Iterable[str | None], scope: Scope | None = None) -> None:
    """For a format to call, once the array has its attributes."""
    attributes = array.attributes or {}
    units, calendar = _text(attributes, "units"), None
    if units and is_time_units(units):
        calendar = _text(attributes, "calendar") or STANDARD
        with suppress(Refusal):
            calendar = read_calendar(calendar)
    array.labels = labels_from((Axis(name or None) for name in names), units, calendar)
    if scope and array.labels.axes:
        array.find_labels = partial(_with_coordinates, array.labels, array.spec.shape, attributes, scope)


def _text(attributes: Mapping[str, Any], key: str) -> str | None:
    value = attributes.get(key)
    return value.strip() or None if isinstance(value, str) else None


def _with_coordinates(labels: Labels, shape: Shape, attributes: Mapping[str, Any], scope: Scope) -> Labels:
    every = _auxiliaries(attributes, scope)
    grids = list(map(_grid_samples, every.values()))
    axes = []
    for number, (name, size) in enumerate(zip(labels.names, shape, strict=True)):
        own = {key: each for key, each in every.items() if name and key != name and name in each.dimensions}
        coordinates = _along(scope, number, name, size, own.values()) if name else None
        samples = tuple(grid[name] for grid in grids if name in grid and grid[name].grid[0] == size)
        axes.append(Axis(name, coordinates, tuple(own), samples))
    return labels.with_axes(axes)


def _auxiliaries(attributes: Mapping[str, Any], scope: Scope) -> dict[str, Variable]:
    """Those that the `coordinates` attribute names, such as the latitudes of a curved grid."""
    found = {}
    for name in (_text(attributes, "coordinates") or "").split()[:MOST_AUXILIARY]:
        try:
            if variable := scope.named(name):
                found[name] = variable
        except Refusal as refusal:
            if refusal.code not in _LASTING:
                raise
    return found


def _grid_samples(variable: Variable) -> dict[str, GridSamples]:
    """No work needs them, so none is refused for their sake."""
    try:
        return samples_of(variable)
    except Refusal as refusal:
        if refusal.code not in (*_LASTING, "exceeds_memory"):
            raise
        return {}


def _names_of_places(auxiliaries: Iterable[Variable]) -> Variable | None:
    """CF keeps text, such as the names of stations, beside its axis. Among several, `cf_role` marks the one."""
    texts = [each for each in auxiliaries if each.rank == 1 and isinstance(each.values, Text)]
    candidates = [each for each in texts if "cf_role" in each.attributes] or texts
    return candidates[0] if len(candidates) == 1 else None


def _along(scope: Scope, number: int, name: str, size: int, auxiliaries: Iterable[Variable]) -> Coordinates | None:
    origin: Hashable = None
    try:
        variable = scope.linked(number) if scope.linked else scope.named(name)
        if not variable or variable.rank != 1 or not (scope.linked or variable.dimensions[:1] == (name,)):
            variable = _names_of_places(auxiliaries)
        if not variable:
            return None
        origin = variable.origin
        if variable.shape[0] != size:
            raise Refusal("invalid_data", f"{show(variable.name)} has {variable.shape[0]} values for {size} places.")
        _check_size(variable, INT64.itemsize * size)
        return requester().remembered(("coordinates", variable.identity()), partial(_weighed, variable, name))
    except Refusal as refusal:
        if refusal.code not in (*_LASTING, "exceeds_memory"):
            raise
        return unread(name, size, refusal, origin or refusal.detail)


def unread(name: str, size: int, cause: Refusal, origin: Hashable) -> Unread:
    mend = f"To go by position, use unlabel(x, dimensions={show(name)})."
    detail = f"The coordinates of {show(name)} are needed, and cannot be used. {cause.detail} {mend}"
    return Unread(size, Refusal(cause.code if cause.code == "exceeds_memory" else "unreadable_file", detail), origin)


def _weighed(variable: Variable, name: str) -> tuple[Coordinates, int]:
    """Damage is remembered too, so that it crashes a library only once."""
    try:
        found = _read(variable)
    except Refusal as refusal:
        if refusal.code not in _LASTING:
            raise
        found = unread(name, variable.shape[0], refusal, variable.origin)
    hash(found)  # which is kept, so that the event loop does not have to work it out
    return found, found.nbytes


def most_bytes() -> int:
    return int(min(MOST_BYTES, requester().budget / SHARE_OF_MEMORY))


def _check_size(variable: Variable, nbytes: int) -> None:
    if nbytes > (most := most_bytes()):
        limit = show_size(most) if most == MOST_BYTES else f"{show_size(most)}, or 1/{SHARE_OF_MEMORY} of --memory"
        raise Refusal("exceeds_memory", f"{show(variable.name)} needs {show_size(nbytes)}, and the limit is {limit}.")


def _read(variable: Variable) -> Coordinates:
    if isinstance(variable.values, Text):
        with requester().holding(3 * most_bytes()):
            return Coordinates(_texts(variable, variable.values), origin=variable.origin)
    array = variable.values()
    if array.layout.chunk_bytes > MOST_BYTES:
        raise Refusal("invalid_data", f"The chunks of {show(variable.name)} are over {show_size(MOST_BYTES)}.")
    working = 4 * INT64.itemsize * variable.shape[0]
    with requester().holding(working + array.layout.chunk_bytes * array.layout.chunk_copies):
        values, units = _numbers(array), array.labels.units
        if array.stored_dtype and array.stored_dtype.startswith("datetime64"):
            values, units = _in_cf_terms(values, array.stored_dtype)
            calendar: str | None = "proleptic_gregorian"
        else:
            calendar = array.labels.calendar and read_calendar(array.labels.calendar)
        if units and calendar and (instants := _instants(values, units, calendar)) is not None:
            return Coordinates(instants, calendar=calendar, origin=variable.origin)
    return Coordinates(values, units=units or array.stored_dtype, origin=variable.origin)


def _texts(variable: Variable, text: Text) -> Array:
    values = text.read(most_bytes())
    if text.is_characters:
        values = joined(values)
    if values.dtype.kind == "U":
        return values
    _check_size(variable, 4 * values.nbytes)
    try:
        # C ends a text at its first NUL, and Fortran pads it with spaces.
        return np.array([each.partition(b"\0")[0].rstrip(b" ").decode(_encoding(variable)) for each in values], str)
    except (UnicodeError, LookupError):
        raise Refusal("invalid_data", f"{show(variable.name)} is not text in {show(_encoding(variable))}.") from None


def _encoding(variable: Variable) -> str:
    return _text(variable.attributes, "_Encoding") or "utf-8"


def _numbers(array: StoredArray) -> Array:
    """Integers stay exact. A valid range is not applied, as many a file's longitudes lie outside their own."""
    (size,) = array.spec.shape
    array.prepare()
    values = array.read((range(size),)) if size else np.empty(0, array.spec.dtype)
    if decoding := decoding_of(array, is_asked_for=False):
        values = values.view(decoding.stored)
        customary = [doubt.value for doubt in decoding.doubts if doubt.value != 0]  # 0 is too usual to be in doubt
        _check_present(array, Missing((*decoding.missing.values, *customary)).mask(values))
        if decoding.is_packed:
            values = values.astype(decoding.dtype) * decoding.scale + decoding.offset
    if is_float(values.dtype):
        _check_present(array, ~np.isfinite(values))
    return values


def _check_present(array: StoredArray, is_missing: Array | None) -> None:
    if is_missing is not None and is_missing.any():
        raise Refusal("invalid_data", f"{show(array.name)} has no value at position {int(is_missing.argmax())}.")


def _in_cf_terms(values: Array, dtype: str) -> tuple[Array, str]:
    if dtype == "datetime64[ns]":
        return values, "nanoseconds since 1970-01-01"
    try:
        return values.view(dtype).astype("datetime64[us]").view(INT64), "microseconds since 1970-01-01"
    except (TypeError, ValueError, OverflowError):
        raise Refusal("invalid_data", f"{show(dtype)} is no dtype of times.") from None


def _instants(values: Array, units: str, calendar: str) -> Array | None:
    """None if they name no dates, as months do that have no one length. They are then the numbers that they are."""
    instants = np.empty(len(values), INT64)
    try:
        for start in range(0, max(len(values), 1), CONVERTED_AT_ONCE):
            part = slice(start, start + CONVERTED_AT_ONCE)
            instants[part] = instants_of(values[part], units, calendar)
    except Refusal:
        return None
    is_too_fine = ((instants[1:] == instants[:-1]) & (values[1:] != values[:-1])).any()  # for microseconds
    return None if is_too_fine else instants
