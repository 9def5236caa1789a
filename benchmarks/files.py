"""Reductions of array files: a server over HTTP against dask.array in this process, with the same threads."""

import math
import shutil
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path
from statistics import median

import dask.array as da
import numpy as np
import zarr

from benchmarks.host import anonymous_memory
from benchmarks.report import Target, at_least, at_most, print_table, under
from benchmarks.rig import CACHE, Findings, Options, median_ratio, race, timed
from service.core.sizes import GIB, MIB
from service.machine import usable_cpus
from tests import calls
from tests.servers import Server, running_server

ZARR_CHUNK = (1024, 1024)
DASK_CHUNK_BYTES = 16 * MIB  # whole Zarr chunks, or whole rows of the .npy

# The faster spelling of each, at our accuracy: dask's count_nonzero first casts every element to int64.
IN_DASK: dict[str, Callable[[da.Array, int], da.Array]] = {
    "countNonZero": lambda x, axis: (x != 0).sum(axis),
    "imin": lambda x, axis: x.argmin(axis),
    "mean": lambda x, axis: x.mean(axis, np.float64),
}
STATISTICS = ("countNonZero", "min", "max", "mean", "std")


def generated(options: Options) -> Path:
    """The same square of float32 as x.npy and as x.zarr (zstd), with two decimals as an instrument would give."""
    side = math.isqrt(options.size(4 * GIB) // 4)
    folder = CACHE / f"arrays-{side}"
    if not folder.exists():
        draft = folder.with_suffix(".draft")
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(parents=True)
        flat = np.lib.format.open_memmap(draft / "x.npy", "w+", np.float32, (side, side))
        store = zarr.create_array(draft / "x.zarr", shape=flat.shape, chunks=ZARR_CHUNK, dtype=flat.dtype)
        random, rows = np.random.default_rng(0), ZARR_CHUNK[0]
        for start in range(0, side, rows):
            band = random.standard_normal((rows, side), np.float32).round(2)
            flat[start : start + rows] = store[start : start + rows] = band
        flat.flush()
        draft.rename(folder)
    return folder


def into_page_cache(path: Path) -> None:
    for file in filter(Path.is_file, (path, *path.rglob("*"))):
        with file.open("rb") as stream:
            while stream.read(MIB):
                pass


def _open_in_dask(path: Path) -> da.Array:
    if path.suffix == ".zarr":
        return da.from_zarr(path, chunks=(math.isqrt(DASK_CHUNK_BYTES // 4),) * 2)
    # Views of the mapped file. da.from_array would copy all of it first.
    mapped = np.asarray(np.load(path, mmap_mode="r"))
    rows, width = DASK_CHUNK_BYTES // mapped[0].nbytes, mapped.shape[1]
    bands = {("npy", index, 0): band for index, band in enumerate(np.split(mapped, len(mapped) // rows))}
    return da.Array(bands, "npy", ((rows,) * len(bands), (width,)), mapped.dtype)


def _in_dask(path: Path, op: str, axis: int) -> np.ndarray:
    return IN_DASK[op](_open_in_dask(path), axis).compute(scheduler="threads", num_workers=usable_cpus())


def served(server: Server, file: str, op: str, axis: int | None = None) -> np.ndarray:
    return calls.execute(server.client, op, {"file": file}, dimensions=axis)


def _as_graph(server: Server) -> list[np.ndarray]:
    steps = [{"name": f"its_{op}", "op": op, "inputs": ["x"]} for op in STATISTICS]
    found = calls.outputs(calls.post(server.client, {"inputs": {"x": {"file": "x.zarr"}}, "steps": steps}, "/v1/graph"))
    return [found[step["name"]] for step in steps]


def _one_by_one(server: Server) -> list[np.ndarray]:
    return [served(server, "x.zarr", op) for op in STATISTICS]


def _against_dask(path: Path, options: Options, rounds: int) -> Findings:
    cases = {f"{path.suffix} {op} axis {axis}": (op, axis) for op, axis in product(IN_DASK, (0, 1))}
    if not (cases := {case: work for case, work in cases.items() if options.wants(case)}):
        return Findings([], {})
    into_page_cache(path)
    raw = {}
    with running_server("--data", path.parent) as server, anonymous_memory(server.process.pid, 0.02) as samples:
        calls.execute(server.client, "max", {"file": path.name, "slice": "0,0"})  # its imports are not the file's cost
        for case, work in cases.items():
            ours, theirs = partial(timed, served, server, path.name, *work), partial(timed, _in_dask, path, *work)
            raw[case] = race(case, {"opserve": ours, "dask": theirs}, rounds)
    ratios = {case: median_ratio(seconds["dask"], seconds["opserve"]) for case, seconds in raw.items()}
    rows = [(case, median(raw[case]["opserve"]), median(raw[case]["dask"]), ratio) for case, ratio in ratios.items()]
    caption = f"4 GiB of float32 in the page cache, {usable_cpus()} threads each."
    print_table(("Work", "opserve, s", "dask.array, s", "Times Dask's speed"), rows, caption)
    worst = min(ratios, key=ratios.__getitem__)
    targets = [
        at_least(f"Speed over dask.array, at worst ({worst})", ratios[worst], 1),
        under(f"The server's peak anonymous memory for the {path.suffix}", max(samples) / MIB, 300, " MiB"),
    ]
    return Findings(targets, raw | {f"{path.suffix} peak bytes": max(samples)})


def _graph(folder: Path, rounds: int) -> Findings:
    into_page_cache(folder / "x.zarr")
    with running_server("--data", folder) as server:
        ways = {"one graph": partial(timed, _as_graph, server), "five requests": partial(timed, _one_by_one, server)}
        seconds = race("the graph", ways, rounds)
    rows = [(way, median(each)) for way, each in seconds.items()]
    print_table(("Asked as", "Seconds"), rows, f"{', '.join(STATISTICS)} of the whole Zarr store.")
    what = "Five statistics of a compressed Zarr store: one graph's time over five requests'"
    return Findings([at_most(what, median_ratio(*seconds.values()), 0.5)], {"graph": seconds})


def measure(options: Options) -> Findings:
    folder = generated(options)
    rounds = math.ceil(options.rounds / 3)  # each turn on the Zarr store takes seconds
    # The first pass over the .npy is several times as slow as any other, so its median needs all the rounds.
    found = [
        _against_dask(folder / "x.npy", options, options.rounds),
        _against_dask(folder / "x.zarr", options, rounds),
    ]
    if options.wants("graph"):
        found.append(_graph(folder, rounds))
    targets: list[Target] = [target for each in found for target in each.targets]
    return Findings(targets, {case: value for each in found for case, value in each.raw.items()})
