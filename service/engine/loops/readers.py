"""Readers give any part of a rearranged tensor from parts of the stored ones. They know those only by slot."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from service.core import costs
from service.core.dtypes import Array, Shape
from service.core.regions import Ranges, lengths, place_in, stretched
from service.core.reshapes import Reshape, Route, joined, reshaping
from service.core.specs import Spec, collapsed
from service.core.views import View, broadcasting
from service.engine.loops.layouts import ReadLayout, dearest
from service.engine.loops.sources import read_part
from service.engine.loops.tiling import Tiling, parts_of

# The slot of an access that reads nothing, and only says in what parts something is best computed.
NO_SLOT = -1


class Bound(NamedTuple):
    """What a loop is run with."""

    tensors: Mapping[int, Any]  # by slot: first a request's own, then the results that are held
    check: Callable[[], None]  # raises, to stop the work


class Access(NamedTuple):
    """One way in which a reader gets at a stored tensor."""

    slot: int
    layout: ReadLayout  # in the reader's own axes
    route: Route = ()  # the views and reshapes that lead to the tensor
    is_direct: bool = True  # whether nothing else lies on the way, as a gather would
    placement: View | None = None  # for a part of a concatenation, where the route starts

    def indirect(self, layout: ReadLayout) -> "Access":
        return Access(self.slot, layout, self.route, is_direct=False)

    def placed_at(self, view: View) -> "Access":
        if not self.is_direct:
            return self.indirect(self.layout.placed_at(view))
        placement = self.placement.of(view) if self.placement else view
        return self._replace(layout=self.layout.placed_at(view), placement=placement)


class Reader(ABC):
    """A tensor that is never there as a whole. It holds no values, so a schedule can be kept and sent."""

    spec: Spec
    accesses: tuple[Access, ...]
    cost: float = 0  # for each element
    is_free = False  # whether what it gives is a view of an array

    @abstractmethod
    def read(self, ranges: Ranges, bound: Bound) -> Array: ...

    def read_whole(self, bound: Bound) -> Array:
        """It may have size 1 along an axis where it only repeats itself."""
        return self.read(tuple(map(range, self.spec.shape)), bound)

    @abstractmethod
    def temporaries(self, size: int) -> int:
        """The most bytes that a read of this many elements holds, its result included."""

    @property
    def layout(self) -> ReadLayout:
        return dearest((access.layout for access in self.accesses), len(self.spec.shape))

    def indirect_accesses(self, change: Callable[[ReadLayout], ReadLayout]) -> tuple[Access, ...]:
        return tuple(each.indirect(change(each.layout)) for each in self.accesses)

    def accesses_after(self, step: View | Reshape, change: Callable[[ReadLayout], ReadLayout]) -> tuple[Access, ...]:
        def after(access: Access) -> Access:
            access = access._replace(layout=change(access.layout))
            if access.placement is None and access.is_direct:
                return access._replace(route=joined((), (step, *access.route)))
            if access.placement and isinstance(step, View) and (back := step.inverse()):
                return access._replace(placement=access.placement.of(back))
            return access.indirect(access.layout)

        return tuple(map(after, self.accesses))


class Stored(Reader):
    """The tensor in a slot, as it is."""

    def __init__(self, slot: int, spec: Spec, layout: ReadLayout) -> None:
        self.slot, self.spec, self.is_free = slot, spec, layout.loaded
        self.accesses = (Access(slot, layout),)

    def read(self, ranges: Ranges, bound: Bound) -> Array:
        if not self.is_free:
            bound.check()
        return read_part(bound.tensors[self.slot], ranges)

    def read_whole(self, bound: Bound) -> Array:
        return bound.tensors[self.slot] if self.is_free else super().read_whole(bound)

    def temporaries(self, size: int) -> int:
        return 0 if self.is_free else min(size, self.spec.size) * self.spec.dtype.itemsize


class Viewed(Reader):
    """A slice, a transpose or a broadcast of another reader, or a diagonal of an array."""

    def __init__(self, base: Reader, view: View) -> None:
        self.base, self.view = base, view
        self.spec = Spec(base.spec.dtype, view.shape)
        self.cost = base.cost
        self.is_free = base.is_free
        self.accesses = base.accesses_after(view, lambda layout: layout.through(view))

    def read(self, ranges: Ranges, bound: Bound) -> Array:
        return stretched(self.view.arrange(self.base.read(self.view.image(ranges), bound)), lengths(ranges))

    def read_whole(self, bound: Bound) -> Array:
        shape = self._unrepeated
        return super().read_whole(bound) if shape is None else self.base.read_whole(bound).reshape(shape)

    @cached_property
    def _unrepeated(self) -> Shape | None:
        """If it only broadcasts a stored tensor, the shape in which that lines up with it."""
        shape = collapsed(self.view.shape, self.view.repeated_axes)
        is_broadcast = self.view._replace(shape=shape) == reshaping(self.view.base, shape)
        return shape if is_broadcast and isinstance(self.base, Stored) else None

    def temporaries(self, size: int) -> int:
        return self.base.temporaries(size)


class Diagonal(Reader):
    """A diagonal of what is not in memory. It is read as a row of small squares, or of chunks."""

    SIDE = 16

    def __init__(self, base: Reader, view: View) -> None:
        self.base, self.view, self.spec = base, view, Spec(base.spec.dtype, view.shape)
        layout = base.layout.through(view)
        unit, last = list(layout.unit), view.diagonal_axes[-1]
        unit[last] = unit[last] if layout.chunk else self.SIDE
        self.squares = Tiling(view.shape, tuple(unit), layout.order, layout.offsets)
        corner = tuple(range(min(side, size)) for side, size in zip(unit, view.shape, strict=True))
        self.square_size = math.prod(lengths(view.image(corner)))
        self.cost = (1 + base.cost) * self.square_size / math.prod(lengths(corner)) + costs.PER_STEP / unit[last]
        self.accesses = base.accesses_after(view, lambda layout: layout.through(view).read_in(self.squares))

    def read(self, ranges: Ranges, bound: Bound) -> Array:
        view, result = self.view, np.empty(lengths(ranges), self.spec.dtype)
        squares_at_once = max(result.size // self.square_size, 1)
        for part in parts_of(ranges, self.squares, squares_at_once, fixed=view.diagonal_axes):
            result[place_in(part, ranges)] = view.arrange(self.base.read(view.image(part), bound))
        return result

    def temporaries(self, size: int) -> int:
        return min(size, self.spec.size) * self.spec.dtype.itemsize + self.base.temporaries(max(size, self.square_size))


def viewed(base: Reader, view: View) -> Reader:
    if base.is_free or not view.diagonal_axes:
        return Viewed(base, view)
    once = view._replace(shape=collapsed(view.shape, view.repeated_axes))
    return Viewed(Diagonal(base, once), broadcasting(once.shape, view.shape))
