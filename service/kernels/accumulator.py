"""The record that says how to reduce a tensor a block at a time, and the simplest ways to fill it in."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from service.core.dtypes import FLOAT16, Array
from service.kernels.blocks import Block
from service.kernels.states import Merge, State, fieldwise


@dataclass(frozen=True)
class Accumulator:
    """Two that differ only in `finish` are equal, so that a variance and a deviation do their work once."""

    part: Callable[[Block], State]  # the state of one block
    merge: Merge  # the state of two parts together. They may come in either order.
    finish: Callable[..., Array] = field(default=lambda result: result, compare=False)  # takes the state's fields
    state: tuple[str, ...] = ("result",)  # the names of those, by which a gradient asks for them
    cost: int = 1  # for each element. At a cost of 1, `part` makes no temporary wider than its input.
    ordered: bool = False  # whether it reports positions
    # `part` for a block of any size that has no condition. It gives None unless it can do with next to no temporaries.
    in_place: Callable[[Block], State | None] | None = None
    extent: int = 0  # the length of an axis of its own, such as k, which each field then has last
    wide_fields: int | None = None  # how many fields are that long, if not all. The others have length 1 there.
    whole_lines: bool = False  # whether a block must have all that reduces to a result. Nothing is merged then.
    # `part` for a `LabelledBlock`, if that needs no sorting. It gives None where it cannot be done.
    by_label: Callable[[Block], State | None] | None = field(default=None, compare=False)
    idle_answer: bool = False  # what `chosen` is for an element that has no effect
    # The same for float64 inputs, if those can overflow it. Narrower floats have room to spare in float64.
    for_float64: "Accumulator | None" = field(default=None, compare=False)


SPARE_SHARE = 32  # `in_place` may work on a copy of one part in this many


def single(part: Callable[[Block], Array], merge: Callable[[Array, Array], Array], cost: int = 1) -> Accumulator:
    """An accumulator whose state is its result."""
    return Accumulator(lambda block: (part(block),), fieldwise(merge), cost=cost)


def sums(
    *, finish: Callable[..., Array] = lambda total: total, cost: int = 4, **parts: Callable[[Block], Array]
) -> Accumulator:
    """An accumulator whose state is a few sums, given by name."""
    merge = fieldwise(*[np.add] * len(parts))

    def each_sum(block: Block) -> State:
        return tuple([part(block) for part in parts.values()])

    return Accumulator(each_sum, merge, finish, tuple(parts), cost, by_label=each_sum)


def counter(part: Callable[[Block], Array]) -> Accumulator:
    return sums(total=part, cost=1)


def streamlined(summing: Accumulator) -> Accumulator:
    """For one that only sums the values as they are, which NumPy does through a small buffer of its own."""

    def in_place(block: Block) -> State | None:
        if block.skip_nan or block.stored.dtype == FLOAT16:  # NumPy widens that one slowly
            return None
        return summing.part(replace(block, _x=block.stored))

    return replace(summing, in_place=in_place)
