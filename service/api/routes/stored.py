"""Uploads, and the arrays under --data."""

import json
from collections.abc import AsyncIterator
from functools import partial
from itertools import islice
from typing import Any

from fastapi import APIRouter, Response

from service.api import bodies, openapi
from service.api.answers import accepted, answer
from service.api.exchange import CurrentExchange, Exchange
from service.api.reply import Reply
from service.api.schemas import NoQuery, Page, SliceQuery
from service.engine.jobs import copy_job
from service.engine.sources import BigEndian, grain_of, spec_of
from service.ops.dtypes import Array, name_of
from service.ops.errors import Refusal
from service.ops.plan import Spec
from service.storage.files import DataFolder
from service.storage.uploads import Store, check_name
from service.wire.formats import Format, document_format
from service.wire.replies import Encoding
from service.wire.requests import read_text_fields, take_raw_header
from service.wire.streams import TensorStream
from service.wire.tensors import Layout, Reference, read_tensor

PIECE_BYTES = 2**21

router = APIRouter(prefix="/v1", tags=["uploads and files"])


def _json(value: Any, status: int = 200) -> Reply:
    return Reply([json.dumps(value, separators=(",", ":")).encode()], Format.JSON.value, status)


async def _listing(exchange: Exchange, key: str, folder: Store | DataFolder) -> Reply:
    page = exchange.query(Page)
    found = await exchange.ticket.on_disk(
        lambda: list(islice(folder.describe(page.after, page.prefix), page.limit + 1))
    )
    more = {"next": found[-2]["name"]} if len(found) > page.limit else {}
    return _json({key: found[: page.limit], **more})


async def _description(exchange: Exchange, folder: Store | DataFolder, name: str) -> Reply:
    exchange.query(NoQuery)
    return _json((await exchange.ticket.hold(folder.open(name))).describe())


async def _stream_pieces(stream: TensorStream) -> AsyncIterator[Array | BigEndian]:
    step = PIECE_BYTES // stream.spec.dtype.itemsize
    for start in range(0, stream.spec.size, step):
        yield await stream.read((min(step, stream.spec.size - start),))
    await stream.finish()


async def _held_pieces(tensor: Array | BigEndian) -> AsyncIterator[Array | BigEndian]:
    array = tensor.unswapped if isinstance(tensor, BigEndian) else tensor
    flat, step = array.ravel("K"), PIECE_BYTES // array.itemsize
    for start in range(0, flat.size, step):
        yield flat[start : start + step] if array is tensor else BigEndian(flat[start : start + step])


def _buffer_bytes(spec: Spec) -> int:
    """A piece, and the copies that put it in the stored form."""
    return 3 * min(spec.nbytes, PIECE_BYTES)


async def _incoming(exchange: Exchange) -> tuple[Spec, bool, AsyncIterator[Array | BigEndian]]:
    """The tensor in the body, whether it is in F order, and its elements in that order."""
    format = document_format(exchange.header(b"content-type"))
    if format is None:
        raw = take_raw_header(read_text_fields(exchange.query_pairs(), Layout.fields))
        stream = await bodies.tensor_stream(exchange, raw)
        await exchange.ticket.reserve(_buffer_bytes(stream.spec), is_body=True)  # it is held at the client's pace
        return stream.spec, stream.header.fortran, _stream_pieces(stream)
    exchange.query(NoQuery)
    tensor = await bodies.decoded(exchange, await bodies.whole(exchange), format, partial(read_tensor, format=format))
    if isinstance(tensor, Reference):
        raise Refusal("invalid_field", "An upload needs dtype, shape and data, and cannot be a reference.", tensor.kind)
    await exchange.ticket.reserve(_buffer_bytes(spec_of(tensor)))
    return spec_of(tensor), grain_of(tensor).fortran, _held_pieces(tensor)


@router.put("/tensors/{name}", **openapi.UPLOAD)
async def upload_tensor(name: str, exchange: CurrentExchange) -> Reply:
    """Keep a tensor under a name, for use as `{"ref": name}`. The reply comes once it is safely on disk."""
    store, ticket = exchange.backend.store, exchange.ticket
    check_name(name)
    spec, fortran, pieces = await _incoming(exchange)
    upload = await ticket.hold(store.begin(name, spec, fortran))
    async for piece in pieces:
        await ticket.on_disk(partial(upload.write, piece))
    replaced = await ticket.on_disk(upload.commit)
    return _json({"name": name, "dtype": name_of(spec.dtype), "shape": spec.shape}, 200 if replaced else 201)


@router.get("/tensors", **openapi.listing("TensorList"))
async def list_tensors(exchange: CurrentExchange) -> Reply:
    """The uploads, in order of name."""
    return await _listing(exchange, "tensors", exchange.backend.store)


@router.get("/tensors/{name}", **openapi.DESCRIPTION)
async def describe_tensor(name: str, exchange: CurrentExchange) -> Reply:
    """An upload's dtype and shape."""
    return await _description(exchange, exchange.backend.store, name)


@router.get("/tensors/{name}/data", **openapi.DOWNLOAD)
async def download_tensor(name: str, exchange: CurrentExchange) -> Reply:
    """An upload's values, or a slice of them."""
    if b"%2f" in exchange.scope["raw_path"].lower():  # routing took the name "a/data" for the data of "a"
        name += "/data"
    exchange.ticket.allow(exchange.allowed_seconds())
    tensor = await exchange.backend.resolve(
        Reference("ref", name, exchange.query(SliceQuery).slice), "", exchange.ticket
    )
    return await answer(exchange, copy_job(tensor), Encoding(accepted(exchange, Format.JSON), bare=True))


@router.delete("/tensors/{name}", status_code=204, responses=openapi.errors(404, 422))
async def delete_tensor(name: str, exchange: CurrentExchange) -> Response:
    """Remove an upload. Requests that are using it finish on it."""
    await exchange.ticket.on_disk(partial(exchange.backend.store.delete, name))
    return Response(status_code=204)


@router.get("/files", **openapi.listing("FileList"))
async def list_files(exchange: CurrentExchange) -> Reply:
    """The arrays under `--data` that can be read, in order of name."""
    return await _listing(exchange, "files", exchange.backend.data)


@router.get("/files/{path:path}", **openapi.DESCRIPTION)
async def describe_file(path: str, exchange: CurrentExchange) -> Reply:
    """An array's dtype and shape, and for Zarr its chunks, fill value and attributes."""
    return await _description(exchange, exchange.backend.data, path)
