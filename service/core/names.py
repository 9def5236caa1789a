"""Names that match whatever their letter case, underscores and surrounding spaces."""

import difflib
from collections.abc import Iterable, Mapping
from typing import Generic, TypeVar

from service.core.errors import LONGEST_QUOTE, either

T = TypeVar("T")


def simplify(name: str) -> str:
    return name.strip().replace("_", "").lower()


class Names(Generic[T]):
    """A table from names to what they mean, which also finds the nearest to a wrong one."""

    def __init__(self, meanings: Mapping[str, T] | Iterable[tuple[str, T]]) -> None:
        self.exact = dict(meanings)
        self._simplified: dict[str, T] = {}
        self._spelling: dict[str, str] = {}
        for name, meaning in self.exact.items():
            self._spelling.setdefault(simplify(name), name)
            if self._simplified.setdefault(simplify(name), meaning) is not meaning:
                raise ValueError(f"{name!r} has two meanings")

    def get(self, name: str) -> T | None:
        return self.exact[name] if name in self.exact else self._simplified.get(simplify(name))

    def nearest(self, name: str, count: int = 3, cutoff: float = 0.7) -> list[str]:
        matches = difflib.get_close_matches(simplify(name[:LONGEST_QUOTE]), self._spelling, count, cutoff)
        return [self._spelling[match] for match in matches]

    def suggest(self, name: str) -> str:
        """A sentence to append to a message, or nothing if no name is near."""
        nearest = self.nearest(name)
        return f" Did you mean {either(nearest)}?" if nearest else ""
