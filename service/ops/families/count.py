"""Count elements."""

from dataclasses import replace
from functools import partial

import numpy as np

from service.core.dtypes import AS_COUNT
from service.kernels.accumulator import counter
from service.kernels.searches import COUNTING_NON_ZEROS
from service.ops.arguments import ReductionArguments, SearchArguments
from service.ops.op import Example
from service.ops.reduction import reduction

counting = partial(reduction, family="count", arguments=ReductionArguments, returns=AS_COUNT, empty=0)


COUNT_NON_ZERO = counting(
    "countNonZero",
    "Count the elements that are not zero.",
    op_num=0,
    tensorflow_names=("count_nonzero",),
    accumulator=COUNTING_NON_ZEROS,
    on_nan="NaN is non-zero, and -0.0 is zero.",
    example=Example([[1, 0], [2, 3]], dimensions=[1], gives=[1, 2]),
)
COUNT_ZERO = counting(
    "countZero",
    "Count the elements that are zero.",
    op_num=1,
    accumulator=counter(lambda block: block.count(~block.non_zero)),
    on_nan="NaN is non-zero, and -0.0 is zero.",
    example=Example([[1, 0], [2, 3]], dimensions=[1], gives=[1, 0]),
)
MATCH_CONDITION = counting(
    "match_condition",
    "Count the elements that meet a condition.",
    op_num=2,
    arguments=SearchArguments,
    accumulator=replace(counter(lambda block: block.count()), stand_in="matches"),
    on_nan="A NaN meets only is_nan, not_equals and not_finite.",
    example=Example(
        [[0, 1, 2], [3, 0, 5]], dimensions=[1], condition={"mode": "greater_than", "value": 1.5}, gives=[1, 2]
    ),
)
COUNT = counting(
    "count",
    "Count the elements that are not NaN.",
    accumulator=counter(lambda block: block.count(block.x == block.x)),
    on_nan="An infinity counts.",
    example=Example([[1, np.nan], [0, 3]], dimensions=[1], gives=[1, 2]),
)
