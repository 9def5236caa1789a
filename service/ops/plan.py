"""A plan is a graph of nodes, built from shapes alone. The engine decides how each node runs."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from service.ops.dtypes import FLOAT64, Array, DType, Shape, is_float, name_of
from service.ops.errors import Refusal, shorten
from service.ops.numeric import convert

MAX_RANK = 32
# NumPy refuses a shape whose non-zero sizes multiply past its address range, even for an empty array.
MAX_EXTENT = 2**57
# Room for the eight float64 temporaries that the hungriest kernels hold at once.
WIDE_SCRATCH = 64

State: TypeAlias = tuple[Array, ...]
Merge: TypeAlias = Callable[[State, State], State]


class Spec(NamedTuple):
    dtype: DType
    shape: Shape

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def __str__(self) -> str:
        return f"{name_of(self.dtype)}{list(self.shape)}"


def check_shape(shape: Shape) -> Shape:
    if len(shape) > MAX_RANK:
        raise Refusal("invalid_shape", f"A tensor has at most {MAX_RANK} axes, but this has {len(shape)}.")
    if shape and min(shape) < 0:
        raise Refusal("invalid_shape", f"Shape {shorten(str(list(shape)))} has a negative size. Give each in full.")
    if math.prod(filter(None, shape)) > MAX_EXTENT:
        detail = f"Shape {shorten(str(list(shape)))} overflows: its non-zero sizes multiply to more than 2^57."
        raise Refusal("invalid_shape", detail)
    return shape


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


def padded(shape: Shape, rank: int) -> Shape:
    return (1,) * (rank - len(shape)) + shape


def collapsed(shape: Shape, axes: Shape) -> Shape:
    return tuple(1 if axis in axes else size for axis, size in enumerate(shape))


def fieldwise(*merges: Callable[[Array, Array], Array]) -> Merge:
    """Merge each field of a state by its own function."""
    return lambda earlier, later: tuple([merge(a, b) for merge, a, b in zip(merges, earlier, later, strict=True)])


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
