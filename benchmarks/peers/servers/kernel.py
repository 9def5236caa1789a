"""The kernels that every peer gets. They are as fast as opserve's, so that the comparison is between the servers."""

from collections import defaultdict
from typing import Any

import numpy as np

BLOCK = 2**18

Document = dict[str, Any]


def count_non_zero(x: np.ndarray, axis: int | None = None) -> Any:
    if axis is not None:
        return (x != 0).sum(axis)
    flat = x.reshape(-1)
    if flat.size <= BLOCK:
        return np.count_nonzero(flat != 0)
    return sum(np.count_nonzero(flat[start : start + BLOCK] != 0) for start in range(0, flat.size, BLOCK))


KERNELS = {
    "countNonZero": count_non_zero,
    "countZero": lambda x, axis: (x == 0).sum(axis),
    "imin": np.ndarray.argmin,
    "min": np.ndarray.min,
}
_NAMES = {np.dtype(name): name for name in ("int64", "float32")}  # dtype.name is slow


def _axis(request: Document) -> int | None:
    return request["dimensions"][0] if "dimensions" in request else None


def _reply(result: Any, data: Any) -> Document:
    return {"outputs": [{"dtype": _NAMES[result.dtype], "shape": result.shape, "data": data}]}


def answer(request: Document) -> Document:
    (tensor,) = request["inputs"]
    x = np.frombuffer(tensor["data"], tensor["dtype"]).reshape(tensor["shape"])
    result = np.asarray(KERNELS[request["op"]](x, _axis(request)))
    return _reply(result, result.tobytes())


def answer_in_json(op: str, x: np.ndarray) -> Document:
    result = np.asarray(KERNELS[op](x, None))
    return _reply(result, result.ravel().tolist())


def answer_together(requests: list[Document]) -> list[Document]:
    """Equal calls are stacked and run as one, as opserve does it."""
    groups, replies = defaultdict(list), [{}] * len(requests)
    for index, request in enumerate(requests):
        (tensor,) = request["inputs"]
        groups[request["op"], _axis(request), tensor["dtype"], *tensor["shape"]].append(index)
    for (op, axis, dtype, *shape), indices in groups.items():
        if len(indices) == 1:
            replies[indices[0]] = answer(requests[indices[0]])
            continue
        stack = np.frombuffer(b"".join([requests[index]["inputs"][0]["data"] for index in indices]), dtype)
        stack = stack.reshape(len(indices), *([-1] if axis is None else shape))
        for index, result in zip(indices, KERNELS[op](stack, (axis or 0) + 1), strict=True):
            replies[index] = _reply(result, result.tobytes())
    return replies
