"""What `run`, `eval` and `call` share: their flags, opening inputs, and printing, saving or drawing the result."""

import asyncio
import json
import os
import sys
from argparse import Namespace
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from service.cli import outputs
from service.cli.backend import Backend, backend_for
from service.cli.drafts import drafting
from service.cli.flags import CommandError, Parser, add_backend_options
from service.cli.overwriting import Guard
from service.cli.paths import FILE, REF, TEXT, check_not_a_path
from service.cli.printing import print_result
from service.cli.questions import Operand, Question
from service.cli.terminal import printable, progress_bar
from service.core.dtypes import Array
from service.core.errors import either, show
from service.core.extras import require
from service.core.labels import UNLABELLED, Labels
from service.core.text import read_list, read_scalar
from service.engine.loops.sources import WithLabels
from service.graph.leaves import bare, listed
from service.storage.arrays import StoredArray
from service.wire.formats import Format
from service.wire.replies import Encoding

FILE_FORMS = "x.npy, model.safetensors/<tensor name>, sst.nc/<variable>, s3://bucket/x.npy, -, a number or [1,2,3]"


def add_options(parser: Parser, *, can_store: bool = True) -> None:
    parser.add_argument("--slice", dest="slicing", metavar="SLICE", help="a part of each file, such as 0:10,:,5")
    add_backend_options(parser, "work on this server. ref:NAME is one of its uploads, and file:PATH one of its files")
    output = parser.add_mutually_exclusive_group()
    output.add_argument("--json", action="store_true", help="print the result as a server gives it")
    output.add_argument("--output", "-o", type=Path, metavar="FILE", help=f"write it to a {either(outputs.FORMATS)}")
    parser.add_argument("--labels", action="store_true", help="with --json, add names, coordinates and units")
    parser.set_defaults(store=None)
    if can_store:
        parser.add_argument("--store", metavar="NAME", help="with --url, keep it on the server as the upload ref:NAME")
    parser.add_argument("--plot", type=Path, metavar="X.png", help="draw it, as a line, as bars or as a map")
    parser.add_argument("--explain", action="store_true", help="print the plan, and run nothing")
    parser.add_argument(
        "--force", action="store_true", help="let --output or --plot replace an input, or what is no earlier result"
    )


def is_value(word: str) -> bool:
    """-abs(x), -1,0 and -offset are no flags."""
    return not word.startswith("--") and word not in ("-h", "-o")


def named_files(words: Sequence[str]) -> dict[str, str]:
    files = {}
    for word in words:
        name, _, file = word.partition("=")
        if not (name.isidentifier() and file):
            raise CommandError(f"{show(word)} is not NAME=FILE, as a=x.npy is.")
        if name in files:
            raise CommandError(f"{name} is given twice. Keep one.")
        files[name] = file
    return files


def compute(files: Mapping[str, str], plan: Callable[[dict[str, Operand]], Question], flags: Namespace) -> None:
    """`files` has what the command line gives for each input."""

    check_flags(flags)

    async def work() -> None:
        async with backend_for(flags) as backend:
            question = plan({name: await operand(backend, file, flags.slicing) for name, file in files.items()})
            job = question.job
            if not flags.url:  # a server gets the question, and not this job
                question = fitted(question, flags)
            if flags.explain:
                await print_plan(backend, question, flags)
            elif flags.store:
                with progress_bar() as report:
                    kept = await backend.store(question, flags.store, report)
                _print_kept(kept, flags)
            elif (result := await answer(backend, question, files, flags)) is not None:
                answers.append((result, job.labels[0]))

    answers: list[tuple[Array, Labels]] = []  # printed afterwards, as asyncio would not let Ctrl-C end a blocked write
    asyncio.run(work())
    for result, labels in answers:
        if flags.json:
            pieces = Encoding(Format.JSON, with_labels=flags.labels).write([result], [labels])
            sys.stdout.buffer.writelines([*pieces, b"\n"])
        elif not (flags.plot or flags.output):
            print_result(result, labels)


def fitted(question: Question, flags: Namespace) -> Question:
    """With its result in a dtype that --output can hold."""
    if not flags.output:
        return question
    fit = outputs.format_of(flags.output).fit
    return question._replace(job=question.job._replace(outputs=tuple(map(fit, question.job.outputs))))


async def print_plan(backend: Backend, question: Question, flags: Namespace) -> None:
    is_written = bool(flags.store or (flags.output and not flags.plot))
    explanation = await backend.explain(question, is_written=is_written)
    print(json.dumps(explanation) if flags.json else "\n".join(map(printable, explanation["plan"])))


def check_flags(flags: Namespace) -> None:
    if flags.output and flags.plot and os.path.realpath(flags.plot) == os.path.realpath(flags.output):
        raise CommandError("--output and --plot lead to the same file. Give each its own.")
    if flags.store is not None and not (flags.url and flags.store):
        raise CommandError("--store takes the name of an upload, and needs --url. For a file here, use --output.")
    if flags.store and (flags.output or flags.plot):
        raise CommandError("--store leaves the result on the server. Write or draw it afterwards, from ref:NAME.")
    if flags.output:
        outputs.format_of(flags.output)  # an unknown ending is refused before any work


def _print_kept(kept: Mapping[str, Any], flags: Namespace) -> None:
    if flags.json:
        output = {"ref": kept["name"], "dtype": kept["dtype"], "shape": kept["shape"]}
        print(json.dumps({"outputs": [output]}, separators=(",", ":")))
    else:
        print(printable(f"{REF}{kept['name']} is {kept['dtype']}{kept['shape']}"))


async def operand(backend: Backend, file: str, slicing: str | None) -> Operand:
    if file.startswith(TEXT):
        check_not_a_path(file, "text")
        return bare(file.removeprefix(TEXT))
    if file[:1] + file[-1:] == "[]":
        numbers = [each for each in read_list(file) if not isinstance(each, str)]
        if len(numbers) == len(read_list(file)):
            check_not_a_path(file, "a list")
            return WithLabels(listed(numbers), UNLABELLED)
    value = read_scalar(file)
    if isinstance(value, str):
        return await backend.open(file, slicing)
    check_not_a_path(file, "a number")
    return bare(value)


async def answer(backend: Backend, question: Question, files: Mapping[str, str], flags: Namespace) -> Array | None:
    """It saves and draws too. A result that is only saved is never held, and so is not returned."""
    (node,) = question.job.outputs
    guard = Guard(
        local_names=[x.name for x in question.inputs.values() if isinstance(x, StoredArray)],
        server_names=[file.removeprefix(FILE) for file in files.values() if file.startswith(FILE)],
        force=flags.force,
    )
    with ExitStack() as drafts:
        if flags.output:
            format = outputs.format_of(flags.output)
            format.check(described := outputs.result_of(question.job))
            check = partial(guard.check, is_a_result=format.is_a_result, is_folder=format.is_folder)
            output = drafts.enter_context(format.drafting(flags.output, described, check))
        if flags.plot:
            require("plot", "--plot")
            from service.cli import plots  # noqa: PLC0415 - an optional extra

            plots.check(node, flags.plot)
            picture = drafts.enter_context(drafting(flags.plot, partial(guard.check, is_a_result=plots.is_a_plot)))
        with progress_bar() as report:
            if flags.output and not flags.plot:
                await backend.write(question, output, report)
                await output.finish()
                return None
            result = await backend.answer(question, report)
        if flags.output:
            output.write(result)
            await output.finish()
        if flags.plot:
            await plots.plot(result, question, backend, picture, flags.plot.suffix)
        return result
