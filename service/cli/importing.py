"""Most of a short command's time, and of a server's start, goes to imports."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def importing_quickly() -> Iterator[None]:
    """Imports leave little garbage. Looking for it among them, now and at the exit, would take a third of the start."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # the engine uses no more, and starting them takes time
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")  # it would search every installed package for them
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
