"""How the loops are compiled: once, for one signature, when their module is imported."""

import hashlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numba
from numba import types
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])

# Enough to vectorise a sum. The rest of `fastmath` would assume that there are no NaNs.
ANY_ORDER = {"reassoc"}


def _cache_folder() -> Path:
    """Numba notices a change only in a function's own file, so each version of this package has its own folder."""
    sources = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    version = hashlib.sha256(sources + bytes(bool(numba.config.BOUNDSCHECK))).hexdigest()[:16]
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "opserve" / version


numba.config.CACHE_DIR = str(_cache_folder())


def array(dtype: Any, dimensions: int, layout: str = "C", *, readonly: bool = False) -> Any:
    """A type for a signature. A read-only one also takes a writable array, and at any address."""
    return types.Array(dtype, dimensions, layout, readonly=readonly, aligned=not readonly)


def loop(*signature: Any) -> Callable[[Function], Function]:
    """Arguments of any other type raise, so nothing is ever compiled inside a request."""
    return numba.njit([signature], nogil=True, cache=True, error_model="numpy")  # type: ignore[no-any-return]


def step(function: Function) -> Function:
    """For a function that only loops call."""
    return register_jitable(forceinline=True, error_model="numpy")(function)  # type: ignore[no-any-return]


def unordered_step(function: Function) -> Function:
    """As `step`, for one whose additions may be done in any order."""
    return register_jitable(forceinline=True, fastmath=ANY_ORDER)(function)  # type: ignore[no-any-return]
