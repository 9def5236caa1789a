"""The kernel that every peer gets. It is as fast as opserve's, so that the comparison is between the servers."""

from typing import Any

import numpy as np

BLOCK = 2**18


def count_non_zero(x: np.ndarray) -> int:
    flat = x.reshape(-1)
    if flat.size <= BLOCK:
        return np.count_nonzero(flat != 0)
    return sum(np.count_nonzero(flat[start : start + BLOCK] != 0) for start in range(0, flat.size, BLOCK))


def answer(request: dict[str, Any]) -> dict[str, Any]:
    (tensor,) = request["inputs"]
    count = count_non_zero(np.frombuffer(tensor["data"], tensor["dtype"]).reshape(tensor["shape"]))
    return {"outputs": [{"dtype": "int64", "shape": [], "data": int(count).to_bytes(8, "little")}]}
