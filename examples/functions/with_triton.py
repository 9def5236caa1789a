"""Call both functions with Triton's own client: with_triton.py HOST:PORT INPUTS."""

import json
import os
import sys
from pathlib import Path

import numpy as np
import tritonclient.http as triton

inputs = json.loads(Path(sys.argv[2]).read_text())
key = {"Authorization": f"Bearer {os.environ['OPSERVE_API_KEY']}"}


def tensor(name: str) -> triton.InferInput:
    x = np.array(inputs[name], np.float32)
    return triton.InferInput(name, x.shape, "FP32").set_data_from_numpy(x)


with triton.InferenceServerClient(sys.argv[1]) as client:
    likeliest = client.infer("classify", [tensor("logits")], headers=key)
    print("classes", *likeliest.as_numpy("classes").flat)
    print("scores", *(f"{each:.6f}" for each in likeliest.as_numpy("scores").flat))

    found = client.infer("nearest", [tensor("queries")], parameters={"k": 3, "module": 5}, headers=key)
    print("rows", *found.as_numpy("rows").flat)
    print("distances", *(f"{each:.6f}" for each in found.as_numpy("distances").flat))
