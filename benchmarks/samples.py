"""The files that are measured. They are made once, with two decimals as an instrument would give."""

import math
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path

import netCDF4
import numpy as np
import zarr

from benchmarks.rig import CACHE, Options
from service.core.sizes import GIB, MIB

_BLOSC = zarr.codecs.BloscCodec(cname="lz4", shuffle="shuffle")
STORES = {"zstd-4MiB.zarr": (1024, "auto"), "blosc-4MiB.zarr": (1024, _BLOSC), "blosc-256KiB.zarr": (256, _BLOSC)}
BAND = 1024  # rows


def _readings(shape: tuple[int, ...], seed: int) -> np.ndarray:
    return np.random.default_rng(seed).standard_normal(shape, np.float32).round(2)


def _square(name: str, nbytes: int, path: Path) -> None:
    shape = (math.isqrt(nbytes // 4),) * 2
    if name in STORES:
        side, codec = STORES[name]
        target = zarr.create_array(path, shape=shape, chunks=(side, side), dtype="f4", compressors=codec)
    else:
        target = np.lib.format.open_memmap(path, "w+", np.float32, shape)
    for start in range(0, shape[0], BAND):
        target[start : start + BAND] = _readings((BAND, shape[1]), start)


def _climate(nbytes: int, path: Path) -> None:
    """As a climate model writes it: a chunk for each time, and a fill value over land."""
    grid = {"lat": 360, "lon": 720}
    is_land = np.sin(np.arange(720) / 40) + np.cos(np.arange(360) / 25)[:, None] > 0.6
    with netCDF4.Dataset(path, "w") as file:
        for name, size in {"time": None, **grid}.items():
            file.createDimension(name, size)
        options = {"zlib": True, "shuffle": True, "fill_value": 1e20, "chunksizes": (1, *grid.values())}
        tos = file.createVariable("tos", "f4", ("time", *grid), **options)
        for time in range(nbytes // (4 * is_land.size)):
            tos[time] = np.ma.array(_readings(is_land.shape, time) + 290, mask=is_land)


def sample_file(name: str, options: Options) -> Path:
    """x.npy has 4 GiB, and the others 1 GiB, before compression."""
    nbytes = options.size(4 * GIB if name == "x.npy" else GIB)
    return made_once(name, partial(_climate, nbytes) if name == "tos.nc" else partial(_square, name, nbytes), options)


def made_once(name: str, make: Callable[[Path], None], options: Options) -> Path:
    """A file or a folder, which is then in the page cache."""
    if not (path := CACHE / f"samples-{options.size(64)}" / name).exists():
        shutil.rmtree(drafts := path.parent / "drafts", ignore_errors=True)
        drafts.mkdir(parents=True)
        make(drafts / name)
        (drafts / name).rename(path)
        drafts.rmdir()
    for file in filter(Path.is_file, (path, *path.rglob("*"))):
        with file.open("rb") as stream:
            while stream.read(MIB):
                pass
    return path
