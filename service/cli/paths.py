"""Where a name on the command line leads: to a server, or to a path on this machine."""

import os
from pathlib import Path

from service.cli.flags import CommandError
from service.core.errors import show

STANDARD_INPUT = "-"
TEXT = "text:"  # an input that is text, for an argument
REF, FILE = "ref:", "file:"  # with --url, a server's uploads and its files


def local_path(name: str) -> Path | None:
    """The file or folder of that name, or the file that would hold it, as `sst.nc` holds `sst.nc/tos`."""
    path = Path(name)
    if os.path.lexists(path):
        return path
    return next(filter(os.path.isfile, path.parents), None)


def check_not_a_path(name: str, other_meaning: str) -> None:
    if local_path(name):
        raise CommandError(
            f"{show(name)} could be a path here or {other_meaning}. "
            f"Write ./{name} for the first, or work in another folder for the second."
        )
