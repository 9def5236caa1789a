"""What a rule is given, and how rules are registered. They apply in the order of rules.py."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from interop.nd4j.draws import REDUCTIONS
from interop.nd4j.oracle import Answer, Case

Condition = dict[str, Any]


@dataclass(frozen=True)
class Trial:
    case: Case
    ours: Answer
    theirs: Answer

    @property
    def op(self) -> str:
        return self.case.subject

    @property
    def x(self) -> np.ndarray:
        return self.case.x

    @property
    def dtype(self) -> str:
        return self.x.dtype.name if self.case.inputs else self.case.arguments["datatype"]

    @property
    def mode(self) -> str:
        return self.case.arguments.get("condition", {}).get("mode", "")

    @property
    def axes(self) -> list[int]:
        given = self.case.arguments["dimensions"]
        return sorted(axis % self.x.ndim for axis in given) or list(range(self.x.ndim))

    def slices(self, x: np.ndarray) -> np.ndarray:
        """One row for each element of a reduction's result."""
        return np.moveaxis(x, self.axes, range(-len(self.axes), 0)).reshape(np.size(self.ours), -1)

    def reached_by(self, test: Callable[..., Any]) -> np.ndarray:
        """The elements of the result that depend on an input element for which the test holds."""
        if self.op == "all_distances":
            x, y = (each.astype(float) for each in self.case.inputs)
            return test(x[:, None], y).any(axis=-1)
        marked = np.asarray(test(*(x.astype(float) for x in self.case.inputs)))
        return self.slices(marked).any(axis=1) if self.op in REDUCTIONS else marked

    def theirs_at(self, mask: np.ndarray | bool = True) -> Answer | None:
        if isinstance(self.ours, str) or isinstance(self.theirs, str) or self.ours.shape != self.theirs.shape:
            return None
        mask = np.reshape(mask, self.ours.shape) if np.ndim(mask) else mask
        return np.where(mask, self.theirs, self.ours).astype(self.ours.dtype)

    def instead_of(self, right: Any, wrong: Any) -> Answer:
        """ND4J's wrong values, but only where ours are the right ones."""
        ours = self.ours.astype(float)
        is_right = (ours == right) | (np.isnan(ours) & np.isnan(right))
        return np.where(is_right, np.asarray(wrong, float), ours).astype(self.ours.dtype)

    def no_result(self) -> Answer | None:
        return self.theirs if isinstance(self.theirs, str) else None


Reading = Callable[[Case], Condition | None]
Rule = Callable[[Trial], Answer | None]

READINGS: dict[str, Reading] = {}  # the condition that ND4J really tests; opserve is asked again with it
ANSWER_RULES: dict[str, Rule] = {}


def reading(row: str) -> Callable[[Reading], Reading]:
    return lambda function: READINGS.setdefault(row, function)


def rule(row: str, ops: set[str] | None = None, dtypes: list[str] | None = None) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        def guarded(t: Trial) -> Answer | None:
            applies = (ops is None or t.op in ops) and (dtypes is None or t.dtype in dtypes)
            return function(t) if applies and not isinstance(t.ours, str) else None

        return ANSWER_RULES.setdefault(row, guarded)

    return register
