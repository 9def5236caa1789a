"""Which inputs' units an op's result is in. Only an op that keeps their meaning has any: units are never worked out."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

UnitsRule: TypeAlias = Callable[[Any, Sequence[Any]], Sequence[Any]]  # from the arguments and the inputs, some inputs


def no_units(_: Any, inputs: Sequence[Any]) -> Sequence[Any]:
    return ()


def of_the_first(_: Any, inputs: Sequence[Any]) -> Sequence[Any]:
    return inputs[:1]


def of_all(_: Any, inputs: Sequence[Any]) -> Sequence[Any]:
    return inputs
