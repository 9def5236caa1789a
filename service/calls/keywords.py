"""NumPy's and xarray's words for our arguments. A value that would mean something else to them is refused."""

from typing import Any

from service.core.errors import Refusal
from service.core.names import Names
from service.graph.syntax import Applied, Spot
from service.ops.arguments import FirstAxisArguments
from service.ops.op import Op

_OURS = Names({"axis": "dimensions", "dim": "dimensions", "skipna": "skipNan"})  # keepdims differs only in its case


def in_our_words(call: Applied, op: Op) -> Applied:
    """Only for an op that has such an argument: to sel, `dim=3` is a place along an axis called dim."""
    arguments = []
    spellings: dict[str, str] = {}
    for spot, written, value in call.arguments:
        name = written
        if (ours := _OURS.get(written)) and ours in op.arguments.fields.names:
            _check_means_the_same(spot, op, ours, value)
            name = ours
        field = op.arguments.fields.meaning(name)
        if field and spellings.setdefault(field, written) != written:
            detail = f"{call.spot}{spellings[field]} and {written} are the same argument. Keep one."
            raise Refusal("duplicate_field", detail, "expression")
        arguments.append((spot, name, value))
    return call._replace(arguments=tuple(arguments))


def _check_means_the_same(spot: Spot, op: Op, name: str, value: Any) -> None:
    is_blank = isinstance(value, str) and not value.strip()
    if name == "skipNan":
        if value is None or is_blank:
            raise spot.invalid("In xarray this skips every NaN, and here it would not. Write True or False.")
    elif value == [] or is_blank:
        raise spot.invalid("In NumPy and xarray this means no axis, and here it would not. Name one, or leave it out.")
    elif value is None and issubclass(op.arguments, FirstAxisArguments):
        raise spot.invalid(f"{op.name} does not flatten. Name an axis, or use reshape(x, newShape=[-1]) first.")
