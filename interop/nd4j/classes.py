"""The class, under org.nd4j.linalg.api.ops, that each of our ops is compared with."""

_PACKAGES = {
    "impl.reduce.longer": {
        "countNonZero": "CountNonZero",
        "countZero": "CountZero",
        "match_condition": "MatchCondition",
    },
    "impl.indexaccum.custom": {"imax": "ArgMax", "imin": "ArgMin", "iamax": "ArgAmax", "iamin": "ArgAmin"},
    "impl.indexaccum": {"first_index": "FirstIndex", "last_index": "LastIndex"},
    "impl.reduce.bool": {"any": "Any", "all": "All", "hasnan": "IsNaN", "hasinf": "IsInf"},
    "impl.reduce.same": {
        "reduce_sum": "Sum",
        "reduce_max": "Max",
        "reduce_min": "Min",
        "reduce_prod": "Prod",
        "asum": "ASum",
        "amax": "AMax",
        "amin": "AMin",
    },
    "impl.reduce.floating": {
        "reduce_mean": "Mean",
        "amean": "AMean",
        "reduce_norm1": "Norm1",
        "reduce_norm2": "Norm2",
        "reduce_normmax": "NormMax",
        "reduce_sqnorm": "SquaredNorm",
        "entropy": "Entropy",
        "logentropy": "LogEntropy",
        "shannonentropy": "ShannonEntropy",
    },
    "impl.reduce.custom": {"reduce_logsumexp": "LogSumExp"},
    "impl.summarystats": {"var": "Variance", "std": "StandardDeviation"},
    "impl.reduce3": {
        "manhattan": "ManhattanDistance",
        "euclidean": "EuclideanDistance",
        "cosinesimilarity": "CosineSimilarity",
        "dot": "Dot",
        "equals_with_eps": "EqualsWithEps",
        "cosinedistance": "CosineDistance",
        "jaccarddistance": "JaccardDistance",
        "hammingdistance": "HammingDistance",
    },
    "impl.transforms.bool": {
        "match_condition_transform": "MatchConditionTransform",
        "isnan": "IsNaN",
        "isinf": "IsInf",
        "isfinite": "IsFinite",
    },
    "impl.transforms.comparison": {"cas": "CompareAndSet", "car": "CompareAndReplace"},
    "impl.controlflow": {"where": "Where"},
    "impl.transforms.custom": {
        "choose": "Choose",
        "matrix_diag_part": "MatrixDiagPart",
        "matrix_diag": "MatrixDiag",
        "matrix_set_diag": "MatrixSetDiag",
        "trace": "Trace",
        "pow": "Pow",
        "maximum": "Max",
        "minimum": "Min",
        "softmax": "SoftMax",
        "log_softmax": "LogSoftMax",
        "equals": "EqualTo",
        "not_equals": "NotEqualTo",
        "less": "LessThan",
        "less_equal": "LessThanOrEqual",
        "greater": "GreaterThan",
        "greater_equal": "GreaterThanOrEqual",
        "boolean_and": "LogicalAnd",
        "boolean_or": "LogicalOr",
        "boolean_not": "LogicalNot",
        "top_k": "TopK",
        "cumsum": "CumSum",
        "cumprod": "CumProd",
    },
    "custom": {"matrix_band_part": "MatrixBandPart"},
    "impl.shape": {
        "diag": "Diag",
        "diag_part": "DiagPart",
        "reshape": "Reshape",
        "permute": "Permute",
        "expand_dims": "ExpandDims",
        "squeeze": "Squeeze",
        "strided_slice": "StridedSlice",
        "concat": "Concat",
        "stack": "Stack",
        "gather": "Gather",
        "confusion_matrix": "ConfusionMatrix",
    },
    "impl.transforms.dtype": {"min_max_datatype": "MinMaxDataType", "cast": "Cast"},
    "impl.transforms.pairwise.arithmetic": {
        "add": "AddOp",
        "subtract": "SubOp",
        "multiply": "MulOp",
        "divide": "DivOp",
        "floordiv": "FloorDivOp",
        "floormod": "FloorModOp",
    },
    "impl.transforms.clip": {"clipbyvalue": "ClipByValue"},
    "impl.transforms.floating": {"sqrt": "Sqrt"},
    "impl.transforms.strict": {
        "exp": "Exp",
        "expm1": "Expm1",
        "log": "Log",
        "log1p": "Log1p",
        "sin": "Sin",
        "cos": "Cos",
        "tanh": "Tanh",
        "sigmoid": "Sigmoid",
    },
    "impl.transforms.same": {
        "abs": "Abs",
        "neg": "Negative",
        "square": "Square",
        "sign": "Sign",
        "floor": "Floor",
        "ceil": "Ceil",
        "round": "Round",
        "identity": "Identity",
    },
    "impl.broadcast": {"broadcast_to": "BroadcastTo"},
    "impl.reduce": {"mmul": "Mmul"},
    "impl.transforms": {"histogram": "Histogram", "bincount": "BinCount"},
}

CLASSES = {op: f"{package}.{name}" for package, names in _PACKAGES.items() for op, name in names.items()}
METHODS = ["arg_top_k", "percentile", "median", "sort", "argsort", "all_distances"]  # no class is theirs alone
NOT_IN_ND4J = {"diagonal", "take_along_axis", "histogram_bin_edges", "weighted_mean"}
# These follow NumPy or xarray, and are compared with those under tests/. ND4J has some of them.
NOT_COMPARED = {
    *("sel", "coord", "label", "unlabel", "idxmax", "idxmin", "rolling", "coarsen", "longest_run"),
    *("count", "cov", "corr", "slope", "cummax", "cummin", "isin", "searchsorted", "triu", "tril"),
    *("atan2", "hypot", "log2", "log10", "tan", "radians", "degrees", "repeat", "arange", "size"),
    *("bitwise_and", "bitwise_or", "left_shift", "right_shift"),
}

# The reductions that ND4J has a segment op for. With `groups`, each is a subject apart from the plain op.
GROUPED = {f"grouped {op}": op for op in ("reduce_sum", "reduce_prod", "reduce_mean", "reduce_max", "reduce_min")}
SUBJECTS = [*CLASSES, *METHODS, *GROUPED]
# What Statistics.java answers.
STATISTICS = {*METHODS, *GROUPED, "top_k", "cumsum", "cumprod", "histogram", "bincount", "confusion_matrix"}


def ops_in(package: str) -> set[str]:
    return set(_PACKAGES[package])
