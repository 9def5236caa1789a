"""A plan is a graph of nodes, built from shapes alone. The engine decides how each node runs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from service.core.dtypes import FLOAT64, Array, DType, Shape, is_float
from service.core.errors import Refusal
from service.core.specs import Spec, check_shape, padded
from service.kernels.numeric import convert
from service.kernels.states import Merge, State, fieldwise

# Room for the eight float64 temporaries that the hungriest kernels hold at once.
WIDE_SCRATCH = 64


@dataclass(frozen=True, eq=False, kw_only=True)
class Node:
    spec: Spec
    inputs: tuple["Node", ...] = ()

    def __post_init__(self) -> None:
        check_shape(self.spec.shape)

    @property
    def dtype(self) -> DType:
        return self.spec.dtype

    @property
    def shape(self) -> Shape:
        return self.spec.shape


@dataclass(frozen=True, eq=False, kw_only=True)
class Input(Node):
    """The tensor at this position among a request's."""

    index: int


@dataclass(frozen=True, eq=False, kw_only=True)
class Whole(Node):
    """A function of whole arrays. It suits rearrangements, whose work follows the size of their result."""

    function: Callable[..., Array]
    scratch_bytes: int = 0


@dataclass(frozen=True, eq=False, kw_only=True)
class Sweep(Node):
    """Work over the inputs' broadcast shape that can be cut into blocks. With no `axes` it is elementwise.

    `part` takes one block of each input and their origin, and gives arrays that have size 1 along `axes`.
    """

    domain: Shape
    axes: Shape = ()
    part: Callable[[Sequence[Array], Shape], State]
    merge: Merge = lambda earlier, _: earlier
    finish: Callable[..., Array] = lambda result: result
    # `part` for one whole span of the only input, where that needs no scratch. Else it gives None.
    in_place: Callable[[Array, Shape], State | None] | None = None
    empty: Any = 0  # the result where the domain has no elements
    cost: float = 1  # visits for each element: one visit is about the time to compare and count a float32
    scratch_per_element: int = WIDE_SCRATCH
    state_bytes: int = 8  # for each element of the result


@dataclass(frozen=True, eq=False, kw_only=True)
class Selection(Node):
    """Rows picked from C-order blocks. The first input counts them; `spec` is only an upper bound."""

    domain: Shape
    pick: Callable[[Sequence[Array], Shape], Array]
    cost: int = 16


def broadcast_shape(nodes: Sequence[Node]) -> Shape:
    rank = max(len(node.shape) for node in nodes)
    columns = [set(sizes) - {1} for sizes in zip(*(padded(node.shape, rank) for node in nodes), strict=True)]
    if any(len(sizes) > 1 for sizes in columns):
        shapes = " and ".join(str(list(node.shape)) for node in nodes)
        detail = f"Shapes {shapes} do not broadcast: from the last axis on, sizes must be equal or 1."
        raise Refusal("shape_mismatch", detail, "inputs")
    return check_shape(tuple(min(sizes, default=1) for sizes in columns))


def elementwise(function: Callable[..., Array], dtype: DType, *inputs: Node, cost: int = 4) -> Sweep:
    domain = broadcast_shape(inputs)
    return Sweep(
        spec=Spec(dtype, domain),
        inputs=inputs,
        domain=domain,
        part=lambda blocks, _: (np.asarray(function(*blocks)),),
        cost=cost,
        state_bytes=dtype.itemsize,
    )


def constant(value: Any, spec: Spec) -> Whole:
    return Whole(spec=spec, function=lambda: np.full(spec.shape, value, spec.dtype))


def pullback(function: Callable[..., Array], target: Node, *inputs: Node) -> Node:
    """The gradient for `target`: a float64 `function` of the inputs, summed over the axes it was broadcast along."""
    if not is_float(target.dtype):
        return constant(0, target.spec)
    domain = broadcast_shape((target, *inputs))
    axes = tuple(axis for axis, size in enumerate(padded(target.shape, len(domain))) if size != domain[axis])
    return Sweep(
        spec=target.spec,
        inputs=inputs,
        domain=domain,
        axes=axes,
        part=lambda blocks, _: (np.asarray(np.sum(function(*blocks), axes, FLOAT64, keepdims=True)),),
        merge=fieldwise(np.add),
        finish=lambda total: convert(total, target.dtype),
        cost=32,
        scratch_per_element=2 * WIDE_SCRATCH,
    )
