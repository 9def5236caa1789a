"""Embed the first lines of docstrings in Python's standard library with all-MiniLM-L6-v2, labelled by module."""

import argparse
import ast
import inspect
import json
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from huggingface_hub import hf_hub_download
from onnxruntime import InferenceSession
from tokenizers import Tokenizer

MODEL = "Xenova/all-MiniLM-L6-v2"  # the ONNX export of sentence-transformers/all-MiniLM-L6-v2
MODULES = ["calendar", "ipaddress", "logging", "mailbox", "pickle", "statistics", "tarfile", "threading"]
ROWS_IN_A_PART = 250


def first_lines(module: str) -> Iterator[str]:
    for node in ast.walk(ast.parse(inspect.getsource(import_module(module)))):
        if isinstance(node, ast.FunctionDef | ast.ClassDef) and (docstring := ast.get_docstring(node)):
            yield docstring.splitlines()[0].strip()


def embed(texts: list[str]) -> Iterator[np.ndarray]:
    """The mean of each text's token vectors, scaled to length 1, as sentence-transformers does it."""
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    tokenizer.no_padding()
    model = InferenceSession(hf_hub_download(MODEL, "onnx/model.onnx"))
    for text in texts:
        ids = np.array([tokenizer.encode(text).ids], np.int64)
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        vector = model.run(["last_hidden_state"], inputs)[0][0].mean(axis=0)
        yield vector / np.linalg.norm(vector)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a folder to create, such as data/docstrings")
    folder = parser.parse_args().folder

    # Keyed by text, so that a line which is repeated is kept once.
    labels = {text: label for label, module in enumerate(MODULES) for text in first_lines(module)}
    embeddings = np.stack(list(embed(list(labels))))
    folder.mkdir(parents=True, exist_ok=True)
    modules = np.array(list(labels.values()), np.int32)
    table = pa.table({"text": list(labels), "module": modules, "embedding": list(embeddings)})
    for number, start in enumerate(range(0, len(table), ROWS_IN_A_PART)):
        pq.write_table(table[start : start + ROWS_IN_A_PART], folder / f"part-{number}.parquet")
    np.save(folder / "embeddings.npy", embeddings)  # these two are for the guide to functions
    np.save(folder / "labels.npy", modules)
    (folder / "texts.json").write_text(json.dumps({"classes": MODULES, "texts": list(labels)}))
    print(f"Wrote {folder}: {embeddings.dtype} {list(embeddings.shape)}, in {len(MODULES)} classes")


if __name__ == "__main__":
    main()
