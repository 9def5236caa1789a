"""Seeded random cases. Values come from small pools, so that ties, zeros and exact matches are common."""

import math
import re
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from interop.nd4j.classes import CLASSES, GROUPED, STATISTICS, ops_in
from interop.nd4j.oracle import Case

FLOATS = ["float16", "bfloat16", "float32", "float64"]
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
DTYPES = ["bool", *INTEGERS, *FLOATS]

# ND4J's factory names, which opserve reads too.
COMPARISONS = [
    *("epsEquals", "epsNotEquals", "lessThan", "greaterThan", "lessThanOrEqual", "greaterThanOrEqual", "equals"),
    *("absLessThan", "absGreaterThan", "absEquals", "notEquals", "absGreaterThanOrEqual", "absLessThanOrEqual"),
]
PREDICATES = ["isInfinite", "isNan", "isFinite", "notFinite"]

ENTROPIES = {"entropy", "logentropy", "shannonentropy"}
PAIRS = ops_in("impl.reduce3")
ARITHMETIC = ops_in("impl.transforms.pairwise.arithmetic") | {"pow", "maximum", "minimum"}
DIVISIONS = {"divide", "floordiv", "floormod"}
RELATIONS = {"equals", "not_equals", "less", "less_equal", "greater", "greater_equal"}
LOGIC = {"boolean_and", "boolean_or", "boolean_not"}
SMOOTH = ops_in("impl.transforms.strict") | {"sqrt"}
SOFTMAXES = {"softmax", "log_softmax"}
FINITENESS = {"isnan", "isinf", "isfinite"}
UNARY = SMOOTH | FINITENESS | ops_in("impl.transforms.same") | {"boolean_not"}
BINARY = (ARITHMETIC | RELATIONS | LOGIC) - UNARY
REARRANGEMENTS = {"reshape", "broadcast_to", "permute", "expand_dims", "squeeze", "strided_slice"}
SEARCHES = {"match_condition", "first_index", "last_index"}
REDUCTIONS = {op for op, name in CLASSES.items() if re.search("reduce|indexaccum|summarystats", name)} - {"mmul"}
MASKS = {"match_condition_transform", "cas", "car", "choose"}

Shape = tuple[int, ...]


class Draw:
    """Each op has its own stream, so a change to one op's cases leaves the others as they were."""

    def __init__(self, op: str, seed: int) -> None:
        self.op = op
        self.random = np.random.default_rng([seed, zlib.crc32(op.encode())])

    def one_of(self, options: Sequence[Any]) -> Any:
        return options[self.random.integers(len(options))]

    def chance(self, odds: float) -> bool:
        return bool(self.random.random() < odds)

    def shape(self, least_rank: int = 0, most_rank: int = 4) -> Shape:
        rank = self.one_of([rank for rank in (0, 1, 1, 2, 2, 2, 3, 3, 3, 4) if least_rank <= rank <= most_rank])
        return tuple(self.one_of([1, 2, 2, 3, 3, 4, 5]) for _ in range(rank))

    def tensor(self, dtype: str, shape: Shape) -> np.ndarray:
        if dtype == "bool":
            pool = [0, 1]
        elif dtype in INTEGERS:
            pool = [0, *range(0 if dtype.startswith("u") else -5, 6)]
        elif self.op in ENTROPIES:
            pool = [0.0625, 0.125, 0.25, 0.3, 0.5, 0.75] + [0] * self.chance(0.2)
        else:
            pool = [0, -0.0, 0.1, 1.000001, *np.arange(-3, 3.5, 0.5)] + [np.nan, np.inf, -np.inf] * self.chance(0.15)
        return np.array(self.random.choice(pool, shape), dtype, order=self.one_of("CF"))

    def condition(self, dtype: str) -> dict[str, Any]:
        mode = self.one_of(COMPARISONS + PREDICATES)
        if mode in PREDICATES:
            return {"mode": mode}
        whole = [0, 1] if dtype == "bool" else [0, 1, 2, 3]
        value = self.one_of([*whole, 0.1, 1.5, -1] if dtype in FLOATS or self.chance(0.3) else whole)
        return {"mode": mode, "value": value} | ({"eps": 0.75} if mode == "epsEquals" and self.chance(0.5) else {})

    def reduction(self, dtype: str, shape: Shape) -> Case:
        rank = len(shape)
        axes = self.random.permutation(rank)[: self.random.integers(rank + 1)]
        arguments = {
            "dimensions": [int(axis) - rank * self.chance(0.25) for axis in axes],
            "keepDims": self.chance(0.4),
        }
        if self.op in SEARCHES:
            arguments["condition"] = self.condition(dtype)
        if self.op in ("var", "std"):
            arguments["biasCorrected"] = self.chance(0.5)
        if self.op == "equals_with_eps":
            arguments["eps"] = self.one_of([1e-5, 0.3, 0.7])
        return self.of(dtype, *[shape] * (2 if self.op in PAIRS else 1), **arguments)

    def mask(self, dtype: str, shape: Shape) -> Case:
        if self.op == "car" or self.chance(0.4):
            return self.of(dtype, shape, shape, condition=self.condition(dtype))
        return self.of(dtype, shape, condition=self.condition(dtype), **({"set": 1} if self.op == "cas" else {}))

    def axis(self, rank: int) -> int:
        return self.one_of(range(rank)) - rank * self.chance(0.25)

    def narrowed(self, shape: Shape) -> Shape:
        """A shape that broadcasts to this one."""
        return tuple(1 if self.chance(0.3) else size for size in shape[self.one_of([0, 0, 1]) :])

    def binary(self, dtype: str, shape: Shape) -> Case:
        other = self.narrowed(shape)
        case = self.of(dtype, *self.one_of([(shape, other), (other, shape)]))
        if self.op in DIVISIONS and dtype not in FLOATS:  # An integer divisor of 0 can kill the JVM.
            np.place(case.inputs[1], case.inputs[1] == 0, 1)
        return case

    def clip(self, dtype: str, shape: Shape) -> Case:
        """ND4J takes the bounds as two numbers."""
        bounds = [self.tensor(dtype, ()), self.tensor(dtype, ())]
        return Case(self.op, (self.tensor(dtype, shape), *(bounds if self.chance(0.1) else sorted(bounds))), {})

    def slice_of(self, size: int) -> str:
        if self.chance(0.25):
            return str(self.axis(size))
        start, step = self.one_of(range(size)), self.one_of([1, 1, 2, 3])  # A negative step corrupts ND4J's memory.
        stop = start + self.one_of([0, *[1, 2, 3, 4] * 3])  # seldom empty, and often past the end
        first, last = (self.one_of(["", end, end - size if end < size else end]) for end in (start, stop))
        return f"{first}:{last}:{step}"

    def rearrangement(self, dtype: str, shape: Shape) -> Case:
        match self.op:
            case "reshape":
                sizes = self.random.permutation(shape).tolist()
                sizes = self.one_of([sizes, [*sizes, 1], [math.prod(sizes[:2]), *sizes[2:]], [*sizes[1:], -1]])
                return self.of(dtype, shape, newShape=sizes)
            case "broadcast_to":
                return self.of(dtype, self.narrowed(shape), newShape=list(shape))
            case "permute":
                return self.of(dtype, shape, permutation=self.random.permutation(len(shape)).tolist())
            case "expand_dims":
                return self.of(dtype, shape[1:], dimensions=[self.axis(len(shape))])
            case "squeeze":
                axis = self.axis(len(shape))
                with_unit = tuple(1 if at == axis % len(shape) else size for at, size in enumerate(shape))
                return self.of(dtype, with_unit, dimensions=self.one_of([[axis], [axis], []]))
        return self.of(dtype, shape, index=",".join(map(self.slice_of, shape)))

    def join(self, dtype: str, shape: Shape) -> Case:
        axis, count = self.axis(len(shape)), self.one_of([1, 2, 2, 3])
        if self.op == "stack":
            return self.of(dtype, *[shape[1:]] * count, dimensions=[axis])
        before, after = shape[:axis], shape[axis:][1:]
        return self.of(dtype, *[(*before, *self.shape(1, 1), *after) for _ in range(count)], dimensions=[axis])

    def gather(self, dtype: str, shape: Shape) -> Case:
        axis = self.axis(len(shape))
        picks = self.shape(0, min(len(shape), 2))  # A matrix of indices into a vector kills the JVM.
        indices = self.random.integers(shape[axis], size=picks, dtype=self.one_of(["int32", "int64"]))
        return Case(self.op, (self.tensor(dtype, shape), np.asarray(indices)), {"dimensions": [axis]})

    def product(self, dtype: str) -> Case:
        (m, k), (n,), batch = self.shape(2, 2), self.shape(1, 1), self.shape(1, 2)
        plain = [((m, k), (k, n)), ((*batch, m, k), (*batch, k, n))]
        return self.of(dtype, *self.one_of([*plain, *plain, ((m, k), (k,)), ((k,), (k, n)), ((k,), (k,))]))

    def labels(self, groups: int, shape: Shape, dtypes: list[str]) -> np.ndarray:
        return np.array(self.random.integers(groups, size=shape), self.one_of(dtypes), order=self.one_of("CF"))

    def statistic(self, dtype: str, shape: Shape) -> Case:
        """Only what ND4J can be asked: its top-k is along the last axis, and its groups along the first."""
        axis, groups = self.axis(len(shape)), self.one_of([1, 2, 3, 4])
        from_start = axis % len(shape)  # In a sort or a percentile, a negative axis kills the JVM.
        match self.op:
            case "top_k" | "arg_top_k":
                return self.of(dtype, shape, k=self.one_of(range(shape[-1])) + 1, dimensions=[-1])
            case "percentile" | "median":
                q = {"q": self.one_of([0, 50, 100] * 2 + [10, 25, 62.5, 90])} if self.op == "percentile" else {}
                return self.of(dtype, shape, dimensions=self.one_of([[from_start], [from_start], []]), **q)
            case "sort" | "argsort":
                return self.of(dtype, shape, dimensions=[from_start], descending=self.chance(0.5))
            case "cumsum" | "cumprod":
                return self.of(dtype, shape, dimensions=[axis], exclusive=self.chance(0.5), reverse=self.chance(0.5))
            case "histogram":
                low = 0 if dtype.startswith("u") else self.one_of([-6, -6, -1])
                # For integers and bools, a bin that is narrower than 1 kills the JVM.
                span = {"range": [low, low + 12]} if dtype != "bool" and self.chance(0.5) else {}
                return self.of(dtype, shape, bins=self.one_of([1, 2, 3, 4, 6]), **span)
            case "bincount":
                return Case(self.op, (self.labels(groups, shape, [dtype, "int32", "int32"]),), {"groups": groups})
            case "confusion_matrix":
                pair = tuple(self.labels(groups, (math.prod(shape),), [dtype]) for _ in range(2))
                return Case(self.op, pair, {"groups": groups})
            case "all_distances":
                (n, width), (m,) = self.shape(2, 2), self.shape(1, 1)
                metric = self.one_of(["euclidean", "manhattan", "cosinesimilarity", "cosinedistance"])
                return self.of(dtype, (n, width), (m, width), metric=metric)
        groups = min(groups, shape[0])
        inputs = self.tensor(dtype, shape), self.labels(groups, shape[:1], ["int32", "int64"])
        return Case(GROUPED[self.op], inputs, {"dimensions": [0], "groups": groups})

    def of(self, dtype: str, *shapes: Shape, **arguments: Any) -> Case:
        return Case(self.op, tuple(self.tensor(dtype, shape) for shape in shapes), arguments)

    def case(self) -> Case:
        floats_only = self.op == "matrix_diag_part"
        dtype = self.one_of(FLOATS if floats_only else DTYPES + ["float32", "float64"] * 4)
        dtype = "bool" if self.op in LOGIC and self.chance(0.5) else dtype
        # ND4J accumulates 16-bit floats in 16 bits, so only its short sums are accurate enough to compare.
        shape, matrices = self.shape(0, 2 if dtype.endswith("float16") else 4), self.shape(2)
        match self.op:
            case op if op in STATISTICS:
                return self.statistic(dtype, shape or (1,))
            case op if op in REDUCTIONS:
                return self.reduction(dtype, shape)
            case op if op in MASKS:
                return self.mask(dtype, shape)
            case op if op in BINARY:
                return self.binary(dtype, shape)
            case op if op in UNARY:
                return self.of(dtype, shape)
            case op if op in SOFTMAXES:
                return self.of(dtype, lines := self.shape(1), dimensions=[self.axis(len(lines))])
            case op if op in REARRANGEMENTS:
                return self.rearrangement(dtype, self.shape(1))
            case "concat" | "stack":
                return self.join(dtype, self.shape(1))
            case "gather":
                return self.gather(dtype, self.shape(1))
            case "mmul":
                return self.product(dtype)
            case "clipbyvalue":
                return self.clip(dtype, shape)
            case "where" if self.chance(0.5):
                return Case("where", (self.tensor("bool", shape), *self.of(dtype, shape, shape).inputs), {})
            case "where":
                return self.of(dtype, shape)
            case "matrix_diag_part" | "trace":
                return self.of(dtype, matrices)
            case "matrix_diag":
                return self.of(dtype, self.shape(1, 3))
            case "matrix_set_diag":
                return self.of(dtype, matrices, (*matrices[:-2], min(matrices[-2:])))
            case "matrix_band_part":
                lower, upper = (self.one_of(range(-1, size)) for size in matrices[-2:])
                return self.of(dtype, matrices, minLower=lower, maxUpper=upper)
            case "diag":
                return self.of(dtype, self.shape(0, 3))
            case "diag_part":
                return self.of(dtype, self.shape(1, 2) * 2)
            case "cast":
                return self.of(dtype, shape, datatype=self.one_of(DTYPES))
            case "min_max_datatype":
                return self.of(dtype, datatype=self.one_of(DTYPES), minOrMax=self.one_of([0, 1]))
        raise LookupError(self.op)


def random_cases(op: str, count: int, seed: int) -> list[Case]:
    draw = Draw(op, seed)
    return [draw.case() for _ in range(count)]
