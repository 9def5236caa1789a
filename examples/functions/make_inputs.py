"""Write what a caller would hold: DistilBERT's logits for some reviews, and MiniLM's embeddings of some queries."""

import argparse
import json
import math
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file
from tokenizers import BertWordPieceTokenizer

from examples.make_embeddings import embed

MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
LAYERS, HEADS = 6, 12
REVIEWS = [
    "A warm, funny film that earns its tears.",
    "Two hours that I will never get back.",
    "It is slow in places, but the cast is fine.",
]
QUERIES = ["Which value occurs most often?", "Add a file to an archive."]


class DistilBert:
    """Its forward pass, in NumPy."""

    def __init__(self, weights: Mapping[str, np.ndarray]) -> None:
        self.weights = {name.removeprefix("distilbert."): each for name, each in weights.items()}

    def linear(self, name: str, x: np.ndarray) -> np.ndarray:
        return x @ self.weights[f"{name}.weight"].T + self.weights[f"{name}.bias"]

    def norm(self, name: str, x: np.ndarray) -> np.ndarray:
        x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-12)
        return x * self.weights[f"{name}.weight"] + self.weights[f"{name}.bias"]

    def attention(self, name: str, x: np.ndarray) -> np.ndarray:
        q, k, v = (self.linear(f"{name}.{each}_lin", x).reshape(len(x), HEADS, -1) for each in "qkv")
        scores = np.einsum("ihd,jhd->hij", q, k) / math.sqrt(q.shape[-1])
        shares = np.exp(scores - scores.max(-1, keepdims=True))
        shares /= shares.sum(-1, keepdims=True)
        return self.linear(f"{name}.out_lin", np.einsum("hij,jhd->ihd", shares, v).reshape(x.shape))

    def feed_forward(self, name: str, x: np.ndarray) -> np.ndarray:
        x = self.linear(f"{name}.lin1", x)
        gelu = x * (1 + np.vectorize(math.erf, [np.float32])(x / math.sqrt(2))) / 2
        return self.linear(f"{name}.lin2", gelu)

    def logits(self, ids: list[int]) -> np.ndarray:
        words, places = (self.weights[f"embeddings.{each}_embeddings.weight"] for each in ("word", "position"))
        x = self.norm("embeddings.LayerNorm", words[ids] + places[: len(ids)])
        for layer in (f"transformer.layer.{number}" for number in range(LAYERS)):
            x = self.norm(f"{layer}.sa_layer_norm", x + self.attention(f"{layer}.attention", x))
            x = self.norm(f"{layer}.output_layer_norm", x + self.feed_forward(f"{layer}.ffn", x))
        return self.linear("classifier", np.maximum(self.linear("pre_classifier", x[0]), 0))


def logits_of(texts: list[str]) -> Iterator[np.ndarray]:
    """Class 0 is negative, and 1 is positive."""
    tokenizer = BertWordPieceTokenizer(hf_hub_download(MODEL, "vocab.txt"))
    model = DistilBert(load_file(hf_hub_download(MODEL, "model.safetensors")))
    return (model.logits(tokenizer.encode(text).ids) for text in texts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help="a JSON file to write")
    file = parser.parse_args().file

    inputs = {"logits": np.stack(list(logits_of(REVIEWS))), "queries": np.stack(list(embed(QUERIES)))}
    file.write_text(json.dumps({name: x.tolist() for name, x in inputs.items()}))
    print(f"Wrote {file}: " + ", ".join(f"{name} {list(x.shape)}" for name, x in inputs.items()))


if __name__ == "__main__":
    main()
