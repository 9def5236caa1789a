"""`opserve eval` with `{n}` in a name: the same question for each match, as a table or as a new checkpoint."""

import asyncio
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, aclosing, closing, contextmanager
from functools import partial
from typing import BinaryIO, NamedTuple

from service.cli import tables
from service.cli.checkpoints import Draft, Recipe, is_a_checkpoint
from service.cli.computing import operand
from service.cli.drafts import drafting, writing_behind
from service.cli.files import LocalFiles
from service.cli.flags import CommandError
from service.cli.local import Local
from service.cli.outputs import Csv
from service.cli.overwriting import Guard
from service.cli.paths import FILE, REF, TEXT
from service.cli.questions import expression_question
from service.cli.stamps import stamp
from service.cli.tables import Answer
from service.cli.terminal import progress_bar, say
from service.core import costs
from service.core.dtypes import Array, DType
from service.core.errors import Refusal, show
from service.engine.compile.schedule import Schedule
from service.engine.engine import Engine
from service.engine.jobs import Input, Job, tensors_of
from service.engine.loops.sources import Source, labels_of, spec_of
from service.engine.loops.writing import WriteAt
from service.graph.searches import with_nothing_negative
from service.machine import reuse_freed_memory
from service.runtime.run import Run
from service.storage.exports.results import LONE_NAME
from service.storage.matches import Match, Matching, Varying
from service.storage.templates import PLACEHOLDER

CHECKPOINT, CSV = ".safetensors", ".csv"


class Plan(NamedTuple):
    job: Job  # with no tensors
    schedule: Schedule
    dtype: DType  # of the first input with {n}


def has_placeholder(word: str) -> bool:
    return PLACEHOLDER in word and not word.startswith(TEXT)


def evaluate(words: Mapping[str, str], flags: Namespace) -> bool:
    """False, with nothing done, if every `{n}` proves to be a part of an array's own name."""
    _check_flags(flags)
    reuse_freed_memory()
    with closing(LocalFiles(flags.decode, flags.data_auth)) as files:
        answers = asyncio.run((_on_a_server if flags.url else _here)(words, files, flags))
    if answers and not flags.output:  # afterwards, as asyncio would not let Ctrl-C end a blocked write
        if flags.json:
            sys.stdout.buffer.writelines(tables.as_json(answers, with_labels=flags.labels))
        else:
            tables.print_answers(answers)
    return answers is not None


def _ending(flags: Namespace) -> str | None:
    return flags.output.suffix.lower() if flags.output else None


def _check_flags(flags: Namespace) -> None:
    if flags.copy_rest and _ending(flags) != CHECKPOINT:
        raise CommandError(f"--copy-rest is for writing a checkpoint. Give --output NAME{CHECKPOINT}.")
    if flags.sort and _ending(flags) == CHECKPOINT:
        raise CommandError("--sort is for a table, and a checkpoint has no order.")


def _check_flags_for_matches(flags: Namespace) -> None:
    if flags.plot or flags.explain or flags.store is not None:
        raise CommandError(f"--plot, --explain and --store take one array. Write a name in place of {PLACEHOLDER}.")
    if _ending(flags) not in (None, CHECKPOINT, CSV):
        raise CommandError(f"With {PLACEHOLDER} in a name, --output takes a name that ends in {CSV} or {CHECKPOINT}.")


async def _on_a_server(words: Mapping[str, str], files: LocalFiles, flags: Namespace) -> list[Answer] | None:
    from service.cli.remote import Remote  # noqa: PLC0415 - local work starts faster without httpx

    if _ending(flags) == CHECKPOINT or flags.common:
        what = "--common works" if flags.common else "A checkpoint is written"
        raise CommandError(f"{what} only without --url. Run the command where the files are, or name them on s3://.")
    async with aclosing(Remote(flags.url, flags.api_key, files)) as remote:
        varying = {}
        for name, word in words.items():
            if has_placeholder(word) and not word.startswith((REF, FILE)) and files.template(word):
                raise CommandError(f"With --url, only a name after {FILE} or {REF} can have {PLACEHOLDER}.")
            if has_placeholder(word) and word.startswith((REF, FILE)) and not await remote.has(word):
                varying[name] = word
        if not varying:
            return None
        _check_flags_for_matches(flags)
        inputs = {name: varying.get(name) or await operand(remote, x, flags.slicing) for name, x in words.items()}
        sent = [word for word in words.values() if not word.startswith((REF, FILE))]
        guard = Guard(sent, [word.removeprefix(FILE) for word in words.values() if word.startswith(FILE)], flags.force)
        with _drafting(guard, flags) as file, progress_bar() as report:
            found = await remote.each(flags.expression, inputs, flags.slicing, report, only_floats=flags.floats)
            answers = [Answer(match, _whole(x), labels_of(x)) for match, x in found.items()]
            return await _set_out(answers, file, flags)


def _whole(x: Array | Source) -> Array:
    return x.read(tuple(map(range, x.spec.shape))) if isinstance(x, Source) else x


async def _here(words: Mapping[str, str], files: LocalFiles, flags: Namespace) -> list[Answer] | None:
    templates = {name: files.template(word) for name, word in words.items() if has_placeholder(word)}
    varying = {name: Varying(each, flags.slicing, flags.decode) for name, each in templates.items() if each}
    if not varying:
        return None
    _check_flags_for_matches(flags)
    async with aclosing(Local(files, flags.kernels)) as local:
        inputs = [varying.get(name) or await operand(local, word, flags.slicing) for name, word in words.items()]
        position = list(words).index(next(iter(varying)))
        matching = Matching(inputs, partial(_plan, local.engine, words, position, flags), only_floats=flags.floats)
        with ExitStack() as drafts, progress_bar() as report:  # a draft outlives the threads that write to it
            async with local.running(report) as run:
                names = await run.threads.do(partial(_find, matching, list(varying.values()), flags), costs.BLOCKING)
                read = [word for name, word in words.items() if name not in varying]
                for name, x in varying.items():
                    some = names[:1] if x.template.contents else names  # those in one file are all where the first is
                    read += [words[name].replace(PLACEHOLDER, each) for each in some]
                file = drafts.enter_context(_drafting(Guard(read, [], flags.force), flags))
                if file and _ending(flags) == CHECKPOINT:
                    recipe = Recipe(list(varying.values()), copies_rest=flags.copy_rest)
                    write_at = drafts.enter_context(writing_behind(file))
                    await _write_checkpoint(local, run, matching, names, recipe, write_at)
                    answers, notes = [], recipe.notes
                else:
                    await run.threads.do(partial(matching.plan, names), costs.BLOCKING)
                    local.choose_kernels(_visits(matching))
                    answers = await matching.run(
                        run, partial(_answer, local.engine, run), local.engine.resources.threads
                    )
                    answers, notes = await _set_out(answers, file, flags), []
    for note in notes:
        say(note)
    return answers


def _find(matching: Matching[Plan], inputs: Sequence[Varying], flags: Namespace) -> list[str]:
    names = matching.find()
    for x in inputs[1:] if flags.common else ():
        own = set(x.template.matches())
        if not (names := [name for name in names if name in own]):
            raise CommandError(f"{show(x.template.name)} has no match in common with the inputs before it.")
    return names


def _plan(engine: Engine, words: Mapping[str, str], position: int, flags: Namespace, inputs: list[Input]) -> Plan:
    try:
        job = expression_question(flags.expression, dict(zip(words, inputs, strict=True))).job  # type: ignore[arg-type]
    except CommandError as error:
        raise Refusal("invalid_expression", str(error)) from None  # which is told what {n} was
    if _ending(flags) == CHECKPOINT:
        (node,) = job.outputs
        if node.op.is_selection or job.labels[0].codebook is not None:
            raise Refusal("invalid_expression", "A checkpoint holds only numbers, in shapes that are known beforehand.")
        job = job._replace(outputs=(with_nothing_negative(node),)).storing(LONE_NAME)
    dtype = spec_of(tensors_of(inputs)[position]).dtype
    return Plan(job._replace(tensors=()), engine.schedule(job), dtype)


def _visits(matching: Matching[Plan]) -> float:
    return sum(match.plan.schedule.visits for match in matching.matches)


async def _answer(engine: Engine, whole: Run, match: Match[Plan], inputs: list[Input], run: Run) -> Answer:
    job, schedule, _ = match.plan
    (values,) = await engine.execute(job._replace(tensors=tensors_of(inputs)), schedule, run)
    await whole.memory.reserve(values.nbytes)
    return Answer(match.name, values, job.labels[0])


async def _write_checkpoint(
    local: Local, run: Run, matching: Matching[Plan], names: Sequence[str], recipe: Recipe, write_at: WriteAt
) -> None:
    engine = local.engine

    def begin() -> Draft:
        matching.plan(recipe.choose(names))
        changes = {name: (plan.dtype, plan.job.stored[LONE_NAME].spec) for name, plan in matching.matches}
        return Draft(write_at, *recipe.arrange(changes))

    async def write(match: Match[Plan], inputs: list[Input], part: Run) -> None:
        job, schedule, _ = match.plan
        job = job._replace(tensors=tensors_of(inputs))
        await engine.execute(job, schedule, part, lambda _, spec: draft.writer(recipe.keys[match.name], spec))

    def copy_the_rest() -> None:
        for key, tensor in recipe.copies.items():
            draft.copy(key, tensor)

    draft = await run.threads.do(begin, costs.BLOCKING)
    local.choose_kernels(_visits(matching))
    await matching.run(run, write, 2 * engine.resources.threads)  # so that a thread finds its next match open
    await run.threads.do(copy_the_rest, costs.BLOCKING)


@contextmanager
def _drafting(guard: Guard, flags: Namespace) -> Iterator[BinaryIO | None]:
    if not flags.output:
        yield None
        return
    is_a_result: Callable[..., bool] = Csv.is_a_result if _ending(flags) == CSV else is_a_checkpoint
    with drafting(flags.output, partial(guard.check, is_a_result=is_a_result)) as file:
        yield file
        file.flush()
        stamp(file.fileno())


async def _set_out(answers: list[Answer], csv: BinaryIO | None, flags: Namespace) -> list[Answer]:
    answers = tables.greatest_first(answers) if flags.sort else answers
    if csv:
        for rows in tables.as_csv(answers):
            csv.write(rows)
            await asyncio.sleep(0)  # where Ctrl-C is heard
    return answers
