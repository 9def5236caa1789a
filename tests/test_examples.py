"""The scripts in examples/, against NumPy."""

import sys

import ml_dtypes
import numpy as np
import pytest
import zarr
from matplotlib.image import imread
from numpy.testing import assert_array_equal
from opserve_client import Client
from safetensors.numpy import save_file

from examples import audit_checkpoint, make_temperatures, map_temperatures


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
