"""The work that kernels are measured on: each piece as an expression, and as people type it for each peer."""

import re
from collections.abc import Callable
from itertools import product
from typing import Any, NamedTuple

import numpy as np

SIZE = 2**24
WHOLE, ROWS, COLUMNS = AXES = (None, 1, 0)
AXIS_NAMES = {WHOLE: "whole", ROWS: "rows", COLUMNS: "columns"}
DTYPES = ("float32", "bfloat16", "int8")
FLOAT32 = ("float32",)
TOP = 10


class Work(NamedTuple):
    """`line` takes NumPy or jax.numpy, the inputs and an axis. In NumPy on float64, it is also the reference."""

    expression: str  # {} stands for the dimensions
    line: Callable[..., Any]
    in_nd4j: str | None = None  # Java, of x, y and axes. See peers/Stopwatch.java.
    dtypes: tuple[str, ...] = DTYPES
    axes: tuple[int | None, ...] = AXES
    inputs: str = "x"
    tolerance: float = 0  # beyond the rounding of the result, for what rounds its elementwise steps too


def _dot(np: Any, x: Any, y: Any, axis: int | None) -> Any:
    return np.vdot(x, y) if axis is WHOLE else np.einsum("ij,ij->" + "ji"[axis], x, y)


def _quantisation_error(np: Any, x: Any, axis: int | None) -> Any:
    scale = np.abs(x).max(axis, keepdims=True) / 127
    return np.square(x - np.clip(np.round(x / scale), -127, 127) * scale).mean()


def _largest_softmax(np: Any, x: Any, axis: int) -> Any:
    powers = np.exp(x - x.max(axis, keepdims=True))
    return (powers / powers.sum(axis, keepdims=True)).max(axis)


def _logsumexp(np: Any, x: Any, axis: int | None) -> Any:
    peak = x.max(axis, keepdims=True)
    return np.log(np.exp(x - peak).sum(axis)) + peak.squeeze()


def _top(np: Any, x: Any, axis: int | None) -> Any:
    """`.T` puts the lines of a matrix last, and back."""
    if axis == COLUMNS:
        return _top(np, x.T, ROWS).T
    lines = x.ravel() if axis is WHOLE else x
    if np.__name__ == "numpy":
        return np.sort(np.partition(lines, -TOP)[..., -TOP:])[..., ::-1]
    from jax import lax  # noqa: PLC0415 - only where JAX is a peer

    return lax.top_k(lines, TOP)[0]


def _histograms(np: Any, x: Any, axis: int) -> Any:
    return np.apply_along_axis(lambda line: np.histogram(line, 64, (-4, 4))[0], axis, x)


_SCALE = "(amax(x, dimensions={0}, keepDims=True) / 127)"
_FUSED = {"dtypes": FLOAT32, "tolerance": 1e-5}
WORK = {
    "countNonZero": Work(
        "countNonZero(x, dimensions={})",
        lambda np, x, axis: np.count_nonzero(x, axis),
        "exec(new CountNonZero(x, axes))",
    ),
    "match_condition": Work(
        'match_condition(x, condition={{"mode": "greater_than", "value": 1}}, dimensions={})',
        lambda np, x, axis: np.count_nonzero(x > 1, axis),
        "exec(new MatchCondition(x, Conditions.greaterThan(1), axes))",
    ),
    "imin": Work("imin(x, dimensions={})", lambda np, x, axis: x.argmin(axis), "Nd4j.argMin(x, axes)"),
    "max": Work("max(x, dimensions={})", lambda np, x, axis: x.max(axis), "x.max(axes)"),
    "sum": Work("sum(x, dimensions={})", lambda np, x, axis: x.sum(axis), "x.sum(axes)"),
    "var": Work("var(x, dimensions={})", lambda np, x, axis: x.var(axis, ddof=1), "x.var(axes)"),
    "norm1": Work("reduce_norm1(x, dimensions={})", lambda np, x, axis: np.abs(x).sum(axis), "x.norm1(axes)"),
    "norm2": Work("reduce_norm2(x, dimensions={})", lambda np, x, axis: np.linalg.norm(x, axis=axis), "x.norm2(axes)"),
    "dot": Work("dot(x, y, dimensions={})", _dot, "exec(new Dot(x, y, axes))", inputs="xy"),
    "sum and squares": Work(
        "stack(sum(x, dimensions={0}), reduce_sqnorm(x, dimensions={0}))",
        lambda np, x, axis: np.stack([x.sum(axis), np.square(x).sum(axis)]),
        "Nd4j.stack(0, x.sum(axes), exec(new SquaredNorm(x, null, false, axes)))",
        dtypes=("bfloat16",),
    ),
    "largest difference": Work(
        "max(abs(x - y), dimensions={})",
        lambda np, x, y, axis: np.abs(x - y).max(axis),
        "x.sub(y).amax(axes)",
        inputs="xy",
        **_FUSED,
    ),
    "quantisation error": Work(
        f"mean(square(x - clip(round(x / {_SCALE}), -127, 127) * {_SCALE}))",
        _quantisation_error,
        "quantisationError(x, axes)",
        **_FUSED,
    ),
    "softmax, then max": Work(
        "max(softmax(x, dimensions={0}), dimensions={0})",
        _largest_softmax,
        "Nd4j.nn().softmax(x, axes[0]).max(axes)",
        axes=(ROWS, COLUMNS),
        **_FUSED,
    ),
    "logsumexp": Work("reduce_logsumexp(x, dimensions={})", _logsumexp, "Nd4j.math().logSumExp(x, axes)", **_FUSED),
    "sum of a sigmoid": Work(
        "sum(sigmoid(x), dimensions={})",
        lambda np, x, axis: (1 / (1 + np.exp(-x))).sum(axis),
        "Transforms.sigmoid(x).sum(axes)",
        **_FUSED,
    ),
    "top_k": Work(f"top_k(x, k={TOP}, dimensions={{}})", _top, f"top(x, {TOP}, axes)"),
    "histogram": Work(
        "histogram(x, bins=256, dimensions={})",
        lambda np, x, _: np.histogram(x, 256)[0],
        "Nd4j.exec(new Histogram(x, 256))[0]",
        axes=(WHOLE,),
    ),
    "histograms": Work(
        "histogram(x, bins=64, range=[-4, 4], dimensions={})", _histograms, dtypes=FLOAT32, axes=(ROWS, COLUMNS)
    ),
    "median": Work(
        "median(x, dimensions={})",
        lambda np, x, axis: np.median(x, axis),
        "axes.length == 0 ? Nd4j.scalar(x.medianNumber()) : x.median(axes)",
    ),
}
# The cases that are left out for a peer, since it sorts everything and takes seconds. It keeps one, to show that.
SORTED_BY = {"JAX": "median (?!float32 whole)|top_k (?!float32)", "ND4J": "(median|top_k) (?!float32 whole)"}


def _at_odd_address(x: np.ndarray) -> np.ndarray:
    """As a tensor may lie in a msgpack body."""
    moved = np.empty(x.nbytes + 1, np.uint8)[1:].view(x.dtype).reshape(x.shape)
    moved[...] = x
    return moved


# How the square is changed, and the float32 work that is then done on it, against NumPy alone.
AWKWARD: dict[str, tuple[Callable[[np.ndarray], np.ndarray], list[tuple[str, int | None]]]] = {
    "sorted": (lambda x: np.sort(x, None).reshape(x.shape), [("median", WHOLE), ("top_k", WHOLE)]),
    "narrow": (lambda x: x.reshape(-1, 4), list(product(("countNonZero", "imin", "sum", "var"), (ROWS, COLUMNS)))),
    "unaligned": (_at_odd_address, list(product(("match_condition", "imin", "max", "sum"), (WHOLE,)))),
}


class Case(NamedTuple):
    op: str
    dtype: str
    axis: int | None
    awkward: str = ""

    @property
    def work(self) -> Work:
        return WORK[self.op]

    @property
    def name(self) -> str:
        return f"{self.op} {self.dtype} {AXIS_NAMES[self.axis]} {self.awkward}".strip()

    def is_for(self, side: str) -> bool:
        return side not in SORTED_BY or not (self.awkward or re.match(SORTED_BY[side], self.name))

    @property
    def dimensions(self) -> list[int]:
        return [] if self.axis is WHOLE else [self.axis]

    @property
    def expression(self) -> str:
        return self.work.expression.format(self.dimensions)


CASES = [
    *(
        Case(op, dtype, axis)
        for dtype, (op, work) in product(DTYPES, WORK.items())
        if dtype in work.dtypes
        for axis in work.axes
    ),
    *(Case(op, "float32", axis, kind) for kind, (_, uses) in AWKWARD.items() for op, axis in uses),
]


def matrix(shape: tuple[int, int], dtype: str = "float32", seed: int = 0) -> np.ndarray:
    """Normal values around a half, so that sums do not cancel. About a tenth are zero, and the median is not."""
    values = np.random.default_rng(seed).standard_normal(shape, np.float32)
    values += 0.5
    values *= np.abs(values) > 0.125
    return (values * 16 if dtype == "int8" else values).astype(dtype, copy=False)
