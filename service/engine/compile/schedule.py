"""Order a plan's nodes into stages, and work out the most memory that they hold at once."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from service.engine.compile.stage_sizes import Operand, Resources, Stage, size_stage
from service.engine.sources import ReadLayout
from service.ops.plan import Input, Node, Selection, Sweep, Whole, elementwise


@dataclass(frozen=True)
class Schedule:
    stages: tuple[Stage, ...]
    spent: tuple[tuple[Node, ...], ...]  # for each stage, the results that it is the last to read
    outputs: tuple[Node, ...]
    one_span: Sweep | None  # if that is all there is to do
    on_disk: bool
    streamed: bool
    visits: int
    peak_bytes: int
    output_bytes: int  # this and the next leave out selections, which are sized as they run
    output_values: int


def make_schedule(outputs: tuple[Node, ...], layouts: tuple[ReadLayout, ...], resources: Resources) -> Schedule:
    copies: dict[Node, Node] = {}

    def layout(node: Node) -> ReadLayout:
        return layouts[node.index] if isinstance(node, Input) else ReadLayout()

    def copied(node: Node) -> Node:
        return copies.setdefault(node, elementwise(np.asarray, node.dtype, node, cost=2))

    def operands(node: Node) -> tuple[Node, ...]:
        return tuple(copied(x) if isinstance(node, Whole) and not layout(x).loaded else x for x in node.inputs)

    outputs = tuple(copied(node) if isinstance(node, Input) else node for node in outputs)
    groups: dict[object, list[Node]] = {}
    stack, seen = [(node, False) for node in reversed(outputs)], set()
    while stack:  # depth first, so that a result is used, and freed, soon after it is made
        node, ready = stack.pop()
        if ready:
            shared_pass = (node.inputs, node.domain) if isinstance(node, Sweep) and node.axes else None
            groups.setdefault(shared_pass or node, []).append(node)
        elif node not in seen and not isinstance(node, Input):
            seen.add(node)
            stack += [(node, True), *((x, False) for x in reversed(operands(node)))]

    stages = [
        size_stage(tuple(nodes), [Operand(x, layout(x)) for x in operands(nodes[0])], resources)
        for nodes in groups.values()
    ]
    return _account(tuple(stages), outputs, layouts)


cached_schedule = lru_cache(maxsize=512)(make_schedule)


def _held_bytes(node: Node) -> int:
    return 0 if isinstance(node, Input | Selection) else node.spec.nbytes


def _account(stages: tuple[Stage, ...], outputs: tuple[Node, ...], layouts: tuple[ReadLayout, ...]) -> Schedule:
    last_reader = {node: stage for stage in stages for node in stage.inputs}
    spent = tuple(
        tuple({node for node in stage.inputs if last_reader[node] is stage and node not in outputs}) for stage in stages
    )
    live = peak = 0
    for stage, freed in zip(stages, spent, strict=True):
        live += sum(map(_held_bytes, stage.nodes))
        peak = max(peak, live + stage.scratch)
        live -= sum(map(_held_bytes, freed))
    sized = [node.spec for node in outputs if not isinstance(node, Selection)]
    only = outputs[0] if len(outputs) == len(stages) == 1 else None
    return Schedule(
        stages,
        spent,
        outputs,
        one_span=only if isinstance(only, Sweep) and stages[0].is_one_span else None,
        on_disk=any(layout.on_disk for layout in layouts),
        streamed=any(layout.sequential for layout in layouts),
        visits=sum(stage.visits for stage in stages),
        peak_bytes=peak,
        output_bytes=sum(spec.nbytes for spec in sized),
        output_values=sum(spec.size for spec in sized),
    )
