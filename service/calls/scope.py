"""What the names in a graph stand for: as the inputs of an op, and among its arguments."""

import difflib
from collections import ChainMap
from collections.abc import Callable, Mapping
from typing import Any

from service.core.errors import LONGEST_QUOTE, Refusal, show
from service.core.fields import integer
from service.graph.expr import Expr
from service.graph.leaves import NUMBER, bare, bare_number
from service.graph.syntax import CONSTANTS, NO_INDEX, Index, Named, Variable
from service.labels.labelled import Labelled


class Scope:
    """A name stands for a tensor or for text. "NaN" and the infinities are both: numbers, but text in an argument."""

    def __init__(
        self, tensors: Mapping[str, Labelled], texts: Mapping[str, str], known_number: Callable[[Expr], Any]
    ) -> None:
        self.named = dict(tensors)
        self.local: dict[str, Labelled] = {}  # one expression's own names, which hide the graph's
        self._tensors = ChainMap(self.local, self.named)
        self._texts = texts
        self._known_number = known_number
        self.arguments: set[Expr] = set()  # the numbers that were taken as arguments

    def __contains__(self, name: str) -> bool:
        return name in self.named or name in self._texts

    def absence(self, name: str) -> str:
        """Why a name has no tensor, to follow the name."""
        if name in self._texts:
            return 'is text, which can only be an argument, as in sel(t, time=x). A number has no quotes: 5, not "5".'
        return "is not an input or an earlier step."

    def tensor(self, term: Named) -> Labelled:
        name = term.spot.text
        if name in self._tensors:
            return self._tensors[name]
        if name in self._texts:
            raise term.spot.invalid(f"This {self.absence(name)}")
        if name in CONSTANTS:
            return Labelled(bare_number(bare(CONSTANTS[name])))
        nearest = difflib.get_close_matches(name[:LONGEST_QUOTE], [*self._tensors, "True", "False", *CONSTANTS], 1)
        hint = f"Did you mean {nearest[0]}?" if nearest else "Give it as an input."
        raise term.spot.invalid(f"This {self.absence(name)} {hint}")

    def filled(self, written: Any) -> Any:
        """An argument, with the value of each name in it."""
        match written:
            case Variable():
                return self._value(written)
            case Index(pieces):
                return "".join(each if isinstance(each, str) else str(self._position(each)) for each in pieces)
            case list():
                return list(map(self.filled, written))
            case dict():
                return {key: self.filled(value) for key, value in written.items()}
        return written

    def _value(self, variable: Variable) -> Any:
        name = variable.name
        if name in self._texts and name not in self.local:
            value: Any = self._texts[name]
        elif name in self._tensors:
            node = self._tensors[name].node
            if (value := self._known_number(node)) is None:
                raise variable.refusal(f"{name} is a tensor.")
            if node.op is NUMBER:
                self.arguments.add(node)
        elif name in CONSTANTS:
            value = CONSTANTS[name]
        else:
            raise variable.refusal(f"{name} {self.absence(name)}")
        if variable.is_negated and isinstance(value, str | bool):
            raise variable.spot.invalid(f"Only a number has a sign, but {name} is {show(value)}.")
        return -value if variable.is_negated else value

    def _position(self, variable: Variable) -> int:
        value = self._value(variable)
        try:
            return integer(value)
        except Refusal:
            raise variable.spot.invalid(f"This is {show(value)}. {NO_INDEX}") from None
