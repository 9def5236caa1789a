"""The backend at --url. Its uploads are named `ref:NAME`, and the arrays under its --data `file:PATH`."""

import math
import os
import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any, cast

import httpx

from service.cli.client import AsyncClient, File, Labelled, OpserveError, Ref, Signature, Unreadable
from service.cli.files import LocalFiles
from service.cli.flags import CommandError
from service.cli.outputs import Output
from service.cli.paths import FILE, REF, check_not_a_path, local_path
from service.cli.questions import RESULT, Call, Operand, Question
from service.cli.sending import OnServer, arguments_for_a_stream, as_planned, blocks_of, inputs_of, received, step_of
from service.cli.terminal import Report
from service.core.calendars import STANDARD
from service.core.coordinates import Coordinates
from service.core.dtypes import Array, Shape, read_dtype
from service.core.errors import Refusal, show
from service.core.labels import Axis, Labels, labels_from
from service.core.sizes import MIB
from service.core.specs import Spec
from service.engine.loops.sources import Source
from service.engine.loops.tiling import consecutive_tiles
from service.storage.listing import Listed
from service.surveys.diff import Rules
from service.wire.labels import LabelFields, read_texts

FETCHED_BYTES = 8 * MIB  # at a time


class Remote:
    """Inputs that are on the server stay there, and the others are sent."""

    def __init__(self, url: str, api_key: str | None, files: LocalFiles) -> None:
        self._url = url
        self._files = files
        with self._plain_errors():
            self._client = AsyncClient(url, api_key=api_key, timeout=httpx.Timeout(None, connect=10))

    async def aclose(self) -> None:
        await self._client.aclose()

    async def under(self, path: str, with_extents: bool = True) -> dict[str, Listed]:
        reference = _on_the_server(path)
        kind = REF if isinstance(reference, Ref) else FILE
        listing = self._client.tensors if kind == REF else self._client.files
        unreadable: list[Unreadable] = []
        with self._plain_errors():
            readable = await listing(reference.name, on_unreadable=unreadable.append)
        found = {}
        for entries in readable, unreadable:
            for entry in entries:
                inner = entry["name"].removeprefix(reference.name)
                if not (reference.name and inner) or inner.startswith("/"):  # the prefix "a" lists "ab" too
                    found[inner.strip("/")] = Listed(kind + entry["name"], dict(entry), entries is readable)
        if reference.name and not found:  # the server says why there is none
            return {"": Listed(path, await self._describe(reference), True)}
        return dict(sorted(found.items()))

    async def stats(self, path: str, report: Report) -> dict[str, Any]:
        place = _on_the_server(path, self._files.decode)
        with self._plain_errors():
            return await self._client.stats(place, progress=report)

    async def diff(self, a: str, b: str, rules: Rules, report: Report) -> dict[str, Any]:
        places = [_on_the_server(each, self._files.decode) for each in (a, b)]
        with self._plain_errors():
            return await self._client.diff(places[0], places[1], **rules._asdict(), progress=report)

    async def open(self, name: str, slicing: str | None) -> Source:
        if not name.startswith((REF, FILE)):
            return self._files.open(name, slicing)
        check_not_a_path(name, "one of the server's arrays")
        reference = _reference(name, slicing, self._files.decode)
        described = await self._describe(reference)
        return OnServer(reference, described, await self._labels(reference, described), slicing)

    async def _labels(self, reference: Ref | File, described: Mapping[str, Any]) -> Labels:
        """Of the whole array. A slice with no values brings all of its coordinates."""
        whole = replace(reference, slice=None)
        shape = tuple(described["shape"])
        axes = [Axis(name) for name in described.get("dimensionNames") or [None] * len(shape)]
        calendar = described.get("calendar", STANDARD)
        for number, axis in enumerate(axes):
            if axis.name in described.get("extents", ()):
                with self._plain_errors():
                    found = await self._client.evaluate(_only_axis(number, len(axes)), {"x": whole}, labels=Labelled)
                assert isinstance(found, Labelled)
                own = (
                    LabelFields.model_validate(found.labels).labels(cast("Array", found.values).shape).axes[number + 1]
                )
                axes[number] = _as_stored(own, described, reference.name)
        codebook = None
        if described["dtype"] == "text":
            with self._plain_errors():
                texts = await self._client.evaluate("x", {"x": whole})
            codebook = read_texts(sorted(set(texts.ravel().tolist()) - {None}), calendar)
        units = described.get("units")
        return labels_from(axes, units, calendar if " since " in (units or "") else None, codebook)

    async def answer(self, question: Question, report: Report) -> Array:
        with self._plain_errors():
            values = await self._values(question, report)
        _check_shape(values.shape, question)
        return as_planned(values, question)

    async def _values(self, question: Question, report: Report) -> Array:
        if not isinstance(question.asked, Call):
            return (await self._client.graph(inputs_of(question.inputs), [step_of(question)], progress=report))[RESULT]
        op, arguments = question.asked
        if (streamed := arguments_for_a_stream(question)) is not None:  # so it may be larger than the server's memory
            (source,) = question.inputs.values()
            assert isinstance(source, Source)
            return await self._client.stream(op.name, blocks_of(source, report), **streamed)
        return await self._client.execute(op.name, *inputs_of(question.inputs).values(), progress=report, **arguments)

    async def has(self, name: str) -> bool:
        """Whether one of the server's arrays has just this name."""
        try:
            return name.startswith(FILE) and bool(await self._describe(_reference(name)))
        except Refusal as refusal:
            if refusal.code != "file_not_found":
                raise
            return False

    async def each(
        self, text: str, inputs: Mapping[str, Operand | str], slicing: str | None, report: Report, *, only_floats: bool
    ) -> dict[str, Array | Source]:
        """An expression's value for each match. An input that is a str is a name with {n}."""
        sent = {
            name: _reference(x, slicing, self._files.decode) if isinstance(x, str) else inputs_of({name: x})[name]
            for name, x in inputs.items()
        }
        with self._plain_errors():
            found = await self._client.evaluate_each(text, sent, floats=only_floats, labels=Labelled, progress=report)
        return {match: received(cast("Labelled", each)) for match, each in found.items()}

    async def store(self, question: Question, name: str, report: Report) -> Mapping[str, Any]:
        with self._plain_errors():
            await self._client.graph(inputs_of(question.inputs), [step_of(question, store=name)], progress=report)
        return await self._describe(Ref(name))

    async def write(self, question: Question, output: Output, report: Report) -> None:
        try:
            output.write(await self.answer(question, report))
            return
        except Refusal as refusal:
            if refusal.code != "output_too_large":
                raise
        name = f"opserve-output-{secrets.token_hex(8)}"
        with self._plain_errors():
            try:
                step = step_of(question, store=name)
                await self._client.graph(inputs_of(question.inputs), [step], progress=lambda done: report(done / 2))
                await self._download(name, question, output, lambda done: report((1 + done) / 2))
            finally:
                with suppress(OpserveError):
                    await self._client.delete(name)

    async def explain(self, question: Question, *, is_written: bool) -> Mapping[str, Any]:
        """`write` starts as `answer` does, so both have one plan."""
        with self._plain_errors():
            return await self._client.explain(inputs_of(question.inputs), [step_of(question)])

    async def functions(self) -> list[Signature]:
        with self._plain_errors():
            return await self._client.functions()

    async def function(self, name: str) -> Signature:
        with self._plain_errors():
            return await self._client.function(name)

    async def call(
        self, name: str, tensors: Mapping[str, Operand], values: Mapping[str, Any], report: Report
    ) -> dict[str, Array | Source]:
        inputs = {**inputs_of(tensors), **values}
        with self._plain_errors():
            answers = await self._client.call(name, inputs, labels=Labelled, progress=report)
        return {key: received(cast("Labelled", each)) for key, each in answers.items()}

    async def _download(self, name: str, question: Question, output: Output, report: Report) -> None:
        stored = await self._client.describe(name)
        _check_shape(shape := tuple(stored["shape"]), question)
        values = output.begin(Spec(question.job.outputs[0].dtype, shape))
        at_once = min(FETCHED_BYTES // values.dtype.itemsize, math.prod(shape))
        while True:
            try:
                tiles = consecutive_tiles(shape, max(at_once, 1))
                for index, region in enumerate(tiles):
                    values[region] = as_planned(await self._client.download(name, region), question)
                    report(index / tiles.count)
                return
            except OpserveError as error:  # the server does not say how much it allows
                if error.code != "output_too_large" or at_once <= 1:
                    raise
                at_once //= 4

    async def _describe(self, reference: Ref | File) -> dict[str, Any]:
        describe = self._client.describe if isinstance(reference, Ref) else self._client.describe_file
        with self._plain_errors():
            return dict(await describe(reference.name))

    @contextmanager
    def _plain_errors(self) -> Iterator[None]:
        """The client's errors as the command's. The server's refusals keep their codes."""
        try:
            yield
        except OpserveError as error:
            answered = f"{self._url} answered {error.status}."
            if error.code:
                raise Refusal(error.code, f"{answered} {error.detail}") from None
            raise CommandError(f"{answered} Is it an opserve server?") from None
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise CommandError(f"The request to {self._url} failed: {_reason(error)}") from None
        except ValueError as error:  # the client's own checks, or a local input that could not be read
            raise CommandError(str(error)) from None


def _as_stored(axis: Axis, described: Mapping[str, Any], array: str) -> Axis:
    """A reply gives coordinates no units and no dtype. The array's description has both."""
    assert axis.coordinates is not None
    values = axis.coordinates.values
    stored = described.get("coordinateTypes", {}).get(axis.name, {})
    if stored:
        values = values.astype(read_dtype(stored["dtype"]))
    calendar = axis.coordinates.calendar
    return Axis(axis.name, Coordinates(values, calendar=calendar, units=stored.get("units"), origin=(array, axis.name)))


def _only_axis(number: int, rank: int) -> str:
    """An expression with no values, and only this axis of x whole."""
    return f"x[None, {', '.join(':' if each == number else ':0' for each in range(rank))}][:0]"


def _check_shape(shape: Shape, question: Question) -> None:
    """The labels are those of the plan that was made here, so they have to fit."""
    (node,) = question.job.outputs
    if shape != node.shape and not node.op.is_selection:
        raise CommandError(f"The server's answer has the shape {list(shape)}, but {list(node.shape)} was expected.")


def _reference(name: str, slicing: str | None = None, decode: bool | None = None) -> Ref | File:
    if name.startswith(REF):
        return Ref(name.removeprefix(REF), slicing)
    parts = [part for part in name.removeprefix(FILE).split("/") if part not in ("", ".")]
    return File("/".join(parts), slicing, decode)


def _on_the_server(path: str, decode: bool | None = None) -> Ref | File:
    """What `ls`, `stats` or `diff` is to look at."""
    reference = _reference(path, decode=decode)
    if not path.startswith((REF, FILE)) and local_path(path):
        raise CommandError(
            f"{show(path)} could be here or on the server. Write {FILE}{reference.name} for the server's, or leave "
            "out --url for this one. `opserve eval` can read from both."
        )
    return reference


def _reason(error: BaseException) -> str:
    """The system's own words if there are any: httpx says only that all attempts failed."""
    cause: BaseException | None = error
    while cause:
        if isinstance(cause, ConnectionError) and cause.errno:
            return os.strerror(cause.errno)
        cause = cause.exceptions[0] if isinstance(cause, BaseExceptionGroup) else cause.__cause__ or cause.__context__
    return str(error) or type(error).__name__
