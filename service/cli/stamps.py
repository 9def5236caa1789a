"""How the command knows a file that it wrote, and that nobody has changed since.

A CSV has no room for a signature, and programs copy a NetCDF file's attributes into files of their own. So the last six
digits of the time of change, in nanoseconds, are set to a checksum of the rest and of the size. Any write undoes that.
Where a file system keeps coarser times, no file passes for ours.
"""

import os
import stat
import zlib
from contextlib import suppress

_NANOSECONDS = 10**6  # that the stamp takes over


def _stamped_time(status: os.stat_result) -> int:
    milliseconds = status.st_mtime_ns // _NANOSECONDS
    checksum = zlib.crc32(f"{milliseconds} {status.st_size}".encode())
    return milliseconds * _NANOSECONDS + (checksum % _NANOSECONDS | 1)  # odd, as no coarse time is


def stamp(descriptor: int) -> None:
    status = os.fstat(descriptor)
    with suppress(OSError):  # not every file system lets times be set
        os.utime(descriptor, ns=(status.st_atime_ns, _stamped_time(status)))


def is_stamped(status: os.stat_result) -> bool:
    return stat.S_ISREG(status.st_mode) and status.st_mtime_ns == _stamped_time(status)
