"""Every format that files can have. Each is a module in this package, with a FORMAT.

A module is imported when a search reaches it, so a short command loads few. A server imports them all before it is
ready, so a format imports an optional library only once it opens a file.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import cache
from importlib import import_module

from service.core.errors import either
from service.storage.formats import foreign
from service.storage.formats.format import HEAD_BYTES, Contents, FileFormat, Found
from service.storage.stores.store import Entry

_OF_FOLDERS = ("zarr",)
_OF_FILES = ("npy", "safetensors", "sharded", "gguf", "netcdf3", "nd4j", "hdf5", "parquet", "zipped")
_BY_ALPHABET = tuple(sorted((*_OF_FOLDERS, *_OF_FILES)))


@cache
def _format(module: str) -> FileFormat:
    found: FileFormat = import_module(f"service.storage.formats.{module}").FORMAT
    return found


def _formats(modules: Sequence[str]) -> Iterator[FileFormat]:
    return map(_format, modules)


def every_format() -> list[FileFormat]:
    return list(_formats(_BY_ALPHABET))


def name_forms() -> str:
    return either(each.example for each in every_format())


def contents_of(entry: Entry, folder: Entry, files: ExitStack) -> Contents | None:
    """None for a plain folder, or a file in no format that we know. Its arrays can be read until `files` closes."""
    if not entry.is_whole:  # as an array, it would seem to lack chunks
        return None
    if entry.is_folder:
        return next(filter(None, (each.open_folder(entry) for each in _formats(_OF_FOLDERS))), None)
    file = files.enter_context(entry.open())
    found = Found(file, file.first(HEAD_BYTES), folder, files)
    claimant = next((each for each in _formats(_OF_FILES) if each.claims(found.head)), None)
    if not claimant and (known := foreign.by_content(found.head)):
        raise known.refusal(entry.name)
    if claimant := claimant or next((each for each in every_format() if each.suspects(found)), None):
        contents = claimant.open(found)
        return contents and contents._replace(version=file.version)
    if known := foreign.by_name(entry.name):
        raise known.refusal(entry.name, "Its name is that of")
    return None
