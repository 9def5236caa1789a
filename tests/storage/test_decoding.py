"""What `decode` does when it is absent, true and false, and which arrays are marked as having missing values."""

import warnings

import h5py
import numpy as np
import pytest
import xarray
import zarr

from service.core.errors import Refusal
from service.engine.loops.sources import read_all
from service.storage.arrays import sliced
from service.storage.conventions import described, readable
from service.storage.data import Data
from service.storage.stores.roots import local_root
from service.storage.times import time_units
from tests.storage.samples import assert_same, netCDF4

NAN = np.nan


@pytest.fixture
def data(tmp_path):
    return Data(local_root(tmp_path))


def read(data, name, decode=None, slicing=None):
    """The values, and whether they are marked."""
    with readable(data.open(name), decode) as array:
        part = sliced(array, slicing)
        return read_all(part), part.has_missing_values


def assert_read(data, name, decode, expected, *, marked):
    values, is_marked = read(data, name, decode)
    assert_same(values, expected)
    assert is_marked == marked


def assert_must_choose(data, name):
    with pytest.raises(Refusal, match=r"decode to true .* or to false"):
        read(data, name)


def save_netcdf(path, values, length=None, **attributes):
    """Any elements past the values are never written."""
    with netCDF4.Dataset(path, "w") as file:
        file.createDimension("x", length or len(values))
        variable = file.createVariable("v", values.dtype, ("x",), fill_value=attributes.pop("_FillValue", None))
        variable[: len(values)] = values
        variable.setncatts(attributes)


def save_zarr_2(path, values, fill, **attributes):
    attributes["_ARRAY_DIMENSIONS"] = ["x"]
    zarr.create_array(path, data=values, zarr_format=2, fill_value=fill, attributes=attributes)


@pytest.mark.parametrize("dtype", ["int16", "float32"])
def test_a_zarr_fill_of_zero_is_in_doubt_where_it_is_met(data, tmp_path, dtype):
    save_zarr_2(tmp_path / "z", values := np.array([0, 1, 2], dtype), 0)
    assert_must_choose(data, "z")
    assert_same(read(data, "z", slicing="1:")[0], values[1:])
    assert_read(data, "z", True, np.float32([NAN, 1, 2]), marked=True)
    assert_read(data, "z", False, values, marked=False)


def test_a_zarr_fill_is_in_no_doubt_if_it_is_another_number_or_an_attribute_agrees(data, tmp_path):
    save_zarr_2(tmp_path / "agrees", np.int16([0, 1]), 0, missing_value=0)
    save_zarr_2(tmp_path / "range", np.int16([0, 1]), 0, valid_min=1)
    save_zarr_2(tmp_path / "as-netcdf", np.int16([-32767, 1]), -32767)
    for name in "agrees", "range", "as-netcdf":
        assert_read(data, name, None, np.float32([NAN, 1]), marked=True)
    save_zarr_2(tmp_path / "other", np.int16([0, 1]), 0, missing_value=1, scale_factor=2)
    assert_must_choose(data, "other")


def test_a_fill_of_nan_marks_an_array_unless_it_is_read_as_stored(data, tmp_path):
    values = np.float32([NAN, 1])
    save_zarr_2(tmp_path / "z", values, NAN)
    save_netcdf(tmp_path / "n", values, _FillValue=NAN)
    for name in "z", "n/v":
        assert_read(data, name, None, values, marked=True)
        assert_read(data, name, False, values, marked=False)
        with data.open(name) as array:
            assert described(array)["hasMissingValues"]


def test_floats_that_declare_nothing_let_their_nans_show(data, tmp_path):
    save_netcdf(tmp_path / "n", np.float32([NAN, 1]), 3, missing_value="N/A")
    assert_read(data, "n/v", None, np.float32([NAN, 1, NAN]), marked=False)
    assert_read(data, "n/v", True, np.float32([NAN, 1, NAN]), marked=True)
    with data.open("n/v") as array:
        assert "hasMissingValues" not in described(array)


def test_the_default_fill_among_integers(data, tmp_path):
    save_netcdf(tmp_path / "n", np.int32([5, 7]), 3)
    assert_must_choose(data, "n/v")
    assert_same(read(data, "n/v", slicing=":2")[0], np.int32([5, 7]))
    assert_read(data, "n/v", True, np.float64([5, 7, NAN]), marked=True)
    assert_read(data, "n/v", False, np.int32([5, 7, 1 - 2**31]), marked=False)
    save_netcdf(tmp_path / "packed", np.int16([5, 7]), 3, scale_factor=np.float32(2))
    assert_read(data, "packed/v", None, np.float32([10, 14, NAN]), marked=True)


@pytest.mark.parametrize("name", ["t.nc", "2.zarr", "3.zarr"])
def test_the_nat_that_xarray_writes(data, tmp_path, name):
    times = {"at": np.array(["2020-01-01", "NaT", "2020-01-03"], "M8[ns]"), "for": np.array([0, "NaT", 2], "m8[D]")}
    dataset = xarray.Dataset({key: ("x", values) for key, values in times.items()})
    with warnings.catch_warnings(action="ignore"):
        if name == "t.nc":
            dataset.to_netcdf(tmp_path / name)
        else:
            dataset.to_zarr(tmp_path / name, zarr_format=int(name[0]))
    for key in times:
        assert_must_choose(data, f"{name}/{key}")
        assert_read(data, f"{name}/{key}", True, np.float64([0, NAN, 2]), marked=True)
        assert_read(data, f"{name}/{key}", False, np.int64([0, -(2**63), 2]), marked=False)


def test_a_zarr_fill_of_nat_does_not_make_floats_of_times(data, tmp_path):
    save_zarr_2(tmp_path / "z", np.array([2**60 + 1, "NaT"], "M8[ns]"), np.datetime64("NaT"))
    assert_same(read(data, "z", slicing=":1")[0], np.int64([2**60 + 1]))
    assert_must_choose(data, "z")


def test_the_least_int64_is_a_number_where_there_are_no_times(data, tmp_path):
    save_netcdf(tmp_path / "n", values := np.int64([-(2**63)]), units="m")
    assert_read(data, "n/v", None, values, marked=False)


@pytest.mark.parametrize(
    ("dtype", "long"), [("i8", 2**53 + 1), ("i8", -(2**53) - 1), ("i8", 2**63 - 1), ("u8", 2**64 - 1)]
)
def test_an_integer_is_never_rounded(data, tmp_path, dtype, long):
    fill = 2**62 + 1
    save_netcdf(tmp_path / "n", np.array([2**60, fill, long], dtype), _FillValue=fill)
    for decode in None, True:
        assert_same(read(data, "n/v", decode, ":2")[0], np.float64([2**60, NAN]))
        with pytest.raises(Refusal, match=r"past 2\^53.*decode to false"):
            read(data, "n/v", decode)


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("ends", [("valid_range",), ("valid_min", "valid_max")])
def test_a_range_of_the_packings_type_is_in_unpacked_units(data, tmp_path, sign, ends):
    packed = sign * np.int16([-32267, -32266, -25266, -17766, -17765])
    bounds = dict(zip(ends, np.float32([-20, 125]).reshape(len(ends), -1), strict=True))
    save_netcdf(tmp_path / "n", packed, scale_factor=np.float32(sign / 100), add_offset=np.float32(302.66), **bounds)
    np.testing.assert_allclose(read(data, "n/v")[0], [NAN, -20, 50, 125, NAN], rtol=1e-5)


def test_float32_attributes_on_float64_data(data, tmp_path):
    cases = {
        "fill": ([2, -9999.9, float(np.float32(-9999.9)), 1e300], {"_FillValue": -9999.9}, [2, NAN, NAN, 1e300]),
        "range": ([0.09, 0.1, 0.7, 0.71], {"valid_range": [0.1, 0.7]}, [NAN, 0.1, 0.7, NAN]),
        "exact": ([0, 1e-60], {"missing_value": 0}, [NAN, 1e-60]),
    }
    with h5py.File(tmp_path / "h", "w") as file:
        for name, (values, attributes, _) in cases.items():
            file.create_dataset(name, data=values).attrs.update({key: np.float32(x) for key, x in attributes.items()})
    for name, (*_, expected) in cases.items():
        assert_read(data, f"h/{name}", None, np.float64(expected), marked=True)


def test_units_of_time_are_equal_however_they_are_spelled():
    def of(units, **more):
        return time_units(None, {"units": units, **more})

    unix = time_units("datetime64[s]", {})
    assert unix == of("seconds since 1970-01-01", calendar="proleptic_gregorian") == of("s since 1970-1-1T00:00:00Z")
    assert time_units("timedelta64[D]", {}) == of("days")
    others = [of("seconds"), of("ms since 1970-01-01"), of("s since 1970-01-02"), of("s since 1970-01-01 0:0 +01:00")]
    assert len({unix, *others, of("s since 1970-01-01", calendar="360_day")}) == 6
    assert [of("m"), of("S"), of("days accumulated")] == [None] * 3
