"""What a tensor's special values stand for. Marks pass on to everything that is made of it, and stay with an upload."""

from collections.abc import Iterable
from typing import NamedTuple

from service.core.dtypes import BOOL, DType


class Marks(NamedTuple):
    """Without them, a NaN is a fault that must show in the result, and a negative index counts from the end."""

    has_missing_values: bool = False  # a NaN is a value that is missing, so reductions leave it out
    is_from_search: bool = False  # a negative index is a search that found nothing


UNMARKED = Marks()
FROM_SEARCH = Marks(is_from_search=True)


def passed_on(marks: Iterable[Marks], dtype: DType) -> Marks:
    """The marks of a result of this dtype, which is made from tensors that have these."""
    given = [each for each in marks if each != UNMARKED]
    if not given:
        return UNMARKED
    has_missing_values = any(each.has_missing_values for each in given)
    is_from_search = dtype != BOOL and any(each.is_from_search for each in given)  # a test of an index is no index
    return Marks(has_missing_values, is_from_search)
