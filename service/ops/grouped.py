"""For the ops that take groups and also make an axis of their own, as a histogram does."""

from service.core.dtypes import Shape
from service.core.errors import Refusal
from service.graph.expr import Expr
from service.graph.groups import GroupIds
from service.graph.rearranging import reshape
from service.ops.arguments import GroupArguments


def group_ids(given: GroupArguments, x: Expr, *others: Expr) -> GroupIds | None:
    if len(others) != bool(given.groups):
        detail = f"This op takes 1 input, or 2 with groups: then the second has the group ids. It got {1 + len(others)}"
        raise Refusal("wrong_input_count", f"{detail}, {'with' if given.groups else 'and no'} groups.", "inputs")
    if not others:
        return None
    (ids,) = others
    if ids.shape != (expected := tuple(x.shape[axis] for axis in given.axes(x.shape))):
        detail = f"The group ids have shape {list(ids.shape)}, but the reduced axes have {list(expected)}."
        raise Refusal("shape_mismatch", detail, "inputs[1].shape")
    return GroupIds(ids, given.groups, "inputs[1]")


def slots_along(ids: GroupIds, x: Expr, axes: Shape) -> Expr:
    """In a shape that broadcasts against x."""
    return reshape(ids.slots_for(x), tuple(size if axis in axes else 1 for axis, size in enumerate(x.shape)))


def with_groups_apart(result: Expr, axes: Shape, groups: int) -> Expr:
    """In place of the first reduced axis, the result has each group's entries in turn. They become two axes."""
    first, shape = min(axes, default=0), result.shape
    return reshape(result, (*shape[:first], groups, shape[first] // groups, *shape[first + 1 :]))
