"""Hypothesis strategies for valid calls of any op."""

import math
import random
from functools import cache
from typing import NamedTuple

import numpy as np
from hypothesis import settings
from hypothesis import strategies as st

from service.calls.all_ops import POSITIONAL_OPS
from service.ops.arguments import GroupArguments
from service.ops.families.histogram import GroupCountArguments
from tests.ops.reference import Tensor
from tests.ops.reference_numbers import DTYPES, FLOATS, INF, MODES, NAN, convert, limits
from tests.ops.reference_tensors import reduced_axes
from tests.ops.running import STORAGES
from tests.ops.shape_cases import FITS, indices, labels

REDUCTIONS = [op for op in POSITIONAL_OPS if "keep_dims" in op.arguments.model_fields and op.name not in FITS]
WITH_GRADIENTS = [op for op in POSITIONAL_OPS if op.has_gradient]

SMALL_SHAPES = st.lists(st.sampled_from([3, 2, 1, 2, 3, 4, 5, 1, 3, 2, 4, 0]), max_size=4).map(tuple)
# Between them, these reach each arrangement of a block, rows past 255 and the fast widening of float16.
LARGE_SHAPES = [(4200,), (300, 3), (3, 300), (260, 64), (64, 66), (9, 8, 9), (2, 70, 5), (20, 3, 20), (3, 2, 2, 65)]
BARE_NUMBERS = [2, 0.1, -1, True, 0, -0.0, 127, 300, 1e300, 2**63, -(2**40), 2**53 + 1, NAN, INF]
TOLERANCES = st.sampled_from([1e-5, 0, 0.1, 0.5, 1, 1.5, 200, 2**63, 1e300, INF])


class Case(NamedTuple):
    inputs: list
    arguments: dict


def examples(percent):
    """A share of the profile's examples, so that a larger profile deepens every law."""
    return settings(max_examples=max(settings.default.max_examples * percent // 100, 2))


def dtypes_of(op):
    return [dtype.name for dtype in op.input_dtypes] or DTYPES


@cache
def edge_values(dtype):
    least, greatest = limits(dtype)
    values = [0, 1, -1, 2, least, greatest, least + 1, greatest - 1, greatest // 2 + 1, 2**53, 2**53 + 1]
    if dtype in FLOATS:
        bits, bottom, _ = FLOATS[dtype]
        tiny = [2.0**bottom, 2.0 ** (bottom + 1 - bits), -(2.0 ** (bottom * 3 // 4))]
        values = [NAN, INF, -INF, -0.0, NAN, 0.1, 0.5, 1e9, greatest**0.75, *tiny, *values]
    return [convert(value, dtype) for value in values]


@cache
def elements(dtype):
    if dtype in FLOATS:
        ordinary = st.floats(-4, 4) | st.floats(width=64 if dtype == "float64" else 32)
    else:
        ordinary = st.integers(-4, 4) | st.integers(*limits(dtype))
    return st.sampled_from(edge_values(dtype)) | ordinary.map(lambda value: convert(value, dtype))


@st.composite
def fillers(draw, dtype):
    """A few drawn values, which make ties, spread at a drawn density among ordinary ones."""
    drawn = draw(st.lists(elements(dtype), min_size=1, max_size=4))
    rng = random.Random(draw(st.integers(0, 2**16)))
    density, low = rng.choice([1, 1, 0.5, 0.1, 0.003]), rng.choice([-1, 0])
    scale = rng.choice([1, 4]) if dtype in FLOATS else 2 if dtype == "bool" else rng.choice([4, 100])
    ordinary = [convert(rng.uniform(low, 1) * scale // 2**-30 * 2**-30, dtype) for _ in range(24)]
    return lambda count: [rng.choice(drawn if rng.random() < density else ordinary) for _ in range(count)]


def comparisons(values):
    awkward = st.sampled_from([0, 1.5, -1, -0.5, 0.1, 1e-60, 1e60, 2**53 + 1, 2**64, -(2**63) - 1, INF, -INF])
    present = [value for value in values[:8] if value == value]
    value = st.sampled_from(present) | awkward if present else awkward
    fields = st.tuples(st.sampled_from(list(MODES)), value, TOLERANCES)
    return fields.map(lambda f: {"mode": f[0], "value": f[1]} | ({"eps": f[2]} if "epsilon" in f[0] else {}))


@st.composite
def conditions(draw, values, depth=2):
    word = draw(st.sampled_from([None, None, None, None, "not", "and", "or"])) if depth else None
    if word is None:
        return draw(comparisons(values))
    term = conditions(values, depth - 1)
    return {word: draw(term if word == "not" else st.lists(term, min_size=1, max_size=3))}


@st.composite
def _broadcasting(draw, shape):
    if (kind := draw(st.integers(0, 3))) != 2:
        return () if kind == 3 else shape
    return tuple(size if draw(st.booleans()) else 1 for size in shape[draw(st.integers(0, len(shape))) :])


def can_group(op):
    return issubclass(op.arguments, GroupArguments)


def _labels(draw, shape, groups):
    dtype, values = labels(random.Random(draw(st.integers(0, 2**16))), shape, groups)
    return Tensor(dtype, shape, values)


def _input_shapes(draw, op, shape):
    if op.family != "diagonal":
        count = op.input_counts[0] if can_group(op) else draw(st.sampled_from(op.input_counts))
        return [draw(_broadcasting(shape)) if count > 1 else shape for _ in range(count)]
    if op.name in ("diag", "diag_part"):
        side = tuple(min(size, 6) for size in shape[:2])
        return [side if op.name == "diag" else (side or (2,)) * 2]
    if op.name == "matrix_diag":
        return [(*shape[:-1], min(shape[-1], 5)) if shape else (2,)]
    shape = (2, 3)[len(shape) :] + shape
    return [shape, (*shape[:-2], min(shape[-2:]))][: op.input_counts[0]]


def _of_another_kind(draw, x, filling):
    """Now and then an input has a dtype of its own, or is a bare number."""
    kind = draw(st.sampled_from(["same", "same", "other", "other", "bare"]))
    if kind == "same":
        return x
    if kind == "other" or x.shape:
        dtype = draw(st.sampled_from(DTYPES))
        return Tensor(dtype, x.shape, draw(filling(dtype))(len(x.values)))
    value = draw(st.sampled_from(BARE_NUMBERS))
    dtype = "bool" if value is True else "float64" if type(value) is float else "int64" if value < 2**63 else "uint64"
    return Tensor(dtype, (), [+value], is_bare=True)


def _fitted_case(draw, op, x, fill, filling, mixed):
    rng = random.Random(draw(st.integers(0, 2**16)))
    arguments, shapes, index_below = FITS[op.name](rng, x.shape)
    if "condition" in op.arguments.model_fields and draw(st.booleans()):
        arguments["condition"] = draw(conditions(x.values))
    if index_below is not None:
        dtype, values = indices(rng, shapes[0], index_below)
        if draw(st.booleans()):
            (arguments["fill"],) = fill(1)
        return Case([x, Tensor(dtype, shapes[0], values)], arguments)
    if can_group(op) and len(x.shape) < 30 and draw(st.booleans()):
        groups = draw(st.integers(1, 4))
        reduced = tuple(x.shape[axis] for axis in reduced_axes(x.shape, arguments.get("dimensions", ())))
        return Case([x, _labels(draw, reduced, groups)], arguments | {"groups": groups})
    others = [Tensor(x.dtype, shape, fill(math.prod(shape))) for shape in shapes]
    return Case([x, *(_of_another_kind(draw, y, filling) if mixed else y for y in others)], arguments)


def usual_dtype(op):
    return "float64" if "float64" in dtypes_of(op) else "int64"


def _range_case(draw):
    ends = st.integers(-6, 6) | st.sampled_from([0.5, -2.25, 0.1])
    offset = draw(st.sampled_from([0, 0, 2**60]))
    start, stop = draw(ends), draw(ends)
    step = draw(st.sampled_from([1, 2, -1, -3, 0.25, -0.1]))
    if all(type(each) is int for each in (start, stop, step)):
        start, stop = start + offset, stop + offset
    return Case([], {"start": start, "stop": stop, "step": step})


def _search_case(draw, values, fill, filling, mixed):
    length = draw(st.sampled_from([4, 0, 1, 2, 9]))
    ordered = Tensor(values.dtype, (length,), fill(length))
    ordered = _of_another_kind(draw, ordered, filling) if mixed else ordered
    ordered.values.sort(key=lambda value: (value != value, value if value == value else 0))
    return Case([ordered, values], {"side": draw(st.sampled_from(["left", "right"]))})


def _bitwise_case(draw, op, x, filling, mixed):
    """Most counts are small, and most pairs of dtypes have one that holds both."""
    dtype = draw(st.sampled_from([x.dtype, x.dtype, *dtypes_of(op)])) if mixed else x.dtype
    shape = draw(_broadcasting(x.shape))
    values = draw(filling(dtype))(math.prod(shape))
    if "shift" not in op.name:
        dtype_holds_both = "uint64" not in (dtype, x.dtype) or draw(st.integers(0, 9)) == 9
        return Case([x, Tensor(dtype, shape, values) if dtype_holds_both else x._replace(values=x.values[::-1])], {})
    if draw(st.integers(0, 19)) < 19:
        values = [abs(value) % (70 if op.name == "right_shift" else 9) for value in values]
        if op.name == "left_shift":
            x = x._replace(values=[value >> 8 * (abs(value) > 2**54) for value in x.values])
    return Case([x, Tensor(dtype, shape, values)], {})


@st.composite
def cases(draw, op, dtype, shapes=SMALL_SHAPES, filling=fillers, mixed=True):
    shape, fill = draw(shapes), draw(filling(dtype))
    if op.name == "arange":
        return _range_case(draw)
    if op.name == "searchsorted":
        return _search_case(draw, Tensor(dtype, shape, fill(math.prod(shape))), fill, filling, mixed)
    if op.family == "bitwise":
        return _bitwise_case(draw, op, Tensor(dtype, shape, fill(math.prod(shape))), filling, mixed)
    if op.name in FITS:
        shape = shape or (() if op.family == "shape" or op.name == "stack" else (3,))
        if op.name == "all_distances":
            shape = (2, *shape)[-2:]
        if op.family == "scan":  # the reference adds up every start of a line anew
            shape = tuple(min(size, 40) for size in shape)
        return _fitted_case(draw, op, Tensor(dtype, shape, fill(math.prod(shape))), fill, filling, mixed)
    if op.arguments is GroupCountArguments:
        groups = draw(st.integers(1, 4))
        return Case([_labels(draw, shape, groups) for _ in range(op.input_counts[0])], {"groups": groups})
    input_shapes = _input_shapes(draw, op, shape)
    inputs = [Tensor(dtype, shape, fill(math.prod(shape))) for shape in input_shapes]
    inputs[1:] = [_of_another_kind(draw, y, filling) if mixed else y for y in inputs[1:]]
    if op.name == "where" and len(inputs) == 3:
        own = draw(st.sampled_from(DTYPES))
        inputs[0] = Tensor(own, inputs[0].shape, draw(filling(own))(len(inputs[0].values)))

    rank = max([1, *map(len, input_shapes)])
    values = inputs[-1].values if inputs else []
    one_mode = len(inputs) == 2 and op.name in ("choose", "match_condition_transform")
    bounds = st.integers(-4, 4) | st.sampled_from([2**31, 2**63, -(2**70)])
    strategies = {
        "dimensions": lambda: st.lists(st.integers(-rank, rank - 1), max_size=3),
        "condition": lambda: conditions(values, 0 if one_mode else 2),
        "eps": lambda: TOLERANCES,
        "datatype": lambda: st.sampled_from(DTYPES) if inputs else st.just(dtype),
        "min_or_max": lambda: st.sampled_from([0, 1, "min", "max"]),
        "set": lambda: st.just(fill(1)[0]),
        **dict.fromkeys(["keep_dims", "skip_nan", "bias_corrected"], st.booleans),
        **dict.fromkeys(["offset", "k", "min_lower", "max_upper"], lambda: bounds),
    }

    def is_given(name, field):
        if name in ("set", "groups", "by"):
            return name == "set" and len(inputs) == 1
        return field.is_required() or name == "dimensions" or draw(st.booleans())

    fields = op.arguments.model_fields.items()
    arguments = {name: draw(strategies[name]()) for name, field in fields if is_given(name, field)}
    if can_group(op) and draw(st.booleans()):
        arguments["groups"] = draw(st.integers(1, 4))
        joint = np.broadcast_shapes(*input_shapes)
        reduced = tuple(joint[axis] for axis in reduced_axes(joint, arguments["dimensions"]))
        inputs.append(_labels(draw, reduced, arguments["groups"]))
    return Case(inputs, arguments)


STORAGE_LISTS = st.lists(st.sampled_from(STORAGES), min_size=4, max_size=4)
