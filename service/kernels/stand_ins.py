"""Where compiled kernels stand in for NumPy's, in a process that has loaded them.

The NumPy kernels define every op. One that has a stand-in names it, and runs itself whenever that declines. Going by
name keeps Numba out of every other module, and out of what is sent to a cluster's workers.
"""

import importlib
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Literal, TypeAlias, TypeVar

from service.core.errors import Refusal
from service.core.extras import is_installed, require

Kernels: TypeAlias = Literal["compiled", "numpy"]
Kernel = TypeVar("Kernel", bound=Callable[..., Any])

DECLARED: dict[str, Callable[..., Any]] = {}  # by importing `compiled`
IN_USE: dict[str, Callable[..., Any]] = {}
_HERE: ContextVar[dict[str, Callable[..., Any]]] = ContextVar("stand-ins")  # in place of those, within `using`


def load(kernels: Kernels) -> dict[str, Callable[..., Any]]:
    if kernels == "numpy":
        return {}
    require("fast", "--kernels compiled")
    try:
        importlib.import_module("service.kernels.compiled")
    except Exception as error:  # most likely a Numba that does not suit this NumPy
        reason = f"{type(error).__name__}: {error}".splitlines()[0]
        detail = f"The compiled kernels cannot be loaded ({reason}). Reinstall the fast extra, or give --kernels numpy."
        raise Refusal("unreadable_file", detail) from error
    return DECLARED


def use(kernels: Kernels | None) -> Kernels:
    """For the whole process, and before any request, as loading takes a while. None is for the best that it has."""
    if kernels is None:
        try:
            return use("compiled" if is_installed("fast") else "numpy")
        except Refusal as fault:
            logging.getLogger("opserve").warning("%s Going on with NumPy's.", fault)
            return use("numpy")
    IN_USE.clear()
    IN_USE.update(load(kernels))
    return kernels


def in_use() -> Kernels:
    return "compiled" if _HERE.get(IN_USE) else "numpy"


@contextmanager
def using(kernels: Kernels) -> Iterator[None]:
    """For this thread alone, since a cluster's worker may serve several servers at once."""
    token = _HERE.set(load(kernels))
    try:
        yield
    finally:
        _HERE.reset(token)


def stand_in(name: str) -> Callable[[Kernel], Kernel]:
    """Declare a function that takes what the NumPy kernel does, and gives the same or None."""

    def declare(kernel: Kernel) -> Kernel:
        DECLARED[name] = kernel
        return kernel

    return declare


def sifting_stand_in(name: str) -> Callable[[Kernel], Kernel]:
    """For an accumulator's stand-in that can also take a `Sieve`, after a block that leaves nothing out by itself."""
    return lambda kernel: stand_in(sifting(name))(stand_in(name)(kernel))


def sifting(name: str | None) -> str:
    return f"{name} through a sieve"


def find(name: str | None) -> Callable[..., Any] | None:
    return _HERE.get(IN_USE).get(name) if name else None


def attempt(name: str | None, *arguments: Any) -> Any:
    """What the stand-in gives, or None if it is not in use or declines."""
    kernel = find(name)
    return kernel(*arguments) if kernel else None
