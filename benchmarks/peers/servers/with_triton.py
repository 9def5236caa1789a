"""A model for Triton's Python backend."""

from typing import Any

import numpy as np
import triton_python_backend_utils as triton
from kernel import count_non_zero


def _respond(request: Any) -> Any:
    count = count_non_zero(triton.get_input_tensor_by_name(request, "x").as_numpy())
    return triton.InferenceResponse([triton.Tensor("count", np.array([[count]], np.int64))])


class TritonPythonModel:
    def execute(self, requests: list[Any]) -> list[Any]:
        return list(map(_respond, requests))
