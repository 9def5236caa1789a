"""The engine on one core against NumPy's one-liner, on the same array."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass
from functools import partial
from itertools import product
from statistics import geometric_mean, median
from typing import Any

import numpy as np

from benchmarks.host import pinned
from benchmarks.local import CONDITION, local_engine
from benchmarks.report import Target, at_least, print_table, reported
from benchmarks.rig import Findings, Options, median_ratio, race, sample, timed

# Sums accumulate in float64, as ours do. NumPy's float32 sum down an axis is faster, and stops growing at 2^24.
ONE_LINERS: dict[str, Callable[[np.ndarray, int | None], Any]] = {
    "countNonZero": np.count_nonzero,
    "match_condition": lambda x, axis: np.count_nonzero(x > CONDITION["value"], axis),
    "imin": np.argmin,
    "max": np.max,
    "sum": lambda x, axis: x.sum(axis, np.int64 if x.dtype.kind == "i" else np.float64),
    "mean": lambda x, axis: x.mean(axis, np.float64),
    "var": lambda x, axis: x.var(axis, np.float64, ddof=1),
}
DTYPES = ("float32", "float16", "bfloat16", "int8", "int64", "float64")
HEADLINE = set(product(list(ONE_LINERS)[:4], DTYPES[:3]))
SIZES = {"4M": 2**22, "16M": 2**24}
SLOWEST_SHOWN = 12


@dataclass
class Result:
    case: str
    op: str
    dtype: str
    aligned: bool
    seconds: dict[str, list[float]]

    @property
    def speedup(self) -> float:
        return median_ratio(self.seconds["numpy"], self.seconds["opserve"])


def layouts(size: int) -> dict[str, tuple[tuple[int, ...], int | None]]:
    side = math.isqrt(size)
    return {
        "whole": ((size,), None),
        "square axis 0": ((side, side), 0),
        "square axis 1": ((side, side), 1),
        "Nx4 axis 0": ((size // 4, 4), 0),
        "Nx4 axis 1": ((size // 4, 4), 1),
        "middle axis": ((size // 256**2, 256, 256), 1),
    }


def at_odd_address(x: np.ndarray) -> np.ndarray:
    """As a tensor may lie in a msgpack body."""
    moved = np.empty(x.nbytes + 1, np.uint8)[1:]
    moved[:] = x.view(np.uint8)
    return moved.view(x.dtype)


def _results(options: Options) -> Iterator[Result]:
    with pinned(), local_engine(threads=1) as run:
        for (size_name, size), dtype, aligned in product(SIZES.items(), DTYPES, (True, False)):
            if dtype == "int8" and not aligned:
                continue
            values = None
            for op, (layout, (shape, axis)) in product(ONE_LINERS, layouts(options.size(size)).items()):
                case = f"{op} {dtype} {layout} {size_name} {'aligned' if aligned else 'unaligned'}"
                # To keep the run short, only the headline cases are also unaligned at the larger size.
                if not (aligned or size_name == "4M" or (op, dtype) in HEADLINE) or not options.wants(case):
                    continue
                if values is None:
                    values = sample(options.size(size), dtype)
                    values = values if aligned else at_odd_address(values)
                x = values.reshape(shape)
                contenders = {"opserve": partial(run, op, x, axis), "numpy": partial(timed, ONE_LINERS[op], x, axis)}
                yield Result(case, op, dtype, aligned, race(case, contenders, options.rounds))


def _mean(results: Iterable[Result]) -> float:
    return geometric_mean(result.speedup for result in results)


def _cell(results: list[Result]) -> str:
    return f"{_mean(results):.1f} ({min(result.speedup for result in results):.2f})" if results else ""


def _print_cases(results: list[Result], caption: str) -> None:
    rows = [
        (each.case, median(each.seconds["opserve"]) * 1e3, median(each.seconds["numpy"]) * 1e3, each.speedup)
        for each in results
    ]
    print_table(("Case", "opserve, ms", "NumPy, ms", "Times NumPy's speed"), rows, caption)


def _targets(headline: list[Result], others: list[Result]) -> Iterator[Target]:
    if aligned := [each for each in headline if each.aligned]:
        yield at_least(f"Headline kernels over NumPy: geometric mean of {len(aligned)} cases", _mean(aligned), 4)
    if unaligned := [each for each in headline if not each.aligned]:
        yield reported("The same, unaligned", _mean(unaligned))
    if others:
        yield reported(f"Other kernels over NumPy: geometric mean of {len(others)} cases", _mean(others))
    for name, results in (("headline", headline), ("other", others)):
        if results:
            yield at_least(f"The worst {name} kernel: {results[0].case}", results[0].speedup, 0.6)


def measure(options: Options) -> Findings:
    results = sorted(_results(options), key=lambda result: result.speedup)
    headline = [each for each in results if (each.op, each.dtype) in HEADLINE]
    others = [each for each in results if (each.op, each.dtype) not in HEADLINE]
    rows = [
        (op, *(_cell([each for each in results if (each.op, each.dtype) == (op, dtype)]) for dtype in DTYPES))
        for op in ONE_LINERS
    ]
    print_table(("Op", *DTYPES), rows, "Times NumPy's speed: the geometric mean, and in brackets the worst case.")
    if options.only:
        _print_cases(results, "Every case, the worst first.")
    else:
        _print_cases(
            headline[:SLOWEST_SHOWN], "The worst headline cases: the first four ops on the first three dtypes."
        )
        _print_cases(others[:SLOWEST_SHOWN], "The worst of the other cases.")
    return Findings(list(_targets(headline, others)), list(map(asdict, results)))
