"""The settings of an engine that works for one command. A server's `Settings` take long to import."""

import sys
from pathlib import Path
from typing import NamedTuple

from service.core.sizes import GIB

# These are a server's defaults too.
INLINE_BELOW = 2_000_000  # element visits: under a millisecond, and enough that a hand-off to a thread adds little
SCRATCH_QUOTA = 64 * GIB


class SoloSettings(NamedTuple):
    """Each field means what it does in `Settings`."""

    memory_each: int
    threads_each: int
    scratch: Path | None = None
    scratch_quota: int = SCRATCH_QUOTA
    inline_below: int = INLINE_BELOW
    workers: int = 1
    scheduler: None = None
    max_output: int = sys.maxsize
    max_values: int = sys.maxsize
    max_queue: int = sys.maxsize
