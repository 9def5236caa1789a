"""The tables of docs/from-nd4j.md. Their cells are the test cases, so the page cannot drift from what is run."""

import re
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from interop.nd4j.classes import CLASSES, METHODS, NOT_IN_ND4J
from interop.nd4j.draws import DTYPES
from interop.nd4j.oracle import Case

TEXT = (Path(__file__).parents[2] / "docs/from-nd4j.md").read_text()


@dataclass(frozen=True)
class Difference:
    name: str
    case: Case
    theirs: str
    ours: str


def _case(op: str, *inputs: np.ndarray, **arguments: Any) -> Case:
    return Case(op, inputs, arguments)


_NAMES = {
    "np": np,
    "nan": np.nan,
    "inf": np.inf,
    "gradient": lambda case: Case(case.op, case.inputs, case.arguments, gradient=True),
    **{dtype: partial(np.array, dtype=dtype) for dtype in DTYPES},
    **{op: partial(_case, op) for op in [*CLASSES, *METHODS, *NOT_IN_ND4J]},
}

ARRAYS = {name: eval(value, dict(_NAMES)) for name, value in re.findall(r"^(\w) = (.+)$", TEXT, re.MULTILINE)}


def evaluate(cell: str) -> Any:
    return eval(cell.strip("`"), _NAMES | ARRAYS)


def evaluate_numpy(cell: str) -> Any:
    """There, `abs` is Python's and not the op."""
    return eval(cell.strip("`"), _NAMES | ARRAYS | {"abs": abs})


def rows(*heading: str) -> list[list[str]]:
    """The rows of every table that has this heading."""
    tables = re.findall(r"(?:^\|.*\n)+", TEXT, re.MULTILINE)
    cells = [[[cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines()] for table in tables]
    found = [row for first, _, *body in cells if tuple(first) == heading for row in body]
    assert found, heading
    return found


def _spelled_out(case: Case) -> Case:
    """The Java side reads a condition as a map, not in its text form."""
    if not isinstance(text := case.arguments.get("condition"), str):
        return case
    mode, *numbers = text.split(":")
    values = (int(number) if number.lstrip("-").isdigit() else float(number) for number in numbers)
    return case.given(condition={"mode": mode, **dict(zip(("value", "eps"), values, strict=False))})


CALLS = rows("ND4J", "NumPy", "opserve")
DIFFERENCES = [
    Difference(re.match(r"\*\*(.+?)\.\*\*", about)[1], _spelled_out(evaluate(call)), theirs, ours)
    for about, call, theirs, ours in rows("Difference", "Call", "ND4J", "opserve")
]
