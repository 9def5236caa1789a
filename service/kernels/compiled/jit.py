"""How the loops are compiled: once, for one signature, when their module is imported."""

import inspect
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numba
import numpy.ma  # noqa: F401 - Numba would import it in the first call
from numba import types
from numba.extending import register_jitable

from service.kernels.compiled.cache import CachedLoop, folder_of_this_version, short_hash

Function = TypeVar("Function", bound=Callable[..., Any])

# Enough to vectorise a sum. The rest of `fastmath` would assume that there are no NaNs.
ANY_ORDER = {"reassoc"}

CACHE_FOLDER = folder_of_this_version()
_MADE: Counter[object] = Counter()  # one function may make several loops


def array(dtype: Any, dimensions: int, layout: str = "C", *, readonly: bool = False) -> Any:
    """A type for a signature. A read-only one also takes a writable array, and at any address."""
    return types.Array(dtype, dimensions, layout, readonly=readonly, aligned=not readonly)


def _name_in_cache(function: Callable[..., Any]) -> str:
    _MADE[code := function.__code__] += 1
    source = Path(inspect.getfile(function)).read_bytes()
    return f"{function.__name__}-{short_hash(source, code.co_firstlineno, _MADE[code])}"


def loop(*signature: Any) -> Callable[[Function], Function]:
    """Arguments of any other type raise, so nothing is ever compiled inside a request."""

    def compiled(function: Function) -> Any:
        dispatcher = numba.njit(function, nogil=True, error_model="numpy")
        dispatcher._cache = cached = CachedLoop(CACHE_FOLDER, _name_in_cache(function))
        with cached.turn():
            dispatcher.compile(signature)
        dispatcher.disable_compile()
        return dispatcher

    return compiled


def step(function: Function) -> Function:
    """For a function that only loops call."""
    return register_jitable(forceinline=True, error_model="numpy")(function)  # type: ignore[no-any-return]


def unordered_step(function: Function) -> Function:
    """As `step`, for one whose additions may be done in any order."""
    return register_jitable(forceinline=True, fastmath=ANY_ORDER)(function)  # type: ignore[no-any-return]


def fused_step(function: Function) -> Function:
    """As `step`, for one whose products may be added without being rounded first."""
    return register_jitable(forceinline=True, fastmath={"contract"})(function)  # type: ignore[no-any-return]
