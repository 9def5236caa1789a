"""How each ONNX operator is put to opserve.

An adapter takes the node's attributes by keyword, so an attribute that it does not know fails the test.
"""

import functools

import numpy as np

from harness.calls import execute, outputs, post, tensor

REDUCTIONS = [f"Reduce{name}" for name in ("Sum", "Prod", "Min", "Max", "Mean", "L1", "L2", "SumSquare", "LogSumExp")]
DIRECT = [
    *("Add", "Sub", "Mul", "Pow", "MatMul", "Where", "Identity"),
    *("Sqrt", "Exp", "Log", "Sin", "Cos", "Tanh", "Sigmoid", "Abs", "Neg", "Sign", "Floor", "Ceil", "Round"),
    *("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "IsNaN", "And", "Or", "Not"),
]


def graph(client, x, *steps, **others):
    inputs = {name: tensor(each) for name, each in {"x": x, "zero": x.dtype.type(0), **others}.items()}
    return outputs(post(client, {"inputs": inputs, "steps": steps}, "/v1/graph"))[steps[-1]["name"]]


def direct(client, node, *inputs):
    return execute(client, node.op_type, *inputs)


def reduce(client, node, x, axes=(), *, keepdims=1):
    return execute(client, node.op_type, x, dimensions=list(map(int, axes)), keepDims=bool(keepdims))


def arg_extreme(client, node, x, *, axis=0, keepdims=1, select_last_index=0):
    along = {"dimensions": [axis], "keepDims": bool(keepdims)}
    if not select_last_index:
        return execute(client, node.op_type, x, **along)
    extreme = node.op_type.replace("Arg", "Reduce")
    return graph(
        client,
        x,
        {"name": "extreme", "op": extreme, "inputs": ["x"], "dimensions": [axis], "keepDims": True},
        {"name": "ties", "op": "match_condition_transform", "inputs": ["x", "extreme"], "condition": "equals"},
        {"name": "last", "op": "last_index", "inputs": ["ties"], "condition": "equals:1", **along},
    )


def non_zero(client, _, x):
    return execute(client, "where", x).T


def triangle(client, _, x, k=0, *, upper=1):
    def side(upper, reach):
        return {"op": "matrix_band_part", "minLower": reach if upper else -1, "maxUpper": -1 if upper else reach}

    reach = -int(k) if upper else int(k)
    if reach >= 0:
        return graph(client, x, {"name": "band", "inputs": ["x"], **side(upper, reach)})
    # A band always holds the main diagonal. A triangle that does not is x wherever the opposite band is zero.
    return graph(
        client,
        x,
        {"name": "opposite", "inputs": ["x"], **side(not upper, -reach - 1)},
        {"name": "rest", "op": "where", "inputs": ["opposite", "zero", "x"]},
    )


def divide(client, node, x, y):
    quotient = execute(client, node.op_type, x, y)
    if x.dtype.kind == "f":
        return quotient
    # Ours is a true quotient. ONNX rounds that of integers towards zero, as a cast does.
    assert quotient.dtype == np.float64
    return execute(client, "cast", quotient, datatype=x.dtype.name)


def remainder(client, node, x, y, *, fmod=0):
    if not fmod:
        return execute(client, node.op_type, x, y)
    return graph(client, x, {"name": "rest", "expression": "sign(x) * floormod(abs(x), abs(y))"}, y=y)


def extreme_of_many(client, node, first, *rest):
    op = {"Max": "maximum", "Min": "minimum"}[node.op_type]
    return functools.reduce(functools.partial(execute, client, op), rest or [first], first)


def clip(client, node, x, *bounds):
    """A bound that is left out has no name in the node, and no place in the data."""
    given = dict(zip((place for place, name in enumerate(node.input[1:]) if name), bounds, strict=True))
    low, high = (-np.inf, np.inf) if x.dtype.kind == "f" else (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
    return execute(client, node.op_type, x, given.get(0, x.dtype.type(low)), given.get(1, x.dtype.type(high)))


def is_inf(client, node, x, *, detect_negative=1, detect_positive=1):
    if detect_negative and detect_positive:
        return execute(client, node.op_type, x)
    wanted = f"boolean_or(boolean_and(x < 0, {detect_negative}), boolean_and(x > 0, {detect_positive}))"
    return graph(client, x, {"name": "found", "expression": f"boolean_and(isinf(x), {wanted})"})


def along(default_axis):
    return lambda client, node, *inputs, axis=default_axis: execute(client, node.op_type, *inputs, dimensions=[axis])


def unit_axes(client, node, x, axes):
    return execute(client, node.op_type, x, dimensions=axes.tolist())


def reshape(client, node, x, shape, *, allowzero=0):
    sizes = [size if size or allowzero else x.shape[axis] for axis, size in enumerate(shape.tolist())]
    return execute(client, node.op_type, x, newShape=sizes)


def expand(client, _, x, shape):
    """In ONNX, a size of 1 in the shape grows too."""
    return execute(client, "broadcast_to", x, newShape=np.broadcast_shapes(x.shape, shape.tolist()))


def transpose(client, node, x, *, perm=()):
    return execute(client, node.op_type, x, permutation=perm)


def take_slice(client, node, x, starts, ends, axes=None, steps=None):
    parts = [":"] * x.ndim
    for place, axis in enumerate(range(len(starts)) if axes is None else axes):
        parts[axis] = f"{starts[place]}:{ends[place]}:{1 if steps is None else steps[place]}"
    return execute(client, node.op_type, x, index=",".join(parts))


def top_k(client, node, x, k, *, axis=-1, largest=1, sorted=1):
    """Ours are always in order, which ONNX also allows where it does not ask for it."""
    arguments = {"k": k.item(), "dimensions": [axis], "smallest": not largest}
    return tuple(execute(client, op, x, **arguments) for op in (node.op_type, "arg_top_k"))


def scan(client, node, x, axis, *, exclusive=0, reverse=0):
    op = "cumprod" if node.op_type == "CumProd" else node.op_type
    return execute(client, op, x, dimensions=[axis.item()], exclusive=bool(exclusive), reverse=bool(reverse))


def integer_product(client, _, x, y, x_zero, y_zero):
    product = {"name": "product", "expression": "mmul(x - x_zero, y - y_zero)"}
    return graph(client, x, product, y=y, x_zero=x_zero, y_zero=y_zero)


ADAPTERS = {
    **dict.fromkeys(REDUCTIONS, reduce),
    **dict.fromkeys(DIRECT, direct),
    **dict.fromkeys(["ArgMin", "ArgMax"], arg_extreme),
    **dict.fromkeys(["Min", "Max"], extreme_of_many),
    **dict.fromkeys(["Softmax", "LogSoftmax"], along(-1)),
    **dict.fromkeys(["Concat", "Gather", "GatherElements"], along(0)),
    **dict.fromkeys(["Squeeze", "Unsqueeze"], unit_axes),
    **dict.fromkeys(["CumSum", "CumProd"], scan),
    "TopK": top_k,
    "MatMulInteger": integer_product,
    "NonZero": non_zero,
    "Trilu": triangle,
    "Div": divide,
    "Mod": remainder,
    "Clip": clip,
    "IsInf": is_inf,
    "Reshape": reshape,
    "Expand": expand,
    "Transpose": transpose,
    "Slice": take_slice,
}
