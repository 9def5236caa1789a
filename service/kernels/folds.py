"""What a loop does with each block: reduce it by an accumulator, or keep it as it is."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import ClassVar

import numpy as np

from service.core.dtypes import BOOL, FLOAT32, FLOAT64, Array, Shape, is_half
from service.core.specs import Spec
from service.kernels import halves, stand_ins
from service.kernels.accumulator import Accumulator, Merge, State
from service.kernels.blocks import Block, BlockPlace
from service.kernels.conditions import Condition
from service.kernels.layout import Layout, choose_layout, is_fortran
from service.kernels.numeric import working
from service.kernels.sieves import Sieve, sieve_for

WIDE_TEMPORARIES = 64  # bytes for each element: the eight float64 temporaries that the hungriest kernels hold at once
SMALL = 2**15  # elements. Such a tensor costs little to copy.
WORTH_A_STAND_IN = 2**11  # elements. NumPy is done with fewer before a compiled loop has been called.
_MASKS = 3  # of a byte for each element, which any block may make


@dataclass(frozen=True)
class Reducing:
    """An accumulator, set to work on some axes of a tensor. States keep every axis, with size 1 along the reduced."""

    accumulator: Accumulator
    spec: Spec  # of the first input, broadcast against any other
    axes: Shape
    condition: Condition | None = None
    skip_nan: bool = False
    _test: Callable[[Block], Array] | None = field(init=False, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "_test", self.condition and _block_test(self.condition, self.spec))

    @property
    def merge(self) -> Merge:
        return self.accumulator.merge

    @property
    def in_order(self) -> bool:
        return self.accumulator.consecutive

    def part(self, blocks: Sequence[Array], origin: Shape) -> State:
        first = blocks[0]
        if first.shape == self.spec.shape and first.size <= SMALL:
            return self.part_of_all(blocks)
        return self._state(blocks, *self._placed(first.shape, is_fortran(first), origin))

    def part_of_all(self, tensors: Sequence[Array]) -> State:
        """In C order, so that how the values lay in memory cannot change the order in which they are added."""
        return self._state([np.asarray(x, order="C") for x in tensors], *self.whole)

    def _state(self, blocks: Sequence[Array], layout: Layout, place: BlockPlace) -> State:
        accumulator = self.accumulator
        x = layout.arrange(blocks[0])
        y = working(layout.arrange(blocks[1])) if len(blocks) > 1 else x
        stand_in = self._stand_in_for(x)
        state = stand_in(Block(x, y, False, place)) if stand_in else None
        if state is None:
            block = self.tested(Block(x, y, self.skip_nan, place))
            is_untried = not stand_in and self._is_worth_a_stand_in(x)
            state = (is_untried and stand_ins.attempt(accumulator.stand_in, block)) or accumulator.part(block)
        return layout.restore(state, accumulator.merge)

    def _is_worth_a_stand_in(self, x: Array) -> bool:
        return x.size >= WORTH_A_STAND_IN

    def _stand_in_for(self, x: Array) -> Callable[[Block], State | None] | None:
        """A compiled `part` that needs no mask, as it leaves out by itself whatever takes no part."""
        name = self.accumulator.stand_in
        if not self._is_worth_a_stand_in(x):
            return None
        if not (self.condition or self.skip_nan):
            return stand_ins.find(name)
        sifting = stand_ins.find(stand_ins.sifting(name))
        return partial(sifting, sieve=self._sieve) if sifting and self._sieve else None

    @cached_property
    def _sieve(self) -> Sieve | None:
        return sieve_for(self.condition, self.skip_nan, self.spec.dtype)

    def _placed(self, shape: Shape, fortran: bool, origin: Shape) -> tuple[Layout, BlockPlace]:
        layout = choose_layout(shape, self.axes, fortran, self.accumulator.ordered, self.extent > 0, self.in_order)
        return layout, BlockPlace(self.spec.shape, self.axes, shape, origin, layout.rows_joined)

    @cached_property
    def whole(self) -> tuple[Layout, BlockPlace]:
        """For a block that is all of the tensor, as in most small calls."""
        return self._placed(self.spec.shape, False, (0,) * len(self.spec.shape))

    def tested(self, block: Block) -> Block:
        if self._test:
            block.chosen = self._test(block)
        y = block.y
        if self.skip_nan and y is not block.stored and y.dtype.kind == "f":  # a pair is left out if either is NaN
            block.chosen = block.among_chosen(y == y)
        return block

    @property
    def extent(self) -> int:
        return self.accumulator.extent

    @property
    def whole_axes(self) -> Shape:
        return self.axes if self.accumulator.whole_lines else ()

    @property
    def least_block(self) -> int:
        """A block has whole lines if it must, and is never outweighed by its own state."""
        return max(math.prod(self.spec.shape[axis] for axis in self.whole_axes), 2 * self.extent)

    def in_place(self, arrays: Sequence[Array], origin: Shape) -> State | None:
        """`part` for any amount of the inputs, if that needs no temporaries."""
        accumulator, values = self.accumulator, arrays[0]
        stand_in = self._stand_in_for(values)
        if not (stand_in or accumulator.in_place) or values.dtype == BOOL:
            return None
        layout, place = self._placed(values.shape, is_fortran(values), origin)
        x = layout.view(values)
        y = layout.view(arrays[1]) if len(arrays) > 1 else x
        if x is None or y is None:
            return None
        state = stand_in(Block(x, y, False, place)) if stand_in else None
        state = state or self._in_place_by_numpy(Block(x, y, self.skip_nan, place))
        return state and layout.restore(state, accumulator.merge)

    def _in_place_by_numpy(self, block: Block) -> State | None:
        in_place, test = self.accumulator.in_place, self._tests_winners
        if not in_place or (self.condition and not test):
            return None
        state = in_place(block)
        return None if state and test and not test(state[0]).all() else state

    @cached_property
    def _tests_winners(self) -> Callable[[Array], Array] | None:
        """If the greatest of all is finite, it is the greatest finite one, and no other has to be tested."""
        return self.condition.on(self.spec.dtype) if self.condition and self.accumulator.picks_one else None

    @property
    def state_bytes(self) -> int:
        fields = len(self.accumulator.state)
        return 8 * (fields + (self.accumulator.wide_fields or fields) * max(self.extent - 1, 0))

    @property
    def cost(self) -> float:
        widening = is_half(self.spec.dtype)
        if self.condition:
            return self.accumulator.cost + self.condition.cost + widening
        if self.accumulator.is_memory_bound:
            return self.accumulator.cost * self._width / FLOAT32.itemsize + widening
        return self.accumulator.cost + widening

    @cached_property
    def temporaries(self) -> int:
        """Bytes for each element of a block."""
        temporaries = self.accumulator.temporaries
        if self.condition and not self.condition.is_plain:
            return WIDE_TEMPORARIES
        if temporaries is None:
            return self.accumulator.wide_temporaries * FLOAT64.itemsize
        return temporaries * self._width + _MASKS

    @property
    def _width(self) -> int:
        return FLOAT32.itemsize if is_half(self.spec.dtype) else self.spec.dtype.itemsize


def _block_test(condition: Condition, spec: Spec) -> Callable[[Block], Array]:
    on_values = condition.on(spec.dtype)
    on_bits = halves.tabulate(on_values, spec) if condition.cost <= 8 else None  # planning must stay quick
    return (lambda block: on_bits(block.stored)) if on_bits else lambda block: on_values(block.x)


@dataclass(frozen=True)
class Unreduced:
    """A reduction over no axes: the state of a block is its values."""

    spec: Spec
    in_order: bool = False  # whether its blocks must be handed in from the first to the last
    axes: ClassVar[Shape] = ()
    whole_axes: ClassVar[Shape] = ()
    extent: ClassVar = 0
    least_block: ClassVar = 1
    cost: ClassVar = 1
    temporaries: ClassVar = 1

    def part(self, blocks: Sequence[Array], origin: Shape) -> State:
        return (blocks[0],)

    def in_place(self, arrays: Sequence[Array], origin: Shape) -> State | None:
        return None if arrays[0].dtype == BOOL else (arrays[0],)  # a bool's byte has to be made 0 or 1

    def merge(self, earlier: State, later: State) -> State:
        raise AssertionError("no two blocks have a result in common")

    @property
    def state_bytes(self) -> int:
        return self.spec.dtype.itemsize
