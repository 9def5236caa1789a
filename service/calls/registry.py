"""Every op, by any of its names."""

from collections import defaultdict
from collections.abc import Sequence

from service.core.errors import Refusal, show
from service.core.fields import Fields
from service.core.names import Names, simplify
from service.labels import ops as labels
from service.labels.applying import LabelOp
from service.ops.families import (
    arithmetic,
    bitwise,
    boolean,
    comparison,
    count,
    covariance,
    diagonal,
    dtype,
    floating,
    gather,
    histogram,
    index,
    lookup,
    mask,
    order,
    pair,
    product,
    same,
    scan,
    sequence,
    shape,
    stats,
    transform,
    window,
)
from service.ops.op import Op

FAMILIES = (
    *(count, index, boolean, same, floating, stats, pair, covariance, mask, diagonal, dtype, bitwise, lookup, sequence),
    *(arithmetic, transform, comparison, shape, gather, order, histogram, scan, window, product, labels),
)
OPS = tuple(op for family in FAMILIES for name, op in vars(family).items() if isinstance(op, Op) and name[0] != "_")
POSITIONAL_OPS = tuple(op for op in OPS if not isinstance(op, LabelOp))

NAMES = Names((name, op) for op in OPS for name in (op.name, *op.aliases, op.onnx_name, *op.tensorflow_names) if name)

# A request has one flat map, so it may name any op's arguments. What each means is for the op's own model to say.
ARGUMENT_FIELDS = Fields(dict.fromkeys(name for op in OPS for name in op.arguments.fields.names))


def meanings_of(argument: str) -> dict[str, list[Op]]:
    """Each description that an argument has, with the ops for which it holds."""
    found = defaultdict(list)
    for op in OPS:
        for info in op.arguments.model_fields.values():
            if info.alias == argument:
                found[str(info.description)].append(op)
    return found


def describe_argument(argument: str) -> str:
    """For a place where one description has to serve every op."""
    meanings = meanings_of(argument)
    if len(meanings) == 1:
        return next(iter(meanings))
    return " ".join(f"For {name_some(ops)}: {about}" for about, ops in meanings.items())


def name_some(ops: Sequence[Op]) -> str:
    return ", ".join(op.name for op in ops) if len(ops) < 5 else f"{ops[0].name} and {len(ops) - 1} more"


def find_op(name: object, *, in_path: bool = False) -> Op:
    if not isinstance(name, str):
        raise Refusal("unknown_op", f"op must be a name such as countNonZero, but is {show(name)}.")
    if op := NAMES.get(name):
        return op
    detail = f"There is no op {show(name)}.{NAMES.suggest(name)} GET /v1/ops and `opserve ops` list them all."
    if simplify(name) == "grad":
        detail = "grad is a step of a graph, or part of an expression. For one op, use POST /v1/gradient."
    raise Refusal("op_not_found" if in_path else "unknown_op", detail)
