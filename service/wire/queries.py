"""Fields in their text forms, as queries, flags and inference parameters have them."""

from collections.abc import Iterable
from typing import Any
from urllib.parse import parse_qsl

from service.calls.registry import ARGUMENT_FIELDS
from service.core.errors import Refusal, at_field
from service.core.fields import Fields, LazyFields, Model, flag
from service.core.text import read_list, read_scalar
from service.ops.arguments import Arguments
from service.ops.op import Op
from service.storage.flat import Header
from service.wire.requests import WantsLabels, read_arguments
from service.wire.tensors import FileBody, TensorLayout

MAX_ITEMS = 1024


class ReplyQuery(Model):
    labels: WantsLabels = False


QUERY_FIELDS = LazyFields(lambda: (*ARGUMENT_FIELDS.names, *TensorLayout.fields.names, *ReplyQuery.fields.names))


def query_pairs(query: bytes) -> list[tuple[str, str]]:
    return parse_qsl(query.decode("latin-1"), keep_blank_values=True)


def read_text_fields(pairs: Iterable[tuple[str, Any]], fields: Fields, *models: type[Model]) -> dict[str, Any]:
    """The models say what each field takes. Repeats of a list add up, and a value that is not text passes as it is."""
    present: dict[str, Any] = {}
    for key, text in pairs:
        for name, value in fields.read({key: text}).items():
            types = next((model.json_types()[name] for model in models if name in model.fields.names), None)
            with at_field(name):
                if types is None:  # another op's, which matters only if it is set
                    present[name] = present.get(name) or (value not in ("[]", "()") and _scalar(value))
                elif "array" in types:
                    items = _items(value)
                    is_lone = name not in present and len(types) > 1 and items == [_scalar(value)]
                    present[name] = items[0] if is_lone else [*_items(present.get(name, [])), *items]
                elif name in present:
                    raise Refusal("duplicate_field", f"{name} is given twice. Only a list may come in parts.")
                else:
                    present[name] = value if types <= {"string", "object"} else _scalar(value)
    return present


def _scalar(value: Any) -> Any:
    return read_scalar(value) if isinstance(value, str) else value


def _items(value: Any) -> list[Any]:
    if not isinstance(value, str):
        return value if isinstance(value, list) else [value]
    if (count := value.count(",") + 1) > MAX_ITEMS:  # --max-values sees text as one value
        raise Refusal("invalid_field", f"A list as text has at most {MAX_ITEMS} items, but this has {count}.")
    return read_list(value)


def take_raw_header(present: dict[str, Any]) -> Header | FileBody:
    """Remove the fields that describe raw bytes from a query's. With no layout among them, the body is a file."""
    layout = {name: present.pop(name) for name in TensorLayout.fields.names if name in present}
    if layout.keys() - {"hasMissingValues"}:
        return TensorLayout.check(layout).header()
    with at_field("hasMissingValues"):
        return FileBody(flag(layout.get("hasMissingValues", False)))


def read_stream_query(op: Op, pairs: Iterable[tuple[str, str]]) -> tuple[Arguments, Header | FileBody, bool]:
    """The op's arguments, what the body holds if it is raw bytes, and whether the reply is to have labels."""
    query = read_text_fields(pairs, QUERY_FIELDS, op.arguments, TensorLayout, ReplyQuery)
    raw = take_raw_header(query)
    wants_labels = "labels" in query and ReplyQuery.check({"labels": query.pop("labels")}).labels
    return read_arguments(op, query), raw, wants_labels
