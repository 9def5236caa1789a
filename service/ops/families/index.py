"""Find an element. Its index is its C-order position among the reduced axes; left-out elements keep theirs."""

from collections.abc import Callable
from functools import partial

import numpy as np

from service.core.dtypes import AS_COUNT, INT64, UINT64, Array
from service.kernels.fold import Block, Fold
from service.kernels.layout import first_true, last_true
from service.kernels.states import State, fieldwise
from service.ops.arguments import ExtremeArguments, SearchArguments
from service.ops.extremes import GREATEST, GREATEST_ABS, LEAST, LEAST_ABS
from service.ops.op import Example
from service.ops.reduction import reduction

indexing = partial(reduction, family="index", returns=AS_COUNT, empty=-1)
extreme = partial(
    indexing,
    arguments=ExtremeArguments,
    needs_elements=True,
    on_nan="NaNs take no part, unless skipNan is false: then the first NaN is the extreme.",
)
searching = partial(indexing, arguments=SearchArguments, on_nan="A NaN meets only is_nan, not_equals and not_finite.")


def _search(find: Callable[[Array], Array], merge: Callable[[Array, Array], Array]) -> Fold:
    def part(block: Block) -> State:
        assert block.chosen is not None  # the condition is required
        return (block.position(find(block.chosen)),)

    return Fold(part, fieldwise(merge), cost=2, ordered=True)


def _sooner(a: Array, b: Array) -> Array:
    return np.asarray(np.minimum(a.view(UINT64), b.view(UINT64))).view(INT64)  # unsigned, -1 comes last


IMAX = extreme(
    "imax",
    "The index of the greatest element; the first on a tie.",
    op_num=0,
    aliases=("argmax",),
    onnx_name="ArgMax",
    tensorflow_names=("argmax",),
    fold=GREATEST.position,
    example=Example([[3, 9, 9], [7, 2, 5]], dimensions=[1], gives=[1, 0]),
)
IMIN = extreme(
    "imin",
    "The index of the least element; the first on a tie.",
    op_num=1,
    aliases=("argmin",),
    onnx_name="ArgMin",
    tensorflow_names=("argmin",),
    fold=LEAST.position,
    example=Example([[3, 1, 1], [0, 2, 5]], dimensions=[1], gives=[1, 0]),
)
IAMAX = extreme(
    "iamax",
    "The index of the greatest absolute value; the first on a tie.",
    op_num=2,
    aliases=("argamax",),
    fold=GREATEST_ABS.position,
    example=Example([3, -9, 5], gives=1),
)
IAMIN = extreme(
    "iamin",
    "The index of the least absolute value; the first on a tie.",
    op_num=3,
    aliases=("argamin",),
    fold=LEAST_ABS.position,
    example=Example([3, -9, -1], gives=2),
)
FIRST_INDEX = searching(
    "first_index",
    "The index of the first element that meets a condition.",
    op_num=4,
    fold=_search(first_true, _sooner),
    example=Example([1, 5, 2, 7], condition="greater_than:4", gives=1),
)
LAST_INDEX = searching(
    "last_index",
    "The index of the last element that meets a condition.",
    op_num=5,
    fold=_search(last_true, np.maximum),
    example=Example([1, 5, 2, 7], condition="greater_than:4", gives=3),
)
