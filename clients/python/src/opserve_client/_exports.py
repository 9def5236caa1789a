"""The calls that give a graph's outputs as a file."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal

import httpx

from ._files import replacing
from ._requests import Call, Request, graph_request, posting
from ._values import (
    Expression,
    Operand,
    Step,
)

_FORMATS = {"csv": "text/csv", "netcdf": "application/x-netcdf"}
_SUFFIXES = {".csv": "csv", ".nc": "netcdf"}


def _exported(post: Request) -> Call[httpx.Response]:
    reply = yield post
    if not (found := reply.headers.get("content-type", "")).startswith(post.accept):
        detail = f"The server answered with {found}, and not {post.accept}. It may be too old for that."
        raise httpx.DecodingError(detail, request=reply.request)
    return reply


def export(
    inputs: Mapping[str, Operand],
    steps: Sequence[Step | Expression],
    outputs: Sequence[str] | None = None,
    *,
    format: Literal["csv", "netcdf"],
) -> Call[bytes]:
    """A graph's outputs as the bytes of a file, with their labels. CSV is in UTF-8."""
    if format not in _FORMATS:
        raise ValueError(f"The format is {format!r}, but must be 'csv' or 'netcdf'.")
    return (yield from _exported(posting("graph", graph_request(inputs, steps, outputs), _FORMATS[format]))).content


def export_file(
    path: str | os.PathLike[str],
    inputs: Mapping[str, Operand],
    steps: Sequence[Step | Expression],
    outputs: Sequence[str] | None = None,
) -> Call[None]:
    """Write a graph's outputs to a .csv or .nc file. That is replaced only once all has arrived."""
    if not (format := _SUFFIXES.get(Path(path).suffix.lower())):
        raise ValueError(f"The name of {os.fspath(path)!r} must end in .csv or .nc, which gives its format.")
    post = posting("graph", graph_request(inputs, steps, outputs), _FORMATS[format])
    with replacing(path) as file:
        yield from _exported(post._replace(take=file.write))
