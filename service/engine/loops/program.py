"""Block programs: the elementwise steps between a loop's reads and what it does with each block."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from service.core.dtypes import Array, Shape
from service.core.regions import Ranges, compact, cut, lengths, shape_of, stretched
from service.core.specs import Spec
from service.engine.loops.readers import Access, Bound, Reader, Stored
from service.engine.loops.tiling import consecutive_tiles
from service.engine.loops.tuning import Tuning
from service.kernels.elementwise import broadcasting_rows
from service.kernels.numeric import canonical


class Instruction(NamedTuple):
    """A function of some registers. Its result goes in the next free one."""

    function: Callable[..., Array]
    inputs: tuple[int, ...]
    spent: tuple[int, ...]  # the registers that nothing reads after it
    overwrites: int | None = None  # one of those that it may take as `out`, which spares the cache


@dataclass(frozen=True, eq=False)
class Program:
    """The registers hold a block from each reader, then the constants, then the result of each instruction."""

    readers: tuple[Reader, ...]
    constants: tuple[Array, ...]
    instructions: tuple[Instruction, ...]
    outputs: tuple[int, ...]
    cost: float  # for each element
    temporaries: int  # bytes for each element of a block

    @cached_property
    def accesses(self) -> tuple[Access, ...]:
        return tuple(access for reader in self.readers for access in reader.accesses)

    @cached_property
    def _output_slots(self) -> list[int] | None:
        """If its outputs are just arrays, as they are. That is so in most small calls."""
        slots = [reader.slot for reader in self.readers if isinstance(reader, Stored) and reader.is_free]
        if self.instructions or self.constants or len(slots) < len(self.readers):
            return None
        return [slots[index] for index in self.outputs]

    def read(self, ranges: Ranges, bound: Bound) -> list[Array]:
        return [reader.read(ranges, bound) for reader in self.readers]

    def run_on_all(self, shape: Shape, bound: Bound) -> list[Array]:
        """With all of the domain as one block."""
        if slots := self._output_slots:
            return [bound.tensors[slot] for slot in slots]
        return self.run([reader.read_whole(bound) for reader in self.readers], shape)

    def reading_bytes(self, size: int) -> int:
        return sum(reader.temporaries(size) for reader in self.readers)

    def run(self, blocks: Sequence[Array], shape: Shape) -> list[Array]:
        """With no instructions, the blocks pass as they are stored, and may be of any size."""
        registers: list[Any] = [canonical(compact(block)) for block in blocks] if self.instructions else list(blocks)
        registers += self.constants
        with broadcasting_rows(math.prod(shape) if self.instructions else 0):
            for function, inputs, spent, overwrites in self.instructions:
                operands = [registers[index] for index in inputs]
                if overwrites is not None and shape and registers[overwrites].shape == shape:
                    registers.append(function(*operands, out=registers[overwrites]))
                else:
                    registers.append(np.asarray(function(*operands)))
                for index in spent:
                    registers[index] = None
        return [stretched(registers[index], shape) for index in self.outputs]


class Computed(Reader):
    """A program's only output, for a reader that wants parts of it."""

    def __init__(self, program: Program, spec: Spec, tuning: Tuning) -> None:
        self.program = program
        self._block = min(tuning.block_size(program.temporaries), tuning.fused_block)
        self.spec, self.cost, self.accesses = spec, program.cost + 1, program.accesses

    def read(self, ranges: Ranges, bound: Bound) -> Array:
        arrays = self.program.read(ranges, bound)
        result = np.empty(lengths(ranges), self.spec.dtype)
        for block in consecutive_tiles(result.shape, self._block):
            bound.check()
            (result[block],) = self.program.run([cut(array, block) for array in arrays], shape_of(block))
        return result

    def temporaries(self, size: int) -> int:
        size = min(size, self.spec.size)
        own = size * self.spec.dtype.itemsize + min(size, self._block) * self.program.temporaries
        return own + self.program.reading_bytes(size)
