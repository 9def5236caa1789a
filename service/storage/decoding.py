"""Turning a block of stored values into the ones that they stand for. `conventions.py` says which those are."""

from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any, NamedTuple

import numpy as np

from service.core.dtypes import Array, DType, greatest, is_float
from service.core.errors import Refusal
from service.storage.stores.store import unreadable

HOW_TO_READ_AS_STORED = "Set decode to false (--no-decode) for the stored values."


@dataclass(frozen=True)
class Missing:
    """The stored values that stand for no value."""

    values: tuple[Any, ...] = ()
    below: Any = None
    above: Any = None

    @cached_property
    def tests(self) -> list[tuple[np.ufunc, Any]]:
        tests = [*((np.equal, value) for value in self.values), (np.less, self.below), (np.greater, self.above)]
        return [(compare, value) for compare, value in tests if value is not None]

    def mask(self, block: Array) -> Array | None:
        """None if no value is missing."""
        masks = [compare(_narrowed(block, value), value) for compare, value in self.tests]
        return reduce(np.logical_or, masks) if masks else None


def _narrowed(block: Array, value: Any) -> Array:
    """A float32 mark can match float64 data only as a float32."""
    if isinstance(value, np.floating) and value.itemsize < block.itemsize:
        with np.errstate(over="ignore"):
            return block.astype(value.dtype)
    return block


class Doubt(NamedTuple):
    """A stored value that may be missing or may be meant, so that the user has to say."""

    value: Any
    meaning: str


@dataclass(frozen=True)
class Decoding:
    """How one array's stored values become the ones that they stand for."""

    name: str
    stored: DType  # unsigned, if an attribute says so
    dtype: DType
    missing: Missing
    scale: Any
    offset: Any
    doubts: tuple[Doubt, ...]
    has_missing_values: bool

    @property
    def is_packed(self) -> bool:
        return bool(self.scale != 1 or self.offset != 0)

    def leaves_alone(self, dtype: DType) -> bool:
        """Whether values that are stored in this dtype need neither a change nor a check."""
        return self.dtype == dtype and not (self.missing.tests or self.is_packed or self.doubts)

    def __call__(self, block: Array, result: Array) -> None:
        """The result may be the block itself."""
        block = block.view(self.stored)
        is_missing = self.missing.mask(block)
        for doubt in self.doubts:
            if _any_present(block == doubt.value, is_missing):
                raise self._in_doubt(doubt)
        result[...] = block
        if self.scale != 1:
            result *= self.scale
        if self.offset != 0:
            result += self.offset
        if self._may_round and _any_present(_is_rounded(block, result), is_missing):
            fault = "It has integers past 2^53, which would be rounded in the float64 that its missing values need."
            raise unreadable(self.name, f"{fault} {HOW_TO_READ_AS_STORED}")
        if is_missing is not None:
            np.copyto(result, self.dtype.type(np.nan), where=is_missing)

    @cached_property
    def _may_round(self) -> bool:
        return self.stored.itemsize == 8 and not is_float(self.stored) and is_float(self.dtype) and not self.is_packed

    def _in_doubt(self, doubt: Doubt) -> Refusal:
        choices = "Set decode to true (--decode) to read it as NaN, or to false (--no-decode) for the stored values."
        return unreadable(self.name, f"It holds {doubt.value}, which is {doubt.meaning}. {choices}")


def _any_present(chosen: Array, is_missing: Array | None) -> bool:
    return bool((chosen if is_missing is None else chosen & ~is_missing).any())


def _is_rounded(integers: Array, floats: Array) -> Array:
    # The greatest integers round up to a float that does not fit, and what that casts back to depends on the CPU.
    with np.errstate(invalid="ignore"):
        rounded: Array = (floats.astype(integers.dtype) != integers) | (floats >= float(greatest(integers.dtype)))
    return rounded
