"""Where an index stands for a search that found nothing.

The search says so with -1. That stays negative when it is moved, sorted or picked, but arithmetic hides it. From
there on a mask follows it, and an op that no mask can follow is refused if it meets one.

    i = imax(x)   4   -1   0
    sort(i)      -1    0   4     the negative one
    i + 1         5    0   1     the second, by a mask
    sort(i + 1)                  refused, as is sum(i)
"""

from collections.abc import Sequence
from functools import partial

from service.core.dtypes import BOOL
from service.core.specs import Spec
from service.graph.checks import unless
from service.graph.elementwise import meets
from service.graph.expr import Expr, in_order_of_need
from service.graph.gathering import TAKE
from service.graph.leaves import constant
from service.graph.masks import Masks, carried, union, without
from service.graph.reductions import Scope, taking_part
from service.kernels.conditions import MODE_NAMED, Comparison

_is_negative = partial(meets, Comparison(MODE_NAMED["less_than"]))

_NOTHING = "A search found nothing for the value at flat position {}"


def _followed(node: Expr) -> Sequence[Expr]:
    """The operands whose values reach a node. Indices and group ids do not, nor what is only counted or ranked."""
    if node.op.counts or not (node.op.vjp or node.op.is_arithmetic):
        return ()
    is_indexed = node.op is TAKE or (isinstance(node.arguments, Scope) and node.arguments.is_grouped)
    return [x for x in (node.operands[:-1] if is_indexed else node.operands) if x.marks.is_from_search]


def _mask(node: Expr, masks: Masks) -> Expr | None:
    if not node.spec.size:
        return None
    if node.op.marks(node.arguments).is_from_search:
        return _is_negative(node)
    inherited = {x: mask for x in _followed(node) if (mask := masks[x])}
    if not inherited:
        return None
    keeps_the_sign = not node.op.is_arithmetic and node.dtype.kind != "u"
    if keeps_the_sign and all(mask is _is_negative(x) for x, mask in inherited.items()):
        return _is_negative(node)
    if followed := carried(node, inherited):
        return followed
    nowhere = constant(False, Spec(BOOL, node.shape))
    mend = "Say what to put there first, as in where(i < 0, 0, i)."
    for x, mask in inherited.items():
        met = taking_part(x, node.arguments, mask) if isinstance(node.arguments, Scope) else mask
        nowhere = unless(met, f"{_NOTHING}, and {node.op.name} would take it for an index. {mend}", "inputs", nowhere)
    return nowhere


def _traced(indices: Expr) -> Expr | None:
    masks: dict[Expr, Expr | None] = {}
    for node in in_order_of_need([indices], _followed):
        masks[node] = _mask(node, masks)
    return masks[indices]


def found_nothing(indices: Expr) -> Expr:
    """The indices that are negative, or were worked out from a search's -1: `imax(x) % 360` turns that into 359."""
    negative = _is_negative(indices)
    return union([negative, _traced(indices)]) or negative


def with_nothing_negative(x: Expr) -> Expr:
    """x, for a file, where only its sign can tell that an index stands for nothing."""
    if not x.marks.is_from_search or x.dtype.kind not in "iu" or x.op.is_selection:
        return x
    mask = _traced(x)
    if mask is None or mask is _is_negative(x):
        return x
    fault = f"{_NOTHING}, and once stored it would pass for an index."
    mend = "Say what to put there, as in where(i < 0, -1, i + 1)."
    return unless(without(mask, _is_negative(x)), f"{fault} {mend}", "inputs", x)
