"""The optional dependencies."""

import shlex
from functools import cache
from importlib.util import find_spec

from service.core.errors import Refusal

# The modules that each extra installs.
MODULES = {
    "zarr": ("zarr", "deflate", "numcodecs", "zstandard"),
    "netcdf": ("h5py", "hdf5plugin", "deflate", "google_crc32c", "numcodecs", "zstandard"),
    "gguf": ("gguf",),
    "parquet": ("pyarrow",),
    "s3": ("obstore", "botocore"),
    "dask": ("distributed",),
    "otel": ("opentelemetry.sdk", "opentelemetry.exporter.otlp.proto.http"),
    "plot": ("matplotlib",),
    "fast": ("numba",),
}


@cache
def is_installed(extra: str) -> bool:
    """Found without importing, since some of the modules are slow to load and run only in a child process."""
    try:
        return all(map(find_spec, MODULES[extra]))
    except ModuleNotFoundError:  # the parent of a dotted name
        return False


def require(extra: str, subject: str) -> None:
    """Call it before importing anything that needs the extra."""
    if not is_installed(extra):
        detail = f"{subject} needs opserve's {extra} extra, which is not installed."
        raise Refusal("unreadable_file", f"{detail} Add it with: pip install {shlex.join(_requirements(extra))}")


def _requirements(extra: str) -> list[str]:
    """They can be installed wherever opserve came from, which may be a wheel or a git URL, and is no index."""
    from importlib.metadata import requires  # noqa: PLC0415 - it is slow to load

    marked = (each.partition(";") for each in requires("opserve") or ())
    return [requirement for requirement, _, marker in marked if f"'{extra}'" in marker]
