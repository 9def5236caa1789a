"""Tell gaps from faults, where inputs that declare missing values meet floats that declare none.

A gap is a NaN that is made from a missing value, from a `nan` in the expression, or by a window that reaches past the
end of its axis. Any other NaN is a fault.

    a      1    NaN  NaN  4      declares missing values
    b      1    2    NaN  NaN    declares none
    a - b  0    gap  gap  fault
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from service.core.dtypes import BOOL, FLOAT64, is_float
from service.graph.checks import check
from service.graph.control import AFTER, after
from service.graph.elementwise import cast, meets
from service.graph.expr import Expr, Primitive, in_order_of_need
from service.graph.forms import Constant
from service.graph.masks import Masks, both, carried, union, without
from service.graph.rearranging import reshape, total
from service.graph.windows import OVER_FULL_WINDOWS, past_the_ends
from service.kernels.conditions import MODE_NAMED, Comparison, Condition

_is_nan = partial(meets, Comparison(MODE_NAMED["is_nan"]))

_ONLY_GAPS = Primitive(
    "only gaps", AFTER.infer, AFTER.lower, lambda node, g, _: after(node.inputs[1], g), rules_out_faults=True
)


def _followed(node: Expr) -> Sequence[Expr]:
    return node.operands if node.marks.may_have_faults else ()


def _anywhere(mask: Expr) -> Expr:
    return reshape(cast(total(cast(mask, FLOAT64), tuple(range(len(mask.shape)))), BOOL), ())


def _faults(inputs: Sequence[Expr], gaps: Masks) -> Expr | None:
    """Where inputs that broadcast have a NaN, and none of them has a gap."""
    nans = union(_is_nan(x) for x in inputs if x.marks.may_have_faults)
    return nans and without(nans, union(gaps[x] for x in inputs))


def _gaps(node: Expr, gaps: Masks) -> Expr | None:
    if not (is_float(node.dtype) and node.spec.size):
        return None
    if not node.marks.may_have_faults:
        form = node.op.lower(node)
        return None if isinstance(form, Constant) and not np.isnan(form.value) else _is_nan(node)
    if not any(gaps[x] for x in node.operands):
        return past_the_ends(node) if node.op is OVER_FULL_WINDOWS else None
    if mask := carried(node, gaps):
        return mask
    # A sort or a product does not say where a NaN came from. So its NaNs are gaps only if it read no fault.
    faults = filter(None, (_faults([x], gaps) for x in node.operands))
    return without(_is_nan(node), union(map(_anywhere, faults)))


def unless_faulty(inputs: Sequence[Expr], condition: Condition | None, mend: str, field: str, result: Expr) -> Expr:
    """A result that takes the NaNs of these inputs for gaps, but only if they are. The condition is on the first."""
    gaps: dict[Expr, Expr | None] = {}
    for node in in_order_of_need(inputs, _followed):
        gaps[node] = _gaps(node, gaps)
    if not (faults := _faults(inputs, gaps)):
        return result
    if condition:
        faults = both(faults, meets(condition, inputs[0]))
    fault = "The NaN at flat position {} is no missing value: it comes from an input that declares none."
    return _ONLY_GAPS(None, result, check(faults, f"{fault} {mend}", field))


def with_only_gaps(x: Expr) -> Expr:
    """x, for a file that is to declare missing values."""
    if not x.marks.is_mixed or x.op.is_selection:
        return x
    mend = "Once stored, it would pass for one. Replace it, as in where(isnan(x), nan, x) if it is a gap."
    return unless_faulty([x], None, mend, "inputs", x)
