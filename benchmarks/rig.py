"""What all parts share: their options, and the way that contenders are compared."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any, NamedTuple, TypeVar

import numpy as np

from benchmarks.report import Target

T = TypeVar("T")

ROOT = Path(__file__).resolve().parent.parent
CACHE = ROOT / ".cache"


@dataclass(frozen=True)
class Options:
    quick: bool
    rounds: int
    only: re.Pattern[str] | None
    numpy_only: bool = False

    @property
    def partial(self) -> bool:
        return self.quick or self.numpy_only or self.only is not None

    @property
    def results(self) -> Path:
        return CACHE / ("bench-partial" if self.partial else "bench")

    def wants(self, case: str) -> bool:
        return self.only is None or bool(self.only.search(case))

    def size(self, full: int) -> int:
        return full // 64 if self.quick else full

    def seconds(self, full: int) -> int:
        return 1 if self.quick else full


class Unavailable(Exception):  # noqa: N818 - it is no error of ours
    """A peer or a tool could not be installed or started."""


class Findings(NamedTuple):
    targets: list[Target]
    raw: Any  # saved as JSON


class Timed(NamedTuple):
    seconds: float
    answer: Any


def timed(work: Callable[..., Any], *arguments: Any) -> Timed:
    started = perf_counter()
    answer = work(*arguments)
    return Timed(perf_counter() - started, answer)


def take_turns(contenders: Mapping[str, Callable[[], T]], rounds: int) -> dict[str, list[T]]:
    """Each round runs every contender once, in an order that alternates, so that the machine's moods hit all alike."""
    found: dict[str, list[T]] = {name: [] for name in contenders}
    for turn in range(rounds):
        for name in list(contenders)[:: -1 if turn % 2 else 1]:
            found[name].append(contenders[name]())
    return found


def race(
    case: str, contenders: Mapping[str, Callable[[], Timed]], rounds: int, tolerance: float = 2e-7
) -> dict[str, list[float]]:
    """Seconds for each turn of contenders that must all give the same answer."""
    turns = take_turns(contenders, rounds)
    first, *others = (turn.answer for each in turns.values() for turn in each)
    for other in others:
        check_answer(case, first, other, tolerance)
    return {name: [turn.seconds for turn in each] for name, each in turns.items()}


def median_ratio(numerators: Sequence[float], denominators: Sequence[float]) -> float:
    return median(a / b for a, b in zip(numerators, denominators, strict=True))


def check_answer(case: str, got: Any, expected: Any, tolerance: float = 2e-7) -> None:
    """Integers exactly, and floats by default to float32's rounding."""
    got, expected = np.asarray(got), np.asarray(expected)
    if got.shape == expected.shape and got.tobytes() == expected.tobytes():
        return
    exact = got.dtype.kind in "biu"
    if got.shape != expected.shape or not (
        np.array_equal(got, expected)
        if exact
        else np.allclose(got.astype(float), expected.astype(float), rtol=tolerance, atol=1e-9)
    ):
        raise SystemExit(f"Wrong answer for {case}: {got!r} is not {expected!r}")


def sample(size: int, dtype: str = "float32") -> np.ndarray:
    """Seeded normal values, a tenth of them zero."""
    values = np.random.default_rng(0).standard_normal(size, np.float32)
    values *= np.abs(values) > 0.125
    return (values * 20 if "int" in dtype else values).astype(dtype, copy=False)
