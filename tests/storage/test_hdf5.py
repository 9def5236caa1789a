"""HDF5 and NetCDF as detectors, Keras, MATLAB and old libraries write them."""

import ctypes

import h5py
import hdf5plugin
import ml_dtypes
import numpy as np
import pytest

from service.core.errors import Refusal
from service.engine.loops.sources import read_all
from service.storage.conventions import readable
from service.storage.data import Data
from service.storage.stores.roots import local_root
from tests.storage.samples import assert_same, netCDF4, noise

# Over netCDF4's filters, and before any test runs: once netCDF-C has opened a Zarr store its own libhdf5 is global,
# and a filter that is loaded from then on binds to that one.
hdf5plugin.register(force=True)


def opening(path, member):
    return Data(local_root(path.parent)).open(f"{path.name}/{member}")


def stored(path, member):
    with opening(path, member) as array:
        array.prepare()
        return read_all(array)


def assert_as_h5py(path):
    with h5py.File(path) as file:
        for name, dataset in file.items():
            assert_same(stored(path, name), dataset[...])


def with_fill(datatype, values):
    """Settings that h5py has no call for. With no values, the fill value is undefined."""
    settings = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    handles = ctypes.c_int64(settings.id), ctypes.c_int64(datatype.id)
    assert ctypes.CDLL(h5py.h5p.__file__).H5Pset_fill_value(*handles, values and np.float32(values).tobytes()) == 0
    return settings


@pytest.fixture
def path(tmp_path):
    return tmp_path / "x.h5"


def test_the_filters_of_detectors(path):
    filters = {
        "bitshuffle": hdf5plugin.Bitshuffle(),
        "bitshuffle-zstd": hdf5plugin.Bitshuffle(cname="zstd"),
        "lz4": hdf5plugin.LZ4(),
        "blosc": hdf5plugin.Blosc(shuffle=hdf5plugin.Blosc.BITSHUFFLE),
        "blosc2": hdf5plugin.Blosc2(),
        "bzip2": hdf5plugin.BZip2(),
        "zstd": hdf5plugin.Zstd(),
    }
    x = noise((3, 40, 50), "u2") // 20
    with h5py.File(path, "w") as file:
        for name, options in filters.items():
            dataset = file.create_dataset(name, x.shape, x.dtype, chunks=(1, 32, 50), fillvalue=7, **options)
            dataset[:2] = x[:2]
            assert dataset.id.get_chunk_info(0).filter_mask == 0
        file.create_dataset("int8", data=-x.astype("i1"), dtype=h5py.Datatype(h5py.h5t.STD_I8BE), **filters["blosc"])
    assert_as_h5py(path)


def test_an_undefined_fill_value(path):
    with h5py.File(path, "w") as file:
        for name, chunks in ("flat", None), ("chunked", (2,)):
            settings = with_fill(h5py.h5t.NATIVE_FLOAT, None)
            file.create_dataset(name, data=np.float32([1, 2, 3]), chunks=chunks, dcpl=settings)
    assert_as_h5py(path)


def test_an_array_datatype_has_axes_of_its_own(path):
    x = noise((5, 2, 3), ">f4")
    storages = {"flat": {}, "gzip": {"chunks": (2,), "compression": "gzip", "shuffle": True}}
    storages |= {"lzf": {"chunks": (2,), "compression": "lzf"}}
    with h5py.File(path, "w") as file:
        for name, storage in storages.items():
            file.create_dataset(name, (5,), (">f4", (2, 3)), **storage)[:3] = x[:3]
        file.create_dataset("never", (5,), ("i2", (3,)))
        file.create_dataset("scalar", (), ("i2", (3,)))[()] = np.int16([1, 2, 3])
        triple = h5py.h5t.array_create(h5py.h5t.NATIVE_FLOAT, (3,))
        for name, chunks in ("filled", None), ("filled-chunks", (2,)):
            file.create_dataset(name, (5,), ("f4", (3,)), chunks=chunks, dcpl=with_fill(triple, [7, 8, 9]))
        file["flat"].dims[0].label = "station"
    assert_as_h5py(path)
    assert stored(path, "filled-chunks").tolist() == [[7, 8, 9]] * 5
    with opening(path, "flat") as array:
        assert array.labels.names == ("station", None, None)


def test_bfloat16_from_keras(path):
    x = noise((3, 4)).astype(ml_dtypes.bfloat16)
    with h5py.File(path, "w") as file:
        for name, options in ("flat", {}), ("gzip", {"compression": "gzip"}), ("lzf", {"compression": "lzf"}):
            file.create_dataset(name, data=x, **options).attrs["dtype"] = "bfloat16"
        file["unmarked"] = x
    for name in "flat", "gzip", "lzf":
        assert_same(stored(path, name), x)
    with pytest.raises(Refusal, match="not one of our dtypes"):
        stored(path, "unmarked")


def save_as_matlab(path, matlab_class, values, **marks):
    with h5py.File(path, "w", userblock_size=512) as file:
        file.create_dataset("x", data=values).attrs.update(MATLAB_class=np.bytes_(matlab_class), **marks)


@pytest.mark.parametrize(
    ("matlab_class", "sizes", "expected"),
    [
        ("double", [0, 3], np.empty((3, 0))),
        ("int16", [2, 0, 4], np.empty((4, 0, 2), "i2")),
        ("logical", [1, 0], np.empty((0, 1), "u1")),
        ("canonical empty", [0, 0], np.empty((0, 0))),
    ],
)
def test_an_empty_matlab_array_is_not_its_sizes(path, matlab_class, sizes, expected):
    save_as_matlab(path, matlab_class, np.uint64(sizes), MATLAB_empty=np.uint8(1))
    assert_same(stored(path, "x"), expected)


@pytest.mark.parametrize(
    ("matlab_class", "values", "marks", "cause"),
    [
        ("char", np.uint16([[104], [105]]), {}, "holds text"),
        ("char", np.uint64([0, 0]), {"MATLAB_empty": 1}, "holds text"),
        ("cell", np.uint64([0, 0]), {"MATLAB_empty": 1}, "a MATLAB cell"),
        ("datetime", np.uint32([[0xDD000000, 2, 1, 1, 1, 1]]), {"MATLAB_object_decode": 3}, "a MATLAB datetime"),
        ("double", np.ones(2, [("real", "f8"), ("imag", "f8")]), {}, "records"),
        ("double", np.uint64([2, 3]), {"MATLAB_empty": 1}, "damaged"),
    ],
)
def test_what_matlab_stores_as_numbers_that_are_none(path, matlab_class, values, marks, cause):
    save_as_matlab(path, matlab_class, values, **marks)
    with pytest.raises(Refusal, match=cause):
        stored(path, "x")


def test_matlab_s_numbers_are_read_as_stored(path):
    save_as_matlab(path, "logical", np.uint8([[0, 3]]), MATLAB_int_decode=1, MATLAB_empty=0)
    assert_as_h5py(path)


def without_marks(path):
    with h5py.File(path, "r+") as file:
        for item in file, *file.values():
            for name in {"_NCProperties", "_Netcdf4Dimid", "_Netcdf4Coordinates"} & set(item.attrs):
                del item.attrs[name]


@pytest.mark.parametrize(("dtype", "fill"), [("f4", None), ("f8", -1), ("i2", -1), ("i4", None)])
def test_netcdf_4_from_before_the_marks(path, dtype, fill):
    with netCDF4.Dataset(path, "w") as file:
        file.createDimension("time", None)
        file.createVariable("time", dtype, ("time",), fill_value=fill)[:] = range(5)
        file.createVariable("short", dtype, ("time",), fill_value=fill)[:2] = [1, 2]
    without_marks(path)
    with netCDF4.Dataset(path) as file, readable(opening(path, "short"), True) as array:
        assert_same(stored(path, "short"), file["short"][...].data)
        np.testing.assert_array_equal(read_all(array), [1, 2, np.nan, np.nan, np.nan])


def test_netcdf_s_fill_for_floats_shows_what_a_copy_was_made_from(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("x", (2,), ">f4", fillvalue=netCDF4.default_fillvals["f4"])[0] = 1
    with readable(opening(path, "x"), None) as array:
        np.testing.assert_array_equal(read_all(array), [1, np.nan])


def test_dimension_scales_alone_do_not_make_netcdf(path):
    with h5py.File(path, "w", track_order=True) as file:
        file.create_dataset("time", data=np.arange(5), maxshape=(None,)).make_scale()
        file.create_dataset("counts", data=np.uint16([1, 65535]), maxshape=(None,), fillvalue=65535)
        file["counts"].dims[0].attach_scale(file["time"])
    assert_as_h5py(path)


def test_netcdf_3_names_that_are_padded_with_nuls(path):
    with netCDF4.Dataset(path, "w", format="NETCDF3_CLASSIC") as file:
        file.createDimension("x@@", 2)
        variable = file.createVariable("t@@@", "i2", ("x@@",))
        variable[:] = [1, 2]
        variable.setncattr("scale_factor@", 0.5)
    path.write_bytes(path.read_bytes().replace(b"@", b"\0"))
    with netCDF4.Dataset(path) as file, opening(path, "t") as array:
        assert array.labels.names == file["t"].dimensions == ("x",)
        assert list(array.attributes) == file["t"].ncattrs() == ["scale_factor"]
        assert read_all(array).tolist() == [1, 2]


@pytest.mark.parametrize("libver", ["earliest", "latest"])
def test_a_file_is_not_taken_for_the_last_one_if_their_headers_differ_at_all(tmp_path, libver):
    """All have the same size, and their datasets are at the same addresses."""
    cases = [("a", "K", "<i4"), ("a", "K", "<i4"), ("a", "C", "<i4"), ("a", "C", ">i4"), ("b", "C", ">i4")]
    for number, (name, units, dtype) in enumerate(cases):
        with h5py.File(path := tmp_path / f"{number}.h5", "w", libver=libver) as file:
            file.create_dataset(name, data=[number, 1], dtype=dtype).attrs["units"] = units
        with opening(path, name) as array:
            assert (array.labels.units, read_all(array).tolist()) == (units, [number, 1])
