"""Print each tensor's zeros, non-finite values, outliers and least value, from one graph for each tensor."""

import argparse
import math
import os
import sys
from collections.abc import Iterator, Sequence

import ml_dtypes  # noqa: F401 - safetensors needs it for bfloat16
import numpy as np
from opserve_client import Client, File, OpserveError, Step
from safetensors import safe_open

Weights = Iterator[tuple[str, Sequence[int], File | np.ndarray]]

ROW = "{:<42} {:<16} {:>8} {:>10} {:>8}  {}"


def in_place(client: Client, checkpoint: str) -> Weights:
    if unreadable := client.unreadable_files(f"{checkpoint}/"):
        sys.exit("\n".join(each["detail"] for each in unreadable))
    files = client.files(f"{checkpoint}/")
    if not files:
        sys.exit(f"The server has no tensors in {checkpoint}. Give its path under --data.")
    for file in files:
        yield file["name"].removeprefix(f"{checkpoint}/"), file["shape"], File(file["name"])


def local(checkpoint: str) -> Weights:
    with safe_open(checkpoint, "numpy") as stored:
        for name in sorted(stored.keys()):
            tensor = stored.get_tensor(name)
            yield name, tensor.shape, tensor


def audit(client: Client, tensor: File | np.ndarray, shape: Sequence[int], threshold: float) -> list[object]:
    steps = [
        Step("zeros", "countZero", "w"),
        Step("non-finite", "match_condition", "w", condition="not_finite"),
        Step("outliers", "match_condition", "w", condition={"mode": "abs_greater_than", "value": threshold}),
    ]
    if math.prod(shape):  # an empty tensor has no position to give
        steps += [Step("least", "reduce_min", "w"), Step("position", "imin", "w")]
    found = {name: value.item() for name, value in client.graph({"w": tensor}, steps).items()}
    least = "-"
    if found.get("position", -1) >= 0:  # -1 if every value is NaN
        least = f"{found['least']:.6g} at {list(map(int, np.unravel_index(found['position'], shape)))}"
    return [found["zeros"], found["non-finite"], found["outliers"], least]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", help="a .safetensors file")
    parser.add_argument("--in-place", action="store_true", help="it is under the server's --data, so send no weights")
    parser.add_argument("--threshold", type=float, default=3.0, help="count the values of greater magnitude")
    parser.add_argument("--url", default="http://127.0.0.1:8000")
    args = parser.parse_args()

    with Client(args.url, api_key=os.environ.get("OPSERVE_API_KEY")) as client:
        print(ROW.format("tensor", "shape", "zeros", "non-finite", f"|x|>{args.threshold:g}", "least"))
        for name, shape, tensor in in_place(client, args.checkpoint) if args.in_place else local(args.checkpoint):
            print(
                ROW.format(name, "x".join(map(str, shape)) or "scalar", *audit(client, tensor, shape, args.threshold))
            )


if __name__ == "__main__":
    try:
        main()
    except OpserveError as error:
        sys.exit(str(error))
