"""Cores and memory, as Linux shows them."""

import os
import platform
import re
import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from harness.servers import Server, running_server

CORES = sorted(os.sched_getaffinity(0))
SERVER_CORE, CLIENT_CORE = CORES[0], CORES[-1]


def describe_host() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    processor = model[1] if model else platform.machine()
    return f"{processor}, {len(CORES)} cores, Python {platform.python_version()}, NumPy {np.__version__}"


def on_core(core: int, *command: object) -> list[str]:
    return ["taskset", "--cpu-list", str(core), *map(str, command)]


def server_on_one_core(*flags: object, **options: Any) -> AbstractContextManager[Server]:
    return running_server(*flags, command=on_core(SERVER_CORE, sys.executable, "-m", "service"), **options)


@contextmanager
def pinned(core: int = SERVER_CORE) -> Iterator[None]:
    """Keep this thread, and those that it starts, on one core."""
    os.sched_setaffinity(0, {core})
    try:
        yield
    finally:
        os.sched_setaffinity(0, CORES)


def memory_of(pid: int, field: str) -> int:
    """Bytes. VmRSS is all that is resident, VmHWM its peak, and RssAnon the part that is not page cache."""
    (kibibytes,) = re.findall(rf"^{field}:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text(), re.MULTILINE)
    return int(kibibytes) * 1024


@contextmanager
def anonymous_memory(pid: int, every: float) -> Iterator[list[int]]:
    """Samples of RssAnon, of which Linux keeps no peak."""
    samples, done = [memory_of(pid, "RssAnon")], threading.Event()

    def watch() -> None:
        while not done.wait(every):
            samples.append(memory_of(pid, "RssAnon"))

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield samples
    finally:
        done.set()
        watcher.join()
