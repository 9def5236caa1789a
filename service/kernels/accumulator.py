"""The record that says how to reduce a tensor a block at a time, and the simplest ways to fill it in."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from typing import TypeAlias

import numpy as np

from service.core.dtypes import FLOAT16, Array
from service.kernels.blocks import Block

State: TypeAlias = tuple[Array, ...]  # what a reduction has found so far in some part of a tensor
Merge: TypeAlias = Callable[[State, State], State]


@dataclass(frozen=True, eq=False)
class Accumulator:
    """How to reduce a tensor that is seen only a block at a time.

    `part` sums up one block as a state, which is a tuple of arrays. `merge` joins the states of two parts of the
    tensor, which may come in either order. `finish` turns the state of the whole into the result. So the same three
    functions serve an array in memory, a stream, several threads and a cluster.

    A block has the shape [outer, reduced, inner], and each field of its state has the shape [outer, inner]. This is
    the distance from the least element to the greatest:

        spread = Accumulator(
            part=lambda block: (block.x.min(1), block.x.max(1)),
            merge=fieldwise(np.minimum, np.maximum),
            finish=lambda low, high: high - low,
            state=("low", "high"),
        )

    The blocks [4, 7] and [1, 5] have the states (4, 7) and (1, 5). These merge to (1, 7), which finishes as 6.
    An op's own `part` must also heed `block.kept`, the elements that take part, as the methods of `Block` do.

    Two accumulators are equal if they make the same states, whatever their `finish`. Equal ones are run once, so a
    variance and a deviation of one tensor share their work.
    """

    part: Callable[[Block], State]
    merge: Merge
    finish: Callable[..., Array] = lambda result: result
    # For one whose functions are made anew for each call: what they are made from, such as ("ranking", k).
    key: Hashable = field(default=None, kw_only=True)

    # The state.
    state: tuple[str, ...] = ("result",)  # the names of its fields, by which a gradient asks for them
    positions: str | None = None  # the field that holds positions along the reduced axes, if one does
    extent: int = 0  # the length of an axis of its own, such as k, which each field then has last
    wide_fields: int | None = None  # how many fields are that long, if not all. The others have length 1 there.

    # What the planner has to know.
    cost: int = 1  # the time for each element, in visits
    is_memory_bound: bool = False  # whether that time goes with the element's width. It is then given for float32.
    temporaries: int | None = None  # how many arrays like its input `part` holds at once. None: it makes wider ones.
    wide_temporaries: int = 8  # and then, as how many float64s. The hungriest kernels hold eight.
    whole_lines: bool = False  # whether a block must have all that reduces to a result. Nothing is merged then.
    consecutive: bool = False  # whether `merge` takes only neighbours along the one reduced axis, the earlier first
    independent_lines: bool = False  # whether no bit of a line's result depends on the other lines of its block
    picks_one: bool = False  # whether its state starts with the winning element, which wins any subset that has it
    idle_answer: bool = False  # what `block.chosen` is for an element that has no effect

    # Other ways to the same result. The first three give None for a block that they cannot take.
    stand_in: str | None = None  # the name of a compiled `part`. It needs no temporary where no element is left out.
    in_place: Callable[[Block], State | None] | None = None  # `part` with next to no temporaries, for no condition
    by_group: Callable[[Block], State | None] | None = None  # `part` for a `GroupedBlock`, which spares a sort
    for_float64: "Accumulator | None" = None  # for inputs that could overflow it. Narrower floats have room to spare.

    @property
    def _identity(self) -> Hashable:
        if self.key is None:
            return self.part, self.merge
        return type(self.key), self.key  # named tuples of two kinds can be equal

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Accumulator) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    @property
    def ordered(self) -> bool:
        """Whether it must see the reduced elements in C order."""
        return self.positions is not None


SPARE_SHARE = 32  # `in_place` may work on a copy of one part in this many


def fieldwise(*merges: Callable[[Array, Array], Array]) -> Merge:
    """Merge each field of a state by its own function."""
    return lambda earlier, later: tuple([merge(a, b) for merge, a, b in zip(merges, earlier, later, strict=True)])


def single(part: Callable[[Block], Array], merge: Callable[[Array, Array], Array], cost: int = 1) -> Accumulator:
    """An accumulator whose state is its result."""
    return Accumulator(lambda block: (part(block),), fieldwise(merge), cost=cost)


def for_whole_blocks(in_place: Callable[[Block], State | None]) -> Callable[[Block], State | None]:
    """For an `in_place` that cannot leave NaNs out."""
    return lambda block: None if block.skip_nan else in_place(block)


def sums(
    *,
    finish: Callable[..., Array] = lambda total: total,
    cost: int = 4,
    stand_in: str | None = None,
    in_place: Callable[[Block], State | None] | None = None,
    **parts: Callable[[Block], Array],
) -> Accumulator:
    """An accumulator whose state is a few sums, given by name."""
    merge = fieldwise(*[np.add] * len(parts))

    def each_sum(block: Block) -> State:
        return tuple([part(block) for part in parts.values()])

    quick = in_place and for_whole_blocks(in_place)
    return Accumulator(
        each_sum, merge, finish, tuple(parts), cost=cost, stand_in=stand_in, in_place=quick, by_group=each_sum
    )


def on_masks(accumulator: Accumulator) -> Accumulator:
    """For one that only tests the elements, and counts or joins the answers."""
    return replace(accumulator, cost=1, is_memory_bound=True, temporaries=3, independent_lines=True)


def counter(part: Callable[[Block], Array]) -> Accumulator:
    return on_masks(sums(total=part))


def question(part: Callable[[Block], Array], join: np.ufunc) -> Accumulator:
    return on_masks(single(part, join))


def streamlined(summing: Accumulator) -> Accumulator:
    """For one that only sums the values as they are, which NumPy does through a small buffer of its own."""

    def in_place(block: Block) -> State | None:
        if block.skip_nan or block.stored.dtype == FLOAT16:  # NumPy widens that one slowly
            return None
        return summing.part(replace(block, _x=block.stored))

    return replace(summing, in_place=in_place, temporaries=5)
