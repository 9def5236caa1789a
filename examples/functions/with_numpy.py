"""What the three callers should print, worked out in float64 and rounded to float32: with_numpy.py INPUTS FOLDER."""

import json
import sys
from pathlib import Path

import numpy as np

K, MODULE = 3, 5

inputs, folder = json.loads(Path(sys.argv[1]).read_text()), Path(sys.argv[2])
logits, queries = np.array(inputs["logits"]), np.array(inputs["queries"])

p = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
print("classes", *p.argmax(axis=1))
print("scores", *(f"{each:.6f}" for each in np.float32(p.max(axis=1))))

(allowed,) = np.nonzero(np.load(folder / "labels.npy") == MODULE)
x = np.load(folder / "embeddings.npy")[allowed].astype(np.float64)
d = 1 - queries @ x.T / np.outer(np.linalg.norm(queries, axis=1), np.linalg.norm(x, axis=1))
print("rows", *allowed[d.argsort(axis=1, kind="stable")[:, :K]].flat)
print("distances", *(f"{each:.6f}" for each in np.float32(np.sort(d, axis=1)[:, :K]).flat))
