"""The scripts in examples/, against NumPy."""

import contextlib
import itertools
import json
import shutil
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
import xarray
from matplotlib.image import imread
from numpy.testing import assert_array_equal
from opserve_client import Client, File

from examples import map_temperatures, search_embeddings
from harness.servers import running_server
from tests.storage.buckets import Bucket, moto_server, variables_for
from tests.storage.samples import IRIS


@pytest.fixture
def run(monkeypatch, capsys):
    def run(script, *arguments):
        monkeypatch.setattr(sys, "argv", [script.__name__, *map(str, arguments)])
        script.main()
        return capsys.readouterr().out.splitlines()

    return run


@pytest.mark.slow
def test_the_temperature_maps_equal_xarrays_from_netcdf_from_zarr_and_from_s3(run, server, data_folder, tmp_path):
    shutil.copy(IRIS / "ostia_monthly.nc", tmp_path)
    with xarray.open_dataset(IRIS / "ostia_monthly.nc") as sea, warnings.catch_warnings(action="ignore"):
        sea.to_zarr(tmp_path / "ostia.zarr")
        sst = sea.surface_temperature
        expected = {"mean": sst.astype(float).mean("time").astype("f4"), "swing": sst.max("time") - sst.min("time")}
    shutil.copytree(tmp_path, data_folder / "sea")
    with moto_server() as port, running_server("--data", "s3://oceans", env=variables_for(port)) as on_s3:
        Bucket(port, "oceans").put_folder("sea", tmp_path)
        for url, file in itertools.product([server.url, on_s3.url], ["ostia_monthly.nc", "ostia.zarr"]):
            with Client(url) as client:
                found = map_temperatures.summarise(client, f"sea/{file}/surface_temperature")
            for name, values in expected.items():
                assert_array_equal(found[name], values.values, strict=True)

    printed = run(map_temperatures, "sea/ostia.zarr/surface_temperature", tmp_path / "map.png", "--url", server.url)
    assert all(line in Path("docs/guides/map-sea-temperatures.md").read_text() for line in printed)
    assert imread(tmp_path / "map.png").shape[1] == 900


def test_the_anomaly_is_stored_queried_and_downloaded_and_equals_xarrays(server, data_folder, tmp_path, capsys):
    shutil.copy(IRIS / "ostia_monthly.nc", data_folder)
    with xarray.open_dataset(IRIS / "ostia_monthly.nc") as sea, warnings.catch_warnings(action="ignore"):
        expected = sea.surface_temperature - sea.surface_temperature.astype(float).mean("time").astype("f4")
        warmest = expected.max(["latitude", "longitude"])
    guide = Path("docs/guides/map-sea-temperatures.md").read_text().partition("## Keep the anomaly")[2]
    code = guide.partition("```python\n")[2].partition("```")[0]
    with contextlib.chdir(tmp_path):
        exec(code.replace("http://localhost:8000", server.url), names := {})
    assert "%|" in capsys.readouterr().err
    assert_array_equal(names["warmest"], warmest.values, strict=True)
    assert_array_equal(np.load(tmp_path / "anomaly.npy"), expected.values, strict=True)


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
