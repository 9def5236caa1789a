"""Moving windows. The NaN of one that has too few numbers is a missing value, which later reductions leave out."""

from dataclasses import replace

import numpy as np

from service.core.dtypes import AS_FLOAT, BOOL, INT64
from service.core.errors import Refusal
from service.core.specs import Spec
from service.graph.elementwise import formula
from service.graph.expr import Expr, Primitive
from service.graph.forms import Windowed
from service.graph.leaves import constant, positions
from service.graph.marks import Marks
from service.graph.rearranging import broadcast, reshape
from service.kernels.windows import Window

_IS_OUTSIDE = formula("is outside", lambda at, start, stop: np.asarray((at < start) | (at >= stop)))


def _no_gradient(*_: object) -> Expr:
    raise Refusal("invalid_graph", "rolling has no gradient. For a short window, add up slices of the input.", "inputs")


# Their arguments are the window and the axis.
OVER_FULL_WINDOWS = Primitive(
    "rolling",
    lambda _, x: Spec(AS_FLOAT.of(x.dtype), x.shape),
    lambda node: Windowed(*node.arguments),
    _no_gradient,
    marks=lambda _: Marks(has_missing_values=True),
    is_arithmetic=True,
)
_OVER_THE_NUMBERS = replace(OVER_FULL_WINDOWS, rules_out_faults=True)


def rolling(x: Expr, window: Window, axis: int) -> Expr:
    length = x.shape[axis]  # a window that reaches further past the ends has no more in it
    window = window._replace(before=min(window.before, length), after=min(window.after, length))
    return (_OVER_THE_NUMBERS if window.skip_nan else OVER_FULL_WINDOWS)((window, axis), x)


def past_the_ends(node: Expr) -> Expr:
    """Where the window of a node reaches past an end of its axis."""
    window, axis = node.arguments
    length = node.shape[axis]
    ends = (constant(end, Spec(INT64, ())) for end in (window.before, length - window.after))
    mask = _IS_OUTSIDE(BOOL, positions(length), *ends)
    return broadcast(reshape(mask, (length, *[1] * (len(node.shape) - axis - 1))), node.shape)
