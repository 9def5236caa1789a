"""`opserve stats` and `opserve diff` as one would write them in NumPy: python survey.py FILE [OTHER]."""

import json
import sys

import ml_dtypes  # noqa: F401 - it teaches NumPy the name bfloat16
import numpy as np
from safetensors import safe_open


def stats(x: np.ndarray) -> dict:
    finite = np.isfinite(x)
    values = x if finite.all() else x[finite]
    return {
        "zeros": int(np.count_nonzero(x == 0)),
        "nans": int(np.count_nonzero(np.isnan(x))),
        "infinities": int(np.count_nonzero(np.isinf(x))),
        "least": float(values.min()),
        "mean": float(values.mean(dtype=np.float64)),
        "greatest": float(values.max()),
        "std": float(values.std(dtype=np.float64)),
        "histogram": np.histogram(values, 12)[0].tolist(),
    }


def diff(a: np.ndarray, b: np.ndarray) -> dict:
    if np.array_equal(a, b, equal_nan=True):
        return {}
    gap = np.abs(a - b)
    return {
        "differing": int(np.count_nonzero(gap)),
        "largest": float(gap.max()),
        "at": list(map(int, np.unravel_index(gap.argmax(), gap.shape))),
        "relativeError": float(np.linalg.norm(gap) / np.linalg.norm(b)),
    }


files = [safe_open(path, "np") for path in sys.argv[1:]]
rows = []
for name in sorted(set.intersection(*(set(file.keys()) for file in files))):
    arrays = [file.get_tensor(name).astype(np.float32, copy=False) for file in files]
    rows.append({"name": name, **(stats if len(files) == 1 else diff)(*arrays)})
print(json.dumps({"arrays": rows}))
