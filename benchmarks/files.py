"""Reductions of array files: a server over HTTP against dask.array in this process, with the same threads."""

import math
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from itertools import product
from pathlib import Path
from statistics import median

import dask.array as da
import numpy as np
import xarray
import zarr

from benchmarks import crowds
from benchmarks.bucket import served_as_bucket
from benchmarks.host import anonymous_memory
from benchmarks.report import at_least, at_most, print_table, reported, under
from benchmarks.rig import Findings, Options, median_ratio, race, timed
from benchmarks.samples import sample_file
from harness import calls
from harness.servers import Server, running_server
from service.core.sizes import MIB
from service.machine import usable_cpus

DASK_CHUNK_BYTES = 16 * MIB  # whole Zarr chunks, or whole rows of the .npy
OVER_DASK = {"x.npy": 1, "zstd-4MiB.zarr": 1.1, "blosc-4MiB.zarr": 1.5, "blosc-256KiB.zarr": 3}
DELAY = 0.025  # seconds, for each request to S3

# The faster spelling of each, at our accuracy: dask's count_nonzero first casts every element to int64.
IN_DASK: dict[str, Callable[[da.Array, int], da.Array]] = {
    "countNonZero": lambda x, axis: (x != 0).sum(axis),
    "imin": lambda x, axis: x.argmin(axis),
    "mean": lambda x, axis: x.mean(axis, np.float64),
}
OF_A_STORE = (("countNonZero", 1), ("imin", 0), ("mean", 1))  # its time is mostly decoding, whatever is asked
STATISTICS = ("countNonZero", "min", "max", "mean", "std")


def _open_in_dask(path: Path | str, **options: object) -> da.Array:
    if str(path).endswith(".zarr"):
        return da.from_zarr(path, chunks=(math.isqrt(DASK_CHUNK_BYTES // 4),) * 2, **options)
    # Views of the mapped file. da.from_array would copy all of it first.
    mapped = np.asarray(np.load(path, mmap_mode="r"))
    rows, width = DASK_CHUNK_BYTES // mapped[0].nbytes, mapped.shape[1]
    bands = {("npy", index, 0): band for index, band in enumerate(np.split(mapped, len(mapped) // rows))}
    return da.Array(bands, "npy", ((rows,) * len(bands), (width,)), mapped.dtype)


def _in_dask(path: Path | str, op: str, axis: int, **options: object) -> np.ndarray:
    return IN_DASK[op](_open_in_dask(path, **options), axis).compute(scheduler="threads", num_workers=usable_cpus())


def served(server: Server, file: str, op: str, axis: int | None = None) -> np.ndarray:
    return calls.execute(server.client, op, {"file": file}, dimensions=axis)


def _against_dask(name: str, options: Options) -> Findings:
    asked = OF_A_STORE if name.endswith(".zarr") else product(IN_DASK, (0, 1))
    cases = {f"{name} {op} axis {axis}": (op, axis) for op, axis in asked}
    if not (cases := {case: work for case, work in cases.items() if options.wants(case)}):
        return Findings([], {})
    raw, path = {}, sample_file(name, options)
    with running_server("--data", path.parent) as server, anonymous_memory(server.process.pid, 0.02) as samples:
        calls.execute(server.client, "max", {"file": name, "slice": "0,0"})  # its imports are not the file's cost
        for case, work in cases.items():
            ours, theirs = partial(timed, served, server, name, *work), partial(timed, _in_dask, path, *work)
            raw[case] = race(case, {"opserve": ours, "dask": theirs}, options.rounds)
    ratios = {case: median_ratio(seconds["dask"], seconds["opserve"]) for case, seconds in raw.items()}
    rows = [(case, median(raw[case]["opserve"]), median(raw[case]["dask"]), ratio) for case, ratio in ratios.items()]
    print_table(("Work", "opserve, s", "dask.array, s", "Times Dask's speed"), rows, f"{usable_cpus()} threads each.")
    worst = min(ratios, key=ratios.__getitem__)
    targets = [
        at_least(f"Speed over dask.array, at worst ({worst})", ratios[worst], OVER_DASK[name]),
        under(f"The server's peak anonymous memory for {name}", max(samples) / MIB, 300, " MiB"),
    ]
    return Findings(targets, raw | {f"{name} peak bytes": max(samples)})


def _in_xarray(path: Path) -> np.ndarray:
    with xarray.open_dataset(path, chunks={"time": 16}) as file, np.errstate(invalid="ignore"):
        return np.nan_to_num(file.tos.mean("time", dtype=np.float64).compute(num_workers=usable_cpus()).values)


def _netcdf(options: Options) -> Findings:
    path = sample_file("tos.nc", options)
    with running_server("--data", path.parent) as server:

        def ours() -> np.ndarray:
            mean = calls.execute(server.client, "mean", {"file": "tos.nc/tos"}, dimensions=["time"], skipNan=True)
            return np.nan_to_num(mean)

        turns = {"xarray": partial(timed, _in_xarray, path), "opserve": partial(timed, ours)}
        seconds = race("NetCDF", turns, options.rounds)
    print_table(("Mean over time, decoded", "Seconds"), [(name, median(each)) for name, each in seconds.items()])
    return Findings(
        [at_least("NetCDF-4: speed over xarray", median_ratio(*seconds.values()), 2.5)], {"NetCDF": seconds}
    )


def _on_s3(options: Options, name: str) -> Findings:
    folder = sample_file(name, options).parent
    with ExitStack() as stack:
        turns, keys = {}, {"AWS_ACCESS_KEY_ID": "dummy", "AWS_SECRET_ACCESS_KEY": "dummy"}
        for side, delay in ("no delay", 0), ("delayed", DELAY):
            endpoint = f"http://127.0.0.1:{stack.enter_context(served_as_bucket(folder, delay))}"
            server = stack.enter_context(running_server("--data", "s3://b", env=keys | {"AWS_ENDPOINT_URL": endpoint}))
            calls.execute(server.client, "max", {"file": name, "slice": "0,0"})
            turns[side] = partial(timed, served, server, name, "mean", 0)
        s3fs = {"key": "dummy", "secret": "dummy", "endpoint_url": endpoint}
        s3fs |= {"client_kwargs": {"region_name": "us-east-1"}, "config_kwargs": {"max_pool_connections": 128}}
        turns["dask.array, delayed"] = partial(
            timed, partial(_in_dask, f"s3://b/{name}", "mean", 0, storage_options=s3fs)
        )
        with zarr.config.set({"async.concurrency": 64}):
            seconds = race(name, turns, options.rounds)
    print_table((f"Mean of {name} on S3", "Seconds"), [(side, median(each)) for side, each in seconds.items()])
    near, far, dask = seconds.values()
    targets = [
        at_least(f"S3, {name}: our rate with the delay, over that with none", median_ratio(near, far), 0.7),
        reported("The same, over dask.array with s3fs", median_ratio(dask, far)),
    ]
    return Findings(targets, {f"S3 {name}": seconds})


def _graph(options: Options) -> Findings:
    path = sample_file("zstd-4MiB.zarr", options)
    steps = [{"name": op, "op": op, "inputs": ["x"]} for op in STATISTICS]
    graph = {"inputs": {"x": {"file": path.name}}, "steps": steps}
    with running_server("--data", path.parent) as server:
        ways = {
            "one graph": lambda: list(calls.outputs(calls.post(server.client, graph, "/v1/graph")).values()),
            "five requests": lambda: [served(server, path.name, op) for op in STATISTICS],
        }
        seconds = race("the graph", {way: partial(timed, ask) for way, ask in ways.items()}, options.rounds)
    rows = [(way, median(each)) for way, each in seconds.items()]
    print_table(("Asked as", "Seconds"), rows, f"{', '.join(STATISTICS)} of the whole Zarr store.")
    what = "Five statistics of a compressed Zarr store: one graph's time over five requests'"
    return Findings([at_most(what, median_ratio(*seconds.values()), 0.5)], {"graph": seconds})


def measure(options: Options) -> Findings:
    others = {"NetCDF": _netcdf, "graph": _graph, "crowds": crowds.measure}
    others |= {f"S3 {name}": partial(_on_s3, name=name) for name in ("zstd-4MiB.zarr", "blosc-256KiB.zarr")}
    found = [_against_dask(name, options) for name in OVER_DASK]
    found += [part(options) for name, part in others.items() if options.wants(name)]
    targets = [target for each in found for target in each.targets]
    return Findings(targets, {case: value for each in found for case, value in each.raw.items()})
