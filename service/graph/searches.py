"""Where an index stands for a search that found nothing."""

from functools import partial, reduce

import numpy as np

from service.core.dtypes import BOOL
from service.core.specs import Spec
from service.graph.elementwise import formula, meets
from service.graph.expr import Expr, in_order_of_need
from service.graph.gathering import TAKE, take
from service.graph.leaves import constant
from service.graph.rearranging import PLACE, REARRANGE, broadcast, place, rearrange
from service.kernels.conditions import MODE_NAMED, Comparison

_is_negative = partial(meets, Comparison(MODE_NAMED["less_than"]))
_either = partial(formula("either", np.logical_or), BOOL)


def _followed(node: Expr) -> list[Expr]:
    """The inputs through which a search's -1 reaches a node element by element."""
    if not (node.op.is_arithmetic or node.op in (REARRANGE, PLACE, TAKE)):
        return []
    values = node.inputs[:1] if node.op is TAKE else node.inputs
    return [x for x in values if x.marks.is_from_search]


def found_nothing(indices: Expr) -> Expr:
    """The indices that are negative, or were worked out from a search's -1: `imax(x) % 360` turns that into 359."""
    masks: dict[Expr, Expr | None] = {}
    for node in in_order_of_need([indices], _followed):
        inherited = [mask for x in _followed(node) if (mask := masks[x])]
        if not inherited:
            masks[node] = _is_negative(node) if node.op.marks(node.arguments).is_from_search else None
        elif node.op is REARRANGE:
            masks[node] = rearrange(inherited[0], node.arguments)
        elif node.op is TAKE:
            masks[node] = take(inherited[0], node.inputs[1], node.arguments)
        elif node.op is PLACE:
            parts = [masks.get(x) or constant(False, Spec(BOOL, x.shape)) for x in node.inputs]
            masks[node] = place(parts, node.arguments)
        else:
            masks[node] = broadcast(reduce(_either, inherited), node.shape)
    return reduce(_either, dict.fromkeys(filter(None, [_is_negative(indices), masks[indices]])))
