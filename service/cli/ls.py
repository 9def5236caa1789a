"""`opserve ls`."""

import argparse
import asyncio
from typing import Any

from service.cli.paths import FILE, REF
from service.cli.places import PlaceOptions, place_for
from service.cli.readings import dtype_as_read
from service.cli.surveys import PATH_FORMS, add_options, label, print_json, size_of
from service.cli.terminal import print_table, printable, shape_text
from service.core.dtypes import read_dtype
from service.storage.listing import Listed


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH", nargs="?", help=f"{PATH_FORMS}. ref: alone is every upload")
    add_options(parser)


async def _find(path: str, options: PlaceOptions) -> dict[str, Listed]:
    async with place_for(options) as place:
        return await place.under(path)


def _as_read(array: Listed, decode: bool | None) -> dict[str, Any]:
    entry = dict(array.entry)
    stored = entry.pop("storedDtype", entry["dtype"])
    entry["dtype"] = dtype_as_read(array.entry, decode)
    if stored != entry["dtype"]:
        entry["storedDtype"] = stored
    if decode is False and not array.name.startswith(REF):
        entry.pop("hasMissingValues", None)
    return entry | {"bytes": size_of(array) * read_dtype(entry["dtype"]).itemsize}


def _row(entry: dict[str, Any]) -> list[str]:
    dtype = entry["dtype"] + (f" ({entry['storedDtype']})" if "storedDtype" in entry else "")
    names = ", ".join(name or "-" for name in entry.get("dimensionNames", ()))
    return [entry["name"], dtype, shape_text(entry["shape"]), _size_text(entry["bytes"]), names]


def _size_text(nbytes: int) -> str:
    power = min(max(nbytes.bit_length() - 1, 0) // 10, 5)
    return f"{nbytes / 1024**power:.1f} {'KMGTP'[power - 1]}iB" if power else f"{nbytes} B"


def handle(path: str | None, as_json: bool, **flags: Any) -> None:
    arrays, unreadable = [], []
    options = PlaceOptions.take_from(flags)
    path = path or (FILE if options.url else ".")
    for name, each in asyncio.run(_find(path, options)).items():
        if each.is_readable:
            arrays.append(_as_read(each, options.decode) | {"name": label(name, path)})
        else:
            unreadable.append(each.entry | {"name": label(name, path)})
    if as_json:
        print_json({"arrays": arrays, "unreadable": unreadable})
        return
    if arrays:
        print_table(("name", "dtype", "shape", ">size", "dimensions"), list(map(_row, arrays)))
    for entry in unreadable:
        print(printable(f"unreadable: {entry['detail']}"))
