"""What `run` and `eval` share: opening inputs, working here or on a server, and giving the result."""

import argparse
import asyncio
import os
import sys
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from service.cli import outputs
from service.cli.drafts import drafting
from service.cli.flags import CommandError, add_place_options
from service.cli.local import Local
from service.cli.overwriting import Guard
from service.cli.paths import FILE
from service.cli.places import PlaceOptions
from service.cli.questions import Operand, Question
from service.cli.terminal import progress_bar
from service.cli.work import Work
from service.core.dtypes import Array
from service.core.extras import require
from service.engine.loops.sources import spec_of
from service.kernels.numeric import working
from service.storage.arrays import StoredArray
from service.wire.formats import Format
from service.wire.replies import Encoding

FILE_FORMS = "x.npy, model.safetensors/<tensor name>, sst.nc/<variable>, s3://bucket/x.npy, - or a number"
_FLAGS_WITH_VALUES = ("--slice", "--url", "--api-key", "--data-auth", "--output", "-o", "--plot")


class Options(NamedTuple):
    """The flags of every command that computes."""

    place: PlaceOptions
    slicing: str | None
    as_json: bool
    output: Path | None
    plot: Path | None
    force: bool

    @classmethod
    def take_from(cls, flags: dict[str, Any]) -> "Options":
        return cls(PlaceOptions.take_from(flags), *map(flags.pop, cls._fields[1:]))


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--slice", dest="slicing", metavar="SLICE", help="a part of each file, such as 0:10,:,5")
    add_place_options(parser, "work on this server. ref:NAME is one of its uploads, and file:PATH one of its files")
    output = parser.add_mutually_exclusive_group()
    output.add_argument("--json", dest="as_json", action="store_true", help="print the result as /v1/execute gives it")
    output.add_argument("--output", "-o", type=Path, metavar="FILE", help="write it to this .npy or .safetensors file")
    parser.add_argument("--plot", type=Path, metavar="X.png", help="draw it, as a line, as bars or as a map")
    parser.add_argument(
        "--force", action="store_true", help="let --output or --plot replace an input, or what is no earlier result"
    )


def flags_first(words: list[str]) -> list[str]:
    """So that flags may stand anywhere, and argparse does not take -abs(x) or -/name for one."""
    rest, positional = list[str](), list[str]()
    for before, word in pairwise(["", *words]):
        is_flag = word.startswith("--") or word in ("-h", "-o")
        is_its_value = before in _FLAGS_WITH_VALUES
        if is_its_value:
            rest[-1] += f"={word}"
        elif is_flag:
            rest.append(word)
        else:
            positional.append(word)
    return [*filter("--".__ne__, rest), "--", *positional]


def compute(names: Sequence[str], options: Options, plan: Callable[[list[Operand]], Question]) -> None:
    """It is planned here in any case, so that a mistake is found before anything is sent."""
    if options.output:
        outputs.check_name(options.output)
        if options.plot and os.path.realpath(options.plot) == os.path.realpath(options.output):
            raise CommandError("--output and --plot lead to the same file. Give each its own.")
    result = asyncio.run(_compute(names, options, plan))
    if result is None or options.output:
        return
    if options.as_json:
        sys.stdout.buffer.writelines([*Encoding(Format.JSON).write([result]), b"\n"])
    elif not options.plot:
        print(spec_of(result))
        print(np.array2string(result if result.dtype == bool else working(result), separator=", "))


async def _compute(names: Sequence[str], options: Options, plan: Callable[[list[Operand]], Question]) -> Array | None:
    async with AsyncExitStack() as stack:
        place = options.place
        local, server = await stack.enter_async_context(Local(place.decode, place.data_auth)), None
        if place.url:
            from service.cli.asking import Asking  # noqa: PLC0415 - local work starts faster without httpx

            server = await stack.enter_async_context(Asking(place.url, place.api_key, place.decode))
        work = Work(local, server, stack)
        question = plan([await work.operand(name, options.slicing) for name in names])
        (node,) = question.job.outputs
        guard = _guard(names, question.inputs, options.force)
        file = None
        if options.output:
            outputs.check_can_hold(options.output, node.dtype)
            draft = stack.enter_context(drafting(options.output, partial(guard.check, is_a_result=outputs.is_a_result)))
            file = outputs.Output(options.output, draft, node.marks)
        if options.plot:
            require("plot", "--plot")
            from service.cli import plots  # noqa: PLC0415 - an optional extra

            plots.check(node, options.plot)
            picture = stack.enter_context(drafting(options.plot, partial(guard.check, is_a_result=plots.is_a_picture)))
        with progress_bar() as bar:
            if file and not options.plot:
                await work.write(question, bar.show, file)
                return None
            result = await work.answer(question, bar.show)
        if file:
            file.begin(spec_of(result)).fill(result, lambda: None)
        if options.plot:
            await plots.plot(result, question, [] if options.slicing else names, work, picture, options.plot.suffix)
        return result


def _guard(names: Sequence[str], inputs: Sequence[Operand], force: bool) -> Guard:
    local_names = [x.name for x in inputs if isinstance(x, StoredArray)]
    server_names = [name.removeprefix(FILE) for name in names if name.startswith(FILE)]
    return Guard(local_names, server_names, force)
