"""What `run` and `eval` share: opening inputs, working here or on a server, and giving the result."""

import argparse
import asyncio
import sys
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from service.cli import outputs
from service.cli.flags import add_place_options
from service.cli.local import Local
from service.cli.places import PlaceOptions
from service.cli.questions import Operand, Question
from service.cli.terminal import progress_bar
from service.cli.work import Work
from service.core.dtypes import Array
from service.engine.loops.sources import spec_of
from service.kernels.numeric import working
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
        if options.output:
            outputs.check_can_hold(options.output, node.dtype)
        if options.plot:
            from service.cli import plots  # noqa: PLC0415 - an optional extra

            plots.check(node, options.plot)
        file = stack.enter_context(outputs.writing(options.output)) if options.output else None
        with progress_bar() as bar:
            if file and not options.plot:
                await work.write(question, bar.show, file)
                return None
            result = await work.answer(question, bar.show)
        if file:
            file.begin(spec_of(result)).fill(result, lambda: None)
        if options.plot:
            await plots.plot(result, question, [] if options.slicing else names, work, options.plot)
        return result
