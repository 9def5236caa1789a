"""Every format that files can have. A module in this package that has a FORMAT is one.

All of them are imported here, so a format imports an optional library only once it opens a file.
"""

import importlib
import pkgutil
from contextlib import ExitStack

from service.core.errors import either
from service.storage import formats
from service.storage.formats import foreign
from service.storage.formats.format import HEAD_BYTES, Contents, FileFormat, Found
from service.storage.stores.store import Entry

_MODULES = [
    importlib.import_module(each.name) for each in pkgutil.iter_modules(formats.__path__, f"{formats.__name__}.")
]
FORMATS: list[FileFormat] = [module.FORMAT for module in _MODULES if hasattr(module, "FORMAT")]
NAME_FORMS = either(each.example for each in FORMATS)


def contents_of(entry: Entry, folder: Entry, files: ExitStack) -> Contents | None:
    """None for a plain folder, or a file in no format that we know. Its arrays can be read until `files` closes."""
    if not entry.is_whole:  # as an array, it would seem to lack chunks
        return None
    if entry.is_folder:
        return next(filter(None, (each.open_folder(entry) for each in FORMATS)), None)
    file = files.enter_context(entry.open())
    found = Found(file, file.first(HEAD_BYTES), folder, files)
    claimant = next((each for each in FORMATS if each.claims(found.head)), None)
    if not claimant and (known := foreign.by_content(found.head)):
        raise known.refusal(entry.name)
    if claimant := claimant or next((each for each in FORMATS if each.suspects(found)), None):
        contents = claimant.open(found)
        return contents and contents._replace(version=file.version)
    if known := foreign.by_name(entry.name):
        raise known.refusal(entry.name, "Its name is that of")
    return None
