"""How time follows the number of threads and the number of elements, beside a plain read of the same memory."""

from concurrent.futures import Executor, ThreadPoolExecutor
from functools import partial
from itertools import product
from statistics import median

import numpy as np

from benchmarks.host import pinned
from benchmarks.kernels import READ, check_ours, plain_read, reference_of
from benchmarks.lines import AXES, COLUMNS, ROWS, WHOLE, Case, matrix
from benchmarks.local import local_expressions
from benchmarks.report import at_least, at_most, print_table, reported
from benchmarks.rig import Findings, Options, median_ratio, race, take_turns, timed

WIDTH = 4096
TURNS_IN_A_ROUND = 3
ON_THREADS = [
    *(Case(op, "float32", WHOLE) for op in ("countNonZero", "imin", "sum", "var", "histogram")),
    Case("sum", "float32", COLUMNS),
    Case("softmax, then max", "float32", ROWS),
]
GROWING = [
    *(Case(op, "float32", axis) for op, axis in product(("countNonZero", "imin", "sum"), AXES)),
    *(Case(op, "float32", WHOLE) for op in ("top_k", "histogram", "median")),
]

Seconds = dict[str, dict[str, list[float]]]


def _read(pool: Executor, x: np.ndarray, threads: int) -> int:
    return max(pool.map(plain_read, np.array_split(x, threads)))


def _by_threads(x: np.ndarray, options: Options) -> Seconds:
    rounds = options.rounds * TURNS_IN_A_ROUND
    with local_expressions(threads=1) as one, local_expressions(threads=2) as two, ThreadPoolExecutor(2) as pool:
        cases = {READ: {str(threads): partial(timed, _read, pool, x, threads) for threads in (1, 2)}}
        for case in ON_THREADS:
            if options.wants(f"threads {case.name}"):
                check_ours(case, two(case.expression, {"x": x}).answer, reference_of(case, {"x": x}))
                runs = {"1": one, "2": two}
                cases[case.name] = {name: partial(run, case.expression, {"x": x}) for name, run in runs.items()}
        return {name: race(name, contenders, rounds, tolerance=0) for name, contenders in cases.items()}


def _by_size(large: np.ndarray, options: Options) -> Seconds:
    """The tenths take turns, since the processor's caches would flatter a single one."""
    tenths = np.split(large, 10)
    with pinned(), local_expressions(threads=1) as run:
        cases = {READ: partial(timed, plain_read)}
        for case in GROWING:
            if options.wants(f"growth {case.name}"):
                cases[case.name] = lambda x, case=case: run(case.expression, {"x": x})
                check_ours(case, cases[case.name](large).answer, reference_of(case, {"x": large}))
        return {
            name: take_turns(
                {
                    "1": lambda work=work: median(work(tenth).seconds for tenth in tenths[:3]),
                    "10": lambda work=work: work(large).seconds,
                },
                options.rounds,
            )
            for name, work in cases.items()
        }


def _ratios(found: Seconds, over: str, under: str, header: tuple[str, ...], caption: str) -> dict[str, float]:
    ratios = {case: median_ratio(seconds[over], seconds[under]) for case, seconds in found.items()}
    rows = [(case, *(median(each) * 1e3 for each in found[case].values()), ratio) for case, ratio in ratios.items()]
    print_table(("Work", *header), rows, caption)
    return ratios


def measure(options: Options) -> Findings:
    rows = options.size(WIDTH)
    large = matrix((10 * rows, WIDTH))
    threads = _by_threads(large[: 4 * rows], options)
    sizes = _by_size(large, options)
    gains = _ratios(threads, "1", "2", ("1 thread, ms", "2 threads, ms", "Gain"), "256 MiB of float32.")
    growth = _ratios(sizes, "10", "1", ("16M, ms", "160M, ms", "Growth"), f"Rows of {WIDTH} float32, on one core.")
    targets = [reported(f"Two threads over one: {READ}", gains.pop(READ))]
    targets += [at_least(f"Two threads over one: {case}", gain, 1.7) for case, gain in gains.items()]
    targets.append(reported(f"Time for ten times the elements: {READ}", growth.pop(READ)))
    if worst := max(growth, key=growth.__getitem__, default=None):
        targets.append(at_most(f"Time for ten times the elements, at worst ({worst})", growth[worst], 12))
    return Findings(targets, {"threads": threads, "sizes": sizes})
