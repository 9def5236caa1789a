"""What may excuse a random case. Each rule is named after its row in docs/from-nd4j.md.

A rule changes our answer in the way that its row describes, and the result must then equal ND4J's. Where ND4J's
wrong value cannot be foretold, the rule takes it over, for only the cases and elements that the fault reaches.
"""

from dataclasses import replace

import numpy as np
from ml_dtypes import finfo

from interop.nd4j.classes import GROUPED, ops_in
from interop.nd4j.draws import (
    DIVISIONS,
    ENTROPIES,
    FLOATS,
    INTEGERS,
    MASKS,
    PAIRS,
    REDUCTIONS,
    SEARCHES,
    SMOOTH,
    SOFTMAXES,
)
from interop.nd4j.oracle import Answer, Case
from interop.nd4j.trial import ANSWER_RULES, READINGS, Condition, Trial, reading, rule

__all__ = ["ANSWER_RULES", "READINGS"]  # importing this module fills them

ARG_EXTREMES = ops_in("impl.indexaccum.custom")
STATS = ops_in("impl.summarystats")
FLOAT_RESULTS = ops_in("impl.reduce.floating") | STATS | PAIRS | {"all_distances", "grouped reduce_mean"}
SUMS = {"reduce_sum", "reduce_prod", "asum", "cumsum", "cumprod", "grouped reduce_sum", "grouped reduce_prod"}
ROOTS = {"sqrt", "reduce_norm2", "euclidean", "std", "cosinesimilarity", "cosinedistance"}
WIDENED = {"add", "subtract", "multiply", "floordiv", "floormod", "neg", "square", "mmul"}
FLOATS_ONLY = SMOOTH - {"sqrt"} | SOFTMAXES | {"reduce_logsumexp", "choose", "trace", "matrix_band_part", "clipbyvalue"}
FLOATS_ONLY |= {"cumsum", "grouped reduce_mean"}
NO_BOOLS = {"top_k", "arg_top_k", "percentile", "median", "cumprod", "confusion_matrix", "histogram", *GROUPED}
ZERO_TESTS = {"countNonZero", "countZero", "any", "all", "where", "hammingdistance", "equals_with_eps", "cast"}


@reading("Custom eps")
def _(case: Case) -> Condition | None:
    condition = case.arguments["condition"]
    return condition | {"eps": 1e-5} if "eps" in condition else None


@reading("Exact equals")
def _(case: Case) -> Condition | None:
    condition = case.arguments["condition"]
    return condition | {"mode": "epsEquals"} if condition["mode"] == "equals" else None


@reading("Absolute equals")
def _(case: Case) -> Condition | None:
    condition = case.arguments["condition"]
    return condition | {"mode": "equals"} if condition["mode"] == "absEquals" else None


@reading("Integer comparisons")
def _(case: Case) -> Condition | None:
    condition = case.arguments["condition"]
    if case.x.dtype.name in FLOATS or "value" not in condition:
        return None
    value = condition["value"] if case.x.dtype == bool else int(condition["value"])
    return condition | {"value": int(np.array(value).astype(case.x.dtype))}


# ND4J throws, or gives nothing like our result.


@rule("Dtypes that ND4J refuses")
def _(t: Trial) -> Answer | None:
    refused = ["bool"] if t.op in ARG_EXTREMES | DIVISIONS | NO_BOOLS | {"where", "pow", "gather", "mmul"} else []
    refused += ["bool", *INTEGERS] if t.op in FLOATS_ONLY else []
    refused += [*INTEGERS, *FLOATS] if t.op == "boolean_not" else []
    refused += [t.dtype] if t.op == "bincount" and t.dtype != "int32" else []
    return t.no_result() if t.dtype in refused else None


@rule("Reducing a unit axis", REDUCTIONS - ARG_EXTREMES - PAIRS)
def _(t: Trial) -> Answer | None:
    is_row_or_column = t.x.ndim == 2 and t.x.size > 1 and t.x.size == np.size(t.ours)
    return t.theirs if is_row_or_column else None


@rule("Diagonal of a non-cube", {"diag_part"})
def _(t: Trial) -> Answer | None:
    return t.no_result() if len(set(t.x.shape)) > 1 else None


@rule("One-element diagonal", {"matrix_diag"})
def _(t: Trial) -> Answer | None:
    return t.no_result() if t.x.size == 1 else None


@rule("Band bounds", {"matrix_band_part"})
def _(t: Trial) -> Answer | None:
    bounds = zip(("minLower", "maxUpper"), t.x.shape[-2:], strict=True)
    return t.no_result() if any(abs(t.case.arguments[name]) >= size for name, size in bounds) else None


@rule("Bands of oblong matrices", {"matrix_band_part"})
def _(t: Trial) -> Answer | None:
    (rows, columns), lower, upper = t.x.shape[-2:], t.case.arguments["minLower"], t.case.arguments["maxUpper"]
    overruns = 0 <= lower < rows - columns - 1 or 0 <= upper < columns - rows - 1
    return t.no_result() if overruns else None


@rule("Choosing from one pair", {"choose"}, FLOATS)
def _(t: Trial) -> Answer | None:
    return t.theirs if len(t.case.inputs) == 2 and t.x.size == 1 else None


@rule("Nothing chosen", {"choose", "where"})
def _(t: Trial) -> Answer | None:
    return t.no_result() if len(np.atleast_1d(t.ours)) == 0 else None


@rule("Bounds out of order", {"clipbyvalue"}, FLOATS)
def _(t: Trial) -> Answer | None:
    _, low, high = t.case.inputs
    return None if low < high else t.no_result()


@rule("Slices past the end", {"strided_slice"})
def _(t: Trial) -> Answer | None:
    axes = [axis.split(":") for axis in t.case.arguments["index"].split(",")]
    if any(len(parts) == 1 for parts in axes) or t.ours.size == 0:
        return None
    overruns = any(int(stop or 0) > size for (_, stop, _), size in zip(axes, t.x.shape, strict=True))
    return t.no_result() if overruns else None


@rule("Empty slices", {"strided_slice"})
def _(t: Trial) -> Answer | None:
    return t.theirs if t.ours.shape == (0,) and str(t.theirs) == "empty" else None


# The shape and dtype of the result.


@rule("Whole-tensor keepDims", ARG_EXTREMES | {"reduce_logsumexp"})
def _(t: Trial) -> Answer | None:
    drops = not t.case.arguments["dimensions"] and (t.op in ARG_EXTREMES or np.ndim(t.theirs) == 0)
    return t.ours.reshape(()) if drops else None


@rule("Expanding a 1 by 1 matrix", {"expand_dims"})
def _(t: Trial) -> Answer | None:
    return t.ours[0] if t.x.shape == (1, 1) else None


@rule("Integer sums", SUMS, ["bool", *INTEGERS])
def _(t: Trial) -> Answer | None:
    return t.ours.astype(t.dtype)


@rule("Integer arithmetic", WIDENED, ["bool", *INTEGERS])
def _(t: Trial) -> Answer | None:
    return t.ours.astype(t.dtype)


@rule("Quotients and powers of integers", {"divide", "pow"}, INTEGERS)
def _(t: Trial) -> Answer | None:
    return t.ours.astype(t.dtype)


@rule("Absolute values", {"abs"}, INTEGERS[:4])
def _(t: Trial) -> Answer | None:
    return t.ours.astype(t.dtype)


@rule("Absolute extremes", {"amax", "amin"}, INTEGERS)
def _(t: Trial) -> Answer | None:
    return t.ours.astype(t.dtype)


@rule("16-bit floats", SUMS | FLOAT_RESULTS - {"jaccarddistance"} | {"reduce_logsumexp", "trace", "mmul"}, FLOATS[:2])
def _(t: Trial) -> Answer | None:
    return t.ours.astype(t.dtype)


@rule("Float results of integers", FLOAT_RESULTS, ["bool", *INTEGERS])
def _(t: Trial) -> Answer | None:
    return t.ours.astype(np.float32)


@rule("Count of distant pairs", {"equals_with_eps"}, FLOATS[2:])
def _(t: Trial) -> Answer | None:
    return t.ours.astype(t.dtype)


@rule("Jaccard precision", {"jaccarddistance"}, ["float64"])
def _(t: Trial) -> Answer | None:
    return t.ours.astype(np.float32)


# The values.


@rule("Leading NaN", ARG_EXTREMES, FLOATS)
def _(t: Trial) -> Answer | None:
    return np.where(np.isnan(t.slices(t.x)[:, 0]).reshape(t.ours.shape), 0, t.ours)


@rule("Leading negative", {"iamin"})
def _(t: Trial) -> Answer | None:
    return np.where(t.slices(t.x)[:, 0].reshape(t.ours.shape) < 0, 0, t.ours)


@rule("NaN in absolute extremes", {"amax", "amin", "reduce_normmax"}, FLOATS)
def _(t: Trial) -> Answer | None:
    return t.theirs_at(t.reached_by(np.isnan))


@rule("NaN in an extreme", {"reduce_max", "reduce_min"}, FLOATS)
def _(t: Trial) -> Answer | None:
    skipping = (np.fmax if t.op == "reduce_max" else np.fmin).reduce(t.slices(t.x), axis=1).reshape(t.ours.shape)
    return np.where(np.isnan(t.ours), skipping, t.ours).astype(t.dtype)


@rule("Extreme of only NaNs", {"reduce_max", "reduce_min"}, FLOATS)
def _(t: Trial) -> Answer | None:
    return np.where(np.isnan(t.ours), -np.inf if t.op == "reduce_max" else np.inf, t.ours).astype(t.dtype)


@rule("Entropy of a zero", ENTROPIES, FLOATS)
def _(t: Trial) -> Answer | None:
    return np.where(t.reached_by(lambda x: x == 0).reshape(t.ours.shape), np.nan, t.ours).astype(t.dtype)


@rule("Entropy of integers", ENTROPIES, ["bool", *INTEGERS])
def _(t: Trial) -> Answer | None:
    return t.theirs_at(t.reached_by(lambda x: x != 1))


@rule("eps along an axis", {"equals_with_eps"})
def _(t: Trial) -> Answer | None:
    unequal = t.slices(np.not_equal(*t.case.inputs)).sum(axis=1)
    return unequal.reshape(t.ours.shape).astype(t.ours.dtype) if t.ours.size > 1 or t.ours.ndim > 2 else None


@rule("iamin with an infinity", {"iamin"}, FLOATS)
def _(t: Trial) -> Answer | None:
    return t.theirs_at(t.reached_by(np.isinf))


@rule("logsumexp with an infinity", {"reduce_logsumexp"}, FLOATS)
def _(t: Trial) -> Answer | None:
    return t.theirs_at(np.isnan(t.theirs)) if np.isposinf(t.x).any() and not isinstance(t.theirs, str) else None


@rule("logsumexp with a negative axis", {"reduce_logsumexp"}, FLOATS)
def _(t: Trial) -> Answer | None:
    return t.theirs_at(t.case.arguments["keepDims"] and min(t.case.arguments["dimensions"], default=0) < 0)


@rule("Unsigned differences", {"manhattan", "euclidean", "equals_with_eps", "all_distances"}, INTEGERS[4:])
def _(t: Trial) -> Answer | None:
    subtracts = t.case.arguments.get("metric", "manhattan") in ("manhattan", "euclidean")
    return t.theirs_at(t.reached_by(np.less)) if subtracts else None


@rule("Infinity against a number", {"equals_with_eps"}, FLOATS)
def _(t: Trial) -> Answer | None:
    return t.theirs_at(t.reached_by(lambda x, y: np.isinf(x) | np.isinf(y)))


@rule("Jaccard with a NaN", {"jaccarddistance"}, FLOATS)
def _(t: Trial) -> Answer | None:
    return t.theirs_at(t.reached_by(lambda x, y: np.isnan(x) | np.isnan(y)))


@rule("Variance with an infinity", STATS, FLOATS)
def _(t: Trial) -> Answer | None:
    return t.theirs_at(t.reached_by(np.isinf))


@rule("Maximum of the least value", {"reduce_max"}, INTEGERS[4:])
def _(t: Trial) -> Answer | None:
    return np.maximum(t.ours, 1)


@rule("Absolute sums that overflow", {"asum"}, ["int8"])
def _(t: Trial) -> Answer | None:
    return t.theirs_at(np.abs(t.slices(t.x)).sum(axis=1) > 127)


@rule("Arithmetic on bools", {"reduce_mean", "amean", "reduce_norm1", "reduce_norm2", "reduce_sqnorm"}, ["bool"])
def _(t: Trial) -> Answer | None:
    return t.theirs_at(t.slices(t.x).sum(axis=1) > 1)


@rule("Conditions on bools", SEARCHES | MASKS, ["bool"])
def _(t: Trial) -> Answer | None:
    return t.theirs_at()


@rule("Negative zero in 16 bits", dtypes=FLOATS[:2])
def _(t: Trial) -> Answer | None:
    if t.op in ("equals", "not_equals"):
        return t.theirs_at(t.reached_by(lambda x, y: (x == y) & (np.signbit(x) != np.signbit(y))))
    if t.op not in ZERO_TESTS and t.mode not in ("equals", "notEquals"):
        return None
    negative_zeros = t.reached_by(lambda *inputs: np.any([(x == 0) & np.signbit(x) for x in inputs], axis=0))
    if t.op == "choose" or (t.op == "where" and len(t.case.inputs) == 1):  # The count of results changes too.
        return t.theirs if negative_zeros.any() else None
    return t.theirs_at(negative_zeros)


@rule("NaN in bfloat16", ROOTS, ["bfloat16"])
def _(t: Trial) -> Answer | None:
    return t.theirs_at(np.isnan(t.ours))


@rule("cas with a finiteness test", {"cas"})
def _(t: Trial) -> Answer | None:
    return t.theirs_at() if t.mode in ("isFinite", "notFinite") else None


@rule("cas tests the wrong input", {"cas"})
def _(t: Trial) -> Answer | None:
    compare = {"absLessThanOrEqual": np.less_equal, "absGreaterThanOrEqual": np.greater_equal}.get(t.mode)
    if len(t.case.inputs) == 1 or compare is None:
        return None
    x, y = t.case.inputs
    return np.where(compare(np.abs(x), np.array(t.case.arguments["condition"]["value"], x.dtype)), y, x)


@rule("Dtype limits", {"min_max_datatype"}, ["int64", "float16", "float32", "float64"])
def _(t: Trial) -> Answer | None:
    return t.theirs_at(t.case.arguments["minOrMax"] == 0 or t.dtype == "float32")


@rule("Casts out of range", {"cast"})
def _(t: Trial) -> Answer | None:
    if t.ours.dtype.name not in INTEGERS:
        return None
    limits = np.iinfo(t.ours.dtype)
    return t.theirs_at(t.reached_by(lambda x: ~((x > limits.min - 1) & (x < limits.max + 1))))


@rule("Floor division of integers", {"floordiv"}, INTEGERS[:4])
def _(t: Trial) -> Answer | None:
    x, y = t.case.inputs
    return t.instead_of(x // y, np.trunc(x / y))


@rule("Floor division of floats", {"floordiv"}, FLOATS)
def _(t: Trial) -> Answer | None:
    x, y = t.case.inputs
    return t.instead_of(x.astype(float) // y.astype(float), np.floor(x / y))


@rule("Remainder by an infinity", {"floormod"}, FLOATS)
def _(t: Trial) -> Answer | None:
    x, y = (each.astype(float) for each in t.case.inputs)
    return t.instead_of(x % y, np.where(np.isinf(x % y), np.nan, x % y))


@rule("Rounding a half", {"round"}, FLOATS)
def _(t: Trial) -> Answer | None:
    x = t.x.astype(float)
    return t.instead_of(np.rint(x), np.trunc(x + np.copysign(0.5, x)))


@rule("Sign of NaN", {"sign"}, FLOATS)
def _(t: Trial) -> Answer | None:
    return t.instead_of(np.nan, np.where(np.isnan(t.x), 0, np.nan))


@rule("NaN in maximum and minimum", {"maximum", "minimum"}, FLOATS)
def _(t: Trial) -> Answer | None:
    x, y = (each.astype(float) for each in t.case.inputs)
    return t.instead_of(np.nan, np.where(np.isnan(x), y, np.nan))


@rule("log_softmax of a lone NaN", {"log_softmax"}, FLOATS)
def _(t: Trial) -> Answer | None:
    is_alone = t.x.shape[t.axes[0]] == 1
    return t.instead_of(np.nan, np.where(np.isnan(t.x), 0, np.nan)) if is_alone else None


@rule("Logic on numbers", {"boolean_and", "boolean_or"}, [*INTEGERS, *FLOATS])
def _(t: Trial) -> Answer | None:
    combine = np.bitwise_and if t.op == "boolean_and" else np.bitwise_or
    x, y = (each.astype(float) for each in t.case.inputs)
    is_right = t.ours.dtype == bool and np.array_equal(t.ours, combine(x != 0, y != 0))
    bits = np.asarray(combine(x.astype(np.int32), y.astype(np.int32))).astype(t.dtype)
    # A NaN or an infinity has no whole part.
    return replace(t, ours=bits).theirs_at(~np.isfinite(x + y)) if is_right else None


@rule("Digits near zero", {"expm1", "log1p"}, FLOATS)
def _(t: Trial) -> Answer | None:
    def rounded(x: np.ndarray) -> np.ndarray:
        return x.astype(t.dtype).astype(float)

    x = t.x.astype(float)
    is_right = np.isclose(t.ours.astype(float), getattr(np, t.op)(x), rtol=2 * float(finfo(t.dtype).eps), atol=0)
    lossy = rounded(np.exp(x)) - 1 if t.op == "expm1" else np.log(rounded(1 + x))
    return np.where(is_right & (abs(x) < 1), lossy, t.ours.astype(float)).astype(t.dtype)
