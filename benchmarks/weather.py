"""Ten years of made-up daily weather, as a climate model writes it: NetCDF-4, with a compressed map in each chunk."""

from functools import partial
from pathlib import Path

import netCDF4
import numpy as np

from benchmarks.rig import Options
from benchmarks.samples import made_once

DAYS = 3650
LATITUDES = np.linspace(-89.375, 89.375, 144)
LONGITUDES = np.arange(192) * 1.875
UNITS = {"tas": "K", "pr": "mm/day"}


def _map(variable: str, day: int) -> np.ndarray:
    random, shape = np.random.default_rng(day), (len(LATITUDES), len(LONGITUDES))
    if variable == "pr":
        return random.gamma(0.4, 6, shape).round(1)
    latitudes = np.radians(LATITUDES)[:, None]
    season = -15 * np.sin(latitudes) * np.cos(2 * np.pi * day / 365)
    return (260 + 40 * np.cos(latitudes) + season + random.normal(0, 3, shape)).round(2)


def _write(variable: str, days: range, path: Path) -> None:
    axes = {
        "time": (np.array(days) + 0.5, {"units": "days since 2001-01-01", "calendar": "noleap"}),
        "lat": (LATITUDES, {"units": "degrees_north"}),
        "lon": (LONGITUDES, {"units": "degrees_east"}),
    }
    with netCDF4.Dataset(path, "w") as file:
        for name, (values, attributes) in axes.items():
            file.createDimension(name, None if name == "time" else len(values))
            coordinate = file.createVariable(name, "f8", (name,))
            coordinate.setncatts(attributes)
            coordinate[:] = values
        chunk = (1, len(LATITUDES), len(LONGITUDES))
        maps = file.createVariable(
            variable, "f4", tuple(axes), zlib=True, complevel=1, chunksizes=chunk, fill_value=1e20
        )
        maps.units = UNITS[variable]
        for index, day in enumerate(days):
            maps[index] = _map(variable, day)


def _days(options: Options) -> range:
    return range(60 if options.quick else DAYS)


def decade_file(variable: str, options: Options) -> Path:
    return made_once(f"{variable}.nc", partial(_write, variable, _days(options)), options)


def daily_files(variable: str, options: Options) -> Path:
    """A folder with the same values as `decade_file`."""

    def write_all(folder: Path) -> None:
        folder.mkdir()
        for day in _days(options):
            _write(variable, range(day, day + 1), folder / f"{variable}_{day:04}.nc")

    return made_once(f"{variable}-daily", write_all, options)
