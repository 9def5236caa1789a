"""Look each element of one tensor up among those of another. They are compared exactly, as by equals."""

from functools import partial
from typing import Annotated

from pydantic import Field

from service.core.errors import Refusal
from service.core.fields import one_of
from service.graph.control import materialise
from service.graph.expr import Expr
from service.graph.lookups import is_in, places_in, unless_unsorted
from service.graph.rearranging import reshape
from service.graph.sorting import sort
from service.kernels.lookups import Side
from service.ops.arguments import Arguments
from service.ops.axes import KEPT, AxisRule, Meeting, apart, keys_of
from service.ops.op import Example, Op
from service.ops.promotion import comparable
from service.ops.units import of_all

looking_up = partial(Op, family="lookup", input_counts=(2,), compared=of_all)


class SideArguments(Arguments):
    side: Annotated[Side, one_of("left", "right")] = Field(
        "left", description="Whether a value goes before the elements that equal it, or after them."
    )


def _isin(_: Arguments, x: Expr, members: Expr) -> Expr:
    x, members = comparable(x, members)
    vector = reshape(members, (members.spec.size,))
    return is_in(materialise(sort(vector, 0, False)) if vector.spec.size > 1 else vector, x)


def _searchsorted(given: SideArguments, ordered: Expr, values: Expr) -> Expr:
    if len(ordered.shape) != 1:
        detail = f"searchsorted(a, v) looks for v in a vector a, but a has shape {list(ordered.shape)}."
        raise Refusal("invalid_shape", detail, "inputs[0].shape")
    vector, wanted = comparable(ordered, values)
    return unless_unsorted(ordered, "inputs[0]", places_in(vector, wanted, given.side))


ISIN = looking_up(
    "isin",
    "Whether each element of the first input is anywhere in the second.",
    returns="bool",
    build=_isin,
    axes=AxisRule(KEPT.result, apart, Meeting.AS_GIVEN),
    edges="A NaN is in nothing. The second input must fit in memory.",
    example=Example([1, 2, 3], [3, 1], gives=[True, False, True]),
)
SEARCHSORTED = looking_up(
    "searchsorted",
    "searchsorted(a, v) is where each element of v would go in the sorted vector a.",
    arguments=SideArguments,
    returns="int64",
    build=_searchsorted,
    axes=AxisRule(lambda _given, shapes, _shape: keys_of(1, shapes[1]), apart, Meeting.AS_GIVEN),
    edges="A vector that is not sorted is refused. A NaN, even a missing value, comes after every number.",
    example=Example([10, 20, 30], [5, 20, 35], gives=[0, 1, 3]),
)
