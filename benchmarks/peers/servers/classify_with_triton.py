"""A model for Triton's Python backend. With dynamic batching, it computes for all its requests at once."""

from typing import Any

import triton_python_backend_utils as triton
from classify import classify_together


class TritonPythonModel:
    def execute(self, requests: list[Any]) -> list[Any]:
        batch = [triton.get_input_tensor_by_name(request, "logits").as_numpy() for request in requests]
        return [
            triton.InferenceResponse([triton.Tensor("classes", classes), triton.Tensor("scores", scores)])
            for classes, scores in classify_together(batch)
        ]
