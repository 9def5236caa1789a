"""Where an index stands for a search that found nothing."""

from functools import partial, reduce

import numpy as np

from service.core.dtypes import BOOL
from service.graph.elementwise import formula, meets
from service.graph.expr import Expr, in_order_of_need
from service.graph.rearranging import REARRANGE, broadcast, rearrange
from service.kernels.conditions import MODE_NAMED, Comparison

_is_negative = partial(meets, Comparison(MODE_NAMED["less_than"]))
_either = partial(formula("either", np.logical_or), BOOL)


def _followed(node: Expr) -> list[Expr]:
    """The inputs through which a search's -1 reaches a node element by element."""
    is_in_step = node.op.is_arithmetic or node.op is REARRANGE
    return [x for x in node.inputs if x.marks.is_from_search] if is_in_step else []


def found_nothing(indices: Expr) -> Expr:
    """The indices that are negative, or were worked out from a search's -1: `imax(x) % 360` turns that into 359."""
    masks: dict[Expr, Expr | None] = {}
    for node in in_order_of_need([indices], _followed):
        inherited = [mask for x in _followed(node) if (mask := masks[x])]
        if not inherited:
            masks[node] = _is_negative(node) if node.op.marks(node.arguments).is_from_search else None
        elif node.op is REARRANGE:
            masks[node] = rearrange(inherited[0], node.arguments)
        else:
            masks[node] = broadcast(reduce(_either, inherited), node.shape)
    return reduce(_either, dict.fromkeys(filter(None, [_is_negative(indices), masks[indices]])))
