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
    "impl.transforms.bool": {"match_condition_transform": "MatchConditionTransform"},
    "impl.transforms.comparison": {"cas": "CompareAndSet", "car": "CompareAndReplace"},
    "impl.controlflow": {"where": "Where"},
    "impl.transforms.custom": {
        "choose": "Choose",
        "matrix_diag_part": "MatrixDiagPart",
        "matrix_diag": "MatrixDiag",
        "matrix_set_diag": "MatrixSetDiag",
        "trace": "Trace",
    },
    "custom": {"matrix_band_part": "MatrixBandPart"},
    "impl.shape": {"diag": "Diag", "diag_part": "DiagPart"},
    "impl.transforms.dtype": {"min_max_datatype": "MinMaxDataType", "cast": "Cast"},
    "impl.transforms.pairwise.arithmetic": {
        "add": "AddOp",
        "subtract": "SubOp",
        "multiply": "MulOp",
        "divide": "DivOp",
    },
}

CLASSES = {op: f"{package}.{name}" for package, names in _PACKAGES.items() for op, name in names.items()}


def ops_in(package: str) -> set[str]:
    return set(_PACKAGES[package])
