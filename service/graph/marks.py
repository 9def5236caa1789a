"""What a tensor's special values stand for. Marks pass on to everything that is made of it, and stay with an upload."""

from collections.abc import Iterable
from typing import NamedTuple

from service.core.dtypes import BOOL, DType, is_float


class Marks(NamedTuple):
    """Without them, a NaN is a fault that must show in the result, and a negative index counts from the end."""

    has_missing_values: bool = False  # a NaN may be a gap, which reductions leave out
    is_from_search: bool = False  # a negative index is a search that found nothing
    may_have_faults: bool = False  # it is made of floats that declare no missing values

    @property
    def is_mixed(self) -> bool:
        """Whether a NaN could be either a gap or a fault. gaps.py tells them apart."""
        return self.has_missing_values and self.may_have_faults

    def in_a_file(self) -> "Marks":
        """A file cannot say which of its NaNs are gaps, so it declares them only if all are."""
        return self._replace(has_missing_values=False) if self.is_mixed else self


UNMARKED = Marks()
FROM_SEARCH = Marks(is_from_search=True)


def passed_on(marks: Iterable[Marks], dtype: DType) -> Marks:
    """The marks of a result of this dtype, which is made from tensors that have these."""
    has_missing_values, is_from_search, may_have_faults = map(any, zip(*marks, strict=True))
    # A test of an index is no index, and only a float can be NaN.
    return Marks(has_missing_values, is_from_search and dtype != BOOL, may_have_faults and is_float(dtype))
