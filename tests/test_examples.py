"""The scripts in examples/, against NumPy."""

import json
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal
from opserve_client import Client, File

from examples import search_embeddings


@pytest.fixture
def run(monkeypatch, capsys):
    def run(script, *arguments):
        monkeypatch.setattr(sys, "argv", [script.__name__, *map(str, arguments)])
        script.main()
        return capsys.readouterr().out.splitlines()

    return run


def cosine_distances(x, y):
    x, y = x.astype(np.float64), y.astype(np.float64)
    return (1 - x @ y.T / np.outer(np.linalg.norm(x, axis=1), np.linalg.norm(y, axis=1))).astype(np.float32)


def test_the_search_equals_numpy(run, server, data_folder, tmp_path):
    random, classes, rows = np.random.default_rng(0), ["red", "green", "blue"], [89, 0, 41]
    labels = random.integers(3, size=90, dtype=np.int32)
    x = (random.normal(size=(3, 16))[labels] + random.normal(0, 2, (90, 16))).astype(np.float32)
    (data_folder / "searched").mkdir()
    table = pa.table({"module": labels, "embedding": list(x)})
    pq.write_table(table[:50], data_folder / "searched/part-0.parquet", row_group_size=20)
    pq.write_table(table[50:], data_folder / "searched/part-1.parquet")
    texts = tmp_path / "texts.json"
    texts.write_text(json.dumps({"classes": classes, "texts": [f"text{row}" for row in range(90)]}))

    distances = cosine_distances(x[rows], x)
    centroids = np.float32([x[labels == label].mean(0, np.float64) for label in range(3)])
    to_centroids = cosine_distances(x, centroids)
    own = np.bincount(labels[to_centroids.argmin(1) == labels])
    assert own.sum() < 90  # the classes overlap, so the two counts differ

    with Client(server.url) as client:
        columns = File("searched/part-*.parquet/embedding"), File("searched/part-*.parquet/module")
        found = search_embeddings.centroids(client, *columns, 3)
    assert_array_equal(found["centroids"], centroids, strict=True)

    lines = run(search_embeddings, "searched", texts, "--rows", *rows, "-k", 5, "--url", server.url)
    *neighbours, _, red, green, blue = [line.split() for line in lines if line]
    assert neighbours == [[str(row), f"{d[row]:z.4f}", f"text{row}"] for d in distances for row in d.argsort()[:5]]
    assert [red, green, blue] == [
        [name, str(np.sum(labels == label)), str(own[label]), f"text{to_centroids[:, label].argmin()}"]
        for label, name in enumerate(classes)
    ]

    lines = run(search_embeddings, "searched", texts, "--rows", 41, "-k", 90, "--only", "red", "--url", server.url)
    assert [int(line.split()[0]) for line in lines[:-5]] == [row for row in distances[2].argsort() if labels[row] == 0]
