"""Writing a file whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import BinaryIO


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A draft that takes the place and the mode of the file at `path`, if the block ends well."""
    target = Path(path).resolve()  # a link goes on pointing at the file
    exists = target.exists()
    if exists and not target.is_file():
        raise FileExistsError(f"{target} is not a regular file, so a download cannot replace it.")
    draft = target.with_name(f".opserve-{secrets.token_hex(8)}.part")
    mode = 0o600 if exists else 0o666  # nobody may open the draft of a private file
    try:
        with open(draft, "xb", opener=partial(os.open, mode=mode)) as file:
            if exists:
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
