"""The few forms that a primitive can be lowered to. They are all that the engine knows how to run."""

from collections.abc import Callable
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np

from service.core.dtypes import Array, DType, Shape
from service.core.regions import Ranges
from service.core.reshapes import Reshape
from service.core.views import View
from service.kernels.folds import Reducing
from service.kernels.grouping import Grouping
from service.kernels.scans import Scanner
from service.kernels.windows import Window


class Given(NamedTuple):
    """The tensor at this position among a request's."""

    position: int


class Constant(NamedTuple):
    """One value, everywhere."""

    value: Array


class Elementwise(NamedTuple):
    """A function of one block of each input. The blocks broadcast, and the result has the node's dtype."""

    function: Callable[..., Array]
    cost: float
    temporaries: int  # bytes for each element
    ufunc: np.ufunc | None = None  # the same, if it is just that. Its result is new, and it can write over an input.
    in_one_pass: "Assembled | None" = None  # the same from whole lines of the first input, with no need of the others


class Rearranged(NamedTuple):
    """The only input's elements, in other places."""

    step: View | Reshape


class Placed(NamedTuple):
    """Zeros, with each input written in turn to its own view of them."""

    views: tuple[View, ...]


class Readable(Protocol):
    """An input, for a function that decides for itself which parts of it to read."""

    @property
    def is_free(self) -> bool:
        """Whether what it gives is a view of an array."""

    def read(self, ranges: Ranges) -> Array: ...

    def take(self, ranges: Ranges, axis: int, indices: Array) -> Array:
        """As `np.take_along_axis`, within these ranges of the other axes. No index is negative or too large."""


class Assembled(NamedTuple):
    """Any part of the result can be made from parts of the inputs."""

    read: Callable[..., Array]  # (ranges, *readables)
    views: tuple[View, ...] = ()  # which axes of the result each input follows. It is read again along the others.
    cost: float = 1
    indices: int = 0  # how many it may pass to `take`, in all
    grain: Shape | None = None  # the result is best made in parts of this shape
    reads: tuple[Shape, ...] = ()  # with a grain: each input is read in parts that are cut along a grid of this shape
    temporaries: int = 0  # bytes, to make one of those parts


class Windowed(NamedTuple):
    """Any part of the result can be assembled from that part of the only input, with a halo along one axis."""

    window: Window
    axis: int


class Reduction(NamedTuple):
    """A fold over the inputs' broadcast shape, and the function of its state that is wanted."""

    fold: Reducing | Grouping
    finish: Callable[..., Array]


class Scan(NamedTuple):
    """The first input's running sums, products or extremes along an axis."""

    scanner: Scanner
    axis: int
    dtype: DType  # of those
    run: int = 0  # if set, the result is only what is carried into each run of this length
    in_parts: Assembled | None = None  # the same values, for when there is no room to hold them


class Selection(NamedTuple):
    """Rows picked from blocks in C order. The first input counts them, and the node's shape is only an upper bound."""

    pick: Callable[..., Array]  # (origin, *blocks of the other inputs)


class Whole(NamedTuple):
    """The last resort: a function of inputs that are held whole."""

    function: Callable[..., Array]
    cost: float
    temporaries: int = 0  # bytes


Form: TypeAlias = (
    Given | Constant | Elementwise | Rearranged | Placed | Assembled | Windowed | Reduction | Scan | Selection | Whole
)
# These read their inputs through a reader of their own, so no view or reshape passes through them.
Indirect: TypeAlias = Placed | Assembled | Windowed
# These are made whole, by a task of their own, and are then read from memory.
Held: TypeAlias = Reduction | Scan | Selection | Whole
