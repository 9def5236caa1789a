"""The TOML file that --functions names. A fault in it is told with its line."""

import keyword
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from service.api.functions.trials import tried
from service.calls.all_ops import NAMES
from service.calls.graphs import ExpressionStep
from service.core.dtypes import native, read_dtype
from service.core.errors import Refusal, show
from service.core.names import Names
from service.core.specs import check_shape
from service.core.toml import TomlFile
from service.graph.leaves import bare
from service.settings import Settings
from service.storage.templates import PLACEHOLDER
from service.storage.upload_format import check_upload_name
from service.wire.formats import Format
from service.wire.functions import Function, Parameter, TensorType
from service.wire.inference import OWN_PARAMETERS
from service.wire.tensors import Reference, read_tensor

_KEYS = ("summary", "inputs", "parameters", "data", "outputs", "steps")
_FUNCTION_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_-]{0,63}")
_VALUE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,63}")
_TENSOR_TYPE = re.compile(r"\s*(\w+)\s*\[(.*)\]\s*")
_SIZE = re.compile(r"\s*(-1|[0-9]{1,18})\s*")
_OTHER_LABELS = ("graph", "explain")  # that the metrics have as an op


@dataclass
class _Fault(Exception):  # noqa: N818 - it becomes a refusal
    keys: Sequence[str]  # that lead to it, in the function's table
    detail: str


def load_functions(settings: Settings) -> dict[str, Function]:
    if not settings.functions:
        return {}
    file = TomlFile(settings.functions)
    if not file.document:
        raise file.fault((), "It has no functions. Add one under a heading such as [classify].")
    functions = {}
    for name, table in file.document.items():
        try:
            functions[name] = tried(_function(name, table, settings))
        except _Fault as fault:
            raise file.fault((name, *fault.keys), f"Function {show(name)}: {fault.detail}") from None
        except Refusal as refusal:
            raise file.fault((name, *str(refusal.field).split(".")), f"Function {show(name)}: {refusal}") from None
    return functions


@contextmanager
def _at(*keys: str) -> Iterator[None]:
    try:
        yield
    except Refusal as refusal:
        raise _Fault(keys, refusal.detail) from None


def _function(name: str, table: object, settings: Settings) -> Function:
    _check_name(name)
    if not isinstance(table, dict):
        raise _Fault((), "A function is a table. Put its keys under a heading such as [classify].")
    for key in table:
        if key not in _KEYS:
            hint = Names({each: each for each in _KEYS}).suggest(key)
            raise _Fault((key,), f"There is no key {show(key)}.{hint} The keys are {', '.join(_KEYS)}.")
    if not isinstance(summary := table.get("summary", ""), str):
        raise _Fault(("summary",), "summary must be text in quotes.")
    inputs, parameters, data, steps = _sections(table)
    if not steps:
        raise _Fault((), f'It has no steps. Add [{name}.steps], with lines such as total = "sum(x)".')
    if "outputs" in steps and "outputs" not in table:  # every step would be sent, even those meant to stay private
        raise _Fault(("steps", "outputs"), "outputs is among the steps. Rename it, or move it above their heading.")
    return Function(
        name,
        summary,
        {key: _tensor_type(("inputs", key), text) for key, text in inputs.items()},
        {key: _default(("parameters", key), value) for key, value in parameters.items()},
        {key: _reference(("data", key), raw, settings) for key, raw in data.items()},
        tuple(_step(key, text) for key, text in steps.items()),
        _outputs(table.get("outputs", list(steps)), steps),
    )


def _check_name(name: str) -> None:
    if not _FUNCTION_NAME.fullmatch(name):
        raise _Fault((), "A function's name is up to 64 ASCII letters, digits, _ and -, and starts with a letter.")
    if op := NAMES.get(name):
        raise _Fault((), f"This is a name of the op {op.name}, which is a model under /v2 too. Choose another.")
    if name in _OTHER_LABELS:
        raise _Fault((), f"The metrics use this name for /v1/{name}. Choose another.")


def _sections(table: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """The tables that name values. All of these share one namespace."""
    taken: dict[str, str] = {}
    for section in ("inputs", "parameters", "data", "steps"):
        if not isinstance(entries := table.get(section, {}), dict):
            raise _Fault((section,), f"{section} must be a table, such as {{ name = ... }}, but is {show(entries)}.")
        for name in entries:
            if not _VALUE_NAME.fullmatch(name) or keyword.iskeyword(name):
                rule = "Use up to 64 ASCII letters, digits and _, with no digit first, and no keyword of Python."
                raise _Fault((section, name), f"An expression could not name {show(name)}. {rule}")
            if taken.setdefault(name, section) != section:
                raise _Fault((section, name), f"{name} is among both its {taken[name]} and its {section}. Rename one.")
        yield entries


def _tensor_type(keys: Sequence[str], text: object) -> TensorType:
    match = _TENSOR_TYPE.fullmatch(text) if isinstance(text, str) else None
    sizes = match[2].split(",") if match and match[2].strip() else []
    if not (match and all(map(_SIZE.fullmatch, sizes))):
        form = 'a dtype and a shape, such as "float32[-1, 3]", where -1 is any size'
        raise _Fault(keys, f"The input {keys[-1]} must be {form}, but is {show(text)}.")
    with _at(*keys):
        shape = tuple(map(int, sizes))
        check_shape(tuple(map(abs, shape)))
        return TensorType(native(read_dtype(match[1])), shape)


def _default(keys: Sequence[str], value: object) -> Parameter:
    if keys[-1] in OWN_PARAMETERS:
        raise _Fault(keys, f"Clients of /v2 send a parameter {keys[-1]} of their own. Choose another name.")
    if not isinstance(value, Parameter):
        raise _Fault(keys, f"The default of {keys[-1]} must be a number, true, false, or text or a date in quotes.")
    if not isinstance(value, str) and not (abs(value) < 2**63 if isinstance(value, int) else math.isfinite(value)):
        raise _Fault(keys, f"The default of {keys[-1]} must be finite, and within int64 if it is whole.")
    with _at(*keys):
        bare(value)  # which refuses long text
    return value


def _reference(keys: Sequence[str], raw: object, settings: Settings) -> Reference:
    if not isinstance(raw, dict) or raw.keys().isdisjoint(("file", "ref")):
        raise _Fault(keys, f'The data {keys[-1]} must be {{ file = "..." }} or {{ ref = "..." }}.')
    with _at(*keys):
        reference = read_tensor(raw, Format.JSON)
        assert isinstance(reference, Reference)
        if PLACEHOLDER in reference.name:
            raise Refusal("invalid_name", f"A function's data takes no {PLACEHOLDER}. Name one array.")
        if reference.kind == "ref":
            check_upload_name(reference.name)
    setting = "store" if reference.kind == "ref" else "data"
    if not getattr(settings, setting):
        raise _Fault(keys, f"The data {keys[-1]} is a {reference.kind}, so start the server with --{setting} DIR.")
    return reference


def _step(name: str, text: object) -> ExpressionStep:
    if not isinstance(text, str):
        hint = " If this is the function's own key, move it above the heading of the steps." * (name in _KEYS)
        raise _Fault(("steps", name), f"The step {name} must be an expression in quotes, but is {show(text)}.{hint}")
    return ExpressionStep(name, text)


def _outputs(names: object, steps: dict[str, Any]) -> tuple[str, ...]:
    if not (isinstance(names, list) and names and all(isinstance(name, str) for name in names)):
        raise _Fault(("outputs",), 'outputs must be a list of the names of steps, such as ["total"].')
    for name in names:
        if name not in steps:
            raise _Fault(("outputs",), f"The output {show(name)} is no step. The steps are {', '.join(steps)}.")
        if names.count(name) > 1:
            raise _Fault(("outputs",), f"The output {name} is listed twice.")
    return tuple(names)
