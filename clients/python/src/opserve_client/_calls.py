"""The API, free of I/O. A call yields requests and is sent the replies, so one definition serves both clients."""

import json
import os
from collections.abc import Callable, Generator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar, cast

import httpx
import msgpack

from ._errors import error_in, error_of, warn
from ._files import replacing
from ._progress import EVENTS, Events, Progress, reporting
from ._values import (
    Answer,
    Array,
    Description,
    Explanation,
    Expression,
    File,
    Operand,
    Ref,
    Signature,
    Slice,
    Step,
    Unreadable,
    WantsLabels,
)
from ._wire import (
    MSGPACK,
    Body,
    Source,
    answer_of,
    array_of,
    bare,
    document,
    function_input,
    given,
    graph_input,
    is_labelled,
    plain,
    query,
    segment,
    slice_text,
    tensor,
)

T = TypeVar("T")

JSON, NPY = "application/json", "application/x-npy"
_ONLY_STEP = "the expression"
_FORMATS = {"csv": "text/csv", "netcdf": "application/x-netcdf"}
_SUFFIXES = {".csv": "csv", ".nc": "netcdf"}


class Request(NamedTuple):
    method: str
    path: str
    accept: str
    body: Body | None
    query: dict[str, str]
    headers: Mapping[str, str] = {}
    take: Callable[[bytes], object] | None = None  # each piece of a successful reply, which is then not kept
    writes: bool = False  # whether it changes an upload


Call: TypeAlias = Generator[Request, httpx.Response, T]
OnUnreadable: TypeAlias = Callable[[Unreadable], object] | None


def _decoded(reply: httpx.Response, decode: Callable[[bytes], Any]) -> Any:
    try:
        return decode(reply.content)
    except ValueError:  # such as a proxy's page for logging in
        raise error_of(reply) from None


def _json(method: str, path: str, body: Body | None = None, /, **fields: Any) -> Call[Any]:
    reply = yield Request(method, path, JSON, body, query(fields))
    return _decoded(reply, json.loads)


def _msgpack(method: str, path: str, body: Body | None = None, /, **fields: Any) -> Call[Any]:
    reply = yield Request(method, path, MSGPACK, body, query(fields))
    return _decoded(reply, msgpack.unpackb)


def _op_arguments(arguments: Mapping[str, Any]) -> dict[str, Any]:
    if arguments.get("store"):
        raise TypeError(
            "This method returns values. To keep a result on the server, use store(name, expression, inputs)."
        )
    return given(arguments)


def _asking_for(labels: WantsLabels) -> dict[str, bool]:
    return {"labels": True} if labels else {}


def _post(path: str, request: Mapping[str, Any], accept: str, conditions: Mapping[str, str] = {}) -> Request:
    writes = any("store" in step for step in request.get("steps", ()))
    return Request("POST", path, accept, document(request), {}, conditions, writes=writes)


def _outputs(
    path: str, request: Mapping[str, Any], progress: Progress, conditions: Mapping[str, str] = {}
) -> Call[Any]:
    if "matches" in (result := (yield from _result(path, request, progress, conditions))):
        raise TypeError("An input has {n} in its name. Use evaluate_each or graph_each.")
    return result["outputs"]


def _result(path: str, request: Mapping[str, Any], progress: Progress, conditions: Mapping[str, str] = {}) -> Call[Any]:
    post = _post(path, request, MSGPACK, conditions)
    if not progress:
        reply = yield post
        return _decoded(reply, msgpack.unpackb)
    with reporting(progress) as report:
        events = Events(report)
        reply = yield post._replace(accept=EVENTS, take=events.take)
    if not events.last:
        raise httpx.RemoteProtocolError("The events ended with no result.", request=reply.request)
    name, data = events.last
    if name == b"error":
        raise error_in(data, data["status"], reply)
    return data


def _conditions(if_match: str | None, if_none_match: str | None) -> dict[str, str]:
    return given({"if-match": if_match, "if-none-match": if_none_match})


def _pages(kind: str, prefix: str, page_size: int | None) -> Call[tuple[list[Description], list[Unreadable]]]:
    found, unreadable, after = [], [], None
    while True:
        page = yield from _json("GET", kind, prefix=prefix, limit=page_size, after=after)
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


def _step(step: Step | Expression) -> dict[str, Any]:
    if isinstance(step, Expression):
        return given({"name": step.name, "expression": step.text, "store": step.store})
    return dict(name=step.name, op=step.op, inputs=plain(step.inputs), **given(step.arguments))


def _graph(
    inputs: Mapping[str, Operand] | None, steps: Sequence[Step | Expression], outputs: Sequence[str] | None = None
) -> dict[str, Any]:
    tensors = {name: graph_input(value) for name, value in (inputs or {}).items()}
    return {"inputs": tensors, "steps": list(map(_step, steps)), "outputs": outputs}


def execute(
    op: str, /, *inputs: Operand, labels: WantsLabels = False, progress: Progress = False, **arguments: Any
) -> Call[Answer]:
    """Run an op. An argument that is None is left out, so the op's default applies.

    `labels` is True for an `xarray.DataArray` in place of an array, or `Labelled` for one of those.
    `progress` is True for a bar, or a function that is told the share done. Either allows the server's --long-timeout.
    """
    request = dict(op=op, inputs=list(map(tensor, inputs)), **_op_arguments(arguments))
    (output,) = yield from _outputs("execute", request | _asking_for(labels), progress)
    return answer_of(output, labels, inputs)


def gradient(
    op: str,
    /,
    *inputs: Operand,
    output_gradient: Operand | None = None,
    labels: WantsLabels = False,
    progress: Progress = False,
    **arguments: Any,
) -> Call[list[Answer]]:
    """The gradient for each input. `output_gradient` has the output's shape, and is ones by default."""
    upstream = None if output_gradient is None else tensor(output_gradient)
    request = dict(op=op, inputs=list(map(tensor, inputs)), outputGradient=upstream, **_op_arguments(arguments))
    outputs = yield from _outputs("gradient", request | _asking_for(labels), progress)
    return [answer_of(output, labels, inputs) for output in outputs]


def stream(op: str, source: Source, /, **arguments: Any) -> Call[Array]:
    """Run an op on an array, a memmap, `Blocks` or the path of a .npy or ND4J file, sent a block at a time.

    For a file of raw bytes, give `dtype` and `shape` too. Only values are sent, and no labels.
    """
    if arguments.get("labels"):
        raise TypeError("A stream has no labels. Use execute.")
    body, layout = bare(source)
    reply = yield from _msgpack("POST", f"ops/{segment(op)}", body, **layout, **_op_arguments(arguments))
    return array_of(reply["outputs"][0])


def graph(
    inputs: Mapping[str, Operand],
    steps: Sequence[Step | Expression],
    outputs: Sequence[str] | None = None,
    *,
    labels: WantsLabels = False,
    progress: Progress = False,
) -> Call[dict[str, Answer]]:
    """Run several steps in one request. Returns those named in `outputs`, or else all, unless they are stored."""
    found = yield from _outputs("graph", _graph(inputs, steps, outputs) | _asking_for(labels), progress)
    return {name: answer_of(each, labels, inputs.values(), name) for name, each in found.items() if "ref" not in each}


def evaluate(
    expression: str,
    inputs: Mapping[str, Operand] | None = None,
    *,
    labels: WantsLabels = False,
    progress: Progress = False,
) -> Call[Answer]:
    """Work out an expression such as "max(abs(a - b))". Its names are the keys of `inputs`."""
    request = _graph(inputs, [Expression(_ONLY_STEP, expression)]) | _asking_for(labels)
    outputs = yield from _outputs("graph", request, progress)
    return answer_of(outputs[_ONLY_STEP], labels, (inputs or {}).values())


def call(
    name: str,
    inputs: Mapping[str, Operand] | None = None,
    *,
    labels: WantsLabels = False,
    progress: Progress = False,
) -> Call[dict[str, Answer]]:
    """Call one of the server's functions. `inputs` has its tensors, and any of its parameters."""
    inputs = inputs or {}
    request = {"inputs": {key: function_input(value) for key, value in inputs.items() if value is not None}}
    found = yield from _outputs(f"functions/{segment(name)}", request | _asking_for(labels), progress)
    return {key: answer_of(each, labels, inputs.values(), key) for key, each in found.items()}


def functions() -> Call[list[Signature]]:
    """The functions that this key may call."""
    signatures: list[Signature] = (yield from _json("GET", "functions"))["functions"]
    return signatures


def function(name: str) -> Call[Signature]:
    """What one function takes and gives."""
    return _json("GET", f"functions/{segment(name)}")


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
    return (yield from _exported(_post("graph", _graph(inputs, steps, outputs), _FORMATS[format]))).content


def export_file(
    path: str | os.PathLike[str],
    inputs: Mapping[str, Operand],
    steps: Sequence[Step | Expression],
    outputs: Sequence[str] | None = None,
) -> Call[None]:
    """Write a graph's outputs to a .csv or .nc file. That is replaced only once all has arrived."""
    if not (format := _SUFFIXES.get(Path(path).suffix.lower())):
        raise ValueError(f"The name of {os.fspath(path)!r} must end in .csv or .nc, which gives its format.")
    post = _post("graph", _graph(inputs, steps, outputs), _FORMATS[format])
    with replacing(path) as file:
        yield from _exported(post._replace(take=file.write))


def store(
    name: str,
    expression: str,
    inputs: Mapping[str, Operand] | None = None,
    *,
    progress: Progress = False,
    if_match: str | None = None,
    if_none_match: str | None = None,
) -> Call[Description]:
    """Work out an expression, and keep its value on the server as `Ref(name)`, whatever its size."""
    request = _graph(inputs, [Expression(_ONLY_STEP, expression, segment(name))])
    kept = (yield from _outputs("graph", request, progress, _conditions(if_match, if_none_match)))[_ONLY_STEP]
    return {"name": kept["ref"], "dtype": kept["dtype"], "shape": kept["shape"]}


def explain(
    inputs: Mapping[str, Operand], steps: Sequence[Step | Expression], outputs: Sequence[str] | None = None
) -> Call[Explanation]:
    """What `graph` would give and take, and its plan, without running it."""
    return _msgpack("POST", "explain", document(_graph(inputs, steps, outputs)))


def _place(place: Ref | File) -> dict[str, Any]:
    if not isinstance(place, Ref | File):
        raise TypeError("Only what is on the server can be surveyed. Give File(path) or Ref(name).")
    return given(tensor(place))


def stats(place: Ref | File, *, progress: Progress = False) -> Call[dict[str, Any]]:
    """The statistics of each array in a file, a folder or an upload, as `opserve stats --json` prints them."""
    return _result("stats", _place(place), progress)


def diff(
    a: Ref | File,
    b: Ref | File,
    *,
    atol: float = 0,
    rtol: float = 0,
    strip_prefix: str = "",
    ignore_dtype: bool = False,
    progress: Progress = False,
) -> Call[dict[str, Any]]:
    """Compare two files, folders or uploads array by array, as `opserve diff --json` does."""
    rules = {"atol": float(atol), "rtol": float(rtol), "stripPrefix": strip_prefix, "ignoreDtype": bool(ignore_dtype)}
    return _result("diff", {"a": _place(a), "b": _place(b)} | rules, progress)


def ops() -> Call[list[dict[str, Any]]]:
    """The catalogue."""
    entries: list[dict[str, Any]] = (yield from _json("GET", "ops"))["ops"]
    return entries


def op(name: str) -> Call[dict[str, Any]]:
    """An op's entry in the catalogue, by any of its names."""
    return _json("GET", f"ops/{segment(name)}")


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
    fields, conditions = query(dict(**own_layout, **layout)), _conditions(if_match, if_none_match)
    reply = yield Request("PUT", f"tensors/{segment(name)}", JSON, body, fields, conditions, writes=True)
    description: Description = _decoded(reply, json.loads)
    return description


def etag(name: str) -> Call[str]:
    """What names an upload's present version, for `if_match`."""
    return (yield Request("GET", f"tensors/{segment(name)}", JSON, None, {})).headers["etag"]


def describe(name: str) -> Call[Description]:
    """An upload's dtype and shape, and whatever it has of labels."""
    return _json("GET", f"tensors/{segment(name)}")


def download(name: str, slice: Slice = None, *, labels: WantsLabels = False) -> Call[Answer]:
    """An upload's values, or a slice of them."""
    output = yield from _msgpack("GET", f"tensors/{segment(name)}/data", slice=slice_text(slice), **_asking_for(labels))
    return answer_of(output, labels, name=name)


def download_file(name: str, path: str | os.PathLike[str], slice: Slice = None) -> Call[None]:
    """Write an upload of any size, or a slice of it, to a .npy file. That is replaced only once all has arrived."""
    fields = query({"slice": slice_text(slice)})
    with replacing(path) as file:
        yield Request("GET", f"tensors/{segment(name)}/data", NPY, None, fields, take=file.write)


def delete(name: str, *, if_match: str | None = None) -> Call[None]:
    """Remove an upload."""
    yield Request("DELETE", f"tensors/{segment(name)}", JSON, None, {}, _conditions(if_match, None), writes=True)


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
    return _json("GET", "files/" + "/".join(map(segment, name.split("/"))))
