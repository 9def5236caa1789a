"""An expression is a primitive, its arguments and the expressions that it reads. It is built from shapes alone."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from service.core.dtypes import DType, Shape
from service.core.errors import Refusal
from service.core.specs import Spec, broadcast_shape, check_extent
from service.graph.forms import Form


@dataclass(frozen=True, eq=False, repr=False)
class Expr:
    """One node of a computation. Equal nodes are one object, so hashing is quick and nothing is computed twice."""

    op: "Primitive"
    arguments: Any  # hashable
    inputs: tuple["Expr", ...]
    spec: Spec
    has_missing_values: bool  # whether it is made from a tensor that declares them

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


_ALIVE: WeakValueDictionary[Hashable, Expr] = WeakValueDictionary()


@dataclass(frozen=True, eq=False)
class Primitive:
    """A kind of node, as three small rules. Calling it makes the node."""

    name: str
    # The result's dtype and shape, from the arguments and the inputs.
    infer: Callable[..., Spec]
    # How the engine is to compute a node.
    lower: Callable[[Expr], Form]
    # From a node, its float64 gradient and an input's position, that input's gradient, or None for zero.
    # A primitive without this rule cannot be differentiated.
    vjp: Callable[[Expr, Expr, int], Expr | None] | None = None
    is_selection: bool = False  # whether the length of its result depends on the data
    unread: int = 0  # how many of its first inputs are there only for its gradient
    declares_missing_values: bool = False

    def __call__(self, arguments: Hashable, *inputs: Expr) -> Expr:
        key = self, arguments, inputs
        if (node := _ALIVE.get(key)) is None:
            spec = self.infer(arguments, *inputs)
            check_extent(spec.shape)
            has_missing_values = self.declares_missing_values or any([x.has_missing_values for x in inputs])
            node = _ALIVE.setdefault(key, Expr(self, arguments, inputs, spec, has_missing_values))
        return node


def joint_shape(inputs: Iterable[Expr]) -> Shape:
    return broadcast_shape([x.shape for x in inputs])


def walk(roots: Iterable[Expr]) -> list[Expr]:
    """Every node that the roots need, each after its inputs."""
    return in_order_of_need(roots, lambda node: node.inputs)


T = TypeVar("T")


def in_order_of_need(roots: Iterable[T], needs: Callable[[T], Sequence[T]]) -> list[T]:
    """Depth first, so that a value is used soon after it is made. It does not recurse: a graph may be very deep."""
    order, seen = [], set()
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        node, is_ready = stack.pop()
        if is_ready:
            order.append(node)
        elif node not in seen:
            seen.add(node)
            stack += [(node, True), *((each, False) for each in reversed(needs(node)))]
    return order


class BadValues(Refusal):
    """A refusal that comes only as the values are read, with the node that found it."""

    def __init__(self, node: Expr, detail: str, field: str) -> None:
        super().__init__("invalid_data", detail, field)
        self.node = node
