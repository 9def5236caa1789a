"""Fuzz targets for what people type: selections, dates, time units, patterns and the two TOML files."""

import json
import tempfile
import warnings
from contextlib import contextmanager, suppress
from functools import cache
from itertools import islice
from pathlib import Path

import cftime
import numpy as np

from service.api.functions.file import load_functions
from service.api.keys import digest_of, read_keys
from service.calls.registry import find_op
from service.core.calendars import CALENDARS, as_text, instants_of, period_of, read_calendar
from service.core.errors import Refusal
from service.core.text import read_json
from service.engine.jobs import copy_job, op_job
from service.settings import Settings
from service.storage.conventions import readable
from service.storage.listing import Page
from service.storage.times import time_units
from service.wire import requests
from service.wire.formats import Format
from service.wire.tensors import read_tensor
from tests.storage import samples
from tests.wire.answering import CUBE, Target, answer, strict_json

ROOT = Path(__file__).parents[2]

_AXES = {
    "time": ["2020-01-31", "2020-02-01T06:00", "2021-02-28"],
    "lat": [10.5, 0.1, -10.5],
    "lon": [0, 120, 240],
    "station": ["Oslo", "Bern", "Oslo"],
}
_GRID = {"dtype": "int8", "shape": [3] * 4, "data": [*range(81)], "dimensionNames": [*_AXES], "coordinates": _AXES}
_SELECTIONS = [
    {"time": "2020-02", "lat": {"from": -5, "to": 11}, "station": ["Bern"]},
    {"time": {"from": "2020-01-31T23:00-01:00"}, "lon": {"from": 170, "to": -10}, "lat": [0.1, "10.5"]},
    {"time.month": [2, 1], "time.year": {"to": 2020}, "lon": -120, "lat": 10.5},
    '{"time.season": "DJF", "lon": [480]}',
]


async def _selection(data):
    op, grid = find_op("sel"), read_tensor(_GRID, Format.JSON)
    for method in "nearest", "exact":
        await answer(op_job(op, requests.read_arguments(op, {"at": read_json(data), "method": method}), [grid]))


def _check_written_and_read_back(instants, calendar):
    for instant, text in zip(instants, as_text(np.asarray(instants), calendar), strict=True):
        assert period_of(text, calendar).start == instant


def _calendar_and_text(data):
    calendar, _, text = data.decode(errors="replace").partition("\n")
    return read_calendar(calendar), text


def _even_before_the_year_1():
    """cftime warns of such dates in some calendars."""
    return warnings.catch_warnings(action="ignore", category=cftime.CFWarning)


async def _date(data):
    calendar, text = _calendar_and_text(data)
    with _even_before_the_year_1():
        start, end = period_of(text, calendar)
        assert start < end
        _check_written_and_read_back([start, end - 1], calendar)


async def _time_units(data):
    calendar, units = _calendar_and_text(data)
    time_units(None, {"units": units, "calendar": calendar})
    for numbers in np.array([0, 1, 400], "i2"), np.array([0.25, 59.1], "f4"):
        with _even_before_the_year_1():
            _check_written_and_read_back(instants_of(numbers, units, calendar), calendar)


@cache
def _folder():
    """It is removed when the process ends."""
    folder = tempfile.TemporaryDirectory()
    for name in "a/1", "a/2", "a/10", "a/.hidden", "b/[é]", "b/*", "b/deep/1":
        path = Path(folder.name, f"{name}.npy")
        path.parent.mkdir(exist_ok=True)
        np.save(path, CUBE)
    for name in "m1", "m2":
        np.savez(Path(folder.name, name), **{"w.0": CUBE, "w.1": CUBE[0], "in/w": CUBE})
    return folder


async def _pattern(data):
    name, files = data.decode(errors="replace"), samples.data_in(Path(_folder().name))
    with suppress(Refusal):
        list(islice(files.list(Page(prefix=name)), 20))
    with files.template(name) as template:
        for opening in map(template.open, template.matches()) if template else [files.open(name)]:
            with readable(opening, True) as array:
                await answer(copy_job(array))


@contextmanager
def _saved(data):
    with tempfile.NamedTemporaryFile(suffix=".toml", buffering=0) as file:
        file.write(data)
        yield Path(file.name)


async def _functions(data):
    with _saved(data) as path:
        functions = load_functions(Settings.model_construct(functions=path, data=".", store=Path()))
    for function in functions.values():
        strict_json([json.dumps(function.describe()).encode()])


async def _keys(data):
    with _saved(data) as path:
        callers = read_keys(path, ["best"], "the server's own")
    assert all(len(digest) == 32 for digest in callers)


_KEYS = f"""\
[search]
sha256 = "{digest_of(b"one").hex()}"
files = ["embeddings/", 'labels.npy']
uploads = "search."
functions = ["best"]

[admin]  # who may do all
sha256 = "{digest_of(b"two").hex()}"
files = "*"
metrics = true
"""

TARGETS = {
    "selection": Target(_selection, [json.dumps(each).encode() for each in _SELECTIONS]),
    "date": Target(
        _date,
        [
            *(f"{calendar}\n1582-10-04T23:59:59.5+01:00".encode() for calendar in CALENDARS),
            b"360_day\n2020-02-30 6Z",
            b"noleap\n-0001-12",
            b"gregorian\n2020",
        ],
    ),
    "time_units": Target(
        _time_units,
        [
            *(f"{calendar}\ndays since 1850-1-1".encode() for calendar in CALENDARS),
            b"standard\nHours since 1992-10-8 15:15:42.5 -6:00",
            b"360_day\nmonths since 0000-01-01T00:00:00Z",
            b"proleptic_gregorian\nnanoseconds since 1970-01-01 UTC",
        ],
    ),
    "pattern": Target(
        _pattern, [b"a/*.npy", b"?/?.npy", b"m*.npz/w.0", b"m1.npz/w.{n}", b"m?.npz/{n}", b"{n}.npy", b"b/*.npy"]
    ),
    "functions": Target(
        _functions, [(ROOT / folder / "functions.toml").read_bytes() for folder in ("clients", "examples/functions")]
    ),
    "keys": Target(_keys, [_KEYS.encode()]),
}
