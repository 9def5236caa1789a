"""`run` and `eval` with --url. Inputs that are on the server stay there, and the others are sent."""

import secrets
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from service.cli import sending
from service.cli.paths import FILE, REF
from service.cli.questions import Operand, Question
from service.cli.readings import dtype_as_read
from service.cli.remote import Server, tensor_in
from service.core.dtypes import Array, read_dtype
from service.core.errors import Refusal
from service.core.regions import Ranges, Region
from service.core.slices import names_after_slice, read_slice
from service.core.specs import Spec
from service.engine.loops.layouts import in_memory
from service.engine.loops.sources import Source
from service.engine.loops.tiling import consecutive_tiles
from service.engine.loops.writing import Written
from service.graph.leaves import Bare

FETCHED_BYTES = 2**23  # at a time


class OnServer(Source):
    """Enough of one of the server's arrays to plan with."""

    def __init__(self, reference: dict[str, Any], described: dict[str, Any], slicing: str | None) -> None:
        self.reference, shape = reference | {"slice": slicing}, tuple(described["shape"])
        dtype = dtype_as_read(described, reference.get("decode"))
        self.spec = Spec(read_dtype(dtype), read_slice(slicing or "...", shape).shape)
        self.layout = in_memory(len(self.spec.shape))
        self.has_missing_values = reference.get("decode") is not False and described.get("hasMissingValues", False)
        if names := described.get("dimensionNames"):
            self.dimension_names = names_after_slice(slicing or "...", shape, tuple(names))

    def read(self, ranges: Ranges) -> Array:
        raise NotImplementedError("only the server reads it")


def _on_the_wire(x: Operand) -> Any:
    return x.array.item() if isinstance(x, Bare) else x.reference if isinstance(x, OnServer) else sending.inline(x)


def _as_text(region: Region) -> str:
    return ",".join(f"{part.start}:{part.stop}" for part in region)


class Asking(Server):
    """A server that is asked one question."""

    @staticmethod
    def owns(name: str) -> bool:
        return name.startswith((REF, FILE))

    async def operand(self, name: str, slicing: str | None) -> OnServer:
        return OnServer(self.reference(name, self.decode), await self.describe(name), slicing)

    async def answer(self, question: Question, report: Callable[[float], None]) -> Array:
        match question.stream, question.inputs:
            case (path, pairs), [Source() as source] if not isinstance(source, OnServer):
                query = [*pairs, *((key, str(value)) for key, value in sending.layout(source).items())]
                body, length = sending.streamed(source, report), {"content-length": str(source.spec.nbytes)}
                reply = await self.fetch("POST", path, params=query, content=body, headers=length)
                return tensor_in(reply["outputs"][0])
        return tensor_in(await self._output(question, report))

    async def write(self, question: Question, report: Callable[[float], None], file: Callable[[Spec], Written]) -> None:
        try:
            result = await self.answer(question, report)
        except Refusal as refusal:
            if refusal.code != "output_too_large":
                raise
            await self._write_by_way_of_an_upload(question, report, file)
        else:
            file(Spec(result.dtype, result.shape)).fill(result, lambda: None)

    async def _write_by_way_of_an_upload(
        self, question: Question, report: Callable[[float], None], file: Callable[[Spec], Written]
    ) -> None:
        name = f"opserve-output-{secrets.token_hex(8)}"
        try:
            stored = await self._output(question, lambda done: report(done / 2), store=name)
            values = file(spec := Spec(read_dtype(stored["dtype"]), tuple(stored["shape"])))
            tiles = consecutive_tiles(spec.shape, FETCHED_BYTES // spec.dtype.itemsize)
            for index, region in enumerate(tiles):
                part = await self.fetch("GET", f"/v1/tensors/{name}/data", params={"slice": _as_text(region)})
                values[region] = tensor_in(part)
                report((1 + index / tiles.count) / 2)
        finally:
            with suppress(Refusal):
                await self.fetch("DELETE", f"/v1/tensors/{name}")

    async def _output(self, question: Question, report: Callable[[float], None], **more: str) -> Any:
        outputs = await self.compute(*question.request(list(map(_on_the_wire, question.inputs)), more), report)
        return outputs[0] if isinstance(outputs, list) else next(iter(outputs.values()))
