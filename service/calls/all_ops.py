"""Every op at once. Importing this imports all the families, as a server does before it is ready."""

from collections import defaultdict
from collections.abc import Sequence

from service.calls.registry import all_names, every_op
from service.labels.applying import LabelOp
from service.ops.op import Op

OPS = every_op()
POSITIONAL_OPS = tuple(op for op in OPS if not isinstance(op, LabelOp))
NAMES = all_names()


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
