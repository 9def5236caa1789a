"""A waiting line in which callers take turns, so that one caller's many do not keep another's few waiting."""

from collections import OrderedDict
from typing import Generic, TypeVar

T = TypeVar("T")


class Turns(Generic[T]):
    """If a1, a2, a3 and b1 arrive in that order, they leave as a1, b1, a2, a3."""

    def __init__(self) -> None:
        self._lines: OrderedDict[str, OrderedDict[int, T]] = OrderedDict()  # by caller, and then by identity
        self._count = 0

    def __len__(self) -> int:
        return self._count

    def count_of(self, caller: str) -> int:
        return len(self._lines.get(caller, ()))

    def firsts(self) -> list[T]:
        """Of each caller."""
        return [next(iter(line.values())) for line in self._lines.values()]

    def add(self, caller: str, item: T) -> None:
        if caller not in self._lines:
            self._lines[caller] = OrderedDict()
        self._lines[caller][id(item)] = item
        self._count += 1

    def pop(self) -> T:
        caller, line = self._lines.popitem(last=False)
        _, item = line.popitem(last=False)
        self._count -= 1
        if line:
            self._lines[caller] = line
        return item

    def discard(self, caller: str, item: T) -> None:
        if (line := self._lines.get(caller)) and line.pop(id(item), None) is not None:
            self._count -= 1
            if not line:
                del self._lines[caller]
