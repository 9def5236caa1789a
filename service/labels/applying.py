"""An op on labelled inputs. This is the one way from a call to its node.

For weighted_mean(t, w, by="time.year", dimensions=["time", "lat"]), with t(time, lat, lon) and w(lat):

1. The inputs are put in one order, by their names: w becomes (1, lat, 1).
2. Names become numbers: dimensions=[0, 1].
3. `by` becomes `groups`, and one more input, with each element's group id.
4. The coordinates of the axes that meet are compared, and one that runs backward is turned round.
5. The op is applied, by position alone.
6. Its result gets its labels: (year, lon), in the units of t.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from service.core.errors import Refusal
from service.core.labels import UNLABELLED, Axis
from service.labels.grouping import grouped_by, spread_over_times, with_ids_by_name
from service.labels.labelled import Labelled
from service.labels.meeting import by_name, reconciled
from service.labels.naming import with_axes_numbered
from service.labels.results import result_labels
from service.labels.units import check_alike
from service.ops.arguments import Arguments, GroupArguments
from service.ops.axes import GROUPS, Key, Meeting, Own
from service.ops.op import Op


@dataclass(frozen=True, eq=False)
class LabelOp(Op):
    """An op that is about labels themselves."""

    build: Callable[..., Any]  # from its arguments and its inputs, each a `Labelled`, to another


def apply(op: Op, given: Arguments, inputs: Sequence[Labelled]) -> Labelled:
    op.check_inputs([x.node for x in inputs])
    if isinstance(op, LabelOp):
        result: Labelled = op.build(given, *inputs)
        return result
    if all(x.labels == UNLABELLED for x in inputs) and not getattr(given, "by", None):
        return Labelled(op.apply(with_axes_numbered(given, inputs), [x.node for x in inputs]))

    has_ids = isinstance(given, GroupArguments) and bool(given.groups) and len(inputs) > 1
    values = lined_up(inputs[:-1] if has_ids else inputs, op.axes.meeting)
    given = with_axes_numbered(given, values[:1] if op.axes.meeting is Meeting.AS_GIVEN else values)

    check_alike(op.name, op.compared(given, values) or op.units(given, values))

    known: dict[Key | Own, Axis] = {}
    if isinstance(given, GroupArguments) and given.by:
        if given.groups or len(values) + 1 not in op.input_counts:
            raise Refusal("invalid_field", "by takes the place of groups and their ids. Leave those out.", "by")
        given, ids, known[GROUPS] = grouped_by(given, values)
        values.append(ids)
    elif isinstance(given, GroupArguments) and has_ids:
        given, ids = with_ids_by_name(given, max(values, key=lambda x: len(x.shape)), inputs[-1])
        values.append(ids)

    values, agreed = reconciled(values, op.axes.inputs(given, [x.shape for x in values]))
    known.update(agreed.items())
    node = op.apply(given, [x.node for x in values])
    return Labelled(node, result_labels(op, given, values, node, known))


def lined_up(inputs: Sequence[Labelled], meeting: Meeting) -> list[Labelled]:
    if meeting is Meeting.AS_GIVEN or len(inputs) < 2:
        return list(inputs)
    return by_name(spread_over_times(inputs) if meeting is Meeting.BROADCAST else inputs)
