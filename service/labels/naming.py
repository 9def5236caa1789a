"""From the name of an axis to its number."""

from collections.abc import Sequence
from typing import TypeVar

from service.core.errors import Refusal, show
from service.labels.labelled import Labelled
from service.ops.arguments import Arguments

A = TypeVar("A", bound=Arguments)

_FIELDS_OF_AXES = ("dimensions", "permutation")


def with_axes_numbered(given: A, inputs: Sequence[Labelled]) -> A:
    """The inputs broadcast, and the numbers are those of their joint shape."""
    for field in _FIELDS_OF_AXES:
        axes = getattr(given, field, ())
        if any(isinstance(axis, str) for axis in axes):
            numbers = [number_of(axis, inputs, field) if isinstance(axis, str) else axis for axis in axes]
            given = given.model_copy(update={field: tuple(numbers)})
    return given


def number_of(name: str, inputs: Sequence[Labelled], field: str) -> int:
    rank = max((len(x.shape) for x in inputs), default=0)
    found = {rank - len(x.shape) + number for x in inputs for number, axis in enumerate(x.axes) if axis.name == name}
    if len(found) > 1:
        raise Refusal("invalid_axis", f"{len(found)} axes are called {show(name)}. Give a number.", field)
    if not found:
        raise _unknown(name, inputs, field)
    return found.pop()


def _unknown(name: str, inputs: Sequence[Labelled], field: str) -> Refusal:
    axes = [axis for x in inputs for axis in x.axes if axis.name]
    if not axes:
        detail = f"{show(name)} stands for no axis, as this tensor's axes have no names."
        mend = "Use an integer, or name them with dimensionNames or label(x, names=[...])."
        return Refusal("invalid_field", f"{detail} {mend}", field)
    if spanned := list(dict.fromkeys(axis.name for axis in axes if name in axis.auxiliary)):
        kind = "a coordinate of several dimensions" if len(spanned) > 1 else "an auxiliary coordinate"
        fault = f"{show(name)} is no axis, but {kind}, which runs along {listed(spanned)}."
        mend = "Name an axis, or give it as an input of its own and mask by it, as in where(abs(lat) < 5, x, nan)."
        return Refusal("invalid_axis", f"{fault} {mend}", field)
    known = listed([axis.name for axis in axes])
    return Refusal("invalid_axis", f"No axis is called {show(name)}. The names are {known}.", field)


def listed(names: Sequence[str | None]) -> str:
    return ", ".join(map(show, dict.fromkeys(names)))
