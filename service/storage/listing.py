"""What the listings of uploads and of files share."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from service.core.errors import Refusal
from service.storage.arrays import DiskArray


@contextmanager
def skip_unreadable() -> Iterator[None]:
    """A listing leaves out what is damaged or has just gone, but not what we were too busy to open."""
    try:
        yield
    except Refusal as refusal:
        if refusal.code == "overloaded":
            raise


def describe_each(
    names: Iterable[str], open_array: Callable[[str], AbstractContextManager[DiskArray]], after: str, prefix: str
) -> Iterator[dict[str, Any]]:
    for name in names:
        if name > after and name.startswith(prefix):
            with skip_unreadable(), open_array(name) as array:
                yield array.describe()
