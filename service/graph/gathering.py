"""Primitives that pick elements by the values of another tensor."""

import numpy as np

from service.core.dtypes import FLOAT64, INT64, Array, Shape
from service.core.regions import Ranges, lengths, stretched
from service.core.specs import Spec, broadcast_shape, collapsed
from service.core.views import broadcasting, following
from service.graph.checks import unless
from service.graph.elementwise import cast, formula, meets
from service.graph.expr import Expr, Primitive
from service.graph.forms import Assembled, Readable, Whole
from service.graph.leaves import constant
from service.kernels.conditions import MODE_NAMED, Comparison, Junction

_BELOW, _AT_LEAST = MODE_NAMED["less_than"], MODE_NAMED["greater_than_or_equal"]
_FROM_THE_START = formula("wrap indices", lambda indices, size: indices + size * (indices < 0), cost=2, temporaries=2)


def checked(indices: Expr, size: int) -> Expr:
    """Integer indices into an axis of this size, as int64 and counted from its start."""
    outside = Junction(np.logical_or, (Comparison(_BELOW, -size), Comparison(_AT_LEAST, size)))
    choices = f"Use {-size} to {size - 1}." if size else "That axis is empty."
    fault = f"The index at flat position {{}} is out of range for an axis of size {size}. {choices}"
    from_the_start = _FROM_THE_START(INT64, cast(indices, INT64), constant(size, Spec(INT64, ())))
    return unless(meets(outside, indices), fault, "inputs[1]", from_the_start)


def _infer_take(axis: int, x: Expr, indices: Expr) -> Spec:
    return Spec(x.dtype, broadcast_shape([collapsed(x.shape, (axis,)), indices.shape]))


def _lower_take(node: Expr) -> Assembled:
    axis, (x, indices) = node.arguments, node.inputs
    x_view = following(
        x.shape, node.shape, (None if each == axis or size == 1 else each for each, size in enumerate(x.shape))
    )
    index_view = broadcasting(indices.shape, node.shape)

    def read(ranges: Ranges, x: Readable, indices: Readable) -> Array:
        return stretched(x.take(x_view.image(ranges), axis, indices.read(index_view.image(ranges))), lengths(ranges))

    return Assembled(read, (x_view, index_view), cost=8, indices=indices.spec.size)


def _lower_put(node: Expr) -> Whole:
    (axis, shape), size = node.arguments, node.inputs[0].spec.size

    def add_up(g: Array, indices: Array) -> Array:
        sums, places = np.zeros(shape, FLOAT64), np.indices(collapsed(shape, (axis,)), sparse=True)
        np.add.at(sums, (*places[:axis], indices, *places[axis + 1 :]), g)
        return sums

    return Whole(add_up, cost=64 * size + node.spec.size, temporaries=8 * sum(shape))


_PUT = Primitive("add at indices", lambda arguments, *_: Spec(FLOAT64, arguments[1]), _lower_put)
TAKE = Primitive(
    "take",
    _infer_take,
    _lower_take,
    lambda node, g, _: add_at(g, node.inputs[1], node.arguments, node.inputs[0].shape),
    batch=lambda node, x, indices: take(x, indices, node.arguments + 1),
)


def add_at(g: Expr, indices: Expr, axis: int, shape: Shape) -> Expr:
    """The gradient of `take` from a tensor of this shape."""
    return _PUT((axis, shape), g, indices)


def take(x: Expr, indices: Expr, axis: int) -> Expr:
    """As `np.take_along_axis`, for indices that have been checked."""
    return TAKE(axis, x, indices)
