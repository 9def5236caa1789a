"""Questions in the data's own terms, on ten years of daily maps: against xarray with flox and Dask, and against CDO."""

import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

import dask
import numpy as np
import psutil
import xarray as xr

from benchmarks.host import memory_of
from benchmarks.report import Target, at_least, at_most, print_table, reported, under
from benchmarks.rig import ROOT, Findings, Options, Timed, Unavailable, median_ratio, race, timed
from benchmarks.weather import daily_files, decade_file
from harness import calls
from harness.servers import Server, running_server
from service.core.sizes import MIB

THREADS = 2
DASK_CHUNKS = {"time": 146}  # 16 MB
TOLERANCE = 1e-4  # the peers add up in float32, and CDO works out each cell's area from its corners


class Case(NamedTuple):
    variable: str
    expression: str
    in_xarray: Callable[[xr.DataArray], xr.DataArray]
    in_cdo: str | None = None


def _dry_spell(rain: xr.DataArray) -> xr.DataArray:
    is_dry = rain < 1
    so_far = is_dry.cumsum("time")
    return (so_far - so_far.where(~is_dry).ffill("time").fillna(0)).max("time")


def _monthly_percentile(t: xr.DataArray) -> xr.DataArray:
    return t.chunk(time=-1, lat=12).groupby("time.month").quantile(0.9)  # flox needs all times in one chunk


CASES = {
    "monthly climatology": Case(
        "tas", 'mean(x, by="time.month")', lambda t: t.groupby("time.month").mean(), "ymonmean"
    ),
    "area-weighted series": Case(
        "tas",
        'weighted_mean(x, cos(radians(coord(x, dimensions="lat"))), dimensions=["lat", "lon"])',
        lambda t: t.weighted(np.cos(np.radians(t.lat))).mean(["lat", "lon"]),
        "fldmean",
    ),
    "maximum of a 30-day mean": Case(
        "tas",
        'max(rolling(x, reduce="mean", window=30, dimensions="time"), dimensions="time")',
        lambda t: t.rolling(time=30).mean().max("time"),
    ),
    "longest dry spell": Case("pr", 'longest_run(x < 1, dimensions="time")', _dry_spell),
    "90th percentile of each month": Case("tas", 'percentile(x, q=90, by="time.month")', _monthly_percentile),
}
ANOMALY = 'x - mean(x, by="time.month")'
BOX = 'mean(sel(x, time="{year}", lat=slice(35, 60), lon=slice(0, 30)), dimensions="time")'


def _served(server: Server, expression: str, file: str) -> np.ndarray:
    graph = {"inputs": {"x": {"file": file}}, "steps": [{"name": "y", "expression": expression}]}
    return calls.outputs(calls.post(server.client, graph, "/v1/graph"))["y"]


def _in_xarray(case: Case, path: Path) -> np.ndarray:
    with xr.open_dataset(path, chunks=DASK_CHUNKS) as file:
        return case.in_xarray(file[case.variable]).values


def _in_cdo(*words: object) -> None:
    subprocess.run(["cdo", "--silent", "-P", str(THREADS), *map(str, words)], check=True, stderr=subprocess.DEVNULL)


def _written(write: Callable[[Path], object], part: Callable[[xr.DataArray], xr.DataArray]) -> Timed:
    """Only the writing is timed. The answer is a part of what was written."""
    with tempfile.TemporaryDirectory() as folder:
        seconds = timed(write, output := Path(folder, "result.nc")).seconds
        with xr.open_dataarray(output, drop_variables=["time_bnds"]) as result:
            return Timed(seconds, part(result).values)


def _helpers_bytes(server: Server) -> int:
    return sum(memory_of(each.pid, "VmHWM") for each in psutil.Process(server.process.pid).children())


def _over_peers(name: str, seconds: dict[str, list[float]]) -> list[Target]:
    bounds = {"xarray": 2.5, "CDO": 1}
    ratios = {peer: median_ratio(seconds[peer], seconds["opserve"]) for peer in bounds if peer in seconds}
    return [at_least(f"{name}: speed over {peer}", ratio, bounds[peer]) for peer, ratio in ratios.items()]


def _question(name: str, options: Options) -> Findings:
    case = CASES[name]
    path = decade_file(case.variable, options)
    file = f"{path.name}/{case.variable}"
    with running_server("--data", path.parent, "--threads", THREADS) as server:
        _served(server, "x[0, 0, 0]", file)  # its imports are not the question's cost
        peak = _helpers_bytes(server)  # which have now opened the file, and end when they are idle
        contenders = {
            "opserve": partial(timed, _served, server, case.expression, file),
            "xarray": partial(timed, _in_xarray, case, path),
        }
        if case.in_cdo:
            contenders["CDO"] = partial(_written, partial(_in_cdo, case.in_cdo, path), xr.DataArray.squeeze)
        seconds = race(name, contenders, options.rounds, TOLERANCE)
        peak += memory_of(server.process.pid, "VmHWM")
    memory = under(f"{name}: peak memory of the server and its helpers", peak / MIB, 500, " MiB")
    return Findings([*_over_peers(name, seconds), memory], {name: seconds})


def _anomaly_to_netcdf(name: str, options: Options) -> Findings:
    """Each contender is a whole command, and pays for its start."""
    path = decade_file("tas", options)

    def ours(output: Path) -> None:
        words = [sys.executable, "-m", "service", "eval", ANOMALY, f"x={path}/tas", "--output", output]
        subprocess.run(words, check=True, stdout=subprocess.DEVNULL)

    def in_xarray(output: Path) -> None:
        subprocess.run([sys.executable, ROOT / "benchmarks/peers/anomaly.py", path, output], check=True)

    writers = {"opserve": ours, "xarray": in_xarray, "CDO": partial(_in_cdo, "ymonsub", path, "-ymonmean", path)}
    # An anomaly is near zero, and its error is that of the temperatures.
    contenders = {who: partial(_written, write, lambda x: x[::37] + 288) for who, write in writers.items()}
    seconds = race(name, contenders, options.rounds, TOLERANCE)
    return Findings(_over_peers(name, seconds), {name: seconds})


def _box_of_many_files(name: str, options: Options) -> Findings:
    one, folder = decade_file("tas", options), daily_files("tas", options)
    year = "2001" if options.quick else "2005"

    def in_xarray() -> np.ndarray:
        with xr.open_mfdataset(f"{folder}/*.nc") as files:
            return files.tas.sel(time=year, lat=slice(35, 60), lon=slice(0, 30)).mean("time").values

    with running_server("--data", one.parent, "--threads", THREADS) as server:
        from_one = partial(timed, _served, server, BOX.format(year=year), f"{one.name}/tas")
        from_many = partial(timed, _served, server, BOX.format(year=year), f"{folder.name}/*.nc/tas")
        from_one()
        first = race(name, {"opserve": from_many, "xarray": partial(timed, in_xarray)}, 1, TOLERANCE)
        warm = race(name, {"opserve": from_many, "one file": from_one}, 3 * options.rounds)
    targets = [
        at_most(f"{name}: time over that from one file, once warm", median_ratio(*warm.values()), 2),
        reported(f"{name}: speed over open_mfdataset, the first time", median_ratio(first["xarray"], first["opserve"])),
    ]
    return Findings(targets, {f"{name}, the first time": first, f"{name}, warm": warm})


def measure(options: Options) -> Findings:
    if not shutil.which("cdo"):
        raise Unavailable("This part needs cdo.")
    parts = dict.fromkeys(CASES, _question) | {"anomaly": _anomaly_to_netcdf, "a box of many files": _box_of_many_files}
    with dask.config.set(scheduler="threads", num_workers=THREADS):
        found = [part(name, options) for name, part in parts.items() if options.wants(name)]
    raw = {name: seconds for each in found for name, seconds in each.raw.items()}
    rows = [(name, who, median(each)) for name, seconds in raw.items() for who, each in seconds.items()]
    print_table(("Work", "By", "Seconds"), rows, f"{THREADS} threads each.")
    return Findings([target for each in found for target in each.targets], raw)
