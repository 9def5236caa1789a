"""What a file is told of each result, and the names that it gives to them and to their axes."""

from collections.abc import Callable, Container
from typing import NamedTuple, TypeAlias

from service.core.dtypes import Array
from service.core.labels import Axis, Labels
from service.core.regions import Region
from service.core.specs import Spec
from service.graph.marks import Marks

LONE_NAME = "result"  # of an output that has none

Read: TypeAlias = Callable[[Region], Array]  # a part of a result, which is one run of its values in C order


class Result(NamedTuple):
    """All but its values."""

    name: str
    spec: Spec
    labels: Labels
    marks: Marks

    @property
    def axes(self) -> tuple[Axis, ...]:
        """Each with a name of its own. One that has none gets xarray's."""
        axes = self.labels.axes_for(len(self.spec.shape))
        names: list[str] = []
        for number, axis in enumerate(axes):
            names.append(unused(axis.name or f"dim_{number}", names))
        return tuple(Axis(name, axis.coordinates) for name, axis in zip(names, axes, strict=True))


def unused(name: str, taken: Container[str]) -> str:
    candidate, count = name, 1
    while candidate in taken:
        count += 1
        candidate = f"{name}_{count}"
    return candidate


def is_same_axis(a: Axis, b: Axis) -> bool:
    """For two of one size. Where their coordinates were cut from makes no difference to a file."""
    if a.coordinates is None or b.coordinates is None:
        return a == b
    one, other = (each.with_values(each.values) for each in (a.coordinates, b.coordinates))
    return a.name == b.name and one == other
