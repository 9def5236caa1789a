"""Run an op on array files, in this process or on a server."""

import argparse
import asyncio
import os
import sys
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from service.cli import remote
from service.cli.flags import CommandError, flag_for
from service.core.dtypes import Array
from service.core.errors import Refusal
from service.core.names import Names
from service.core.specs import MAX_EXTENT
from service.engine.engine import Engine
from service.engine.jobs import Job, op_job
from service.engine.loops.sources import spec_of
from service.kernels.numeric import working
from service.machine import reuse_freed_memory
from service.ops.registry import OPS, find_op
from service.settings import Settings
from service.storage.arrays import Slice
from service.storage.stores.folder import DataFolder
from service.wire.formats import Format
from service.wire.replies import Encoding
from service.wire.requests import ARGUMENT_FIELDS, read_arguments, read_text_fields

_ARGUMENTS = {field.alias or name: field for op in reversed(OPS) for name, field in op.arguments.model_fields.items()}
_SWITCHES = [name for name, field in _ARGUMENTS.items() if field.annotation is bool]
_AS_TEXT = {"dimensions": " Such as 0,2.", "condition": " Such as greater_than:0.5."}
_NAMES = Names({name: name for name in (*_ARGUMENTS, "slice")})


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("op", metavar="OP", help="see `opserve ops`")
    parser.add_argument(
        "files", metavar="FILE", nargs="*", help="x.npy, model.safetensors/<tensor name> or era5.zarr/<array path>"
    )
    parser.add_argument("--slice", dest="slicing", metavar="SLICE", help="a part of each file, such as 0:10,:,5")
    parser.add_argument("--url", help="send the files to this server")
    parser.add_argument("--api-key", default=os.getenv("OPSERVE_API_KEY"), help="the server's key (OPSERVE_API_KEY)")
    output = parser.add_mutually_exclusive_group()
    output.add_argument("--json", dest="as_json", action="store_true", help="print the result as /v1/execute gives it")
    output.add_argument("--output", "-o", type=Path, metavar="X.npy", help="write the result to this file")
    group = parser.add_argument_group("the op's arguments")
    for name in ARGUMENT_FIELDS.names:
        metavar = "[true|false]" if name in _SWITCHES else "VALUE"
        group.add_argument(
            flag_for(name),
            dest=name,
            action="append",
            default=[],
            metavar=metavar,
            help=f"{_ARGUMENTS[name].description}{_AS_TEXT.get(name, '')}",
        )


def normalise(words: list[str]) -> list[str]:
    """Respell each argument as --flag=value, after the files.

    Then --keepDims is --keep-dims, a switch needs no value, and argparse does not take -1,0 for a flag.
    """
    rest, arguments, position = [], [], 0
    while position < len(words):
        word, following = words[position], words[position + 1 : position + 2]
        position += 1
        flag, equals, value = word.partition("=")
        if not flag.startswith("--") or not (name := _NAMES.get(flag.replace("-", ""))):
            rest.append(word)
            continue
        if not equals and name in _SWITCHES and "".join(following).lower() not in ("true", "false"):
            equals, value = "=", "true"
        elif not equals and following:
            equals, value, position = "=", following[0], position + 1
        arguments.append(flag_for(name) + equals + value)
    return rest + arguments


def handle(
    op: str,
    files: list[str],
    slicing: str | None,
    url: str | None,
    api_key: str | None,
    as_json: bool,
    output: Path | None,
    **flags: list[str],
) -> None:
    reuse_freed_memory()
    found = find_op(op)
    pairs = [(name, value) for name, values in flags.items() for value in values]
    given = read_text_fields(pairs, ARGUMENT_FIELDS)
    anywhere = DataFolder(Path.cwd(), confined=False)
    with ExitStack() as stack:
        sources = [Slice(stack.enter_context(anywhere.open(file)), slicing) for file in files]
        job = op_job(found, read_arguments(found, given), sources)
        if output:
            _check_npy(job)
        result = remote.run(url, api_key, found, pairs, given, sources) if url else asyncio.run(_run_here(job))
    if output:
        with output.open("wb") as file:
            file.writelines(Encoding(Format.NPY).write([result]))
    elif as_json:
        sys.stdout.buffer.writelines([*Encoding(Format.JSON).write([result]), b"\n"])
    else:
        print(
            f"{spec_of(result)}\n{np.array2string(result if result.dtype == bool else working(result), separator=', ')}"
        )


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
