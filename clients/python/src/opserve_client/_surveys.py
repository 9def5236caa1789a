"""The calls that go through every array of a file, a folder or an upload."""

from typing import Any

from ._progress import Progress
from ._requests import Call, result_of
from ._values import (
    File,
    Ref,
)
from ._wire import (
    given,
    tensor,
)


def _place(place: Ref | File) -> dict[str, Any]:
    if not isinstance(place, Ref | File):
        raise TypeError("Only what is on the server can be surveyed. Give File(path) or Ref(name).")
    return given(tensor(place))


def stats(place: Ref | File, *, progress: Progress = False) -> Call[dict[str, Any]]:
    """The statistics of each array in a file, a folder or an upload, as `opserve stats --json` prints them."""
    return result_of("stats", _place(place), progress)


def diff(
    a: Ref | File,
    b: Ref | File,
    *,
    atol: float = 0,
    rtol: float = 0,
    strip_prefix: str = "",
    ignore_dtype: bool = False,
    progress: Progress = False,
) -> Call[dict[str, Any]]:
    """Compare two files, folders or uploads array by array, as `opserve diff --json` does."""
    rules = {"atol": float(atol), "rtol": float(rtol), "stripPrefix": strip_prefix, "ignoreDtype": bool(ignore_dtype)}
    return result_of("diff", {"a": _place(a), "b": _place(b)} | rules, progress)
