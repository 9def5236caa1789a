"""The scripts in examples/, against NumPy."""

import json
import sys

import ml_dtypes
import numpy as np
import pytest
import zarr
from matplotlib.image import imread
from numpy.testing import assert_array_equal
from opserve_client import Client, File
from safetensors.numpy import save_file

from examples import audit_checkpoint, make_temperatures, map_temperatures, search_embeddings


@pytest.fixture
def run(monkeypatch, capsys):
    def run(script, *arguments):
        monkeypatch.setattr(sys, "argv", [script.__name__, *map(str, arguments)])
        script.main()
        return capsys.readouterr().out.splitlines()

    return run


def audited_by_numpy(name, tensor, threshold):
    x, least = tensor.astype(np.float64), "-"
    if not np.isnan(x).all():
        least = f"{np.nanmin(x):.6g} at {np.argwhere(x == np.nanmin(x))[0].tolist()}"
    counts = np.sum(x == 0), np.sum(~np.isfinite(x)), np.sum(abs(x) > threshold)
    return [name, "x".join(map(str, x.shape)) or "scalar", *map(str, counts), least]


@pytest.mark.parametrize("in_place", [True, False])
def test_the_audit_equals_numpy(run, server, data_folder, in_place):
    weights = np.random.default_rng(0).normal(size=(300, 40, 7)).round(1).astype(np.float32)
    tensors = {
        "dense.weight": weights,
        "dense/half": weights[0].astype(np.float16),
        "brain": weights[1].astype(ml_dtypes.bfloat16),
        "diverged": np.float32([[np.nan, 0, -0.0], [np.inf, -np.inf, -np.inf]]),
        "lost": np.full(3, np.nan),
        "empty": np.zeros((0, 4), np.float32),
        "step": np.array(1000),
    }
    save_file(tensors, data_folder / "audited.safetensors")
    where = ["audited.safetensors", "--in-place"] if in_place else [data_folder / "audited.safetensors"]
    _, *rows = run(audit_checkpoint, *where, "--threshold", 1.5, "--url", server.url)
    assert [row.split(maxsplit=5) for row in rows] == [audited_by_numpy(n, tensors[n], 1.5) for n in sorted(tensors)]


def test_the_audit_of_a_missing_checkpoint_fails(run, server):
    with pytest.raises(SystemExit, match=r"no tensors in absent\.safetensors"):
        run(audit_checkpoint, "absent.safetensors", "--in-place", "--url", server.url)


def test_the_temperature_maps_equal_numpy(run, server, data_folder, tmp_path):
    run(make_temperatures, data_folder / "climate.zarr", "--rows", 16)
    tas = np.ma.masked_equal(zarr.open_array(data_folder / "climate.zarr/tas")[:], make_temperatures.FILL)
    sea, hot = tas.mask.all(0), (tas > 25).sum(0)
    assert sea.any()
    assert tas.mask[:, ~sea].any()  # a gap on land, which must not pass for the coldest day

    with Client(server.url) as client:
        hot_days, coldest_day = map_temperatures.summarise(client, "climate.zarr/tas", 25)
    assert_array_equal(hot_days.filled(-1), hot.filled(-1))
    assert_array_equal(coldest_day.filled(-1), np.where(sea, -1, tas.argmin(0)))

    assert run(map_temperatures, "climate.zarr/tas", tmp_path / "map.png", "--threshold", 25, "--url", server.url) == [
        f"{(~sea).sum()} of 512 cells have readings.",
        f"They had {hot.sum()} days above 25, at most {hot.max()} in one cell.",
    ]
    assert imread(tmp_path / "map.png").shape[1] == 900


def cosine_distances(x, y):
    x, y = x.astype(np.float64), y.astype(np.float64)
    return (1 - x @ y.T / np.outer(np.linalg.norm(x, axis=1), np.linalg.norm(y, axis=1))).astype(np.float32)


def test_the_search_equals_numpy(run, server, data_folder, tmp_path):
    random, classes, rows = np.random.default_rng(0), ["red", "green", "blue"], [89, 0, 41]
    labels = random.integers(3, size=90, dtype=np.int32)
    x = (random.normal(size=(3, 16))[labels] + random.normal(0, 2, (90, 16))).astype(np.float32)
    (data_folder / "searched").mkdir()
    np.save(data_folder / "searched/embeddings.npy", x)
    np.save(data_folder / "searched/labels.npy", labels)
    texts = tmp_path / "texts.json"
    texts.write_text(json.dumps({"classes": classes, "texts": [f"text{row}" for row in range(90)]}))

    distances = cosine_distances(x[rows], x)
    centroids = np.float32([x[labels == label].mean(0, np.float64) for label in range(3)])
    to_centroids = cosine_distances(x, centroids)
    own = np.bincount(labels[to_centroids.argmin(1) == labels])
    assert own.sum() < 90  # the classes overlap, so the two counts differ

    with Client(server.url) as client:
        found = search_embeddings.centroids(client, File("searched/embeddings.npy"), File("searched/labels.npy"), 3)
    assert_array_equal(found["centroids"], centroids, strict=True)

    lines = run(search_embeddings, "searched", texts, "--rows", *rows, "-k", 5, "--url", server.url)
    *neighbours, _, red, green, blue = [line.split() for line in lines if line]
    assert neighbours == [[str(row), f"{d[row]:z.4f}", f"text{row}"] for d in distances for row in d.argsort()[:5]]
    assert [red, green, blue] == [
        [name, str(np.sum(labels == label)), str(own[label]), f"text{to_centroids[:, label].argmin()}"]
        for label, name in enumerate(classes)
    ]
