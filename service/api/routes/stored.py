"""Uploads, and the arrays under --data."""

from collections.abc import Awaitable, Callable
from contextlib import closing
from functools import partial
from typing import Any

from fastapi import APIRouter, Response

from service.api.commits import commit
from service.api.context import CurrentContext, RequestContext
from service.api.downloads import download
from service.api.reply import Reply
from service.api.spec import openapi
from service.api.spec.schemas import DownloadQuery, NoQuery, PageQuery
from service.api.uploading import incoming_tensor
from service.storage import listing
from service.storage.arrays import StoredArray, sliced
from service.storage.conventions import described, readable
from service.storage.data import Data
from service.storage.upload_format import check_upload_name
from service.storage.uploads import Uploads
from service.wire.formats import Format
from service.wire.queries import read_text_fields
from service.wire.replies import write_document

router = APIRouter(prefix="/v1", tags=["uploads and files"])


def _json(value: Any, status: int = 200) -> Reply:
    return Reply([write_document(value, Format.JSON)], Format.JSON.value, status)


async def _listing(context: RequestContext, key: str, folder: Uploads | Data) -> Reply:
    query = context.query(PageQuery)
    context.run.clock.allow(context.allowed_seconds())

    def one_page() -> Reply:
        with closing(folder.list(listing.Page(query.after, query.prefix))) as found:
            return _json(listing.document(key, found, query.limit))

    return await context.run.threads.on_disk(one_page)


async def _tagged(context: RequestContext, array: StoredArray, reply: Callable[[], Awaitable[Response]]) -> Response:
    """With an upload's ETag, and no body if the client has this version already."""
    if not array.e_tag:
        return await reply()
    context.preconditions.check_match(array.name, array.e_tag)
    response = Response(status_code=304) if context.preconditions.has_already(array.e_tag) else await reply()
    response.headers.update({"etag": array.e_tag, "vary": "Accept"})
    return response


async def _description(context: RequestContext, folder: Uploads | Data, name: str) -> Response:
    context.query(NoQuery)
    context.run.clock.allow(context.allowed_seconds())
    array = await context.run.hold(folder.open(name))
    return await _tagged(context, array, partial(context.run.threads.on_disk, lambda: _json(described(array))))


@router.put("/tensors/{name}", **openapi.UPLOAD)
async def upload_tensor(name: str, context: CurrentContext) -> Reply:
    """Keep a tensor under a name, for use as `{"ref": name}`. The reply comes once it is safely on disk."""
    store, run = context.store, context.run
    check_upload_name(name)
    store.check_allowed(name)  # before its body is read
    spec, fortran, pieces, marks, labels = await incoming_tensor(context)
    upload = await run.hold(store.begin(name, spec, fortran, context.preconditions, marks, labels))
    async for piece in pieces:
        await run.threads.on_disk(partial(upload.write, piece))
    (done,) = await commit(context, partial(store.commit, [upload]))
    description = {"name": name, "dtype": labels.dtype_name(spec.dtype), "shape": spec.shape}
    reply = _json(description, 200 if done.has_replaced else 201)
    reply.headers["etag"] = done.e_tag
    return reply


@router.get("/tensors", **openapi.listing("TensorList"))
async def list_tensors(context: CurrentContext) -> Reply:
    """The uploads, in order of name."""
    return await _listing(context, "tensors", context.store)


@router.get("/tensors/{name}", **openapi.UPLOAD_DESCRIPTION)
async def describe_tensor(name: str, context: CurrentContext) -> Response:
    """An upload's dtype and shape, and its names, units and extents if it has any."""
    return await _description(context, context.store, name)


@router.get("/tensors/{name}/data", **openapi.DOWNLOAD)
async def download_tensor(name: str, context: CurrentContext) -> Response:
    """An upload's values, or a slice of them. As a .npy file they are sent as they are read, whatever their size."""
    # Routing decodes slashes, so it takes the name "a%2Fdata" for the data of "a". No upload has such a name.
    if b"%2f" in context.scope["raw_path"].lower():
        name += "/data"
    query = DownloadQuery.check(read_text_fields(context.query_pairs(), DownloadQuery.fields, DownloadQuery))
    seconds = context.allowed_seconds()
    whole = await context.run.hold(readable(context.store.open(name), None))
    return await _tagged(context, whole, partial(download, context, sliced(whole, query.slice), seconds, query.labels))


@router.delete("/tensors/{name}", status_code=204, **openapi.DELETION)
async def delete_tensor(name: str, context: CurrentContext) -> Response:
    """Remove an upload. Requests that are using it finish on it."""
    context.run.clock.allow(context.allowed_seconds())
    await commit(context, partial(context.store.delete, name, context.preconditions))
    return Response(status_code=204)


@router.get("/files", **openapi.listing("FileList"))
async def list_files(context: CurrentContext) -> Reply:
    """The arrays under `--data` in order of name, and those that cannot be read with the reason."""
    return await _listing(context, "files", context.data)


@router.get("/files/{path:path}", **openapi.DESCRIPTION)
async def describe_file(path: str, context: CurrentContext) -> Response:
    """An array's dtype and shape, and whatever its format has of dimension names, chunks and attributes."""
    return await _description(context, context.data, path)
