"""Zarr stores as xarray, netCDF-C, Julia and tensorstore write them."""

import time
import warnings

import numcodecs
import numpy as np
import psutil
import pytest
import xarray
import zarr
from ml_dtypes import bfloat16

from harness.calls import execute, refusal
from harness.servers import running_server
from tests.storage.samples import (
    IRIS,
    assert_same,
    assert_unreadable,
    edit_json,
    netCDF4,
    noise,
    save_zarr,
    total_of,
    values_of,
)


def to_zarr(dataset, path, version, **options):
    with warnings.catch_warnings(action="ignore"):
        dataset.to_zarr(path, zarr_format=version, **options)


@pytest.mark.parametrize("version", [2, 3])
def test_sea_temperatures_that_xarray_saved(watched, version):
    name = f"ostia{version}.zarr/surface_temperature"
    with xarray.open_dataset(IRIS / "ostia_monthly.nc") as sea:
        to_zarr(sea, (watched.data / name).parent, version)
        expected = sea.surface_temperature.values
    assert_same(values_of(watched.client, name), expected)
    mean = execute(watched.client, "mean", {"file": name}, skipNan=True)
    assert mean == pytest.approx(300.81, abs=0.005)

    assert values_of(watched.client, name, decode=False).max() == np.float32(1e20)
    about = watched.client.get(f"/v1/files/{name}").json()
    assert (about["dimensionNames"], about["decodedDtype"]) == (["time", "latitude", "longitude"], "float32")
    assert about["hasMissingValues"]


@pytest.mark.parametrize("version", [2, 3])
def test_packed_with_a_negative_scale(watched, version):
    packing = {"dtype": "int16", "scale_factor": -0.5, "add_offset": 1.0, "_FillValue": -99}
    name = f"päcked{version}\n.zarr"
    to_zarr(xarray.Dataset({"t": ("x", [1, 9, np.nan, -4])}), watched.data / name, version, encoding={"t": packing})
    assert_same(values_of(watched.client, f"{name}/t"), np.float64([1, 9, np.nan, -4]))
    assert execute(watched.client, "imax", {"file": f"{name}/t"}) == 1
    assert_same(values_of(watched.client, f"{name}/t", decode=False), np.int16([0, -16, -99, 10]))


def test_a_store_that_netcdf_c_wrote(watched):
    with netCDF4.Dataset(f"file://{watched.data}/nc.zarr#mode=zarr,file", "w") as file:
        file.createDimension("x", 16)
        file.createVariable("v", "f4", ("x",), zlib=True)[:] = np.arange(1, 17)
        file.createVariable("b", "u1", ("x",))[:] = np.arange(1, 17)
    assert [execute(watched.client, "sum", {"file": f"nc.zarr/{name}"}) for name in "vb"] == [136, 136]


@pytest.mark.parametrize(
    ("version", "dtype", "change"),
    [
        (2, "u1", {"dtype": "<u1"}),
        (2, "i1", {"dtype": ">i1", "filters": []}),
        (2, bfloat16, {"dtype": "bfloat16", "fill_value": "NaN"}),
        (3, bfloat16, {"data_type": "bfloat16", "fill_value": "0x7fc0"}),
    ],
)
def test_dtypes_as_others_spell_them(watched, tmp_path, version, dtype, change):
    x, path = noise(6, dtype), watched.data / tmp_path.name
    save_zarr(path, x.view(f"u{x.itemsize}"), zarr_format=version)
    edit_json(path / (".zarray" if version == 2 else "zarr.json"), **change)
    assert_same(values_of(watched.client, path.name), x)


@pytest.mark.parametrize("version", [2, 3])
def test_times_are_int64(watched, version):
    times = np.array(["2020-01-01", "NaT"], "datetime64[s]")
    save_zarr(watched.data / f"times{version}", times, zarr_format=version, chunks=(1,))
    assert_same(values_of(watched.client, f"times{version}", decode=False), times.view(np.int64))
    assert_same(values_of(watched.client, f"times{version}", slice=":1"), times[:1].view(np.int64))
    assert_same(values_of(watched.client, f"times{version}", decode=True), np.float64([1577836800, np.nan]))
    assert "NaT" in assert_unreadable(watched.client, f"times{version}")
    about = watched.client.get(f"/v1/files/times{version}").json()
    assert (about["dtype"], about["storedDtype"]) == ("int64", "datetime64[s]")


def test_an_empty_axis_with_empty_chunks(watched):
    save_zarr(watched.data / "hollow", np.ones((0, 3)), zarr_format=2, chunks=(1, 3))
    edit_json(watched.data / "hollow/.zarray", chunks=[0, 3])
    assert_same(values_of(watched.client, "hollow"), np.ones((0, 3)))


@pytest.mark.parametrize(
    ("options", "change"),
    [
        ({"zarr_format": 2, "chunk_key_encoding": {"name": "v2", "separator": "/"}}, {"dimension_separator": None}),
        ({"zarr_format": 2}, {"dimension_separator": "/"}),
        ({}, {"chunk_key_encoding": {"name": "v2"}}),
        ({}, {"chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}}}),
    ],
)
def test_chunks_that_are_not_named_as_the_metadata_says(watched, tmp_path, options, change):
    save_zarr(path := watched.data / tmp_path.name, noise((4, 4)), chunks=(2, 2), **options)
    edit_json(path / (".zarray" if options else "zarr.json"), **change)
    assert "dimension_separator" in assert_unreadable(watched.client, path.name)


def test_what_is_unsupported_is_named_and_not_called_damaged(watched):
    with warnings.catch_warnings(action="ignore"):
        for version in 2, 3:
            zarr.create_array(watched.data / f"words{version}", shape=(2,), dtype=str, zarr_format=version)
            save_zarr(watched.data / f"codec{version}", np.ones(2), zarr_format=version)
    edit_json(watched.data / "codec2/.zarray", compressor={"id": "imagecodecs_jpeg"})
    edit_json(watched.data / "codec3/zarr.json", codecs=["bytes", {"name": "numcodecs.zfpy"}, "unheard-of"])
    save_zarr(watched.data / "grid", np.ones(2))
    edit_json(watched.data / "grid/zarr.json", chunk_grid={"name": "rectilinear"})
    causes = {"words2": "text", "words3": "string", "codec2": "imagecodecs_jpeg", "codec3": "unheard-of"}
    for name, cause in (causes | {"grid": "rectilinear"}).items():
        detail = assert_unreadable(watched.client, name)
        assert cause in detail
        assert "damaged" not in detail


def inside_shards(**options):
    return {"serializer": zarr.codecs.ShardingCodec(chunk_shape=(2, 5), **options), "compressors": None}


CODECS = {
    "lz4-delta": {"zarr_format": 2, "compressors": numcodecs.LZ4(), "filters": numcodecs.Delta("<i4", "<i8")},
    "bz2": {"zarr_format": 2, "compressors": numcodecs.BZ2(), "order": "F"},
    "checked": {"zarr_format": 2, "compressors": numcodecs.GZip(), "filters": numcodecs.Fletcher32()},
    "chain": {"compressors": [zarr.codecs.GzipCodec(), zarr.codecs.Crc32cCodec(), zarr.codecs.ZstdCodec()]},
    "shards-in-shards": inside_shards(codecs=[zarr.codecs.ShardingCodec(chunk_shape=(1, 5))]),
    "packed-shards": inside_shards() | {"compressors": zarr.codecs.GzipCodec()},
}


@pytest.mark.parametrize("name", CODECS)
def test_rare_codecs_and_chains(watched, name):
    x = noise((7, 13), "i4")
    with warnings.catch_warnings(action="ignore"):
        save_zarr(watched.data / name, x, chunks=(4, 10), **CODECS[name])
    assert_same(values_of(watched.client, name), x)


@pytest.mark.parametrize("codec", ["zlib", "gzip", "zstd", "blosc", "bz2"])
@pytest.mark.parametrize("size", [999, 1001, 2**21])
def test_a_chunk_that_inflates_to_another_size(watched, codec, size):
    path = watched.data / f"{codec}-{size}"
    save_zarr(path, np.ones(1000, "u1"), zarr_format=2, compressors={"id": codec})
    (path / "0").write_bytes(numcodecs.get_codec({"id": codec}).encode(bytes(size)))
    assert "damaged" in assert_unreadable(watched.client, path.name)


def test_a_million_unwritten_chunks_stay_in_memory_and_stop_with_their_request(tmp_path):
    zarr.create_array(tmp_path / "x", shape=(4_000_000,), chunks=(4,), dtype="f4")
    with running_server("--data", tmp_path, "--memory", "256MiB", "--timeout", 0.5) as server:
        assert execute(server.client, "sum", {"file": "x", "slice": ":40"}) == 0
        process = psutil.Process(server.process.pid)
        before = process.memory_info().rss
        refusal(total_of(server.client, "x"), 504, "deadline_exceeded")
        answered = time.monotonic()
        server.wait_until_idle()
        assert time.monotonic() < answered + 2
        assert process.memory_info().rss < before + 2**26
