"""What `run` and `eval` share: opening files, working here or on a server, and giving the result."""

import argparse
import asyncio
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple, get_args

import numpy as np

from service.cli.flags import CommandError
from service.cli.remote import Server
from service.core.dtypes import Array
from service.core.errors import Refusal
from service.core.specs import MAX_EXTENT
from service.core.text import read_scalar
from service.engine.engine import Engine
from service.engine.jobs import Job
from service.engine.loops.sources import Source, spec_of
from service.graph.leaves import Bare, bare
from service.kernels.numeric import working
from service.machine import reuse_freed_memory
from service.settings import DataAuth, Settings
from service.storage.arrays import sliced
from service.storage.conventions import readable
from service.storage.data import Data
from service.storage.stores.roots import S3, local_root, s3_root
from service.wire.formats import Format
from service.wire.replies import Encoding

FILE_FORMS = "x.npy, model.safetensors/<tensor name>, sst.nc/<variable>, s3://bucket/x.npy and so on, or a number"


class Options(NamedTuple):
    """The flags of every command that computes."""

    slicing: str | None
    decode: bool | None
    data_auth: str
    url: str | None
    api_key: str | None
    as_json: bool
    output: Path | None

    @classmethod
    def take_from(cls, flags: dict[str, Any]) -> "Options":
        return cls(*map(flags.pop, cls._fields))


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--slice", dest="slicing", metavar="SLICE", help="a part of each file, such as 0:10,:,5")
    parser.add_argument(
        "--decode",
        action=argparse.BooleanOptionalAction,
        help="apply fill values, scale and offset. Default: only for NetCDF and HDF5",
    )
    parser.add_argument(
        "--data-auth",
        choices=get_args(DataAuth),
        default=os.getenv("OPSERVE_DATA_AUTH") or "keys",
        help="for s3:// names, as for a server (OPSERVE_DATA_AUTH)",
    )
    parser.add_argument("--url", help="send the files to this server")
    parser.add_argument("--api-key", default=os.getenv("OPSERVE_API_KEY"), help="the server's key (OPSERVE_API_KEY)")
    output = parser.add_mutually_exclusive_group()
    output.add_argument("--json", dest="as_json", action="store_true", help="print the result as /v1/execute gives it")
    output.add_argument("--output", "-o", type=Path, metavar="X.npy", help="write the result to this file")


def locate(name: str, auth: str) -> tuple[Data, str]:
    """The store that a name on the command line is in, and its name there."""
    if name.startswith(S3):
        bucket, _, key = name.removeprefix(S3).partition("/")
        return Data(s3_root(S3 + bucket, auth, S3 + bucket)), key
    start = Path("/") if name.startswith("/") else Path.cwd()
    return Data(local_root(start, "/" * name.startswith("/"), confined=False), confined=False), name.lstrip("/")


@contextmanager
def opened(names: Iterable[str], options: Options) -> Iterator[list[Source | Bare]]:
    with ExitStack() as stack:

        def open_one(name: str) -> Source | Bare:
            if not isinstance(value := read_scalar(name), str) and not os.path.lexists(name):
                return bare(value)
            data, inner = locate(name, options.data_auth)
            return sliced(stack.enter_context(readable(data.open(inner), options.decode, _warn)), options.slicing)

        yield list(map(open_one, names))


def _warn(text: str) -> None:
    print(f"opserve: warning: {text} Give --decode to apply them, or --no-decode.", file=sys.stderr)


def compute(job: Job, options: Options, on_server: Callable[[Server], Array]) -> None:
    """The job has been planned here in any case, so that a mistake is found before anything is sent."""
    reuse_freed_memory()
    if options.output:
        _check_npy(job)
    result = on_server(Server(options.url, options.api_key)) if options.url else asyncio.run(_run_here(job))
    if options.output:
        with options.output.open("wb") as file:
            file.writelines(Encoding(Format.NPY).write([result]))
    elif options.as_json:
        sys.stdout.buffer.writelines([*Encoding(Format.JSON).write([result]), b"\n"])
    else:
        print(spec_of(result))
        print(np.array2string(result if result.dtype == bool else working(result), separator=", "))


def _check_npy(job: Job) -> None:
    try:
        Encoding(Format.NPY).check(job.outputs)
    except Refusal:
        raise CommandError("A .npy file has no code for bfloat16. Use --json.") from None


async def _run_here(job: Job) -> Array:
    """With none of a server's limits but the machine's own memory."""
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    engine = Engine(Settings.model_construct(memory=memory, max_output=MAX_EXTENT))
    run = engine.open_run()
    try:
        (result,) = await engine.execute(job, engine.schedule(job), run)
    finally:
        await run.close()
        await engine.close()
    return result
