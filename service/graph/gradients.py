"""Gradients, as one walk backward through an expression. They are float64 on the way, and are rounded once."""

from collections.abc import Sequence

from service.core.dtypes import FLOAT64, is_float, name_of
from service.core.errors import Refusal
from service.core.specs import Spec
from service.graph.elementwise import ADD, cast
from service.graph.expr import Expr, walk
from service.graph.leaves import constant
from service.graph.selections import check_gradient_shape, once_it_fits


def gradients(y: Expr, inputs: Sequence[Expr], g: Expr | None = None) -> list[Expr]:
    """The gradient of sum(g * y) by each input, in its shape and dtype. Without g, that of sum(y)."""
    found = _backward(y, inputs, _seed(y, g))
    results = [cast(found[x], x.dtype) if x in found else constant(0, x.spec) for x in inputs]
    return [once_it_fits(each, g, y) for each in results] if g and y.op.is_selection else results


def _seed(y: Expr, g: Expr | None) -> Expr:
    if g is None:
        return constant(1, Spec(FLOAT64, () if y.op.is_selection else y.shape))
    if not is_float(g.dtype):
        detail = f"outputGradient must have a float dtype, but is {name_of(g.dtype)}."
        raise Refusal("invalid_dtype", detail, "outputGradient.dtype")
    check_gradient_shape(g.shape, y.shape, rows_unknown=y.op.is_selection)
    return cast(g, FLOAT64)


def _backward(y: Expr, inputs: Sequence[Expr], seed: Expr) -> dict[Expr, Expr]:
    order, varying = walk([y]), set[Expr]()
    for node in order:  # an empty tensor, or one that is not of floats, passes nothing on
        if is_float(node.dtype) and node.spec.size and (node in inputs or not varying.isdisjoint(node.inputs)):
            varying.add(node)

    found = {y: seed} if y in varying else {}
    for node in reversed(order):
        for position, x in enumerate(node.inputs) if node in found else ():
            if x in varying and (share := _vjp(node, found[node], position)):
                found[x] = ADD(FLOAT64, found[x], share) if x in found else share
    return found


def _vjp(node: Expr, g: Expr, position: int) -> Expr | None:
    if node.op.vjp is None:
        detail = "A gradient of a gradient is not supported. Ask for the first at two nearby points, and subtract."
        raise Refusal("invalid_graph", detail, "inputs[0]")
    return node.op.vjp(node, g, position)
