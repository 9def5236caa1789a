"""The calls that ask a question once for each match of `{n}` in the name of a `File` or a `Ref`."""

from collections.abc import Mapping, Sequence

from ._progress import Progress
from ._requests import ONLY_STEP, Call, asking_for, graph_request, result_of
from ._values import Answer, Expression, Operand, Step, WantsLabels
from ._wire import answer_of


def graph_each(
    inputs: Mapping[str, Operand],
    steps: Sequence[Step | Expression],
    outputs: Sequence[str] | None = None,
    *,
    floats: bool = False,
    labels: WantsLabels = False,
    progress: Progress = False,
) -> Call[dict[str, dict[str, Answer]]]:
    """What `graph` gives, for each match in order of name. With `floats`, only float arrays match."""
    request = graph_request(inputs, steps, outputs) | asking_for(labels) | ({"floats": True} if floats else {})
    reply = yield from result_of("graph", request, progress)
    if "matches" not in reply:
        raise TypeError("No input stands for several arrays. Put {n} in the name of a File or a Ref.")
    return {
        match["name"]: {name: answer_of(each, labels, inputs.values(), name) for name, each in match["outputs"].items()}
        for match in reply["matches"]
    }


def evaluate_each(
    expression: str,
    inputs: Mapping[str, Operand],
    *,
    floats: bool = False,
    labels: WantsLabels = False,
    progress: Progress = False,
) -> Call[dict[str, Answer]]:
    """What `evaluate` gives, for each match of a name such as `File("m.safetensors/{n}.weight")`."""
    steps = [Expression(ONLY_STEP, expression)]
    found = yield from graph_each(inputs, steps, floats=floats, labels=labels, progress=progress)
    return {match: outputs[ONLY_STEP] for match, outputs in found.items()}
