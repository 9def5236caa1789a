"""`opserve ls`."""

import argparse
import asyncio
from typing import Any

from pydantic import ByteSize

from service.cli.backend import backend_for
from service.cli.folding import Folded, find_repeats, find_series
from service.cli.paths import FILE, REF
from service.cli.surveys import PATH_FORMS, add_options, print_json
from service.cli.terminal import print_table, printable, shape_text
from service.core.calendars import STANDARD, is_date
from service.core.dtypes import read_dtype
from service.storage.listing import Listed
from service.surveys.places import label, size_of
from service.surveys.readings import dtype_as_read


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH", nargs="?", help=f"{PATH_FORMS}. ref: alone is every upload")
    add_options(parser)
    parser.add_argument("--each", action="store_true", help="list each file of a series by itself")


async def _find(path: str, flags: argparse.Namespace) -> tuple[dict[str, Listed], dict[str, Folded]]:
    async with backend_for(flags) as backend:
        found = await backend.under(path)
        return found, {} if flags.each else await find_series(backend, found)


def _as_read(array: Listed, decode: bool | None) -> dict[str, Any]:
    entry = dict(array.entry)
    stored = entry.pop("storedDtype", entry["dtype"])
    entry["dtype"] = dtype_as_read(array.entry, decode)
    if stored != entry["dtype"]:
        entry["storedDtype"] = stored
    if decode is False and not array.name.startswith(REF):
        entry.pop("hasMissingValues", None)
    held_as = "int64" if entry["dtype"] == "text" else entry["dtype"]
    return entry | {"bytes": size_of(array) * read_dtype(held_as).itemsize}


def _end(coordinate: Any) -> str:
    if isinstance(coordinate, str):
        return coordinate.removesuffix(":00").removesuffix("T00:00") if is_date(coordinate) else coordinate
    return f"{coordinate:g}" if isinstance(coordinate, float) else str(coordinate)


def _dimensions(entry: dict[str, Any]) -> str:
    axes = []
    for name in entry.get("dimensionNames", ()):
        ends = dict.fromkeys(map(_end, entry.get("extents", {}).get(name, ())))
        axes.append(f"{name or '-'} {'..'.join(ends)}".strip())
    calendar = entry.get("calendar", STANDARD)
    return ", ".join(axes) + (f" ({calendar})" if calendar != STANDARD else "")


def _cells(entry: dict[str, Any]) -> dict[str, str]:
    return {
        "name": entry["name"],
        ">files": str(entry.get("files", "")),
        "dtype": entry["dtype"] + (f" ({entry['storedDtype']})" if "storedDtype" in entry else ""),
        "shape": shape_text(entry["shape"]),
        ">size": ByteSize(entry["bytes"]).human_readable(separator=" "),
        "units": entry.get("units", ""),
        "dimensions": _dimensions(entry),
    }


def _print_arrays(entries: list[dict[str, Any]]) -> None:
    rows = list(map(_cells, entries))
    header = [title for title in rows[0] if title == "dimensions" or any(row[title] for row in rows)]
    print_table(header, [[row[title] for title in header] for row in rows])


def handle(flags: argparse.Namespace) -> None:
    path = flags.path or (FILE if flags.url else ".")
    found, series = asyncio.run(_find(path, flags))

    def entry(name: str, array: Listed) -> dict[str, Any]:
        return _as_read(array, flags.decode) | {"name": label(name, path.removeprefix(FILE))}

    arrays = {name: entry(name, each) for name, each in found.items() if each.is_readable}
    unreadable = [
        each.entry | {"name": label(name, path.removeprefix(FILE))}
        for name, each in found.items()
        if not each.is_readable
    ]
    if flags.json:
        joined = [entry(pattern, each.array) | {"members": list(each.names)} for pattern, each in series.items()]
        print_json({"arrays": list(arrays.values()), "unreadable": unreadable} | ({"series": joined} if joined else {}))
        return
    repeats = {f"{name} (+{len(each.names) - 1} alike)": each for name, each in find_repeats(found, series).items()}
    for title, (array, names) in (series | repeats).items():
        arrays[names[0]] = entry(title, array)
        for name in names[1:]:
            arrays.pop(name, None)
    if arrays:
        _print_arrays(list(arrays.values()))
    for each in unreadable:
        line = f"text: {each['name']}" if each.get("holdsText") else f"unreadable: {each['detail']}"
        print(printable(line))
