"""Which values are held whole. All others are computed inside the loops that read them, as often as those need.

Take `sum(square(a - mean(a))) + max(a * w)`, where `a` is a large file, and `w` a small one that is broadcast.

| Node                            | Is       | Because                                             |
| ------------------------------- | -------- | --------------------------------------------------- |
| `mean`, `sum`, `max`            | held     | a reduction is known only once its pass is over     |
| the `+`                         | held     | it is the output                                    |
| `w`                             | held     | every span would read it again, and there is room   |
| `a`, `a - mean`, `square`, `*`  | not held | each block is made where it is used, and dropped    |

A value is also held if it would be computed over 32 times, as under many views, or lies under too many readers.
Of a gather from a file, the smaller side is held if there is room: a table that is looked up often, or the few rows
that are picked from a large input. A scan is held if there is room, and is otherwise made in parts.
A softmax holds no sums if its lines are as cheap to read as any other part of its input.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from service.core.dtypes import Shape
from service.core.regions import innermost_first
from service.core.reshapes import Reshape, Route, extended, repeats
from service.core.specs import collapsed
from service.core.views import View, broadcasting
from service.engine.loops.layouts import ReadLayout
from service.graph.expr import METER, Expr, in_order_of_need, joint_shape, walk
from service.graph.forms import (
    Assembled,
    Constant,
    Elementwise,
    Form,
    Given,
    Held,
    Indirect,
    Rearranged,
    Reduction,
    Scan,
    Selection,
    Whole,
)
from service.kernels.scans import CARRY_BYTES

MOST_RECOMPUTED = 32  # times over, for one value
MOST_NESTED = 12  # readers inside readers
MANY_USES = 2**15  # in a whole graph, after which planning has to get cheaper


class Use(NamedTuple):
    """One place where a value would be computed."""

    round: int  # how many reductions in a row have to be done before it
    inside: tuple[Hashable, ...]  # the readers that it is nested in
    route: Route
    is_scattered: bool = False  # whether its parts are read in no order, and some of them often


def lowered(node: Expr) -> Form:
    if node.spec.size or node.op.is_selection:
        return node.op.lower(node)
    return Constant(np.zeros((), node.dtype))


def operands_of(node: Expr, form: Form) -> Sequence[Expr]:
    if isinstance(form, Assembled):
        return node.operands[: len(form.views)]
    return () if isinstance(form, Constant) else node.operands[:1] if isinstance(form, Scan) else node.operands


def domain_of(node: Expr, form: Form) -> Shape:
    """What the loop that makes a node runs over."""
    return joint_shape(operands_of(node, form)) if isinstance(form, Reduction | Scan | Selection) else node.shape


def whole_inputs(node: Expr, form: Form) -> Sequence[Expr]:
    return node.operands if isinstance(form, Whole) else node.operands[:1] if isinstance(form, Selection) else ()


def route_to(x: Expr, node: Expr, form: Form, route: Route) -> Route:
    """From whatever reads a node by this route, on to one of its inputs."""
    if isinstance(form, Rearranged):
        return extended(route, form.step)
    if isinstance(form, Indirect):
        return ()
    domain = domain_of(node, form)
    return route if x.shape == domain else extended(route, broadcasting(x.shape, domain))


def _transposes(step: View | Reshape) -> bool:
    axes = [pick.axis for pick in step.picks if pick.axis is not None] if isinstance(step, View) else []
    return axes != sorted(axes)


def _reads_again(node: Expr, form: Assembled, position: int) -> bool:
    """Whether several parts of the result want the same part of an input, as a product's rows want all columns."""
    if position == 0 and _picks_few(node, form):
        return False
    return any(not form.grain or node.shape[axis] > form.grain[axis] for axis in form.views[position].repeated_axes)


def _picks_few(node: Expr, form: Form) -> bool:
    """Whether it is a gather that must leave out some of its input."""
    return isinstance(form, Assembled) and form.indices > 0 and node.spec.size < node.operands[0].spec.size


class Holding:
    """Walks from the outputs to the inputs, and notes for each node every route by which it is wanted."""

    def __init__(
        self, outputs: Sequence[Expr], stored: Sequence[Expr], layouts: Sequence[ReadLayout], spare: int
    ) -> None:
        """`spare` is how many bytes may be held only to save reading something again."""
        self.forms: dict[Expr, Form] = {}
        self._spare, self._outputs, self._stored = spare, outputs, stored
        self._layouts = layouts
        self.nodes = in_order_of_need([*outputs, *stored], self._lower)
        self.held: set[Expr] = set()  # the nodes that get a task of their own
        self.read_back: set[Expr] = set()  # those of them that other nodes read from memory
        self.uses: defaultdict[Expr, dict[Use, None]] = defaultdict(dict)
        self._use_count = 0
        self._rounds: dict[Expr, int] = {}
        self._from_disk: set[Expr] = set()
        for node in self.nodes:
            self._survey(node, layouts)

        wanted_whole = set(outputs)
        to_store = set(stored)
        taken_whole = {x for node in self.nodes for x in whole_inputs(node, self.forms[node])}
        self.written: set[Expr] = set()  # the stored nodes that nothing needs in memory
        for node in reversed(self.nodes):
            METER.get().check()
            form = self.forms[node]
            self._use_count += len(self.uses[node])
            is_needed_later = node in wanted_whole and any(use.round > self._rounds[node] for use in self.uses[node])
            if not isinstance(form, Constant) and (
                self._must_be_held(node)
                or is_needed_later
                or self._takes_spare_room(node)
                or self._is_overused(node, form)
            ):
                self.read_back.add(node)
            if node in self.read_back or node in wanted_whole or node in to_store:
                self.held.add(node)
            is_needed = node in wanted_whole or node in taken_whole or (node in self.read_back and self.uses[node])
            if node in to_store and not (is_needed or isinstance(form, Whole)):
                self.written.add(node)
            wanted_whole.update(x for x in whole_inputs(node, form) if not self._is_array(x, layouts))
            if not isinstance(form, Whole | Constant):
                self._pass_on(node, form)

    def computed_for(self, node: Expr) -> list[Use]:
        own = [Use(self._rounds[node], (), ())] if node in self.held else []
        return own if node in self.read_back else [*own, *self.uses[node]]

    def _lower(self, node: Expr) -> Sequence[Expr]:
        form = lowered(node)
        if isinstance(form, Scan) and form.in_parts and not self._has_room_to_scan(node, form):
            form = form.in_parts
        if isinstance(form, Elementwise) and form.in_one_pass and self._suits_one_pass(node, form.in_one_pass):
            form = form.in_one_pass
        self.forms[node] = form
        return operands_of(node, form)

    def _suits_one_pass(self, node: Expr, form: Assembled) -> bool:
        return form.temporaries <= self._spare and self._lies_in_rows(node.operands[0])

    def _lies_in_rows(self, x: Expr) -> bool:
        """Whether all that it is made from is in C order, with no chunks."""
        waiting, seen = [x], {x}
        while waiting:
            METER.get().check()
            node = waiting.pop()
            match form := lowered(node):
                case Given(position):
                    layout = self._layouts[position]
                    if layout.chunk or layout.remote or layout.order != innermost_first(len(node.shape)):
                        return False
                case Elementwise(in_one_pass=None) | Rearranged():
                    if isinstance(form, Rearranged) and _transposes(form.step):
                        return False
                    waiting += set(node.operands) - seen
                    seen.update(node.operands)
                case _ if not isinstance(form, Constant | Held):
                    return False
        return True

    def _has_room_to_scan(self, node: Expr, form: Scan) -> bool:
        """In one pass, which takes a carry for each line. An output is held anyway, and a stored one may not be."""
        nbytes = CARRY_BYTES * math.prod(collapsed(node.shape, (form.axis,)))
        if node not in self._outputs and not self._is_only_stored(node):
            nbytes += node.spec.nbytes
        if has_room := nbytes <= self._spare:
            self._spare -= nbytes
        return has_room

    def _is_only_stored(self, node: Expr) -> bool:
        return node in self._stored and not any(node in each.inputs for each in walk([*self._outputs, *self._stored]))

    def _must_be_held(self, node: Expr) -> bool:
        return isinstance(self.forms[node], Held) or node.op.is_held

    def _is_array(self, node: Expr, layouts: Sequence[ReadLayout]) -> bool:
        return isinstance(form := self.forms[node], Given) and layouts[form.position].loaded

    def _survey(self, node: Expr, layouts: Sequence[ReadLayout]) -> None:
        form = self.forms[node]
        inputs = operands_of(node, form)
        after = [self._rounds[x] + self._must_be_held(x) for x in inputs]
        self._rounds[node] = max(after, default=0)
        is_file = isinstance(form, Given) and layouts[form.position].on_disk
        if is_file or not (self._must_be_held(node) or self._from_disk.isdisjoint(inputs)):
            self._from_disk.add(node)

    def _takes_spare_room(self, node: Expr) -> bool:
        """Gives room, while there is any, to a value that would otherwise be read again and again."""
        uses, form = self.uses[node], self.forms[node]
        is_reread = node in self._from_disk and any(
            use.is_scattered or repeats(use.route) or _picks_few(node, form) for use in uses
        )
        # A reshape between two transposes can be read well in no order, unless what it reshapes lies in C order.
        if isinstance(form, Rearranged) and _transposes(form.step):
            routes = (use.route for use in uses if use.route and isinstance(use.route[-1], Reshape))
            is_reread |= any(_transposes(step) for route in routes for step in route)
        if takes := is_reread and node.spec.nbytes <= self._spare:
            self._spare -= node.spec.nbytes
        return takes

    def _is_overused(self, node: Expr, form: Form) -> bool:
        uses, size = self.uses[node], node.spec.size
        computed = sum(min(math.prod(use.route[0].shape), size) if use.route else size for use in uses)
        return not isinstance(form, Given) and (
            computed > MOST_RECOMPUTED * size
            or (len(uses) > 2 and self._use_count > MANY_USES)
            or any(len(use.inside) + len(use.route) > MOST_NESTED for use in uses)
        )

    def _pass_on(self, node: Expr, form: Form) -> None:
        for use in self.computed_for(node):
            for position, x in enumerate(operands_of(node, form)):
                inner = use._replace(route=route_to(x, node, form, use.route))
                if isinstance(form, Indirect):
                    is_scattered = isinstance(form, Assembled) and _reads_again(node, form, position)
                    inner = Use(use.round, (*use.inside, *use.route, (node, position)), (), is_scattered)
                self.uses[x][inner] = None
