"""Find an element. Its index is its C-order position among the reduced axes; left-out elements keep theirs."""

from functools import partial

from service.core.dtypes import AS_COUNT
from service.kernels.extremes import GREATEST, GREATEST_ABS, LEAST, LEAST_ABS
from service.kernels.searches import FINDING_FIRST, FINDING_LAST
from service.ops.arguments import ExtremeSearchArguments, SearchArguments
from service.ops.op import Example
from service.ops.reduction import reduction

indexing = partial(reduction, family="index", returns=AS_COUNT, empty=-1)
extreme = partial(
    indexing,
    arguments=ExtremeSearchArguments,
    needs_elements=True,
    on_nan="NaNs take no part, unless skipNan is false: then the first NaN is the extreme.",
)
searching = partial(indexing, arguments=SearchArguments, on_nan="A NaN meets only is_nan, not_equals and not_finite.")


IMAX = extreme(
    "imax",
    "The index of the greatest element; the first on a tie.",
    op_num=0,
    aliases=("argmax",),
    onnx_name="ArgMax",
    tensorflow_names=("argmax",),
    accumulator=GREATEST.position,
    example=Example([[3, 9, 9], [7, 2, 5]], dimensions=[1], gives=[1, 0]),
)
IMIN = extreme(
    "imin",
    "The index of the least element; the first on a tie.",
    op_num=1,
    aliases=("argmin",),
    onnx_name="ArgMin",
    tensorflow_names=("argmin",),
    accumulator=LEAST.position,
    example=Example([[3, 1, 1], [0, 2, 5]], dimensions=[1], gives=[1, 0]),
)
IAMAX = extreme(
    "iamax",
    "The index of the greatest absolute value; the first on a tie.",
    op_num=2,
    aliases=("argamax",),
    accumulator=GREATEST_ABS.position,
    example=Example([3, -9, 5], gives=1),
)
IAMIN = extreme(
    "iamin",
    "The index of the least absolute value; the first on a tie.",
    op_num=3,
    aliases=("argamin",),
    accumulator=LEAST_ABS.position,
    example=Example([3, -9, -1], gives=2),
)
FIRST_INDEX = searching(
    "first_index",
    "The index of the first element that meets a condition.",
    op_num=4,
    accumulator=FINDING_FIRST,
    example=Example([1, 5, 2, 7], condition="greater_than:4", gives=1),
)
LAST_INDEX = searching(
    "last_index",
    "The index of the last element that meets a condition.",
    op_num=5,
    accumulator=FINDING_LAST,
    example=Example([1, 5, 2, 7], condition="greater_than:4", gives=3),
)
