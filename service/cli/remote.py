"""Send files to a server: one as a stream, and several in one msgpack body."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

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


def run(
    url: str, api_key: str | None, op: Op, text: list[tuple[str, str]], given: dict[str, Any], sources: Sequence[Source]
) -> Array:
    """`text` and `given` are the same arguments, as text for a query and as values for a body."""
    headers = {"accept": Format.MSGPACK.value} | ({"authorization": f"Bearer {api_key}"} if api_key else {})
    total = sum(source.spec.nbytes for source in sources)
    try:
        with (
            httpx.Client(
                base_url=url if "://" in url else f"http://{url}",
                headers=headers,
                timeout=httpx.Timeout(None, connect=10),
            ) as client,
            tqdm(total=total, unit="B", unit_scale=True, unit_divisor=1024, leave=False, disable=None) as progress,
        ):
            if len(sources) == 1:
                query = httpx.QueryParams([*text, *((key, str(value)) for key, value in _layout(sources[0]).items())])
                body, length = _bytes(sources[0], progress), {"content-length": str(total)}
                reply = client.post(f"/v1/ops/{op.name}", params=query, content=body, headers=length)
            else:
                inputs = [_layout(source) | {"data": b"".join(_bytes(source, progress))} for source in sources]
                packed = msgpack.packb({"op": op.name, "inputs": inputs, **given})
                reply = client.post("/v1/execute", content=packed, headers={"content-type": Format.MSGPACK.value})
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise CommandError(f"The request to {url} failed: {error}") from None

    kind = reply.headers.get("content-type", "")
    if kind != Format.MSGPACK.value:
        detail = reply.json()["detail"] if kind == "application/problem+json" else "Is it an opserve server?"
        raise CommandError(f"{url} answered {reply.status_code}. {detail}")
    return np.asarray(read_tensor(msgpack.unpackb(reply.content)["outputs"][0], Format.MSGPACK))
