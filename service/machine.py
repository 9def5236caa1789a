"""What this process may use of its machine, and how it asks for memory."""

import ctypes
import math
import os
import platform
from collections.abc import Iterator
from functools import cache
from itertools import product
from pathlib import Path

from threadpoolctl import threadpool_limits

from service.core.sizes import MIB

MAPPED_FROM = 32 * MIB  # the most that glibc will take from its heap, and so reuse

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8  # from glibc's malloc.h


def _cgroup_limits(controller: str, files: tuple[str, ...], root: Path) -> Iterator[list[int]]:
    """The numbers in these files, for the process's cgroup and each one above it. Version 2 names no controller."""
    membership = root / "proc/self/cgroup"
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controllers, path = line.split(":", 2)
        if controller not in controllers.split(","):
            continue
        # Version 1 mounts controllers together, not always under the name that this file has for them.
        mounts = {controllers, ",".join(reversed(controllers.split(","))), controller}
        for mount, group in product(mounts, (Path(path), *Path(path).parents)):
            folder = root / "sys/fs/cgroup" / mount / group.relative_to("/")
            if all((folder / file).exists() for file in files):
                words = [word for file in files for word in (folder / file).read_text().split()]
                if all(word.isdigit() for word in words):  # "max" and -1 mean no limit
                    yield list(map(int, words))


def usable_cpus(root: Path = Path("/")) -> int:
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = [
        *_cgroup_limits("", ("cpu.max",), root),
        *_cgroup_limits("cpu", ("cpu.cfs_quota_us", "cpu.cfs_period_us"), root),
    ]
    return min([cpus, *(math.ceil(quota / period) for quota, period in quotas)])


def memory_limit(root: Path = Path("/")) -> int | None:
    limits = [*_cgroup_limits("", ("memory.max",), root), *_cgroup_limits("memory", ("memory.limit_in_bytes",), root)]
    return min((limit for (limit,) in limits), default=None)


@cache
def _glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def reuse_freed_memory(up_to: int = 256 * MIB) -> None:
    """By default glibc hands each socket read and each block back to the system, and faults it in again."""
    if glibc := _glibc():
        glibc.mallopt(_M_MMAP_THRESHOLD, MAPPED_FROM)
        glibc.mallopt(_M_TRIM_THRESHOLD, min(up_to, 256 * MIB))
        glibc.mallopt(_M_ARENA_MAX, 1)  # a thread's own arena could not be trimmed on demand


def give_back_freed_memory() -> None:
    if glibc := _glibc():
        glibc.malloc_trim(0)


@cache
def hold_blas_to_one_thread() -> None:
    """It would start threads of its own for each product, beyond --threads."""
    threadpool_limits(1, "blas")
