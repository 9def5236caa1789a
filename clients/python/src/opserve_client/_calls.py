"""The API, free of I/O. A call yields requests and is sent the replies, so one definition serves both clients."""

import os
from collections.abc import Generator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

import httpx
import msgpack
from numpy.typing import ArrayLike

from opserve_client._errors import warn
from opserve_client._values import Array, Description, Expression, Operand, Slice, Step, Unreadable
from opserve_client._wire import MSGPACK, Body, array_of, bare, document, plain, query, segment, slice_text, tensor

T = TypeVar("T")


class Request(NamedTuple):
    method: str
    path: str
    accept: str
    body: Body | None
    query: dict[str, str]


Call: TypeAlias = Generator[Request, httpx.Response, T]


def _json(method: str, path: str, body: Body | None = None, /, **fields: Any) -> Call[Any]:
    reply = yield Request(method, path, "application/json", body, query(fields))
    return None if reply.status_code == httpx.codes.NO_CONTENT else reply.json()


def _msgpack(method: str, path: str, body: Body | None = None, /, **fields: Any) -> Call[Any]:
    reply = yield Request(method, path, MSGPACK, body, query(fields))
    if warning := reply.headers.get("opserve-warning"):
        warn(warning)
    return msgpack.unpackb(reply.content)


def _pages(kind: str, prefix: str, page_size: int | None) -> Call[tuple[list[Description], list[Unreadable]]]:
    found, unreadable, after = [], [], None
    while True:
        page = yield from _json("GET", kind, prefix=prefix, limit=page_size, after=after)
        found += page[kind]
        unreadable += page.get("unreadable", [])
        if not (after := page.get("next")):
            return found, unreadable


def _listing(kind: str, prefix: str, page_size: int | None) -> Call[list[Description]]:
    found, unreadable = yield from _pages(kind, prefix, page_size)
    for each in unreadable:
        warn(each["detail"])
    return found


def _step(step: Step | Expression) -> dict[str, Any]:
    if isinstance(step, Expression):
        return {"name": step.name, "expression": step.text}
    return dict(name=step.name, op=step.op, inputs=plain(step.inputs), **plain(step.arguments))


def execute(op: str, /, *inputs: Operand, **arguments: Any) -> Call[Array]:
    """Run an op. An argument that is None is left out, so the op's default applies."""
    body = document(dict(op=op, inputs=list(map(tensor, inputs)), **plain(arguments)))
    reply = yield from _msgpack("POST", "execute", body)
    return array_of(reply["outputs"][0])


def gradient(
    op: str, /, *inputs: Operand, output_gradient: Operand | None = None, **arguments: Any
) -> Call[list[Array]]:
    """The gradient for each input. `output_gradient` has the output's shape, and is ones by default."""
    upstream = None if output_gradient is None else tensor(output_gradient)
    body = document(dict(op=op, inputs=list(map(tensor, inputs)), outputGradient=upstream, **plain(arguments)))
    reply = yield from _msgpack("POST", "gradient", body)
    return list(map(array_of, reply["outputs"]))


def stream(op: str, source: ArrayLike | os.PathLike[str], /, **arguments: Any) -> Call[Array]:
    """Run an op on an array, a memmap or the path of a .npy or ND4J file, sent a block at a time.

    For a file of raw bytes, give `dtype` and `shape` too.
    """
    body, layout = bare(source)
    reply = yield from _msgpack("POST", f"ops/{segment(op)}", body, **layout, **plain(arguments))
    return array_of(reply["outputs"][0])


def graph(
    inputs: Mapping[str, Operand], steps: Sequence[Step | Expression], outputs: Sequence[str] | None = None
) -> Call[dict[str, Array]]:
    """Run several steps in one request. Returns the steps named in `outputs`, or else all of them."""
    tensors = {name: tensor(value) for name, value in inputs.items()}
    maps = list(map(_step, steps))
    reply = yield from _msgpack("POST", "graph", document({"inputs": tensors, "steps": maps, "outputs": outputs}))
    return {name: array_of(output) for name, output in reply["outputs"].items()}


def evaluate(expression: str, inputs: Mapping[str, Operand] | None = None) -> Call[Array]:
    """Work out an expression such as "max(abs(a - b))". Its names are the keys of `inputs`."""
    outputs = yield from graph(inputs or {}, [Expression("the expression", expression)])
    return outputs["the expression"]


def ops() -> Call[list[dict[str, Any]]]:
    """The catalogue."""
    entries: list[dict[str, Any]] = (yield from _json("GET", "ops"))["ops"]
    return entries


def op(name: str) -> Call[dict[str, Any]]:
    """An op's entry in the catalogue, by any of its names."""
    return _json("GET", f"ops/{segment(name)}")


def upload(name: str, source: ArrayLike | os.PathLike[str], **layout: Any) -> Call[Description]:
    """Keep a tensor on the server, for use as `Ref(name)`. `source` and `layout` are as for `stream`."""
    body, own_layout = bare(source)
    return _json("PUT", f"tensors/{segment(name)}", body, **own_layout, **plain(layout))


def describe(name: str) -> Call[Description]:
    """An upload's dtype and shape."""
    return _json("GET", f"tensors/{segment(name)}")


def download(name: str, slice: Slice = None) -> Call[Array]:
    """An upload's values, or a slice of them."""
    return array_of((yield from _msgpack("GET", f"tensors/{segment(name)}/data", slice=slice_text(slice))))


def delete(name: str) -> Call[None]:
    """Remove an upload."""
    return _json("DELETE", f"tensors/{segment(name)}")


def tensors(prefix: str = "", *, page_size: int | None = None) -> Call[list[Description]]:
    """Every upload whose name starts with `prefix`, from as many pages as it takes."""
    return _listing("tensors", prefix, page_size)


def files(prefix: str = "", *, page_size: int | None = None) -> Call[list[Description]]:
    """Every array under the server's --data whose name starts with `prefix`, with a warning for any it cannot read."""
    return _listing("files", prefix, page_size)


def unreadable_files(prefix: str = "", *, page_size: int | None = None) -> Call[list[Unreadable]]:
    """The arrays that `files` leaves out."""
    return (yield from _pages("files", prefix, page_size))[1]


def describe_file(name: str) -> Call[Description]:
    """A file's dtype and shape, and whatever it has of dimension names, chunks and attributes."""
    return _json("GET", "files/" + "/".join(map(segment, name.split("/"))))
