"""Find nearest neighbours and class centroids, each in one request, among embeddings under the server's --data."""

import argparse
import json
import os
import sys
from pathlib import Path

import numpy as np
from opserve_client import Client, Expression, File, OpserveError


def neighbours(
    client: Client, x: File, labels: File, rows: list[int], k: int, only: int | None
) -> dict[str, np.ndarray]:
    """For each of the rows, the k nearest rows and their distances. With `only`, other classes are infinitely far."""
    distances = 'all_distances(gather(x, rows, dimensions=[0]), x, metric="cosinedistance")'
    inputs = {"x": x, "rows": rows}
    if only is not None:
        distances, inputs["labels"] = f"where(labels == {only}, {distances}, inf)", labels
    steps = [
        Expression("d", distances),
        Expression("nearest", f"arg_top_k(d, k={k}, smallest=True, dimensions=[1])"),
        Expression("distances", f"top_k(d, k={k}, smallest=True, dimensions=[1])"),
    ]
    return client.graph(inputs, steps, outputs=["nearest", "distances"])


def centroids(client: Client, x: File, labels: File, n: int) -> dict[str, np.ndarray]:
    """Each class's mean, the row nearest to that, and how many rows of each class are nearest to each mean."""
    steps = [
        Expression("centroids", f"mean(x, labels, dimensions=[0], groups={n})"),
        Expression("d", 'all_distances(x, centroids, metric="cosinedistance")'),
        Expression("typical", "imin(d, dimensions=[0])"),
        Expression("confusion", f"confusion_matrix(labels, imin(d, dimensions=[1]), groups={n})"),
    ]
    return client.graph({"x": x, "labels": labels}, steps, outputs=["centroids", "typical", "confusion"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="the folder of part-*.parquet under --data, such as docstrings")
    parser.add_argument("texts", type=Path, help="a local JSON file with the lists 'texts' and 'classes'")
    parser.add_argument("--rows", type=int, nargs="+", default=[0], help="the rows whose neighbours to find")
    parser.add_argument("-k", type=int, default=4, help="how many to find for each, itself included")
    parser.add_argument("--only", metavar="CLASS", help="find neighbours only in this class")
    parser.add_argument("--url", default="http://127.0.0.1:8000")
    args = parser.parse_args()

    names = json.loads(args.texts.read_text())
    texts, classes = names["texts"], names["classes"]
    if args.only not in (None, *classes):
        parser.error(f"--only must be one of {', '.join(classes)}")
    only = classes.index(args.only) if args.only else None
    x, labels = File(f"{args.folder}/part-*.parquet/embedding"), File(f"{args.folder}/part-*.parquet/module")
    with Client(args.url, api_key=os.environ.get("OPSERVE_API_KEY")) as client:
        near = neighbours(client, x, labels, args.rows, args.k, only)
        means = centroids(client, x, labels, len(classes))

    for rows, distances in zip(near["nearest"], near["distances"], strict=True):
        for row, distance in zip(rows, distances, strict=True):
            if np.isfinite(distance):  # a class may have fewer than k rows
                print(f"{row:>5}  {distance:z.4f}  {texts[row]}")
        print()
    print(f"{'class':<10} {'rows':>5} {'own':>5}  nearest to the centroid")
    for label, (counts, row) in enumerate(zip(means["confusion"], means["typical"], strict=True)):
        print(f"{classes[label]:<10} {counts.sum():>5} {counts[label]:>5}  {texts[row] if row >= 0 else '-'}")


if __name__ == "__main__":
    try:
        main()
    except OpserveError as error:
        sys.exit(str(error))
