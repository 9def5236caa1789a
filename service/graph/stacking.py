"""Rewrite an expression for a stack of calls, as JAX's vmap does. Each call must get the bits that it would get alone.

Every node that depends on an input gains a first axis, with one place for each call. For 8 calls:

    x                    [3, 4]      [8, 3, 4]
    max(x)               []          [8]          it reduces axes 1 and 2
    x - max(x)           [3, 4]      [8, 3, 4]    the maxima are read as [8, 1, 1]

For most primitives the rule follows from the form, and keeps the node's own kernel. The others may have a `batch` rule.
An expression with a node that has neither is not stacked.

What could change a bit, and why it does not:

- How a sum is cut into blocks. Both schedules must give each reduction its whole tensor as one block.
- How values lie in memory. A small tensor is always reduced in C order.
- A kernel that chooses by a block's size or values. It gets each call as a block of its own (kernels/stacks.py), unless
  it is an accumulator with `independent_lines`.
- Which NaN a sum of two keeps. A call with a NaN in its result runs again alone.
- A value that is refused. The calls then run one by one, and only that one goes to the app.

An `Elementwise` kernel that takes an input for a single number needs `batch=lambda *_: None`. The law is in
tests/graphs/test_stacking.py.
"""

from collections.abc import Sequence

from service.core.reshapes import Reshape
from service.core.specs import MAX_RANK, Spec
from service.core.views import Pick, View, view_of
from service.graph.expr import Expr, Primitive, walk
from service.graph.forms import Elementwise, Form, Placed, Rearranged, Reduction, Scan
from service.graph.leaves import INPUT, given
from service.graph.rearranging import broadcast, place, rearrange, reshape
from service.kernels.folds import SMALL, Reducing
from service.kernels.stacks import stacked_fold


def stacked(outputs: Sequence[Expr], height: int) -> tuple[Expr, ...] | None:
    """The outputs for `height` calls, from inputs that have that axis too. Numbers are the same for all calls."""
    stacks: dict[Expr, Expr] = {}

    def stack_of(x: Expr) -> Expr:
        return stacks.get(x) or broadcast(x, (height, *x.shape))

    for node in walk(outputs):
        if not node.spec.size or len(node.shape) >= MAX_RANK:
            return None
        if node.op is INPUT:
            stacks[node] = given(node.arguments[0], Spec(node.dtype, (height, *node.shape)), node.marks)
        elif any(x in stacks for x in node.operands):
            if not (found := _stack(node, list(map(stack_of, node.operands)), height)):
                return None
            stacks[node] = found
    return tuple(map(stack_of, outputs))


def _stack(node: Expr, operands: Sequence[Expr], height: int) -> Expr | None:
    if node.op.batch:
        return node.op.batch(node, *operands)
    match node.op.lower(node):
        case Rearranged(Reshape()):
            return reshape(operands[0], (height, *node.shape))
        # NumPy has other code for an array that runs backwards, which may round otherwise.
        case Rearranged(View() as view) if all(pick.step >= 0 for pick in view.picks):
            return rearrange(operands[0], _stacked_view(view, height))
        case Placed(views):
            return place(operands, [_stacked_view(view, height) for view in views])
        case Elementwise() | Scan(run=0):
            return _STACKED((node, height), *_lined_up(operands))
        case Reduction(Reducing() as fold) if fold.spec.size <= SMALL:
            return _STACKED((node, height), *_lined_up(operands))
    return None


def _stacked_view(view: View, height: int) -> View:
    picks = (pick if pick.axis is None else pick._replace(axis=pick.axis + 1) for pick in view.picks)
    return view_of((height, *view.base), (height, *view.shape), (Pick(0, 1, 0), *picks))


def _lined_up(stacks: Sequence[Expr]) -> list[Expr]:
    """With one rank, so that the axes of each call broadcast as they did."""
    rank = max(len(x.shape) for x in stacks)
    return [reshape(x, (x.shape[0], *(1,) * (rank - len(x.shape)), *x.shape[1:])) for x in stacks]


def _infer(arguments: tuple[Expr, int], *_: Expr) -> Spec:
    alone, height = arguments
    return Spec(alone.dtype, (height, *alone.shape))


def _lower(node: Expr) -> Form:
    alone, height = node.arguments
    form: Form = alone.op.lower(alone)
    match form:
        case Reduction(Reducing() as fold, finish):
            stack = stacked_fold(fold, height)
            return Reduction(stack, stack.finishing(finish))
        case Scan():  # it goes strictly from left to right, so other lines cannot show
            return form._replace(axis=form.axis + 1, in_parts=None)
        case Elementwise():
            return form._replace(in_one_pass=None)
    return form


_STACKED = Primitive("stacked", _infer, _lower)
