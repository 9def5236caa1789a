"""Ops by any of their names. A family is imported when a search reaches it, so a short command loads few."""

from collections.abc import Iterable
from functools import cache
from importlib import import_module

from service.core.errors import Refusal, show
from service.core.fields import LazyFields
from service.core.names import Names, simplify
from service.ops.op import Op


def _modules(*families: str) -> list[str]:
    return [f"service.ops.families.{family}" for family in families]


FAMILIES = (
    *_modules("count", "index", "boolean", "same", "floating", "stats", "pair", "covariance", "mask", "diagonal"),
    *_modules("dtype", "bitwise", "lookup", "sequence", "arithmetic", "transform", "comparison", "shape", "gather"),
    *_modules("order", "histogram", "scan", "window", "product"),
    "service.labels.ops",
)
_SEARCHED_FIRST = _modules(
    "same", "count", "floating", "stats", "index", "arithmetic", "transform", "comparison", "dtype", "histogram"
)
_SEARCH_ORDER = tuple(dict.fromkeys((*_SEARCHED_FIRST, *FAMILIES)))


def _ops_in(family: str) -> list[Op]:
    return [op for name, op in vars(import_module(family)).items() if isinstance(op, Op) and name[0] != "_"]


@cache
def every_op() -> tuple[Op, ...]:
    return tuple(op for family in FAMILIES for op in _ops_in(family))


def _names_of(ops: Iterable[Op]) -> list[tuple[str, Op]]:
    return [(name, op) for op in ops for name in (op.name, *op.aliases, op.onnx_name, *op.tensorflow_names) if name]


@cache
def _by_simple_name(family: str) -> dict[str, Op]:
    return {simplify(name): op for name, op in _names_of(_ops_in(family))}


@cache
def all_names() -> Names[Op]:
    return Names(_names_of(every_op()))


# A request has one flat map, so it may name any op's arguments. What each means is for the op's own model to say.
ARGUMENT_FIELDS = LazyFields(lambda: [name for op in every_op() for name in op.arguments.fields.names])


def find_op(name: object, *, in_path: bool = False) -> Op:
    if not isinstance(name, str):
        raise Refusal("unknown_op", f"op must be a name such as countNonZero, but is {show(name)}.")
    simple = simplify(name)
    for family in _SEARCH_ORDER:
        if op := _by_simple_name(family).get(simple):
            return op
    detail = f"There is no op {show(name)}.{all_names().suggest(name)} GET /v1/ops and `opserve ops` list them all."
    if simple == "grad":
        detail = "grad is a step of a graph, or part of an expression. For one op, use POST /v1/gradient."
    raise Refusal("op_not_found" if in_path else "unknown_op", detail)
