"""What `run` and `eval` share: their flags, opening inputs, and printing, saving or drawing the result."""

import asyncio
import json
import os
import sys
from argparse import Namespace
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np

from service.cli import outputs
from service.cli.backend import Backend, backend_for
from service.cli.drafts import drafting
from service.cli.flags import CommandError, Parser, add_backend_options
from service.cli.overwriting import Guard
from service.cli.paths import FILE, check_not_a_path
from service.cli.questions import Operand, Question
from service.cli.terminal import printable, progress_bar
from service.core.dtypes import Array
from service.core.extras import require
from service.core.text import read_scalar
from service.engine.loops.sources import spec_of
from service.graph.leaves import bare
from service.kernels.numeric import working
from service.storage.arrays import StoredArray
from service.wire.formats import Format
from service.wire.replies import Encoding

FILE_FORMS = "x.npy, model.safetensors/<tensor name>, sst.nc/<variable>, s3://bucket/x.npy, - or a number"


def add_options(parser: Parser) -> None:
    parser.add_argument("--slice", dest="slicing", metavar="SLICE", help="a part of each file, such as 0:10,:,5")
    add_backend_options(parser, "work on this server. ref:NAME is one of its uploads, and file:PATH one of its files")
    output = parser.add_mutually_exclusive_group()
    output.add_argument("--json", action="store_true", help="print the result as /v1/execute gives it")
    output.add_argument("--output", "-o", type=Path, metavar="FILE", help="write it to this .npy or .safetensors file")
    parser.add_argument("--plot", type=Path, metavar="X.png", help="draw it, as a line, as bars or as a map")
    parser.add_argument("--explain", action="store_true", help="print the plan, and run nothing")
    parser.add_argument(
        "--force", action="store_true", help="let --output or --plot replace an input, or what is no earlier result"
    )


def is_value(word: str) -> bool:
    """-abs(x), -1,0 and -offset are no flags."""
    return not word.startswith("--") and word not in ("-h", "-o")


def compute(files: Mapping[str, str], plan: Callable[[dict[str, Operand]], Question], flags: Namespace) -> None:
    """`files` has what the command line gives for each input."""

    async def work() -> Array | None:
        async with backend_for(flags) as backend:
            question = plan({name: await _operand(backend, file, flags.slicing) for name, file in files.items()})
            if flags.output and not flags.url:  # a server gets the question, and not this job
                question = question._replace(job=outputs.fit_to_write(question.job, flags.output))
            if flags.explain:
                explanation = await backend.explain(question, is_written=bool(flags.output and not flags.plot))
                print(json.dumps(explanation) if flags.json else "\n".join(map(printable, explanation["plan"])))
                return None
            return await _answer(backend, question, files, flags)

    if flags.output:
        outputs.check_name(flags.output)
        if flags.plot and os.path.realpath(flags.plot) == os.path.realpath(flags.output):
            raise CommandError("--output and --plot lead to the same file. Give each its own.")
    result = asyncio.run(work())
    if result is None:
        return
    if flags.json:
        sys.stdout.buffer.writelines([*Encoding(Format.JSON).write([result]), b"\n"])
    elif not (flags.plot or flags.output):
        print(spec_of(result))
        print(np.array2string(result if result.dtype == bool else working(result), separator=", "))


async def _operand(backend: Backend, file: str, slicing: str | None) -> Operand:
    value = read_scalar(file)
    if isinstance(value, str):
        return await backend.open(file, slicing)
    check_not_a_path(file, "a number")
    return bare(value)


async def _answer(backend: Backend, question: Question, files: Mapping[str, str], flags: Namespace) -> Array | None:
    """It saves and draws too. A result that is only saved is never held, and so is not returned."""
    (node,) = question.job.outputs
    guard = Guard(
        local_names=[x.name for x in question.inputs.values() if isinstance(x, StoredArray)],
        server_names=[file.removeprefix(FILE) for file in files.values() if file.startswith(FILE)],
        force=flags.force,
    )
    with ExitStack() as drafts:
        if flags.output:
            outputs.check_can_hold(flags.output, node.dtype)
            draft = drafts.enter_context(drafting(flags.output, partial(guard.check, is_a_result=outputs.is_a_result)))
            output = outputs.Output(flags.output, draft, node.marks)
        if flags.plot:
            require("plot", "--plot")
            from service.cli import plots  # noqa: PLC0415 - an optional extra

            plots.check(node, flags.plot)
            picture = drafts.enter_context(drafting(flags.plot, partial(guard.check, is_a_result=plots.is_a_picture)))
        with progress_bar() as report:
            if flags.output and not flags.plot:
                await backend.write(question, output, report)
                return None
            result = await backend.answer(question, report)
        if flags.output:
            output.write(result)
        if flags.plot:
            await plots.plot(result, question, backend, picture, flags.plot.suffix)
        return result
