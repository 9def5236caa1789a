"""Turn expressions into tasks, one for each value that is held.

Views and reshapes are pushed through the elementwise steps, down to what is stored. So `transpose(a - b)` reads both
tensors transposed and subtracts, and no step in between needs memory of its own.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from service.core.dtypes import BOOL, Shape
from service.core.reshapes import Route, repeats
from service.core.specs import Spec
from service.engine.compile.holding import Holding, domain_of, operands_of, route_to, whole_inputs
from service.engine.compile.values import Value, accesses_of, program_for, value_read_by
from service.engine.loops.assembling import Assembling
from service.engine.loops.layouts import ReadLayout, in_memory
from service.engine.loops.placing import Placing
from service.engine.loops.program import Computed
from service.engine.loops.readers import NO_SLOT, Access, Reader, Stored
from service.engine.loops.reshaping import rerouted
from service.engine.loops.sliding import Sliding
from service.engine.loops.tuning import Tuning
from service.graph.expr import METER, Expr
from service.graph.forms import Assembled, Constant, Elementwise, Form, Given, Held, Placed, Rearranged, Whole, Windowed


@dataclass(frozen=True, eq=False)
class Task:
    """A value that is held whole, and what it is made from."""

    node: Expr
    slot: int
    form: Held | None  # with none, the only operand is kept as it is
    domain: Shape
    operands: tuple[Value, ...] = ()
    whole_inputs: tuple[int, ...] = ()  # slots
    is_written: bool = False  # to a file as it is made, in place of being held

    @cached_property
    def accesses(self) -> frozenset[Access]:
        return accesses_of(self.operands)

    @cached_property
    def needs(self) -> frozenset[int]:
        return frozenset((*self.whole_inputs, *(access.slot for access in self.accesses))) - {NO_SLOT}

    @cached_property
    def main_accesses(self) -> frozenset[Access]:
        """Those that are worth sharing. A broadcast operand is, only if there is nothing else."""
        stored = frozenset(access for access in self.accesses if access.slot != NO_SLOT)
        return frozenset(access for access in stored if not repeats(access.route)) or self.accesses


class Fusion:
    """The tasks of a computation, each after those that it needs."""

    def __init__(self, holding: Holding, layouts: Sequence[ReadLayout], tuning: Tuning) -> None:
        self.tasks: dict[Expr, Task] = {}
        self.stored = {NO_SLOT: Stored(NO_SLOT, Spec(BOOL, ()), in_memory(0))}  # by slot
        self._forms, self._layouts, self._tuning = holding.forms, layouts, tuning
        self._values: dict[tuple[Expr, Route], Value] = {}
        self._readers: dict[Expr, Reader] = {}
        for node in holding.nodes:
            form = holding.forms[node]
            if not isinstance(form, Held):
                for route in dict.fromkeys(use.route for use in holding.computed_for(node)):
                    self._values[node, route] = self._value(node, form, route)
            if node in holding.held:
                task = self._task(node, form, slot=len(layouts) + len(self.tasks))
                self.tasks[node] = replace(task, is_written=True) if node in holding.written else task
            if node in holding.read_back:
                held = self._stored(self.tasks[node].slot, node.spec, in_memory(len(node.shape)))
                for route in dict.fromkeys(use.route for use in holding.uses[node]):
                    self._values[node, route] = self._read(held, route)

    def _task(self, node: Expr, form: Form, slot: int) -> Task:
        domain, whole = domain_of(node, form), tuple(map(self._slot, whole_inputs(node, form)))
        if isinstance(form, Whole):
            return Task(node, slot, form, domain, (), whole)
        if isinstance(form, Held):
            return Task(node, slot, form, domain, self._operands(node, form, ())[len(whole) :], whole)
        return Task(node, slot, None, domain, (self._values[node, ()],))

    def _slot(self, node: Expr) -> int:
        form = self._forms[node]
        return form.position if isinstance(form, Given) and node not in self.tasks else self.tasks[node].slot

    def _operands(self, node: Expr, form: Form, route: Route) -> tuple[Value, ...]:
        return tuple(self._values[x, route_to(x, node, form, route)] for x in operands_of(node, form))

    def _value(self, node: Expr, form: Form, route: Route) -> Value:
        METER.get().check()
        match form:
            case Constant():
                return Value(node.dtype, form)
            case Rearranged():
                return self._operands(node, form, route)[0]
            case Elementwise():
                inputs = self._operands(node, form, route)
                return Value(node.dtype, form, inputs, accesses_of(inputs))
        if node not in self._readers:
            self._readers[node] = self._reader(node, form)
        return self._read(self._readers[node], route)

    def _reader(self, node: Expr, form: Form) -> Reader:
        if isinstance(form, Given):
            return self._stored(form.position, node.spec, self._layouts[form.position])
        inputs = list(map(self._as_reader, operands_of(node, form)))
        if isinstance(form, Placed):
            return Placing(inputs, form.views)
        if isinstance(form, Windowed):
            return Sliding(form, node.spec, inputs[0], self._tuning)
        assert isinstance(form, Assembled)
        return Assembling(form, node.spec, inputs, self._tuning.gap)

    def _as_reader(self, node: Expr) -> Reader:
        value = self._values[node, ()]
        if isinstance(value.origin, Reader):
            return value.origin
        return Computed(program_for([value]), node.spec, self._tuning)

    def _stored(self, slot: int, spec: Spec, layout: ReadLayout) -> Stored:
        return self.stored.setdefault(slot, Stored(slot, spec, layout))

    def _read(self, reader: Reader, route: Route) -> Value:
        return value_read_by(rerouted(reader, route, self._tuning.gap))
