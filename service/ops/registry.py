"""Every op, by any of its names."""

from service.core.errors import Refusal, show
from service.core.names import Names
from service.ops.families import (
    arithmetic,
    boolean,
    count,
    diagonal,
    dtype,
    floating,
    index,
    mask,
    pair,
    same,
    stats,
)
from service.ops.op import Op

FAMILIES = (count, index, boolean, same, floating, stats, pair, mask, diagonal, dtype, arithmetic)
OPS = tuple(op for family in FAMILIES for op in vars(family).values() if isinstance(op, Op))

NAMES = Names((name, op) for op in OPS for name in (op.name, *op.aliases, op.onnx_name, *op.tensorflow_names) if name)


def find_op(name: object, *, in_path: bool = False) -> Op:
    if not isinstance(name, str):
        raise Refusal("unknown_op", f"op must be a name such as countNonZero, but is {show(name)}.", "op")
    if op := NAMES.get(name):
        return op
    detail = f"There is no op {show(name)}.{NAMES.suggest(name)} GET /v1/ops and `opserve ops` list them all."
    raise Refusal("op_not_found", detail) if in_path else Refusal("unknown_op", detail, "op")
