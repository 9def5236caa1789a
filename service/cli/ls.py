"""`opserve ls`."""

import argparse
import asyncio
from typing import Any

from pydantic import ByteSize

from service.cli.backend import backend_for
from service.cli.paths import FILE, REF
from service.cli.readings import dtype_as_read
from service.cli.surveys import PATH_FORMS, add_options, label, print_json, size_of
from service.cli.terminal import print_table, printable, shape_text
from service.core.dtypes import read_dtype
from service.storage.listing import Listed


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH", nargs="?", help=f"{PATH_FORMS}. ref: alone is every upload")
    add_options(parser)


async def _find(path: str, flags: argparse.Namespace) -> dict[str, Listed]:
    async with backend_for(flags) as backend:
        return await backend.under(path)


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


def _row(entry: dict[str, Any]) -> list[str]:
    dtype = entry["dtype"] + (f" ({entry['storedDtype']})" if "storedDtype" in entry else "")
    names = ", ".join(name or "-" for name in entry.get("dimensionNames", ()))
    size = ByteSize(entry["bytes"]).human_readable(separator=" ")
    return [entry["name"], dtype, shape_text(entry["shape"]), size, names]


def handle(flags: argparse.Namespace) -> None:
    arrays, unreadable = [], []
    path = flags.path or (FILE if flags.url else ".")
    for name, each in asyncio.run(_find(path, flags)).items():
        if each.is_readable:
            arrays.append(_as_read(each, flags.decode) | {"name": label(name, path)})
        else:
            unreadable.append(each.entry | {"name": label(name, path)})
    if flags.json:
        print_json({"arrays": arrays, "unreadable": unreadable})
        return
    if arrays:
        print_table(("name", "dtype", "shape", ">size", "dimensions"), list(map(_row, arrays)))
    for entry in unreadable:
        print(printable(f"unreadable: {entry['detail']}"))
