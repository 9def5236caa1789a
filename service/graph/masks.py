"""Follow some elements through an expression, as a mask of bools beside each node. None holds nowhere."""

from collections.abc import Iterable, Mapping
from functools import partial, reduce
from typing import TypeAlias

import numpy as np

from service.core.dtypes import BOOL
from service.core.specs import Spec
from service.graph.elementwise import SELECT, formula, select
from service.graph.expr import Expr
from service.graph.forms import Elementwise, Placed, Rearranged
from service.graph.gathering import TAKE, take
from service.graph.leaves import constant
from service.graph.rearranging import broadcast, place, rearrange

Masks: TypeAlias = Mapping[Expr, Expr | None]

both = partial(formula("both", np.logical_and), BOOL)
_either = partial(formula("either", np.logical_or), BOOL)
_only_the_first = partial(formula("only the first", np.greater), BOOL)


def union(masks: Iterable[Expr | None]) -> Expr | None:
    distinct = dict.fromkeys(filter(None, masks))
    return reduce(_either, distinct) if distinct else None


def without(mask: Expr, other: Expr | None) -> Expr:
    return _only_the_first(mask, other) if other else mask


def carried(node: Expr, masks: Masks) -> Expr | None:
    """The elements of a node that are made from masked ones. At least one of its operands has a mask.

    None if the node does not work element by element, as a sum or a sort does not.
    """

    def mask_of(x: Expr) -> Expr:
        return masks.get(x) or constant(False, Spec(BOOL, x.shape))

    first, *others = node.operands
    if node.op is SELECT:
        return select(first, *map(mask_of, others))
    if node.op is TAKE:
        return take(mask_of(first), others[0], node.arguments)
    match node.op.lower(node):
        case Rearranged(step):
            return rearrange(mask_of(first), step)
        case Placed(views):
            return place([mask_of(x) for x in node.operands], views)
        case Elementwise() if joined := union(map(masks.get, node.operands)):
            return broadcast(joined, node.shape)
    return None
