"""Where compiled kernels stand in for NumPy's, in a process that has loaded them.

The NumPy kernels define every op. One that has a stand-in names it, and runs itself whenever that declines. Going by
name keeps Numba out of every other module, and out of what is sent to a cluster's workers.
"""

import importlib
from collections.abc import Callable
from typing import Any, Literal, TypeAlias, TypeVar

from service.core.extras import require

Kernels: TypeAlias = Literal["compiled", "numpy"]
Kernel = TypeVar("Kernel", bound=Callable[..., Any])

DECLARED: dict[str, Callable[..., Any]] = {}  # by importing `compiled`
IN_USE: dict[str, Callable[..., Any]] = {}


def use(kernels: Kernels) -> None:
    """For the whole process. Loading the compiled ones takes a while, so it is done before any request."""
    IN_USE.clear()
    if kernels == "compiled":
        require("fast", "--kernels compiled")
        importlib.import_module("service.kernels.compiled")
        IN_USE.update(DECLARED)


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
    return IN_USE.get(name) if name else None


def attempt(name: str | None, *arguments: Any) -> Any:
    """What the stand-in gives, or None if it is not in use or declines."""
    kernel = find(name)
    return kernel(*arguments) if kernel else None
