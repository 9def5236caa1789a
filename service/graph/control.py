"""The two things that an expression can say about how it is run. Neither changes a value."""

from service.core.views import everything
from service.graph.expr import Expr, Primitive
from service.graph.forms import Elementwise, Rearranged

_MATERIALISE = Primitive(
    "materialise",
    infer=lambda _, x: x.spec,
    lower=lambda node: Rearranged(everything(node.shape)),
    vjp=lambda _node, g, _position: g,
    is_held=True,
)
AFTER = Primitive(
    "after",
    infer=lambda _, x, _check: x.spec,
    lower=lambda _: Elementwise(lambda x, _check: x, cost=0, temporaries=0),
    vjp=lambda _node, g, _position: g,
)


def materialise(x: Expr) -> Expr:
    """x, worked out once and kept in memory, where it would otherwise be fused into each loop that reads it."""
    return _MATERIALISE(None, x)


def after(check: Expr, x: Expr) -> Expr:
    """x, but only once the check is done. A check is a scalar bool that refuses the request if it fails.

    Whatever reads the result waits for the check. The work of x itself does not, so the two can share a pass.
    """
    return AFTER(None, x, check)
