"""Primitives that move elements and compute nothing: views, reshapes, and their reverse."""

from collections.abc import Sequence

import numpy as np

from service.core.dtypes import FLOAT64, Shape
from service.core.reshapes import Reshape, extended, reshaping
from service.core.specs import Spec, collapsed
from service.core.views import View, broadcasting, everything
from service.graph.expr import Expr, Primitive
from service.graph.forms import Constant, Form, Placed, Rearranged, Reduction
from service.graph.leaves import constant
from service.kernels.folds import Reducing
from service.kernels.scaled_sums import SUMMING


def _rearrange_vjp(node: Expr, g: Expr, _: int) -> Expr:
    step = node.arguments
    if isinstance(step, Reshape):
        return reshape(g, step.base)
    if repeated := step.repeated_axes:
        g, step = total(g, repeated), step._replace(shape=collapsed(step.shape, repeated))
    inverse = step.inverse()
    return rearrange(g, inverse) if inverse else place([g], [step])


def _place_vjp(node: Expr, g: Expr, position: int) -> Expr:
    views = node.arguments
    if views[position] == everything(node.shape):  # a background, which those after it hide in part
        later = views[position + 1 :]
        return place([g, *(constant(0, Spec(FLOAT64, view.shape)) for view in later)], views[position:])
    return rearrange(g, views[position])


REARRANGE = Primitive(
    "rearrange",
    lambda step, x: Spec(x.dtype, step.shape),
    lambda node: Rearranged(node.arguments),
    _rearrange_vjp,
    bounds=lambda _, own: own,
)
PLACE = Primitive(
    "place", lambda views, x, *_: Spec(x.dtype, views[0].base), lambda node: Placed(node.arguments), _place_vjp
)


def rearrange(x: Expr, step: View | Reshape) -> Expr:
    return REARRANGE(step, x) if extended((), step) else x


def reshape(x: Expr, shape: Shape) -> Expr:
    return rearrange(x, reshaping(x.shape, shape))


def broadcast(x: Expr, shape: Shape) -> Expr:
    return rearrange(x, broadcasting(x.shape, shape))


def place(inputs: Sequence[Expr], views: Sequence[View]) -> Expr:
    """Zeros, with each input in its own view of them. The views do not overlap, unless the first is everything."""
    return PLACE(tuple(views), *inputs)


def _lower_total(node: Expr) -> Form:
    (x,) = node.inputs
    if not x.spec.size:
        return Constant(np.zeros((), FLOAT64))
    summing = SUMMING.for_float64 or SUMMING
    return Reduction(Reducing(summing, x.spec, node.arguments), summing.finish)


_TOTAL = Primitive(
    "total",
    lambda axes, x: Spec(FLOAT64, collapsed(x.shape, axes)),
    _lower_total,
    lambda node, g, _: broadcast(g, node.inputs[0].shape),
)


def total(g: Expr, axes: Shape) -> Expr:
    """The reverse of a broadcast: a float64 sum that keeps its axes."""
    return _TOTAL(axes, g) if axes else g


def unbroadcast(g: Expr, shape: Shape) -> Expr:
    """The gradient of a tensor of this shape, from that of its broadcast."""
    return reshape(total(g, broadcasting(shape, g.shape).repeated_axes), shape)
