"""Ask a yes-or-no question."""

from dataclasses import replace
from functools import partial

import numpy as np

from service.core.dtypes import AS_BOOL, Array
from service.kernels.accumulator import question
from service.kernels.blocks import Block
from service.ops.arguments import QuestionArguments, ReductionArguments
from service.ops.op import Example
from service.ops.reduction import reduction

asking = partial(reduction, family="bool", returns=AS_BOOL)


def _answers(block: Block) -> Array:
    return block.non_zero if block.chosen is None else block.chosen


ANY = asking(
    "any",
    "Whether any element is non-zero, or meets the condition if there is one.",
    op_num=0,
    aliases=("reduce_any",),
    tensorflow_names=("Any",),
    arguments=QuestionArguments,
    accumulator=question(lambda block: np.logical_or.reduce(_answers(block), 1), np.logical_or),
    empty=False,
    on_nan="NaN is non-zero.",
    example=Example([[0, 0], [0, 3]], dimensions=[1], gives=[False, True]),
)
ALL = asking(
    "all",
    "Whether every element is non-zero, or meets the condition if there is one.",
    op_num=1,
    aliases=("reduce_all",),
    tensorflow_names=("All",),
    arguments=QuestionArguments,
    accumulator=replace(
        question(lambda block: np.logical_and.reduce(_answers(block), 1), np.logical_and), idle_answer=True
    ),
    empty=True,
    on_nan="NaN is non-zero.",
    example=Example([1, np.nan], condition="is_finite", gives=False),
)
HAS_NAN = asking(
    "hasnan",
    "Whether any element is NaN.",
    op_num=4,
    arguments=ReductionArguments,
    accumulator=question(lambda block: block.any(np.isnan(block.x)), np.logical_or),
    empty=False,
    on_nan="An infinity is not NaN.",
    example=Example([1, np.nan], gives=True),
)
HAS_INF = asking(
    "hasinf",
    "Whether any element is an infinity.",
    op_num=5,
    arguments=ReductionArguments,
    accumulator=question(lambda block: block.any(np.isinf(block.x)), np.logical_or),
    empty=False,
    on_nan="NaN is not an infinity.",
    example=Example([1, -np.inf], gives=True),
)
