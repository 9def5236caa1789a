"""Derivatives written as NumPy on float64 blocks.

A slope asks for what it needs by the names of its parameters, as in `lambda x, n: np.sign(x) / n`. Only that is read,
so the gradient of a sum does not touch the tensor. One with `**` gets all that there is.
"""

import inspect
from collections.abc import Callable, Hashable, Mapping
from typing import Any, TypeAlias

import numpy as np

from service.core.dtypes import FLOAT64, Array
from service.core.specs import Spec
from service.graph.expr import Expr, Primitive, joint_shape
from service.graph.forms import Elementwise
from service.kernels.folds import WIDE_TEMPORARIES
from service.kernels.numeric import as_float64

Slope: TypeAlias = Callable[..., Any]

_COST = 24


def _lower_chain(node: Expr) -> Elementwise:
    slope, names, settings = node.arguments

    def chain(g: Array, *blocks: Array) -> Array:
        factor = slope(**dict(zip(names, map(as_float64, blocks), strict=True)), **dict(settings))
        # No effect times an infinite one is no effect, where IEEE 754 has NaN.
        return np.where((g == 0) | (factor == 0), 0, g * factor)

    return Elementwise(chain, _COST, WIDE_TEMPORARIES + FLOAT64.itemsize * len(names))


_CHAIN = Primitive("chain rule", lambda _, *inputs: Spec(FLOAT64, joint_shape(inputs)), _lower_chain)


def times_slope(g: Expr, slope: Slope, values: Mapping[str, Expr], **settings: Hashable) -> Expr:
    """`values` and `settings` are what the slope may ask for: tensors, and anything else."""
    wanted = inspect.signature(slope).parameters
    takes_all = any(each.kind is each.VAR_KEYWORD for each in wanted.values())
    names = tuple(values) if takes_all else tuple(name for name in wanted if name not in settings)
    used = tuple((name, value) for name, value in settings.items() if name in wanted)
    return _CHAIN((slope, names, used), g, *(values[name] for name in names))
