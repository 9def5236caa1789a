"""What `sel` is asked for along each axis: one value, a list of them, or a range."""

import math
from typing import Annotated, NamedTuple, TypeAlias

from pydantic import PlainValidator
from typing_extensions import TypedDict

from service.core.errors import Refusal, at_field, shorten, show
from service.core.fields import Fields
from service.core.specs import MAX_RANK
from service.core.text import read_json

MOST_POINTS = 2**16

Value: TypeAlias = int | float | str


class Range(NamedTuple):
    """Both ends are in it. None leaves an end open."""

    first: Value | None
    last: Value | None


class Points(NamedTuple):
    values: tuple[Value, ...]


Wanted: TypeAlias = Value | Range | Points

_ENDS = Fields(("from", "to"))
RangeMap = TypedDict("RangeMap", {"from": float | str, "to": float | str}, total=False)
_EXAMPLE = '{"lat": {"from": -5, "to": 5}, "time": "2020-03"}'


def _value(raw: object) -> Value:
    if isinstance(raw, str) or (isinstance(raw, int | float) and not isinstance(raw, bool) and abs(raw) < math.inf):
        return raw
    raise Refusal("invalid_field", f"A coordinate is a finite number, a date or text, but got {show(raw)}.")


def _wanted(raw: object) -> Wanted:
    if isinstance(raw, dict):
        ends = {name: _value(value) for name, value in _ENDS.read(raw).items()}
        return Range(ends.get("from"), ends.get("to"))
    if not isinstance(raw, list):
        return _value(raw)
    if len(raw) > MOST_POINTS:
        raise Refusal("invalid_field", f"A list has at most {MOST_POINTS} coordinates, but this has {len(raw)}.")
    return Points(tuple(map(_value, raw)))


def _from_text(text: str) -> object:
    """As a query or a flag has it."""
    try:
        return read_json(text)
    except Refusal:
        raise Refusal("invalid_field", f"at must be a map such as {_EXAMPLE}, but is {show(text)}.") from None


def _selection(raw: object) -> tuple[tuple[str, Wanted], ...]:
    axes = _from_text(raw) if isinstance(raw, str) else raw
    if not isinstance(axes, dict) or not 0 < len(axes) <= MAX_RANK:
        raise Refusal("invalid_field", f"at must be a map with 1 to {MAX_RANK} axes, such as {_EXAMPLE}.")
    selection = []
    for key, wanted in axes.items():
        name = key if isinstance(key, str) else key.decode(errors="replace")
        with at_field(shorten(name)):
            selection.append((name, _wanted(wanted)))
    return tuple(selection)


Selection = Annotated[
    tuple[tuple[str, Wanted], ...],
    PlainValidator(_selection, json_schema_input_type=dict[str, float | str | list[float | str] | RangeMap]),
]
