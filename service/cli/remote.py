"""Send files to a server: one as a stream, and several in one msgpack body."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import httpx
import msgpack
import numpy as np
from tqdm import tqdm

from service.cli.flags import CommandError
from service.core.dtypes import Array, name_of
from service.core.regions import ranges_of
from service.core.sizes import MIB
from service.engine.loops.sources import Source
from service.engine.loops.tiling import consecutive_tiles
from service.graph.leaves import Bare
from service.ops.graphs import ExpressionStep
from service.ops.op import Op
from service.wire.formats import Format
from service.wire.replies import raw_bytes
from service.wire.tensors import read_tensor

PIECE_BYTES = 4 * MIB
SLAB_BYTES = 512 * MIB


def _layout(source: Source) -> dict[str, Any]:
    order = "F" if source.layout.fortran else "C"
    return {"dtype": name_of(source.spec.dtype), "shape": list(source.spec.shape), "order": order}


def _bytes(source: Source, progress: "tqdm[Any]") -> Iterator[bytes]:
    """In storage order. A chunked array is read a whole layer of chunks at a time, so that each is decoded once."""
    (dtype, shape), layout = source.spec, source.layout
    layer = layout.chunk[0] * math.prod(shape[1:]) * dtype.itemsize if layout.chunk else 0
    size = min(max(PIECE_BYTES, layer), SLAB_BYTES) // dtype.itemsize
    for region in consecutive_tiles(shape, size, layout.fortran):
        data = raw_bytes(source.read(ranges_of(region)).ravel("F" if layout.fortran else "C"))
        for start in range(0, len(data), PIECE_BYTES):
            piece = bytes(data[start : start + PIECE_BYTES])
            yield piece
            progress.update(len(piece))


def _inline(x: Source | Bare, progress: "tqdm[Any]") -> Any:
    return x.array.item() if isinstance(x, Bare) else _layout(x) | {"data": b"".join(_bytes(x, progress))}


def _packed(body: dict[str, Any]) -> dict[str, Any]:
    return {"content": msgpack.packb(body), "headers": {"content-type": Format.MSGPACK.value}}


class Server(NamedTuple):
    """The server at --url."""

    url: str
    api_key: str | None

    def run(self, op: Op, text: list[tuple[str, str]], given: dict[str, Any], inputs: Sequence[Source | Bare]) -> Array:
        """`text` and `given` are the same arguments, as text for a query and as values for a body."""
        with _progress(inputs) as progress:
            if len(inputs) == 1 and isinstance(source := inputs[0], Source):
                query = httpx.QueryParams([*text, *((key, str(value)) for key, value in _layout(source).items())])
                body, length = _bytes(source, progress), {"content-length": str(source.spec.nbytes)}
                return self._post(f"/v1/ops/{op.name}", 0, params=query, content=body, headers=length)
            call = {"op": op.name, "inputs": [_inline(x, progress) for x in inputs], **given}
            return self._post("/v1/execute", 0, **_packed(call))

    def evaluate(self, step: ExpressionStep, inputs: Mapping[str, Source | Bare]) -> Array:
        with _progress(inputs.values()) as progress:
            tensors = {name: _inline(x, progress) for name, x in inputs.items()}
            graph = {"inputs": tensors, "steps": [{"name": step.name, "expression": step.text}]}
            return self._post("/v1/graph", step.name, **_packed(graph))

    def _post(self, path: str, output: int | str, **request: Any) -> Array:
        url, key = self
        headers = {"accept": Format.MSGPACK.value} | ({"authorization": f"Bearer {key}"} if key else {})
        base_url, timeout = url if "://" in url else f"http://{url}", httpx.Timeout(None, connect=10)
        try:
            with httpx.Client(base_url=base_url, headers=headers, timeout=timeout) as client:
                reply = client.post(path, **request)
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise CommandError(f"The request to {url} failed: {error}") from None

        kind = reply.headers.get("content-type", "")
        if kind != Format.MSGPACK.value:
            detail = reply.json()["detail"] if kind == "application/problem+json" else "Is it an opserve server?"
            raise CommandError(f"{url} answered {reply.status_code}. {detail}")
        return np.asarray(read_tensor(msgpack.unpackb(reply.content)["outputs"][output], Format.MSGPACK))


def _progress(inputs: Iterable[Source | Bare]) -> "tqdm[Any]":
    total = sum(x.spec.nbytes for x in inputs if isinstance(x, Source))
    return tqdm(total=total, unit="B", unit_scale=True, unit_divisor=1024, leave=False, disable=None)
