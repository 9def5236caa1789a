"""A reduction of a stack of calls, in which each call gets the very bits that it would get alone."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from service.core.dtypes import Array, Shape
from service.core.specs import Spec
from service.kernels.accumulator import State
from service.kernels.blocks import BlockPlace
from service.kernels.folds import Reducing
from service.kernels.layout import Layout


@dataclass(frozen=True)
class Stacked(Reducing):
    """The fold of one call, for many along a new first axis. It takes only the whole stack, as one block.

    Most accumulators choose how to add by a block's size, or rescale all of a block if one line overflows. So they get
    each call as a block of its own. Only one whose lines are independent gets them all at once, each laid out as it
    would be alone.
    """

    alone: Reducing = field(kw_only=True)

    def part(self, blocks: Sequence[Array], origin: Shape) -> State:
        assert blocks[0].shape == self.spec.shape
        if self.accumulator.independent_lines:
            return self.part_of_all(blocks)
        states = [self.alone.part_of_all(own) for own in _calls(blocks)]
        return tuple(map(np.array, zip(*states, strict=True)))

    def finishing(self, finish: Callable[..., Array]) -> Callable[..., Array]:
        if self.accumulator.independent_lines:
            return finish
        return lambda *state: np.array([finish(*own) for own in _calls(state)])

    def _is_worth_a_stand_in(self, x: Array) -> bool:
        """As for one call, since a stand-in may round otherwise."""
        return super()._is_worth_a_stand_in(x[: len(x) // self.spec.shape[0]])

    def in_place(self, arrays: Sequence[Array], origin: Shape) -> None:
        return None

    @cached_property
    def whole(self) -> tuple[Layout, BlockPlace]:
        layout, place = self.alone.whole
        return layout.stacked(self.spec.shape[0]), place


def _calls(stacks: Sequence[Array]) -> list[list[Array]]:
    return [[stack[index, ...] for stack in stacks] for index in range(len(stacks[0]))]


def stacked_fold(fold: Reducing, height: int) -> Stacked:
    spec = Spec(fold.spec.dtype, (height, *fold.spec.shape))
    axes = tuple(axis + 1 for axis in fold.axes)
    return Stacked(fold.accumulator, spec, axes, fold.condition, fold.skip_nan, alone=fold)
