"""The 10 nearest of 200,000 embeddings, against NumPy, JAX and faiss as their users call them.

For real rows, first run `python examples/make_embeddings.py .cache/embeddings`. Blends of them make up the rest.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import faiss
import numpy as np
from opserve_client import Client, File
from threadpoolctl import threadpool_limits

from benchmarks.host import pinned
from benchmarks.local import local_expressions
from benchmarks.report import at_least, print_table
from benchmarks.rig import CACHE, Findings, Options, Timed, check_answer, take_turns, timed
from harness.servers import running_server

ROWS, DEPTH, K = 200_000, 384, 10
EMBEDDINGS = CACHE / "embeddings/embeddings.npy"
OVER_NUMPY = {1: 1.5, 64: 0.9}  # the target for each number of queries
OURS, PLAIN, READ = "opserve", "opserve, NumPy kernels", "one read"
AD_HOC = "opserve, with no function"

BY_DOT = f"arg_top_k(q @ x.T, k={K}, dimensions=1)"
BY_COSINE = f"arg_top_k(all_distances(q, x, metric='cosinedistance'), k={K}, smallest=True, dimensions=1)"

FUNCTIONS = f"""
[nearest]
inputs = {{ q = "float32[-1, {DEPTH}]" }}
data = {{ x = {{ file = "x.npy" }} }}
steps = {{ rows = "{BY_DOT}" }}
"""

Contender = Callable[[], Timed]


class Found(NamedTuple):
    seconds: float  # of the quickest turn
    wrong: int | None  # places in the answer that hold another row than they should


class Race(NamedTuple):
    case: str
    found: dict[str, Found]
    targets: dict[str, float]  # how many times as fast as a peer we should be


def _embeddings(count: int) -> tuple[np.ndarray, int]:
    """Rows of length 1, and how many of the first are real."""
    random = np.random.default_rng(0)
    real = np.load(EMBEDDINGS)[:count] if EMBEDDINGS.exists() else np.empty((0, DEPTH), np.float32)
    seeds = real if len(real) else random.standard_normal((4096, DEPTH), np.float32)
    # Two different ones. Blends of one with itself would be so alike that not even float64 could rank them.
    first = random.integers(len(seeds), size=count)
    second = (first + random.integers(1, len(seeds), size=count)) % len(seeds)
    x = seeds[first]
    x += seeds[second] * random.uniform(0.2, 1, (count, 1)).astype(np.float32)
    x /= np.sqrt(np.vecdot(x, x))[:, None]
    x[: len(real)] = real
    return x, len(real)


def _exact(text: str, q: np.ndarray, x: np.ndarray) -> np.ndarray:
    """In float64, rounded as a result is. The earlier row wins a tie."""
    q = q.astype(float)

    def cells(rows: np.ndarray) -> np.ndarray:
        dots = q @ rows.T
        return -dots if text == BY_DOT else 1 - dots / np.sqrt(np.vecdot(q, q)[:, None] * np.vecdot(rows, rows))

    lines = np.hstack([cells(part.astype(float)).astype(np.float32) for part in np.array_split(x, 100)])
    near = (np.flatnonzero(line <= np.partition(line, K)[K]) for line in lines)
    return np.stack([rows[np.argsort(line[rows], kind="stable")[:K]] for line, rows in zip(lines, near, strict=True)])


def _in_numpy(q: np.ndarray, x: np.ndarray) -> np.ndarray:
    scores = (x @ q[0])[None] if len(q) == 1 else q @ x.T
    best = np.argpartition(scores, -K)[:, -K:]
    return np.take_along_axis(best, np.argsort(-np.take_along_axis(scores, best, 1)), 1)


def _in_jax(q: np.ndarray, x: np.ndarray) -> Contender:
    """Compiled, and with its arrays in place."""
    import jax  # noqa: PLC0415 - it takes a second, which --numpy-only saves

    jax.config.update("jax_platforms", "cpu")
    arrays = jax.block_until_ready([jax.device_put(q), jax.device_put(x)])
    compiled = jax.jit(lambda q, x: jax.lax.top_k(q @ x.T, K)[1]).lower(*arrays).compile()
    return partial(timed, lambda: compiled(*arrays).block_until_ready())


def _in_faiss(x: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """Building the index is not timed."""
    index = faiss.IndexFlatIP(DEPTH)
    index.add(x)
    return lambda q: index.search(q, K)[1]


def _race(case: str, contenders: Mapping[str, Contender], expected: np.ndarray, rounds: int) -> dict[str, Found]:
    found = {}
    for name, turns in take_turns(contenders, rounds * (4 if len(expected) == 1 else 1)).items():
        if name in (OURS, PLAIN, AD_HOC):
            check_answer(case, turns[0].answer, expected)
        wrong = None if name == READ else int(np.count_nonzero(np.asarray(turns[0].answer) != expected))
        found[name] = Found(min(turn.seconds for turn in turns), wrong)
    return found


def _on_one_core(x: np.ndarray, queries: np.ndarray, options: Options) -> Iterator[Race]:
    """The peers take the dot product for the cosine too, as people do with rows of length 1."""
    with pinned(), threadpool_limits(1), ExitStack() as stack:
        compiled, plain = (stack.enter_context(local_expressions(each, threads=1)) for each in ("compiled", "numpy"))
        for count, target in OVER_NUMPY.items():
            q = queries[:count]
            for metric, text in ("dot", BY_DOT), ("cosine", BY_COSINE):
                if not options.wants(case := f"{count} by {metric}, on one core"):
                    continue
                contenders = {
                    OURS: partial(compiled, text, {"q": q, "x": x}),
                    PLAIN: partial(plain, text, {"q": q, "x": x}),
                    "NumPy": partial(timed, _in_numpy, q, x),
                    READ: partial(timed, x.max),
                }
                if text == BY_DOT and not options.numpy_only:
                    contenders |= {"JAX": _in_jax(q, x), "faiss": partial(timed, _in_faiss(x), q)}
                found = _race(case, contenders, _exact(text, q, x), options.rounds)
                yield Race(case, found, {"NumPy": target} if text == BY_DOT else {})


def _served(x: np.ndarray, queries: np.ndarray, options: Options) -> Iterator[Race]:
    """A server at its defaults has a file, and faiss has its index in this process. Both may use every core."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory()))
        np.save(folder / "x.npy", x)
        (folder / "functions.toml").write_text(FUNCTIONS)
        server = stack.enter_context(running_server("--data", folder, "--functions", folder / "functions.toml"))
        client = stack.enter_context(Client(server.url))
        search = _in_faiss(x)
        for q in (queries[:count] for count in OVER_NUMPY):
            if options.wants(case := f"{len(q)} by dot, served"):
                contenders = {
                    OURS: partial(timed, lambda q: client.call("nearest", {"q": q})["rows"], q),
                    AD_HOC: partial(timed, client.evaluate, BY_DOT, {"q": q, "x": File("x.npy")}),
                    "faiss": partial(timed, search, q),
                }
                yield Race(case, _race(case, contenders, _exact(BY_DOT, q, x), options.rounds), {"faiss": 1})


def measure(options: Options) -> Findings:
    most = max(OVER_NUMPY)
    embeddings, real = _embeddings(most + options.size(ROWS))
    queries, x = embeddings[:most], embeddings[most:]
    rows, targets, raw = [], [], {}
    for case, found, wanted in [*_served(x, queries, options), *_on_one_core(x, queries, options)]:
        raw[case] = {name: each._asdict() for name, each in found.items()}
        for name, (seconds, wrong) in found.items():
            ratio = seconds / found[OURS].seconds
            rows.append((case, name, seconds * 1e3, ratio, "" if wrong is None else wrong))
            if name in wanted:
                targets.append(at_least(f"{K} nearest for {case}: over {name}", ratio, wanted[name]))
    caption = f"float32 {list(x.shape)}. {max(real - most, 0):,} rows are MiniLM's embeddings."
    print_table(("Queries", "By", "ms", "Times opserve's time", "Wrong neighbours"), rows, caption)
    return Findings(targets, raw)
