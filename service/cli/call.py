"""`opserve call`. A server's steps are its secret, so unlike `eval` this cannot plan a server's work here. It takes the
answers instead, and then prints, saves or draws them as it would its own."""

import asyncio
import json
import posixpath
import sys
from argparse import Namespace
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, aclosing, closing, suppress
from pathlib import Path
from typing import Any

from service.api.functions.file import load_functions
from service.cli import computing
from service.cli.backend import Backend
from service.cli.files import LocalFiles
from service.cli.flags import CommandError, Parser
from service.cli.local import Local
from service.cli.paths import TEXT, check_not_a_path
from service.cli.printing import print_result
from service.cli.questions import Operand, Question
from service.cli.remote import Remote
from service.cli.terminal import print_table, printable, progress_bar
from service.core.dtypes import Array
from service.core.errors import either, show
from service.core.text import read_scalar
from service.engine.jobs import graph_job
from service.engine.loops.sources import Source, spec_of
from service.machine import reuse_freed_memory
from service.settings import Settings
from service.wire.formats import Format
from service.wire.functions import Function, read_function_call
from service.wire.replies import Encoding
from service.wire.tensors import Reference

Signature = Mapping[str, Any]  # as GET /v1/functions has it


def add_arguments(parser: Parser) -> None:
    parser.add_argument("name", metavar="NAME", nargs="?", help="the function")
    parser.add_argument("inputs", metavar="INPUT=FILE", nargs="*", help="a tensor, as for eval, or a parameter: k=3")
    parser.add_argument("--functions", type=Path, metavar="FILE", help="work here, on the functions in this TOML file")
    parser.add_argument("--data", default="", metavar="DIR", help="with --functions, where their files are. Default: .")
    parser.add_argument("--only", metavar="OUTPUT", help="give just this one of its outputs")
    computing.add_options(parser, can_store=False)


def handle(flags: Namespace) -> None:
    _check_flags(flags)
    if flags.name is None:
        _print_signatures(asyncio.run(_signatures(flags)), flags)
    elif answered := asyncio.run(_work(computing.named_files(flags.inputs), flags)):
        _print_results(*answered, flags)


def _check_flags(flags: Namespace) -> None:
    computing.check_flags(flags)
    if bool(flags.url) == bool(flags.functions):
        raise CommandError("Say where the functions are, with either --url or --functions FILE.")
    if flags.url and (flags.explain or flags.data):
        raise CommandError("--explain and --data need --functions. A server keeps its steps and data to itself.")
    if flags.name is None and (flags.output or flags.plot or flags.explain or flags.only):
        raise CommandError("Name the function to call. `opserve call` with no name only lists them.")


async def _work(words: Mapping[str, str], flags: Namespace) -> tuple[Question, list[Array]] | None:
    """It gives what is left to print."""
    reuse_freed_memory()
    with ExitStack() as opened:
        files = opened.enter_context(closing(LocalFiles(flags.decode, flags.data_auth)))
        async with aclosing(Local(files, flags.kernels)) as local:
            question = await (_answered(words, files, flags) if flags.url else _planned(words, local, opened, flags))
            question = computing.fitted(question, flags)
            if flags.explain:
                await computing.print_plan(local, question, flags)
            elif flags.output or flags.plot:
                # The last op need not have made this output, so a plot is to take no bins from it.
                question = question._replace(job=question.job._replace(calls=()))
                result = await computing.answer(local, question, words, flags)
                return (question, [result]) if flags.json and result is not None else None
            else:
                with progress_bar() as report:
                    return question, await local.answers(question, report)
    return None


async def _planned(words: Mapping[str, str], local: Local, opened: ExitStack, flags: Namespace) -> Question:
    function = _function(flags)
    names = _wanted(function.outputs, flags)
    tensors, values = await _inputs(words, function.describe(), local, flags)
    # A call is read as a server reads it, with each open file in the place of a reference.
    body = {"inputs": {name: {"file": name} for name in tensors} | values}
    inputs: dict[str, Any] = {**read_function_call(function, body, Format.JSON).operands, **tensors}
    for name, wanted in function.inputs.items():
        wanted.check(name, spec_of(inputs[name]))
    inputs |= {name: _opened(reference, opened, flags) for name, reference in function.data.items()}
    return Question(function.name, inputs, graph_job(inputs, function.steps, names), names)


async def _answered(words: Mapping[str, str], files: LocalFiles, flags: Namespace) -> Question:
    """Its job only passes the server's answers on."""
    async with aclosing(Remote(flags.url, flags.api_key, files)) as remote:
        signature = await remote.function(flags.name)
        names = _wanted(signature["outputs"], flags)
        tensors, values = await _inputs(words, signature, remote, flags)
        with progress_bar() as report:
            answers = await remote.call(flags.name, tensors, values, report)
    return Question(flags.name, tensors, graph_job(answers, [], names), names)


async def _inputs(
    words: Mapping[str, str], signature: Signature, backend: Backend, flags: Namespace
) -> tuple[dict[str, Source], dict[str, Any]]:
    """Open files, and the values that are written out. The signature says which are text, even if they are digits."""
    tensors: dict[str, Source] = {}
    values: dict[str, Any] = {}
    for name, word in words.items():
        if isinstance(signature["parameters"].get(name), str):
            values[name] = word.removeprefix(TEXT)
        elif name not in signature["inputs"]:
            values[name] = read_scalar(word)
        elif isinstance(numbers := _numbers(word), str):
            tensors[name] = await backend.open(word, flags.slicing)
        else:
            check_not_a_path(word, "numbers")
            values[name] = numbers
    return tensors, values


def _numbers(word: str) -> Any:
    """A number or a nested list, which will take its dtype from the signature. For any other word it gives text."""
    if word.startswith("["):
        with suppress(ValueError, RecursionError):
            return json.loads(word)
    return read_scalar(word)


def _wanted(outputs: Sequence[str], flags: Namespace) -> Sequence[str]:
    if flags.only is not None:
        if flags.only not in outputs:
            raise CommandError(f"{flags.name} has no output {show(flags.only)}. Use {either(outputs)}.")
        return [flags.only]
    if len(outputs) > 1 and (flags.output or flags.plot):
        raise CommandError(f"--output and --plot take one output. Choose {either(outputs)} with --only.")
    return outputs


def _functions(flags: Namespace) -> dict[str, Function]:
    """The folders are never opened. They keep the file's check from asking for a server's flags."""
    return load_functions(Settings.model_construct(functions=flags.functions, data=".", store=Path()))


def _function(flags: Namespace) -> Function:
    functions = _functions(flags)
    if flags.name not in functions:
        known = ", ".join(functions) or "none"
        raise CommandError(f"{flags.functions} has no function {show(flags.name)}. It has {known}.")
    return functions[flags.name]


def _opened(reference: Reference, opened: ExitStack, flags: Namespace) -> Operand:
    """A function's own data, which is read as its file says, whatever --decode and --slice do."""
    if reference.kind == "ref":
        raise CommandError(f"{flags.name} reads ref:{reference.name}, which only a server has. Give --url.")
    files = opened.enter_context(closing(LocalFiles(reference.decode, flags.data_auth)))
    return files.open(posixpath.join(flags.data, reference.name), reference.slice)


async def _signatures(flags: Namespace) -> Sequence[Signature]:
    if not flags.url:
        return [function.describe() for function in _functions(flags).values()]
    async with aclosing(Remote(flags.url, flags.api_key, LocalFiles(None, flags.data_auth))) as remote:
        return await remote.functions()


def _print_signatures(signatures: Sequence[Signature], flags: Namespace) -> None:
    if flags.json:
        print(json.dumps({"functions": signatures}, indent=2))
        return
    rows = []
    for each in signatures:
        tensors = [f"{name}={x['dtype']}{list(x['shape'])}" for name, x in each["inputs"].items()]
        defaults = [f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in each["parameters"].items()]
        rows.append([each["name"], " ".join(tensors + defaults), " ".join(each["outputs"]), each["summary"]])
    print_table(["name", "inputs", "outputs", "summary"], rows)


def _print_results(question: Question, results: Sequence[Array], flags: Namespace) -> None:
    if flags.json:
        encoding = Encoding(Format.JSON, names=question.names, with_labels=flags.labels)
        sys.stdout.buffer.writelines([*encoding.write(results, question.job.labels), b"\n"])
        return
    for name, result, labels in zip(question.names, results, question.job.labels, strict=True):
        print(printable(name), end=": ")
        print_result(result, labels)
