"""Zarr arrays give the values of the program that wrote them, and never a mix of two versions."""

import os
import time
import warnings

import numcodecs
import numpy as np
import pytest
import zarr
from ml_dtypes import bfloat16

from service.core.errors import Refusal
from service.storage.stores import disk
from tests.storage.samples import assert_same, data_in, edit_json, netCDF4, noise, read_file, save_zarr, values_of

TICK = 0.02  # seconds, which is more than a file system's clock lags


@pytest.mark.parametrize(
    ("x", "change"),
    [
        (np.array([True, True, False, True]), {}),
        (np.array([-0.0, -0.0, 1, 2], "f2"), {}),
        (np.array([np.nan, np.nan, 1, 2], "f4"), {}),
        (np.array(["NaT", "NaT", 1, 2], "m8[s]"), {"fill_value": "NaT"}),
        (np.array([7, 7, 1, 2], "M8[s]"), {}),
        (np.array([1.5, 1.5, 1, 2], bfloat16), {"data_type": "bfloat16", "fill_value": 1.5}),
    ],
    ids=["bool", "minus-zero", "nan", "nat", "time", "bfloat16"],
)
def test_the_fill_value_inside_a_compressed_shard(tmp_path, x, change):
    stored, shards = x.view("u2") if x.dtype == bfloat16 else x, zarr.codecs.ShardingCodec(chunk_shape=(2,))
    with warnings.catch_warnings(action="ignore"):
        save_zarr(tmp_path / "x", stored, chunks=(4,), serializer=shards, fill_value=stored[0])
    edit_json(tmp_path / "x/zarr.json", **change)
    assert_same(read_file(data_in(tmp_path), "x"), x.view("i8") if x.dtype.kind in "Mm" else x)


@pytest.mark.parametrize(
    ("options", "change"),
    [
        ({"zarr_format": 2, "filters": numcodecs.Shuffle(0)}, {}),
        ({"zarr_format": 2, "filters": numcodecs.Shuffle(0), "compressors": numcodecs.BZ2()}, {}),
        ({"compressors": {"name": "numcodecs.shuffle", "configuration": {"elementsize": 0}}}, {}),
        (
            {"compressors": {"name": "numcodecs.shuffle", "configuration": {}}},
            {"codecs": [{"name": "bytes", "configuration": {"endian": "little"}}, {"name": "numcodecs.shuffle"}]},
        ),
    ],
)
def test_a_shuffle_of_no_width(tmp_path, options, change):
    x = noise(16, "f8")
    with warnings.catch_warnings(action="ignore"):
        save_zarr(tmp_path / "x", x, **options)
    if change:
        edit_json(tmp_path / "x/zarr.json", **change)
    assert_same(read_file(data_in(tmp_path), "x"), x)


@pytest.mark.parametrize("mode", ["nczarr", "zarr", "nczarr,noxarray"])
def test_nczarr_gives_what_netcdf4_gives(client, data_folder, mode):
    url = f"file://{data_folder}/{mode}.zarr#mode={mode},file"
    with netCDF4.Dataset(url, "w") as file:
        file.createDimension("x", 16)
        group = file.createGroup("g")
        group.createVariable("shuffled", "f4", ("x",), zlib=True)[:9] = np.arange(9)
        group.createVariable("double", "f8", ("x",))[:9] = np.arange(9)
        group.createVariable("marked", "f4", ("x",), fill_value=-5)[:9] = np.arange(9)
        group.createVariable("scalar", "f4", ())[...] = 3
        group.createVariable("count", "i4", ("x",))[:9] = np.arange(9)
        packed = group.createVariable("packed", "i2", ("x",))
        packed.scale_factor = np.float32(0.1)
        packed[:9] = np.arange(9)
    with netCDF4.Dataset(url) as file:
        for key, variable in file["g"].variables.items():
            found = values_of(client, f"{mode}.zarr/g/{key}", decode=True)
            np.testing.assert_array_equal(found, np.ma.filled(variable[...] * 1.0, np.nan), key)
            assert found.shape == variable.shape


def test_nczarr_as_older_releases_wrote_it(tmp_path):
    save_zarr(tmp_path / "x", np.ones((2, 3), "f4"), zarr_format=2, fill_value=-1)
    edit_json(tmp_path / "x/.zarray", _NCZARR_ARRAY={"dimrefs": ["/time", "/g/lat"], "storage": "chunked"})
    with data_in(tmp_path).open("x") as x:
        assert (x.labels.names, x.implied_fill) == (("time", "lat"), -1)


def replace_with_an_old_file(path):
    (path / "new").write_bytes(bytes(16))
    os.utime(path / "new", (0, 0))
    (path / "new").rename(path / "c/2")


CHANGES = {
    "rewritten": lambda path: zarr.open_array(path).set_basic_selection(5, 2),
    "in-place": lambda path: (path / "c/2").write_bytes(bytes(16)),
    "synced": replace_with_an_old_file,
    "deleted": lambda path: (path / "c/2").unlink(),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_chunk_that_changes_before_it_is_read(tmp_path, monkeypatch, change):
    monkeypatch.setattr(disk, "_is_local", lambda _: True)
    save_zarr(tmp_path / "x", np.ones(6), chunks=(2,), compressors=None)
    with data_in(tmp_path).open("x") as x:
        time.sleep(TICK)
        CHANGES[change](tmp_path / "x")
        with pytest.raises(Refusal, match="changed while"):
            x.read((range(6),))


@pytest.mark.skipif(not os.path.exists("/dev/shm"), reason="only Linux says what kind a file system is")
def test_which_file_systems_have_our_clock():
    assert disk._is_local(os.stat("/dev/shm").st_dev)
    assert not disk._is_local(os.makedev(4000, 4000))


def test_dates_modes_and_links_are_no_change(tmp_path):
    save_zarr(tmp_path / "x", values := np.float64([1, 1, 0, 0, 1, 1, 1, 1]), chunks=(2,))
    os.utime(tmp_path / "x/c/0", (time.time() + TICK / 2,) * 2)
    with data_in(tmp_path).open("x") as x:
        time.sleep(TICK)
        (tmp_path / "x/c/2").chmod(0o444)
        (tmp_path / "backup").hardlink_to(tmp_path / "x/c/3")
        assert_same(x.read((range(8),)), values)


@pytest.mark.parametrize("lead", [0.5, 3600])
def test_a_file_server_whose_clock_is_ahead(tmp_path, monkeypatch, lead):
    save_zarr(tmp_path / "x", np.ones(8), chunks=(2,))
    now = time.time
    monkeypatch.setattr(disk, "_is_local", lambda _: False)
    monkeypatch.setattr(time, "time", lambda: now() - lead)
    with data_in(tmp_path).open("x") as x:
        monkeypatch.setattr(time, "time", now)  # so that the chunks seem to be from during the read
        for start in 0, 2:
            assert_same(x.read((range(start, start + 2),)), np.ones(2))
        time.sleep(TICK)
        zarr.open_array(tmp_path / "x")[2:] = 2
        with pytest.raises(Refusal, match="changed while"):
            x.read((range(4, 8),))
