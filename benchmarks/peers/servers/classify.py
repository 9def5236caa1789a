"""The function that benchmarks/functions.py measures, as one would write it in NumPy."""

from typing import Any

import numpy as np


def classify(logits: np.ndarray, k: int = 5, temperature: float = 1.0) -> tuple[np.ndarray, np.ndarray]:
    scaled = logits / temperature
    p = np.exp(scaled - scaled.max(-1, keepdims=True))
    p /= p.sum(-1, keepdims=True)
    best = np.argpartition(p, -k)[:, -k:]
    scores = np.take_along_axis(p, best, -1)
    order = np.argsort(-scores)
    return np.take_along_axis(best, order, -1), np.take_along_axis(scores, order, -1)


def logits_of(request: dict[str, Any]) -> np.ndarray:
    return np.frombuffer(request["inputs"]["logits"]["data"], np.float32).reshape(-1, 1000)


def reply(classes: np.ndarray, scores: np.ndarray) -> dict[str, Any]:
    return {
        "outputs": {
            "classes": {"dtype": "int64", "shape": classes.shape, "data": classes.tobytes()},
            "scores": {"dtype": "float32", "shape": scores.shape, "data": scores.tobytes()},
        }
    }


def classify_together(batch: list[np.ndarray]) -> list[tuple[np.ndarray, np.ndarray]]:
    classes, scores = classify(np.concatenate(batch))
    answers, start = [], 0
    for logits in batch:
        end = start + len(logits)
        answers.append((classes[start:end], scores[start:end]))
        start = end
    return answers
