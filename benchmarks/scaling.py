"""How time follows the number of threads and the number of elements, beside a plain read of the same memory."""

from concurrent.futures import Executor, ThreadPoolExecutor
from functools import partial
from itertools import product
from statistics import median

import numpy as np

from benchmarks.host import pinned
from benchmarks.kernels import ONE_LINERS
from benchmarks.local import local_engine
from benchmarks.report import at_most, print_table, reported
from benchmarks.rig import Findings, Options, check_answer, median_ratio, race, sample, take_turns, timed
from service.core.sizes import MIB

OPS = ("countNonZero", "imin", "mean")
READ = "a plain read"
WIDTH = 4096
TURNS_IN_A_ROUND = 3

Seconds = dict[str, dict[str, list[float]]]


def _read(pool: Executor, x: np.ndarray, threads: int) -> float:
    return max(pool.map(np.max, np.array_split(x, threads)))


def _by_threads(options: Options) -> Seconds:
    x, rounds = sample(options.size(256 * MIB) // 4), options.rounds * TURNS_IN_A_ROUND
    with local_engine(threads=1) as one, local_engine(threads=2) as two, ThreadPoolExecutor(2) as pool:
        cases = {op: {"1": partial(one, op, x, None), "2": partial(two, op, x, None)} for op in OPS}
        for op in OPS:
            check_answer(op, two(op, x, None).answer, ONE_LINERS[op](x, None))
        cases[READ] = {str(threads): partial(timed, _read, pool, x, threads) for threads in (1, 2)}
        return {case: race(case, contenders, rounds) for case, contenders in cases.items()}


def _by_size(options: Options) -> Seconds:
    """Both sizes are past the processor's caches, which would otherwise flatter the smaller."""
    large = sample(10 * options.size(2**24)).reshape(-1, WIDTH)
    tenths = np.split(large, 10)
    rounds = options.rounds * TURNS_IN_A_ROUND
    with pinned(), local_engine(threads=1) as run:
        cases = {READ: partial(timed, np.max)}
        for op, axis in product(OPS, (None, 0, 1)):
            case = f"{op}, {'whole' if axis is None else f'axis {axis}'}"
            cases[case] = partial(lambda op, axis, x: run(op, x, axis), op, axis)
            for x in (tenths[0], large):
                check_answer(case, cases[case](x).answer, ONE_LINERS[op](x, axis))
        return {
            case: take_turns(
                {
                    "1": lambda work=work: median(work(tenth).seconds for tenth in tenths[:3]),
                    "10": lambda work=work: work(large).seconds,
                },
                rounds,
            )
            for case, work in cases.items()
        }


def _ratios(found: Seconds, over: str, under: str, header: tuple[str, ...], caption: str) -> dict[str, float]:
    ratios = {case: median_ratio(seconds[over], seconds[under]) for case, seconds in found.items()}
    rows = [(case, *(median(each) * 1e3 for each in found[case].values()), ratio) for case, ratio in ratios.items()]
    print_table(("Work", *header), rows, caption)
    return ratios


def measure(options: Options) -> Findings:
    threads, sizes = _by_threads(options), _by_size(options)
    gains = _ratios(threads, "1", "2", ("1 thread, ms", "2 threads, ms", "Gain"), "256 MiB of float32, reduced whole.")
    growth = _ratios(sizes, "10", "1", ("16M, ms", "160M, ms", "Growth"), f"Rows of {WIDTH} float32, on one core.")
    worst = max(growth.keys() - {READ}, key=growth.__getitem__)
    targets = [
        *(reported(f"256 MiB, 2 threads against 1: {case}", gain) for case, gain in gains.items()),
        at_most(f"Time for ten times the elements, at worst ({worst})", growth[worst], 12),
        reported(f"The same for {READ}", growth[READ]),
    ]
    return Findings(targets, {"threads": threads, "sizes": sizes})
