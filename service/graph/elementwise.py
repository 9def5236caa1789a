"""Primitives that work element by element. Each rounds its result to its own dtype, fused or not."""

from collections.abc import Callable

import numpy as np

from service.core.dtypes import BFLOAT16, BOOL, FLOAT32, FLOAT64, Array, DType, is_float, is_half
from service.core.specs import Spec
from service.graph.expr import Expr, Primitive, joint_shape
from service.graph.forms import Constant, Elementwise
from service.graph.leaves import NUMBER, constant, value_of
from service.graph.rearranging import unbroadcast
from service.graph.slopes import Slope, times_slope
from service.kernels.conditions import Condition
from service.kernels.folds import WIDE_TEMPORARIES
from service.kernels.numeric import as_result, blend, convert, working

_WIDENING = 12  # bytes for each 16-bit float that is made a float32, at worst


def formula(
    name: str, function: Callable[..., Array], *slopes: Slope, cost: float = 1, temporaries: int | None = 0
) -> Primitive:
    """A function of inputs that broadcast, with a slope by each, in x, y and z. Its argument is the result's dtype.

    Without slopes, its gradient is zero. `cost` is its time for a float32, in visits. `temporaries` is how many arrays
    like its inputs it holds beside its result, or None if it makes wider ones.
    """

    def lower(node: Expr) -> Elementwise:
        dtype, width = node.dtype, max(x.dtype.itemsize for x in (node, *node.inputs))
        if any(is_half(x.dtype) for x in node.inputs):
            # float32 has over twice the digits of a 16-bit float, so rounding twice is as exact as rounding once.
            is_narrow = isinstance(function, np.ufunc) and all(is_half(x.dtype) for x in node.inputs)
            nbytes = _WIDENING * len(node.inputs) + 4 if is_narrow else WIDE_TEMPORARIES
            return Elementwise(lambda *blocks: as_result(function(*map(working, blocks)), dtype), cost + 8, nbytes)
        is_plain = temporaries == 0 and all(x.dtype == dtype for x in node.inputs)
        ufunc = function if is_plain and isinstance(function, np.ufunc) else None
        nbytes = WIDE_TEMPORARIES if temporaries is None else temporaries * width
        return Elementwise(lambda *blocks: as_result(function(*blocks), dtype), cost * width / 4, nbytes, ufunc)

    def vjp(node: Expr, g: Expr, position: int) -> Expr | None:
        if not slopes:
            return None
        product = times_slope(g, slopes[position], dict(zip("xyz", node.inputs, strict=False)))
        return unbroadcast(product, node.inputs[position].shape)

    return Primitive(name, lambda dtype, *inputs: Spec(dtype, joint_shape(inputs)), lower, vjp)


ADD = formula("add", np.add, lambda: 1, lambda: 1)


def _lower_cast(node: Expr) -> Elementwise | Constant:
    dtype, (x,) = node.dtype, node.inputs
    if x.op is NUMBER:
        with np.errstate(all="ignore"):
            return Constant(np.asarray(convert(value_of(x), dtype)))
    return Elementwise(lambda block: convert(block, dtype), *_cost_of_cast(x.dtype, dtype))


def _cost_of_cast(old: DType, new: DType) -> tuple[float, int]:
    """Visits and bytes of temporaries, for each element."""
    if {old, new} == {FLOAT32, BFLOAT16}:
        return 3, 0
    if np.can_cast(old, new) and not (is_half(old) or is_half(new)):
        return 1, 0
    return (8, 16) if is_float(new) and new != BFLOAT16 else (16, WIDE_TEMPORARIES)


CAST = Primitive(
    "cast",
    lambda dtype, x: Spec(dtype, x.shape),
    _lower_cast,
    lambda _node, g, _position: g,
    bounds=lambda dtype, own: None if dtype == BOOL else own,
)


def cast(x: Expr, dtype: DType) -> Expr:
    return x if x.dtype == dtype else CAST(dtype, x)


def with_own_dtype(x: Expr) -> Expr:
    """A bare number adapts to its partner's dtype, but one that is a result no longer does."""
    return CAST(x.dtype, x) if x.op is NUMBER else x


def _select_vjp(node: Expr, g: Expr, position: int) -> Expr:
    mask, zero = node.inputs[0], constant(0, Spec(FLOAT64, ()))
    passed = select(mask, g, zero) if position == 1 else select(mask, zero, g)
    return unbroadcast(passed, node.inputs[position].shape)


SELECT = Primitive(
    "select",
    lambda _, mask, x, y: Spec(x.dtype, joint_shape((mask, x, y))),
    lambda node: Elementwise(blend, 4, 2 * node.dtype.itemsize),
    _select_vjp,
    bounds=lambda _, _mask, x, y: (min(*x, *y), max(*x, *y)),
)


def select(mask: Expr, x: Expr, y: Expr) -> Expr:
    """x where the mask of bools holds, else y, which has x's dtype."""
    return SELECT(None, mask, x, y)


def _lower_meets(node: Expr) -> Elementwise:
    condition, cost = node.arguments, 1 + node.arguments.cost
    if len(node.inputs) == 2:
        holds, eps = condition.mode.holds, condition.eps
        return Elementwise(lambda x, y: holds(working(x), working(y), eps), cost, WIDE_TEMPORARIES)
    test = condition.on(node.inputs[0].dtype)
    return Elementwise(lambda x: test(working(x)), cost, WIDE_TEMPORARIES)


_MEETS = Primitive("meets", lambda _, *inputs: Spec(BOOL, joint_shape(inputs)), _lower_meets)


def meets(condition: Condition, x: Expr, *value: Expr) -> Expr:
    """Whether each element meets the condition. A second tensor takes the place of a single mode's value."""
    return _MEETS(condition, x, *value)
