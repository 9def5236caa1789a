"""An expression is a primitive, its arguments and the expressions that it reads. It is built from shapes alone."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar
from weakref import WeakValueDictionary

from service.core.dtypes import DType, Shape, finite_range, is_float
from service.core.errors import Refusal
from service.core.specs import Spec, broadcast_shape, check_extent
from service.graph.forms import Form
from service.graph.marks import UNMARKED, Marks, passed_on

BYTES_PER_NODE = 4096  # with its part of the schedule. Sums, chains and gradients take 2,000 to 2,500.

Bounds: TypeAlias = tuple[int, int]  # the least and the greatest value that there can be


@dataclass(frozen=True, eq=False, repr=False)
class Expr:
    """One node of a computation. Equal nodes are one object, so hashing is quick and nothing is computed twice."""

    op: "Primitive"
    arguments: Any  # hashable
    inputs: tuple["Expr", ...]
    spec: Spec
    marks: Marks
    bounds: Bounds | None  # of an integer node, as far as the dtypes and numbers that it is made from tell

    @property
    def dtype(self) -> DType:
        return self.spec.dtype

    @property
    def shape(self) -> Shape:
        return self.spec.shape

    @property
    def operands(self) -> tuple["Expr", ...]:
        """The inputs that its value is made from."""
        return self.inputs[self.op.unread :]

    def __repr__(self) -> str:
        return f"<{self.op.name} {self.spec}>"


class Meter:
    """What planning reports to as it goes. A server sets one that stops it by raising; this one sets no limit."""

    def check(self) -> None:
        """Called often, wherever planning may take long."""

    def count(self, nbytes: int) -> None:
        """Called before this much memory is taken, as for a node."""


_UNLIMITED = Meter()
METER = ContextVar("meter", default=_UNLIMITED)

_ALIVE: WeakValueDictionary[Hashable, Expr] = WeakValueDictionary()


@dataclass(frozen=True, eq=False)
class Primitive:
    """A kind of node, as three small rules. Calling it makes the node.

    Users call ops, and each op is written in primitives. `infer` runs as the node is made, so every error of shape or
    dtype is known before any value is read. `lower` says what the engine is to run, as one of the forms in forms.py.
    `vjp` writes the gradient as more nodes. This one multiplies a float64 tensor by a number:

        SCALE = Primitive(
            "scale",
            infer=lambda factor, x: x.spec,
            lower=lambda node: Elementwise(partial(np.multiply, node.arguments), cost=2, temporaries=0),
            vjp=lambda node, g, position: SCALE(node.arguments, g),
        )
        doubled = SCALE(2.0, x)

    The first thing in a call is the node's arguments, as one hashable value, and the rest are its inputs. A call with
    equal arguments and the same inputs gives the very same node, so `SCALE(2.0, x) is doubled`.

    Most primitives come from `formula` in elementwise.py or `reducer` in reductions.py, which write the rules for you.
    """

    name: str
    # The result's dtype and shape, from the arguments and the inputs.
    infer: Callable[..., Spec]
    # How the engine is to compute a node.
    lower: Callable[[Expr], Form]
    # From a node, its float64 gradient and an input's position, that input's gradient, or None for zero.
    # A primitive without this rule cannot be differentiated.
    vjp: Callable[[Expr, Expr, int], Expr | None] | None = None
    # From a node and stacks of its operands, a stack of its very values, or None. See stacking.py for the default.
    batch: Callable[..., Expr | None] | None = None
    is_selection: bool = False  # whether the length of its result depends on the data
    is_held: bool = False  # whether its result is kept in memory, though its form could be fused
    unread: int = 0  # how many of its first inputs are there only for its gradient
    # The marks that it adds to those of its inputs, from its arguments.
    marks: Callable[[Any], Marks] = lambda _: UNMARKED
    # The bounds of an integer result, from the arguments and the inputs' bounds. None leaves those of its dtype.
    bounds: Callable[..., Bounds | None] = lambda *_: None
    is_arithmetic: bool = False  # whether it works out new values, where others move or pick those of their inputs
    counts: bool = False  # whether its result only says how many elements there are, or where
    rules_out_faults: bool = False  # whether it refuses every NaN that is not a gap

    def __call__(self, arguments: Hashable, *inputs: Expr) -> Expr:
        METER.get().count(BYTES_PER_NODE)
        key = self, arguments, inputs
        if (node := _ALIVE.get(key)) is None:
            spec = self.infer(arguments, *inputs)
            check_extent(spec.shape)
            marks = passed_on([self.marks(arguments), *(x.marks for x in inputs)], spec.dtype)
            if self.rules_out_faults:
                marks = marks._replace(may_have_faults=False)
            bounds = self._bounds_of(spec.dtype, arguments, inputs)
            node = _ALIVE.setdefault(key, Expr(self, arguments, inputs, spec, marks, bounds))
        return node

    def _bounds_of(self, dtype: DType, arguments: Hashable, inputs: Sequence[Expr]) -> Bounds | None:
        if is_float(dtype):
            return None
        least, greatest = finite_range(dtype)
        found = self.bounds(arguments, *(x.bounds for x in inputs))
        low, high = found or (least, greatest)
        return min(max(low, least), greatest), max(min(high, greatest), least)


def joint_shape(inputs: Iterable[Expr]) -> Shape:
    return broadcast_shape([x.shape for x in inputs])


def walk(roots: Iterable[Expr]) -> list[Expr]:
    """Every node that the roots need, each after its inputs."""
    return in_order_of_need(roots, lambda node: node.inputs)


T = TypeVar("T")


def in_order_of_need(roots: Iterable[T], needs: Callable[[T], Sequence[T]]) -> list[T]:
    """Depth first, so that a value is used soon after it is made. It does not recurse: a graph may be very deep."""
    check = METER.get().check
    order, seen = [], set()
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        node, is_ready = stack.pop()
        if is_ready:
            order.append(node)
        elif node not in seen:
            check()
            seen.add(node)
            stack += [(node, True), *((each, False) for each in reversed(needs(node)))]
    return order


class BadValues(Refusal):
    """A refusal that comes only as the values are read. It may come from a Dask worker, so it has its node's id."""

    def __init__(self, node_id: int, detail: str, field: str) -> None:
        super().__init__("invalid_data", detail, field)
        self.node_id = node_id
