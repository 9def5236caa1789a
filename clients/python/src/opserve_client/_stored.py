"""The calls about what a server holds: its uploads and its files."""

import json
import os
from collections.abc import Callable
from typing import Any, TypeAlias, cast

from ._errors import warn
from ._files import replacing
from ._requests import (
    JSON,
    NPY,
    Call,
    Request,
    as_json,
    as_msgpack,
    asking_for,
    conditions_of,
    decoded,
)
from ._values import (
    Answer,
    Description,
    Operand,
    Slice,
    Unreadable,
    WantsLabels,
)
from ._wire import (
    Source,
    answer_of,
    bare,
    document,
    is_labelled,
    query,
    segment,
    slice_text,
    tensor,
)

OnUnreadable: TypeAlias = Callable[[Unreadable], object] | None


def _pages(kind: str, prefix: str, page_size: int | None) -> Call[tuple[list[Description], list[Unreadable]]]:
    found, unreadable, after = [], [], None
    while True:
        page = yield from as_json("GET", kind, prefix=prefix, limit=page_size, after=after)
        found += page[kind]
        unreadable += page.get("unreadable", [])
        if not (after := page.get("next")):
            return found, unreadable


def _listing(kind: str, prefix: str, page_size: int | None, on_unreadable: OnUnreadable) -> Call[list[Description]]:
    found, unreadable = yield from _pages(kind, prefix, page_size)
    for each in unreadable:
        if on_unreadable:
            on_unreadable(each)
        else:
            warn(each["detail"])
    return found


def upload(
    name: str,
    source: Source,
    *,
    if_match: str | None = None,
    if_none_match: str | None = None,
    **layout: Any,
) -> Call[Description]:
    """Keep a tensor on the server, for use as `Ref(name)`. `source` and `layout` are as for `stream`.

    A DataArray or a `Labelled` keeps its labels, and has to fit in the server's --max-body.
    With `if_match`, it replaces only the version with that `etag`. With `if_none_match="*"`, it replaces nothing.
    """
    body, own_layout = (document(tensor(cast(Operand, source))), {}) if is_labelled(source) else bare(source)
    fields, conditions = query(dict(**own_layout, **layout)), conditions_of(if_match, if_none_match)
    reply = yield Request("PUT", f"tensors/{segment(name)}", JSON, body, fields, conditions, writes=True)
    description: Description = decoded(reply, json.loads)
    return description


def etag(name: str) -> Call[str]:
    """What names an upload's present version, for `if_match`."""
    return (yield Request("GET", f"tensors/{segment(name)}", JSON, None, {})).headers["etag"]


def describe(name: str) -> Call[Description]:
    """An upload's dtype and shape, and whatever it has of labels."""
    return as_json("GET", f"tensors/{segment(name)}")


def download(name: str, slice: Slice = None, *, labels: WantsLabels = False) -> Call[Answer]:
    """An upload's values, or a slice of them."""
    output = yield from as_msgpack(
        "GET", f"tensors/{segment(name)}/data", slice=slice_text(slice), **asking_for(labels)
    )
    return answer_of(output, labels, name=name)


def download_file(name: str, path: str | os.PathLike[str], slice: Slice = None) -> Call[None]:
    """Write an upload of any size, or a slice of it, to a .npy file. That is replaced only once all has arrived."""
    fields = query({"slice": slice_text(slice)})
    with replacing(path) as file:
        yield Request("GET", f"tensors/{segment(name)}/data", NPY, None, fields, take=file.write)


def delete(name: str, *, if_match: str | None = None) -> Call[None]:
    """Remove an upload."""
    yield Request("DELETE", f"tensors/{segment(name)}", JSON, None, {}, conditions_of(if_match, None), writes=True)


def tensors(
    prefix: str = "", *, page_size: int | None = None, on_unreadable: OnUnreadable = None
) -> Call[list[Description]]:
    """Every upload whose name starts with `prefix`, from as many pages as it takes."""
    return _listing("tensors", prefix, page_size, on_unreadable)


def files(
    prefix: str = "", *, page_size: int | None = None, on_unreadable: OnUnreadable = None
) -> Call[list[Description]]:
    """Every array under the server's --data whose name starts with `prefix`.

    Each that it cannot read is passed to `on_unreadable`, or else gets a warning.
    """
    return _listing("files", prefix, page_size, on_unreadable)


def unreadable_files(prefix: str = "", *, page_size: int | None = None) -> Call[list[Unreadable]]:
    """The arrays that `files` leaves out."""
    return (yield from _pages("files", prefix, page_size))[1]


def describe_file(name: str) -> Call[Description]:
    """A file's dtype and shape, and whatever it has of labels, chunks and attributes."""
    return as_json("GET", "files/" + "/".join(map(segment, name.split("/"))))
