"""A graph's steps, as expressions. A step is one op on named inputs, or the text of an expression."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from service.calls.keywords import in_our_words
from service.calls.registry import ARGUMENT_FIELDS, find_op
from service.calls.scope import Scope
from service.core.dtypes import BOOL, DTYPES, is_float, name_of
from service.core.errors import Refusal, shorten, show
from service.core.fields import NON_FINITE
from service.core.names import simplify
from service.core.text import unique_keys
from service.graph.elementwise import with_own_dtype
from service.graph.expr import Expr, in_order_of_need, walk
from service.graph.forms import Constant
from service.graph.gaps import with_only_gaps
from service.graph.gradients import gradients
from service.graph.leaves import INPUT, NUMBER, Bare, bare, bare_number, listed, vector
from service.graph.searches import with_nothing_negative
from service.graph.syntax import Applied, Listed, Named, Numeral, Term, parse
from service.labels.applying import apply
from service.labels.labelled import Labelled
from service.ops.arguments import Arguments, GroupArguments
from service.ops.axes import AxisRule, Meeting, apart, keys_of
from service.ops.op import Example, Op

MAX_OPS = 4096
MAX_NODES = 2**16  # primitives. A gradient counts all that it goes back through.

_ELEMENTWISE_TWINS = {"reduce_max": "maximum", "reduce_min": "minimum"}
_FOR_INTEGERS = {"boolean_and": "bitwise_and", "boolean_or": "bitwise_or"}


def _grad(_: Arguments, y: Expr, x: Expr) -> Expr:
    if x.op is not INPUT and x.op is not NUMBER:
        raise Refusal("invalid_graph", "In grad(y, x), x must be one of the graph's inputs.", "inputs[1]")
    return gradients(y, [x])[0]


# It needs a whole graph, so it is not among the ops that can be called by themselves.
GRAD = Op(
    "grad",
    "The gradient of sum(y) by x.",
    "graph",
    "x's dtype",
    _grad,
    Example(gives=None),
    input_counts=(2,),
    axes=AxisRule(lambda _given, shapes, _shape: keys_of(1, shapes[1]), apart, Meeting.AS_GIVEN),
)


def find_step_op(name: object) -> Op:
    return GRAD if isinstance(name, str) and simplify(name) == GRAD.name else find_op(name)


def fit_to_store(x: Expr) -> Expr:
    """x, but only if its values and its marks can say all that the expression knows of it."""
    return with_only_gaps(with_nothing_negative(x))


class OpStep(NamedTuple):
    """A step that is one op, on names and bare numbers."""

    name: str
    op: Op
    arguments: Arguments
    inputs: Sequence[str | Bare]
    store: str | None = None


class ExpressionStep(NamedTuple):
    """A step that is written as text."""

    name: str
    text: str
    store: str | None = None


Step: TypeAlias = OpStep | ExpressionStep


class AppliedOp(NamedTuple):
    """One use of an op, with the nodes that it was given and the node that it made."""

    op: Op
    arguments: Arguments
    inputs: Sequence[Expr]
    result: Expr


class GraphBuilder:
    """The named values of a graph so far."""

    def __init__(self, inputs: Mapping[str, Labelled], texts: Mapping[str, str] = {}) -> None:
        self._scope = Scope(inputs, texts, self._known_number)
        self.named = self._scope.named
        self.makers: dict[Expr, tuple[int, str]] = {}  # the position and name of the step that made each node
        self.calls: list[AppliedOp] = []
        self.extra_steps = self._walked = 0

    def add(self, index: int, step: Step) -> None:
        parts: list[Expr] = []
        self._scope.local.clear()
        try:
            if step.name in self._scope:
                raise Refusal("invalid_graph", "An input or an earlier step has this name. Choose another.", "name")
            if isinstance(step, ExpressionStep):
                program = parse(step.text)
                for name, term in program.named:
                    self._scope.local[name.text] = part = self._translate(term)
                    parts.append(part.node)
                result = self._translate(program.result)
                result = result._replace(node=with_own_dtype(result.node))
            else:
                inputs = [self._input(each, position) for position, each in enumerate(step.inputs)]
                result = self._apply(step.op, step.arguments, inputs)
            if step.store:
                result = result._replace(node=fit_to_store(result.node))
        except Refusal as refusal:
            raise refusal.within(f"steps[{index}]", f"Step {show(step.name)}: ") from None
        self.named[step.name] = result
        for node in self._new_nodes([result.node]):
            self.makers.setdefault(node, (index, step.name))
        self.extra_steps += len(self._new_nodes(parts))  # what the result does not need is kept with the plan too

    def _new_nodes(self, ends: Sequence[Expr]) -> list[Expr]:
        found = in_order_of_need(ends, lambda node: () if node in self.makers else node.inputs)
        return [node for node in found if node not in self.makers]

    def _input(self, given: str | Bare, position: int) -> Labelled:
        if isinstance(given, Bare):
            return Labelled(bare_number(given))
        if given in self.named:
            return self.named[given]
        if given in NON_FINITE and given not in self._scope:
            return Labelled(bare_number(bare(NON_FINITE[given])))
        raise Refusal("invalid_graph", f"{show(given)} {self._scope.absence(given)}", f"inputs[{position}]")

    def _apply(self, op: Op, arguments: Arguments, inputs: Sequence[Labelled]) -> Labelled:
        nodes = [x.node for x in inputs]
        for position, x in enumerate(nodes):
            if x.op.is_selection:
                detail = "This input's shape depends on the data, so it can be an output but not the input of an op."
                raise Refusal("invalid_graph", detail, f"inputs[{position}]")
        if op is GRAD and nodes and nodes[-1] in self._scope.arguments and is_float(nodes[-1].dtype):
            raise Refusal("invalid_graph", "This number is an argument or in a list, so there is no gradient by it.")
        self.extra_steps += arguments.extra_steps
        self._walked += len(walk(nodes)) if op is GRAD else len(inputs)
        if len(self.calls) >= MAX_OPS:
            raise Refusal("invalid_expression", f"A graph has at most {MAX_OPS} ops. Send it in parts.")
        if self._walked + len(self.makers) > MAX_NODES:
            raise Refusal(
                "invalid_graph", f"With its gradients, this graph has over {MAX_NODES} parts. Send it in parts."
            )
        result = apply(op, arguments, inputs)
        self.calls.append(AppliedOp(op, arguments, nodes, result.node))
        return result

    def _translate(self, term: Term) -> Labelled:
        if isinstance(term, Applied):
            return self._call(term)
        if isinstance(term, Listed):
            return Labelled(_vector_of(term, self._scope))
        if isinstance(term, Named):
            return self._scope.tensor(term)
        return Labelled(bare_number(term.value))

    def _call(self, call: Applied) -> Labelled:
        try:
            op = find_step_op(call.op)
        except Refusal as refusal:
            is_dtype = call.op in map(name_of, DTYPES)
            raise call.spot.invalid(f"Use cast(x, datatype='{call.op}')." if is_dtype else refusal.detail) from None
        call = call._replace(
            arguments=tuple((spot, name, self._scope.filled(value)) for spot, name, value in call.arguments)
        )
        call = in_our_words(self._with_arguments_named(call, op), op)
        _check_form(call, op)
        inputs = [self._translate(term) for term in call.inputs]
        if call.is_on_bits:
            op = _on_bits(call, op, [x.node for x in inputs])
        try:
            fields, own = unique_keys(_fields_of(call, op)), op.arguments.fields
            present = (own if all(map(own.meaning, fields)) else ARGUMENT_FIELDS).read(fields)
            op.check_takes(present)
            return self._apply(op, op.read_arguments(present), inputs)
        except Refusal as refusal:
            raise Refusal(refusal.code, f"{call.spot}{refusal.detail}", "expression") from None

    def _with_arguments_named(self, call: Applied, op: Op) -> Applied:
        """As in repeat(x, 3) and arange(size(x))."""
        count = op.input_counts[-1]
        extra = call.inputs[count:]
        names = op.arguments.names_by_place(len(extra), [name for _, name, _ in call.arguments])
        if not 0 < len(extra) <= len(names):
            return call
        named = [(term.spot, name, self._known_value(term)) for name, term in zip(names, extra, strict=False)]
        return call._replace(inputs=call.inputs[:count], arguments=(*named, *call.arguments))

    def _known_value(self, term: Term) -> Any:
        if isinstance(term, Listed):
            return self._scope.filled(term.values)
        if (value := self._known_number(self._translate(term).node)) is None:
            raise term.spot.invalid("An argument is a number, a list of numbers or a size(x). It is not computed.")
        return value

    def _known_number(self, node: Expr) -> Any:
        """Its value, if it is one number that is known before anything is run, and otherwise None."""
        form = node.op.lower(node)
        return form.value.item() if isinstance(form, Constant) and not node.shape else None


def _vector_of(term: Listed, scope: Scope) -> Expr:
    numbers = [NON_FINITE.get(each, each) for each in scope.filled(term.values)]
    if any(isinstance(each, str) for each in numbers):
        raise term.spot.invalid("A list that is an input has only numbers, but this has text.")
    try:
        return vector(listed(numbers))
    except Refusal as refusal:
        raise term.spot.invalid(refusal.detail) from None


def _on_bits(call: Applied, op: Op, inputs: Sequence[Expr]) -> Op:
    """What &, | or ~ stands for. A bool beside an integer is most likely a comparison that lacks its brackets."""
    if all(x.dtype == BOOL for x in inputs):
        return op
    if op.name in _FOR_INTEGERS and all(x.dtype.kind in "iu" for x in inputs):
        return find_op(_FOR_INTEGERS[op.name])
    fault = "& and | take two bools or two integers, and ~ a bool. They bind tighter than comparisons do."
    raise call.spot.invalid(f"{fault} Write (a > 0) & (b > 0), or {op.name}(...) to take non-zero as true.")


def _fields_of(call: Applied, op: Op) -> Sequence[tuple[str, Any]]:
    return op.arguments.from_keywords([(name, value) for _, name, value in call.arguments])


def _check_form(call: Applied, op: Op) -> None:
    """For the habits that people bring from NumPy and from Python."""
    fields = dict(_fields_of(call, op))
    for spot, name, _ in call.arguments:
        if name in fields and not (op.arguments.fields.meaning(name) or ARGUMENT_FIELDS.meaning(name)):
            nearest = op.arguments.fields.nearest(name)
            raise spot.invalid(
                f"{op.name} has no argument {show(name)}. "
                + (f"Use {nearest}=. " if nearest else "")
                + op.argument_list
            )
    lacks_groups = issubclass(op.arguments, GroupArguments) and all(
        simplify(name) != "groups" for _, name, _ in call.arguments
    )
    extra = call.inputs[min(op.input_counts) if lacks_groups else max(op.input_counts) :]
    mends = []
    if extra and op.name in _ELEMENTWISE_TWINS:
        mends.append(f"To compare two tensors element by element, use {_ELEMENTWISE_TWINS[op.name]}(a, b).")
    if extra and isinstance(extra[0], Numeral | Listed) and (names := op.arguments.fields.names):
        required = [each.alias or name for name, each in op.arguments.model_fields.items() if each.is_required()]
        likeliest = (required or names)[0]
        mends.append(f"Arguments are named, as in {call.op}(x, {likeliest}={shorten(extra[0].spot.text)}).")
    if mends:
        raise call.spot.invalid(" ".join([f"{op.name} cannot take {len(call.inputs)} inputs.", *mends]))
