"""Values inside a loop, and the block program that computes some of them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from service.core.dtypes import DType
from service.engine.loops.program import Instruction, Program
from service.engine.loops.readers import Access, Reader
from service.graph.expr import in_order_of_need
from service.graph.forms import Constant, Elementwise


@dataclass(frozen=True, eq=False)
class Value:
    """A node's elements as one loop sees them: read, constant, or a function of other values."""

    dtype: DType
    origin: Reader | Constant | Elementwise
    inputs: tuple["Value", ...] = ()
    accesses: frozenset[Access] = frozenset()  # all that it depends on


def value_read_by(reader: Reader) -> Value:
    return Value(reader.spec.dtype, reader, accesses=frozenset(reader.accesses))


def accesses_of(values: Iterable[Value]) -> frozenset[Access]:
    return frozenset[Access]().union(*(value.accesses for value in values))


def program_for(outputs: Sequence[Value]) -> Program:
    values = in_order_of_need(outputs, lambda value: value.inputs)
    readers = {value: value.origin for value in values if isinstance(value.origin, Reader)}
    constants = {value: value.origin.value for value in values if isinstance(value.origin, Constant)}
    steps = {value: value.origin for value in values if isinstance(value.origin, Elementwise)}
    registers = {value: index for index, value in enumerate((*readers, *constants, *steps))}
    last_reader: dict[Value, Value | None] = {x: value for value in steps for x in value.inputs}
    last_reader |= dict.fromkeys(outputs)

    aliased = {x for value, step in steps.items() if not step.ufunc for x in value.inputs}  # it may return its input
    instructions = []
    live = peak = sum(value.dtype.itemsize for value in readers) if steps else 0  # they may need aligning
    for value, step in steps.items():
        spent = [x for x in dict.fromkeys(value.inputs) if last_reader[x] is value and x not in constants]
        inputs, freed = _numbers(value.inputs, registers), _numbers(spent, registers)
        own = [registers[x] for x in spent if step.ufunc and x in steps and steps[x].ufunc and x not in aliased]
        instructions.append(Instruction(step.ufunc or step.function, inputs, freed, own[0] if own else None))
        live += value.dtype.itemsize
        peak = max(peak, live + step.temporaries)
        live -= sum(x.dtype.itemsize for x in spent)
    return Program(
        tuple(readers.values()),
        tuple(constants.values()),
        tuple(instructions),
        _numbers(outputs, registers),
        cost=sum(step.cost for step in steps.values()) + sum(reader.cost for reader in readers.values()),
        temporaries=peak,
    )


def _numbers(values: Iterable[Value], registers: Mapping[Value, int]) -> tuple[int, ...]:
    return tuple(registers[value] for value in values)
