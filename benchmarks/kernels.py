"""The engine on one core against NumPy, JAX and ND4J as people call them, each beside one plain read."""

import math
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass
from functools import cache, partial
from itertools import product, tee
from statistics import geometric_mean
from typing import Any

import ml_dtypes
import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.host import pinned
from benchmarks.lines import AWKWARD, CASES, COLUMNS, DTYPES, SIZE, Case, matrix
from benchmarks.local import local_expressions
from benchmarks.peers.nd4j import running_nd4j
from benchmarks.report import Target, at_least, at_most, not_run, print_table, reported, show
from benchmarks.rig import Findings, Options, Timed, Unavailable, check_answer, timed

READ, OURS, PLAIN = "one read", "opserve", "opserve --kernels numpy"
NUMPY, JAX, ND4J = PEERS = ("NumPy", "JAX", "ND4J")
AT_MEMORY_SPEED = ("countNonZero", "match_condition", "sum", "var", "norm1", "norm2", "imin")
CALLS_IN_A_TURN = 3
SECONDS_IN_A_TURN = 0.05
VERY_SLOW = 0.2  # seconds
WRONG = 0.05  # a peer whose error is larger has not done the work, so its time does not count
WORST_SHOWN = 10

Inputs = Mapping[str, np.ndarray]
Contender = Callable[[], Timed]
Prepare = Callable[[Case, Inputs], Contender | None]


@dataclass
class Result:
    case: Case
    seconds: dict[str, float]  # each contender's best
    errors: dict[str, float]

    def over(self, *peers: str, ours: str = OURS) -> float | None:
        """Times the speed of the fastest of these whose answer is right."""
        times = [self.seconds[peer] for peer in peers if self.errors.get(peer, math.inf) <= WRONG]
        return min(times) / self.seconds[ours] if times else None

    @property
    def reads(self) -> float:
        return self.seconds[OURS] / self.seconds[READ]


def plain_read(*arrays: np.ndarray) -> int:
    return max(x.view(np.uint8).max() for x in arrays)


def check_ours(case: Case, answer: np.ndarray, reference: Any) -> None:
    rounding = 0 if answer.dtype.kind in "iu" else float(ml_dtypes.finfo(answer.dtype).eps)
    check_answer(case.name, answer, reference, max(rounding, case.work.tolerance, 1e-12))


def reference_of(case: Case, inputs: Inputs) -> np.ndarray:
    return np.asarray(case.work.line(np, *(x.astype(np.float64) for x in inputs.values()), case.axis))


def _error(answer: Any, reference: np.ndarray) -> float:
    """The largest difference from the reference, over the reference's largest value."""
    difference = np.asarray(answer).astype(float).reshape(reference.shape) - reference
    return float(np.nan_to_num(np.abs(difference).max() / np.abs(reference).max(), nan=math.inf))


def _in_numpy(case: Case, inputs: Inputs) -> Contender | None:
    line = partial(case.work.line, np)
    with suppress(TypeError, ValueError):  # it lacks some of these for bfloat16
        line(*(x[:32, :32] for x in inputs.values()), case.axis)
        return partial(timed, line, *inputs.values(), case.axis)
    return None


def _in_jax(case: Case, inputs: Inputs) -> Contender:
    """Compiled, and with its arrays in place. Its threads start here, and so stay on this thread's core."""
    import jax  # noqa: PLC0415 - it takes a second, which --numpy-only saves

    jax.config.update("jax_platforms", "cpu")
    arrays = jax.block_until_ready([jax.device_put(x) for x in inputs.values()])
    compiled = jax.jit(lambda *arrays: case.work.line(jax.numpy, *arrays, case.axis)).lower(*arrays).compile()
    return partial(timed, lambda: compiled(*arrays).block_until_ready())


def _wants_another(calls: list[Timed], turn: int) -> bool:
    """A slow contender makes fewer calls. Only a very slow one is judged by its first, which may be cold."""
    spent = sum(call.seconds for call in calls)
    return spent < (VERY_SLOW if len(calls) < CALLS_IN_A_TURN else turn * SECONDS_IN_A_TURN)


def _best(contenders: Mapping[str, Contender], rounds: int) -> dict[str, list[Timed]]:
    """Each contender's calls, the quickest first."""
    calls: dict[str, list[Timed]] = {name: [] for name in contenders}
    for turn, name, _ in product(range(1, rounds + 1), contenders, range(CALLS_IN_A_TURN)):
        if _wants_another(calls[name], turn):
            calls[name].append(contenders[name]())
    return {name: sorted(each, key=lambda call: call.seconds) for name, each in calls.items()}


def _result(case: Case, inputs: Inputs, sides: Mapping[str, Prepare], rounds: int) -> Result:
    contenders = {READ: partial(timed, plain_read, *inputs.values())}
    for name, prepare in sides.items():
        if case.is_for(name) and (contender := prepare(case, inputs)):
            contenders[name] = contender
    calls = _best(contenders, rounds)
    reference = reference_of(case, inputs)
    for call in calls[OURS] + calls[PLAIN]:
        check_ours(case, call.answer, reference)
    errors = {name: _error(each[0].answer, reference) for name, each in calls.items() if name != READ}
    return Result(case, {name: each[0].seconds for name, each in calls.items()}, errors)


def _results(options: Options, missing: list[Target]) -> Iterator[Result]:
    side = math.isqrt(options.size(SIZE))
    square = cache(lambda dtype, name: matrix((side, side), dtype, seed="xy".index(name)))
    with pinned(), threadpool_limits(1), warnings.catch_warnings(action="ignore"), ExitStack() as stack:

        def in_opserve(kernels: str) -> Prepare:
            run = stack.enter_context(local_expressions(kernels, threads=1))
            return lambda case, inputs: partial(run, case.expression, inputs)

        sides = {OURS: in_opserve("compiled"), PLAIN: in_opserve("numpy"), NUMPY: _in_numpy}
        if not options.numpy_only:
            sides[JAX] = _in_jax
            try:
                sides[ND4J] = stack.enter_context(running_nd4j()).prepare
            except Unavailable as reason:
                print(reason, file=sys.stderr)
                missing.append(not_run(ND4J, reason))
        for case in CASES:
            if options.wants(case.name):
                inputs = {name: square(case.dtype, name) for name in case.work.inputs}
                if case.awkward:
                    inputs = {name: AWKWARD[case.awkward][0](x) for name, x in inputs.items()}
                yield _result(case, inputs, sides, options.rounds)


def _mean(results: list[Result], *peers: str, ours: str = OURS) -> float | None:
    ratios = [ratio for each in results if (ratio := each.over(*peers, ours=ours))]
    return geometric_mean(ratios) if ratios else None


def _squares(results: list[Result], dtype: str) -> list[Result]:
    return [each for each in results if each.case.dtype == dtype and not each.case.awkward]


def _worst_first(results: list[Result]) -> list[Result]:
    return sorted((each for each in results if each.over(NUMPY)), key=lambda each: each.over(NUMPY))


def _targets(results: list[Result]) -> Iterator[Target]:
    if floats := _squares(results, "float32"):
        mean = f"The geometric mean of {len(floats)} float32 cases"
        yield at_least(f"{mean}, over NumPy", _mean(floats, NUMPY), 2)
        if _mean(floats, JAX, ND4J):
            yield at_least(f"{mean}, over the best peer of each", _mean(floats, *PEERS), 1.2)
        yield at_least(f"{mean}, with --kernels numpy, over NumPy", _mean(floats, NUMPY, ours=PLAIN), 1.2)
    for worst in _worst_first(results)[:1]:
        yield at_least(f"The worst case over NumPy: {worst.case.name}", worst.over(NUMPY), 0.6)
    for dtype in DTYPES:
        quick = [each for each in _squares(results, dtype) if each.case.op in AT_MEMORY_SPEED]
        if worst := max((each for each in quick if each.case.axis != COLUMNS), key=lambda r: r.reads, default=None):
            what = f"Counts, sums, var, norms and imin, whole or along rows, at worst ({worst.case.name})"
            yield at_most(what, worst.reads, 2, " reads")
    bounds = {"median float32 whole": 4, "median float32 whole sorted": 0.7}
    for each in results:
        if each.case.name in bounds:
            yield at_least(f"Over NumPy: {each.case.name}", each.over(NUMPY), bounds[each.case.name])
    if plain := [(ratio, each.case.name) for each in results if (ratio := each.over(NUMPY, ours=PLAIN))]:
        yield reported(f"The worst case with --kernels numpy, over NumPy: {min(plain)[1]}", min(plain)[0])


def _cell(result: Result, side: str) -> str:
    if side not in result.seconds:
        return ""
    time, error = show(result.seconds[side] * 1e3), result.errors.get(side)
    return f"{time} ({'wrong' if error > WRONG else f'{error:.0e}'})" if error else time


def _print_cases(results: Iterable[Result], caption: str) -> None:
    sides = (READ, OURS, PLAIN, *PEERS)
    rows = (
        (each.case.name, *(_cell(each, side) for side in sides), each.over(NUMPY) or "", each.over(*PEERS) or "")
        for each in results
    )
    print_table(("Case", *sides, "Over NumPy", "Over the best"), rows, caption)


def _print_means(results: list[Result]) -> None:
    rivals = [*([peer] for peer in PEERS), PEERS]
    rows = [
        (dtype, ours, *(_mean(found, *peers, ours=ours) or "" for peers in rivals))
        for dtype in DTYPES
        if (found := _squares(results, dtype))
        for ours in (OURS, PLAIN)
    ]
    caption = "Times each peer's speed: the geometric mean of the cases that it gets right."
    print_table(("Dtype", "Ours", *PEERS, "The best of each case"), rows, caption)


def measure(options: Options) -> Findings:
    missing: list[Target] = []
    as_they_come, kept = tee(_results(options, missing))
    _print_cases(as_they_come, "Best milliseconds, and in brackets any error as a part of the largest exact value.")
    results = list(kept)
    if len(results) > 2 * WORST_SHOWN:
        _print_cases(_worst_first(results)[:WORST_SHOWN], "The worst cases against NumPy.")
    _print_means(results)
    return Findings([*_targets(results), *missing], [asdict(each) | {"case": each.case.name} for each in results])
