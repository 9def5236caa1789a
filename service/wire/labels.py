"""A tensor's labels as fields of its map. What a reply has can be sent back in a request."""

import json
import math
import re
from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, Field, PlainValidator

from service.core.calendars import STANDARD, is_time_units, period_of, read_calendar
from service.core.coordinates import Coordinates
from service.core.dtypes import FLOAT64, INT64, UINT64, Array, Shape
from service.core.errors import Refusal, at_field, either, shorten, show
from service.core.fields import NON_FINITE, Model, Text, documented_as
from service.core.labels import Axis, Labels, labels_from, read_names
from service.graph.marks import Marks
from service.kernels.listed import from_numbers
from service.runtime.requester import UNCOUNTED, requester

LONGEST_TEXT = 1024  # characters
BYTES_PER_LISTED = 320  # for a number or a time on its way into a reply: a Python object, its parts, and its text

# Looser than what can be read, so that a faulty time is refused and does not pass for text. 2019-20 is a name.
_MEANT_AS_A_TIME = re.compile(r"-?\d{4,5}-(0[1-9]|1[0-2]|\d\d?-\d\d?([T ]\d.*)?)", re.ASCII)
_NOT_TEXT = re.compile("[\0\ud800-\udfff]")


def _plain_text(value: object) -> str:
    if not isinstance(value, str) or len(value) > LONGEST_TEXT or _NOT_TEXT.search(value):
        detail = f"Expected up to {LONGEST_TEXT} characters of Unicode text with no NUL, but got {show(value)}."
        raise Refusal("invalid_field", detail)
    return value


def _by_name(raw: object) -> dict[str, Any]:
    if not isinstance(raw, dict):
        raise Refusal("invalid_field", f"coordinates must be a map from axes' names to lists, but is {show(raw)}.")
    named = {key if isinstance(key, str) else key.decode(errors="replace"): each for key, each in raw.items()}
    if len(named) < len(raw):
        raise Refusal("duplicate_field", "coordinates has a name twice, as str and as bin. Keep one.")
    return named


class LabelFields(Model):
    """What an inline tensor may say of its axes and values."""

    dimension_names: Annotated[
        tuple[str | None, ...], PlainValidator(read_names, json_schema_input_type=list[str | None])
    ] = Field((), description="A name for each axis. null or empty text is none.")
    coordinates: Annotated[Any, BeforeValidator(_by_name), documented_as("Coordinates")] = None
    units: Annotated[str | None, PlainValidator(_plain_text, json_schema_input_type=str)] = Field(
        None, description="Of the values, such as K."
    )
    calendar: Text | None = Field(None, description="The CF calendar of its times, such as noleap. Absent: standard.")

    def times_calendar(self) -> str:
        with at_field("calendar"):
            return read_calendar(self.calendar or STANDARD)

    def labels(self, shape: Shape) -> Labels:
        calendar = self.times_calendar()
        names = self._names(shape)
        axes = [Axis(name) for name in names]
        for name, listed in (self.coordinates or {}).items():
            with at_field(f"coordinates.{shorten(name)}"):
                number = _number_of(name, names)
                axes[number] = Axis(name, _coordinates(listed, name, shape[number], calendar))
        values_are_times = self.units and is_time_units(self.units)
        return labels_from(axes, self.units, calendar if values_are_times else None)

    def _names(self, shape: Shape) -> tuple[str | None, ...]:
        names = self.dimension_names
        if names and len(names) != len(shape):
            detail = f"dimensionNames has {len(names)} entries, but shape {list(shape)} has {len(shape)} axes."
            raise Refusal("invalid_field", detail, "dimensionNames")
        for name in filter(None, names):
            if names.count(name) > 1:
                detail = f"Two axes are called {show(name)}. Give each a name of its own."
                raise Refusal("invalid_field", detail, "dimensionNames")
        return names


def _number_of(name: str, names: Sequence[str | None]) -> int:
    if name in names:
        return names.index(name)
    known = [show(each) for each in names if each]
    mend = f"Use {either(known)}." if known else "Name the axes in dimensionNames."
    raise Refusal("invalid_axis", f"There are coordinates for {show(name)}, but no axis has that name. {mend}")


def _coordinates(listed: object, name: str, size: int, calendar: str) -> Coordinates:
    if not isinstance(listed, list) or any(isinstance(each, list | dict) for each in listed):
        raise Refusal("invalid_field", f"The coordinates of {show(name)} must be one flat list of numbers or of text.")
    if len(listed) != size:
        raise Refusal("invalid_field", f"Axis {show(name)} has size {size}, but {len(listed)} coordinates.")
    if listed and all(type(each) is str for each in listed):
        return read_texts(listed, calendar)
    for position, each in enumerate(listed):
        if not (type(each) in (int, float) or (type(each) is str and each in NON_FINITE)):
            rule = f"The coordinates of {show(name)} must be all numbers or all text"
            raise Refusal("invalid_field", f"{rule}, but the one at position {position} is {show(each)}.")
    if listed and all(type(each) is int for each in listed):
        return Coordinates(from_numbers(listed, INT64 if max(listed) < 2**63 else UINT64))
    return Coordinates(from_numbers(listed, FLOAT64))


def read_texts(texts: Sequence[Any], calendar: str) -> Coordinates:
    """Times if they are all dates, each at the start of its period and in UTC."""
    longest = max([len(_plain_text(text)) for text in texts], default=0)
    if texts and all(map(_MEANT_AS_A_TIME.fullmatch, texts)):
        asking = requester()
        instants = np.empty(len(texts), INT64)
        for position, text in enumerate(texts):
            asking.check()
            instants[position] = period_of(text, calendar).start
        return Coordinates(instants, calendar=calendar)
    if (nbytes := 4 * longest * len(texts)) > UNCOUNTED:  # each is as wide as the longest
        requester().reserve(nbytes)
    return Coordinates(np.array(texts, str))


def label_fields(labels: Labels, rank: int) -> dict[str, Any]:
    """For an output of a request with "labels": true."""
    names: list[str | None] = []
    coordinates = {}
    for axis in labels.axes_for(rank):
        name = axis.name
        while name and name in names:  # as in v[:, None] - v. A map could not have the coordinates of both.
            name += "_"
        names.append(name)
        if axis.coordinates is not None:
            coordinates[name] = _listed(axis.coordinates)
    fields: dict[str, Any] = {"dimensionNames": names, "coordinates": coordinates}
    if labels.units:
        fields["units"] = labels.units
    if calendar := labels.any_calendar:
        fields["calendar"] = calendar
    return fields


def mark_fields(marks: Marks) -> dict[str, bool]:
    """Those that are set, as an inline tensor has them."""
    fields = {"hasMissingValues": marks.in_a_file().has_missing_values, "isFromSearch": marks.is_from_search}
    return {name: True for name, is_set in fields.items() if is_set}


def _listed(coordinates: Coordinates) -> list[Any]:
    """A float32 has all its digits. With fewer, xarray would drop it in lining an answer up with its file."""
    if coordinates.values.dtype.kind in "iuU":
        return coordinates.as_list()
    return [each if math.isfinite(each) else json.dumps(each) for each in coordinates.values.astype(float).tolist()]


def texts_of(positions: Array, codebook: Coordinates) -> list[str | None]:
    """The times or text that a tensor stands for, in C order."""
    used, which = np.unique(positions.reshape(-1), return_inverse=True)
    if len(used) and used[-1] >= len(codebook):
        raise Refusal("unreadable_file", f"A stored tensor of {codebook.kind} is damaged: it has a value with no text.")
    found = used[used >= 0]
    texts = [None] * (len(used) - len(found)) + codebook.at(found).as_list()
    return [texts[index] for index in which.tolist()]


def bytes_to_list(coordinates: Coordinates, count: int) -> int:
    """The most memory that so many of them take on their way into a reply. JSON may escape a character as 12."""
    return count * (BYTES_PER_LISTED + 4 * coordinates.values.itemsize)
