"""How an op's axes relate: which of its inputs' meet, and where each of its result's comes from.

An op says this by position, as einsum does. Each axis of each input gets a key, and axes with one key meet:

    mmul    [batch, "rows", "inner"], [batch, "inner", "columns"]  ->  [batch, "rows", "columns"]
    top_k   [0, 1, 2], along axis 0                                ->  [Own("rank"), 1, 2]

`service.labels` derives the names and coordinates from that, so no op has to know them.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, TypeAlias

from service.core.dtypes import Shape

Key: TypeAlias = int | str


@dataclass(frozen=True)
class Cut:
    """Some positions of an input's axis. With none, it is still that axis, but they are not known beforehand."""

    key: Key
    positions: range | None = None


@dataclass(frozen=True)
class Joined:
    """Some of the inputs' axes, end to end."""

    keys: Sequence[Key]


@dataclass(frozen=True)
class Blocks:
    """An input's axis, with a place for each `window` of its positions."""

    key: Key
    window: int


@dataclass(frozen=True)
class Own:
    """An axis that the op makes."""

    name: str
    coordinates: Sequence[float] = ()  # if its arguments tell them


GROUPS = Own("group")

ResultAxis: TypeAlias = Key | Cut | Joined | Blocks | Own | None


class Meeting(Enum):
    """What may be done to inputs whose axes have names, before the op sees them."""

    BROADCAST = auto()  # their axes are put in one order, and groups of times are spread over those times
    ALIGN = auto()  # their axes are put in one order
    AS_GIVEN = auto()  # the place of an axis is what it means, as in a matrix product


def from_the_end(_: Any, shapes: Sequence[Shape]) -> list[Sequence[Key]]:
    """As inputs broadcast. A key is the number of an axis of their joint shape."""
    rank = max(map(len, shapes), default=0)
    return [range(rank - len(shape), rank) for shape in shapes]


def apart(_: Any, shapes: Sequence[Shape]) -> list[Sequence[Key]]:
    """Nothing meets. The first input's keys are the numbers of its axes."""
    return [range(len(shape)) if position == 0 else keys_of(position, shape) for position, shape in enumerate(shapes)]


def keys_of(position: int, shape: Shape) -> list[Key]:
    """For the axes of an input that meet no others."""
    return [f"{position}.{axis}" for axis in range(len(shape))]


@dataclass(frozen=True)
class AxisRule:
    """Each function takes the op's arguments and its inputs' shapes."""

    # It also takes the result's shape, and is called only once the op has accepted the call.
    result: Callable[[Any, Sequence[Shape], Shape], Sequence[ResultAxis]]
    # The keys. The shapes have not been checked yet.
    inputs: Callable[[Any, Sequence[Shape]], Sequence[Sequence[Key]]] = from_the_end
    meeting: Meeting = Meeting.BROADCAST


KEPT = AxisRule(lambda _given, _shapes, shape: range(len(shape)))
UNRELATED = AxisRule(lambda _given, _shapes, shape: [None] * len(shape))


def _keys_with_group_ids(given: Any, shapes: Sequence[Shape]) -> list[Sequence[Key]]:
    if not getattr(given, "groups", 0) or len(shapes) < 2:
        return from_the_end(given, shapes)
    *values, ids = shapes
    reduced = given.axes(max(values, key=len))
    return [*from_the_end(given, values), reduced if len(reduced) == len(ids) else keys_of(len(values), ids)]


def reducing(own_axes: Callable[[Any], Sequence[Own]] = lambda _: ()) -> AxisRule:
    """For an op with `AxisArguments`. Its groups, and then its own axes, stand where the first reduced axis was."""

    def result(given: Any, shapes: Sequence[Shape], _: Shape) -> list[ResultAxis]:
        is_grouped = bool(getattr(given, "groups", 0))
        domain = max(shapes[:-1] if is_grouped else shapes, key=len)
        reduced = given.axes(domain)
        own = [GROUPS, *own_axes(given)] if is_grouped else own_axes(given)

        axes: list[ResultAxis] = [] if reduced else [*own]
        for axis in range(len(domain)):
            if axis not in reduced:
                axes.append(axis)
            elif own and axis == reduced[0]:
                axes += own
            elif given.keep_dims:
                axes.append(Cut(axis))
        return axes

    return AxisRule(result, _keys_with_group_ids)


REDUCED = reducing()


def _reordered(given: Any, _: Sequence[Shape], shape: Shape) -> list[ResultAxis]:
    along = given.axis(len(shape))
    return [Cut(axis) if axis == along else axis for axis in range(len(shape))]


# For an op with `OneAxisArguments`, after which that axis's coordinates no longer hold.
REORDERED = AxisRule(_reordered)
