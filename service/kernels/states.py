"""What a reduction has found so far in some part of a tensor."""

from collections.abc import Callable
from typing import TypeAlias

from service.core.dtypes import Array

State: TypeAlias = tuple[Array, ...]
Merge: TypeAlias = Callable[[State, State], State]


def fieldwise(*merges: Callable[[Array, Array], Array]) -> Merge:
    """Merge each field of a state by its own function."""
    return lambda earlier, later: tuple([merge(a, b) for merge, a, b in zip(merges, earlier, later, strict=True)])
