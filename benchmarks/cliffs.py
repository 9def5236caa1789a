"""Work that is easy to make quadratic, at two sizes; and a percentile across the chunks of ten years of daily maps."""

import os
import shutil
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import median
from time import process_time
from typing import Any, NamedTuple

import numpy as np
import zarr

from benchmarks.local import local_jobs
from benchmarks.report import at_most, print_table
from benchmarks.rig import CACHE, Findings, Options, check_answer, median_ratio, take_turns
from service.calls.graphs import ExpressionStep
from service.core.sizes import MIB
from service.core.specs import Spec
from service.engine.jobs import graph_job
from service.engine.loops.writing import WriteAt
from service.storage.data import Data
from service.storage.stores.roots import local_root

MAP = (180, 360)


class Work(NamedTuple):
    text: str
    files: dict[str, str]  # by their names in the text
    expected: Any = None
    is_stored: bool = False


def _noise(*shape: int, seed: int = 0) -> np.ndarray:
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def _npy(folder: Path, x: np.ndarray, name: str = "x") -> dict[str, str]:
    np.save(folder / f"{name}.npy", x)
    return {name: f"{name}.npy"}


def _zarr(folder: Path, x: np.ndarray, chunk: tuple[int, ...]) -> dict[str, str]:
    zarr.create_array(folder / "x.zarr", data=x, chunks=chunk)
    return {"x": "x.zarr"}


def median_over_time(folder: Path, scale: int) -> Work:
    x = _noise(220 * scale, *MAP)
    return Work("median(x, dimensions=0)", _zarr(folder, x, (1, *MAP)), [np.median(row, 0) for row in x.swapaxes(0, 1)])


def sort_over_time(folder: Path, scale: int) -> Work:
    x = _noise(60 * scale, *MAP)
    return Work("sort(x, dimensions=0)", _zarr(folder, x, (1, *MAP)), np.sort(x, 0))


def medians_of_npz_columns(folder: Path, scale: int) -> Work:
    x = _noise(500 * scale, 2000)
    np.savez_compressed(folder / "x.npz", x=x)
    return Work("median(x, dimensions=0)", {"x": "x.npz/x"}, np.median(x, 0))


def queries_against_tall_chunks(folder: Path, scale: int) -> Work:
    x = _noise(10_000 * scale, 768)
    q = _noise(5, 768, seed=1)
    expected = np.concatenate([q.astype(float) @ rows.T for rows in np.split(x, scale)], 1)
    return Work("all_distances(q, x, metric='dot')", _zarr(folder, x, (10_000, 768)) | _npy(folder, q, "q"), expected)


def gradient_of_a_stepped_view(folder: Path, scale: int) -> Work:
    x = _noise(1600 * scale, 1024)
    expected = np.zeros_like(x)
    expected[::7] = 2 * x[::7]
    return Work("grad(sum(square(x[::7])), x)", _zarr(folder, x, (256, 256)), expected)


def storing_with_time_last(folder: Path, scale: int) -> Work:
    x = _noise(40 * scale, *MAP)
    return Work("permute(x, permutation=[1, 2, 0])", _zarr(folder, x, (1, *MAP)), x.transpose(1, 2, 0), is_stored=True)


def transposed_reshaped_transposed(folder: Path, scale: int) -> Work:
    x = _noise(1000 * scale, 1600)
    text = f"transpose(reshape(transpose(x), newShape={list(x.shape)}))"
    return Work(text, _npy(folder, x), x.T.reshape(x.shape).T)


def _sum_of_files(join: str, folder: Path, scale: int) -> Work:
    parts = _noise(25 * scale, 1000, 100)
    files = {}
    for index, part in enumerate(parts):
        files |= _npy(folder, part, f"x{index}")
    return Work(f"sum({join.format(', '.join(files))})", files, parts.sum(dtype=float))


def many_percentiles(folder: Path, scale: int) -> Work:
    x = _noise(2_000_000 * scale)
    q = list(range(1, 100))
    return Work(f"percentile(x, q={q})", _npy(folder, x), np.percentile(np.sort(x).astype(float), q))


def _in_order(text: str, in_numpy: Callable[[np.ndarray], np.ndarray], folder: Path, scale: int) -> Work:
    x = _noise(2_000_000 * scale)
    return Work(text.format(tenth=len(x) // 10), _npy(folder, x), in_numpy(x))


# Each writes its files to a folder.
CASES: dict[str, Callable[[Path, int], Work]] = {
    "median over time": median_over_time,
    "sort over time": sort_over_time,
    "medians of the columns of an .npz": medians_of_npz_columns,
    "5 queries against tall chunks": queries_against_tall_chunks,
    "gradient of a stepped view": gradient_of_a_stepped_view,
    "storing maps with time last": storing_with_time_last,
    "transpose of a reshape of a transpose": transposed_reshaped_transposed,
    "concat of files": partial(_sum_of_files, "concat({})"),
    "concat of files side by side": partial(_sum_of_files, "concat({}, dimensions=1)"),
    "stack of files": partial(_sum_of_files, "stack({}, dimensions=-1)"),
    "99 percentiles": many_percentiles,
    "top_k of a tenth": partial(_in_order, "top_k(x, k={tenth})", lambda x: np.sort(x)[::-1][: len(x) // 10]),
    "sort of a long line": partial(_in_order, "sort(x)", np.sort),
    "argsort of a long line": partial(_in_order, "argsort(x)", partial(np.argsort, kind="stable")),
}


def _answer(run: Callable[..., Any], folder: Path, work: Work) -> tuple[float, np.ndarray]:
    """With the CPU seconds of all threads, from opening the files on."""
    started = process_time()
    with ExitStack() as files:
        data = Data(local_root(folder))
        inputs = {name: files.enter_context(data.open(file)) for name, file in work.files.items()}
        job = partial(graph_job, inputs, [ExpressionStep("y", work.text, "y" if work.is_stored else None)], ["y"])
        if not work.is_stored:
            answer = run(job).answer
            return process_time() - started, answer
        stored = files.enter_context(tempfile.TemporaryFile(dir=folder))

        def write(values: memoryview, offset: int) -> None:
            os.pwrite(stored.fileno(), values, offset)

        async def open_writer(_name: str, _spec: Spec) -> WriteAt:
            return write

        run(job, open_writer)
        return process_time() - started, np.fromfile(stored, work.expected.dtype).reshape(work.expected.shape)


def _checked_seconds(case: str, folder: Path, work: Work) -> float:
    with local_jobs() as run:  # a new one, so that planning counts too
        seconds, answer = _answer(run, folder, work)
    check_answer(case, answer, work.expected, 1e-6)
    return seconds


def measure_growth(options: Options) -> Findings:
    rows, targets, raw = [], [], {}
    for case in filter(options.wants, CASES):
        with ExitStack() as folders:
            sizes = {}
            for name, scale in ("small", 1), ("large", 1 if options.quick else 10):
                folder = Path(folders.enter_context(tempfile.TemporaryDirectory(dir=CACHE)))
                sizes[name] = partial(_checked_seconds, case, folder, CASES[case](folder, scale))
            seconds = raw[case] = take_turns(sizes, options.rounds)
        growth = median_ratio(seconds["large"], seconds["small"])
        rows.append((case, median(seconds["small"]), median(seconds["large"]), growth))
        targets.append(at_most(f"{case}: CPU time for ten times the size", growth, 12))
    print_table(("Work", "CPU seconds", "At ten times the size", "Growth"), rows)
    return Findings(targets, raw)


def _daily_maps(days: int) -> Path:
    """The folder of x.zarr, which is made once. It has two decimals, as an instrument would give."""
    folder = CACHE / f"maps-{days}"
    if not folder.exists():
        draft = CACHE / "draft-of-maps"
        shutil.rmtree(draft, ignore_errors=True)
        maps = zarr.create_array(draft / "x.zarr", shape=(days, 252, 360), chunks=(1, 252, 360), dtype="f4")
        for start in range(0, days, 365):
            maps[start : start + 365] = _noise(min(days - start, 365), 252, 360, seed=start).round(2)
        draft.rename(folder)
    return folder


def measure_decade(options: Options) -> Findings:
    folder = _daily_maps(options.size(3650))
    some_rows = slice(None, None, 25)
    sample = np.asarray(zarr.open_array(folder / "x.zarr")[:, some_rows], float)
    questions = {
        "mean(x, dimensions=0)": sample.mean(0),
        "percentile(x, q=95, dimensions=0)": np.percentile(sample, 95, 0),
    }

    def ask(run: Callable[..., Any], text: str) -> float:
        seconds, answer = _answer(run, folder, Work(text, {"x": "x.zarr"}))
        check_answer(text, answer[some_rows], questions[text])
        return seconds

    rows, targets, raw = [], [], {}
    for memory, settings in ("default", {}), ("256MiB", {"memory": 256 * MIB}):
        with local_jobs(**settings) as run:
            raw[memory] = take_turns({text: partial(ask, run, text) for text in questions}, options.rounds)
        means, percentiles = raw[memory].values()
        ratio = median_ratio(percentiles, means)
        rows.append((memory, median(means), median(percentiles), ratio))
        targets.append(at_most(f"95th percentile over time, with {memory} memory: over a mean", ratio, 5))
    print_table(("--memory", "Mean", "95th percentile", "Ratio"), rows, "CPU seconds, with one map in each chunk.")
    return Findings(targets, raw)
