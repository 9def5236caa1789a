"""The labels of files that other programs wrote, against what xarray reads from them."""

import json
import pickle
import shutil
import warnings
from contextlib import contextmanager

import cftime
import h5py
import numpy as np
import pytest
import xarray as xr
import zarr

from harness.calls import outputs, post
from harness.calls import refusal as refused
from service.core.calendars import CALENDARS
from service.runtime.audits import taking_notes
from service.storage import coordinates
from service.storage.arrays import sliced
from service.storage.conventions import described, readable
from service.storage.data import Data
from service.storage.stores.roots import local_root, s3_root
from tests.labels.asking import ask, listed, refusal
from tests.storage.buckets import Bucket, variables_for
from tests.storage.samples import IRIS, netCDF4

pytestmark = pytest.mark.filterwarnings("ignore:.*(Zarr|zarr|Consolidated|Duplicate name|specification).*")


def zipped(dataset, path):
    dataset.to_zarr(folder := path.with_name(f"{path.name}-unzipped"), zarr_format=3)
    shutil.move(shutil.make_archive(folder, "zip", folder), path)


WRITERS = {
    "netcdf3": lambda dataset, path: dataset.to_netcdf(path, format="NETCDF3_64BIT"),
    "netcdf4": lambda dataset, path: dataset.to_netcdf(path, unlimited_dims=list(dataset.dims)[:1]),
    "netcdf4 classic": lambda dataset, path: dataset.to_netcdf(path, format="NETCDF4_CLASSIC"),
    "zarr2": lambda dataset, path: dataset.to_zarr(path, zarr_format=2),
    "zarr3": lambda dataset, path: dataset.to_zarr(path, zarr_format=3, consolidated=False),
    "zipped zarr": zipped,
}
every_format = pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)


@contextmanager
def reading(path, member, decode=None):
    with readable(Data(local_root(path.parent)).open(f"{path.name}/{member}"), decode) as array:
        yield array


def labels_in(path, member="t", decode=None):
    with reading(path, member, decode) as array:
        return array.labels


def values_in(path, member="t"):
    axes = labels_in(path, member).axes
    return {name: None if each is None else each.as_list() for name, each, *_ in axes}


def vector(path, values, **attributes):
    """t(x) in NetCDF-4, with x just as it is given."""
    with netCDF4.Dataset(path, "w") as file:
        file.createDimension("x", len(values))
        x = file.createVariable("x", values.dtype, ["x"], fill_value=attributes.pop("_FillValue", None))
        x[:] = values
        x.setncatts(attributes)
        file.createVariable("t", "f8", ["x"])[:] = np.arange(len(values))
    return path


@every_format
def test_every_kind_of_coordinate(tmp_path, write):
    axes = {
        "time": xr.date_range("2020-02-28", periods=3, freq="18h"),
        "station": np.array(["Oslo", "Zürich"], object),
        "code": ["a", "bcd"],
        "lon": ("lon", np.float32([0, 0.1]), {"units": "degrees_east"}),
        "level": [0, 850],
    }
    write(
        xr.Dataset({"t": ([*axes, "bare"], np.ones((3, 2, 2, 2, 2, 1)), {"units": "K"})}, axes), path := tmp_path / "a"
    )
    times = ["2020-02-28T00:00:00", "2020-02-28T18:00:00", "2020-02-29T12:00:00"]
    expected = {"time": times, "station": ["Oslo", "Zürich"], "code": ["a", "bcd"], "lon": [0, 0.1], "level": [0, 850]}
    assert values_in(path) == expected | {"bare": None}
    assert labels_in(path).axes[3].coordinates.units == "degrees_east"
    with Data(local_root(tmp_path)).open("a/t") as array:
        assert "extents" not in described(array, with_extents=False)
        found = described(array)
    assert (found["units"], found["calendar"]) == ("K", "proleptic_gregorian")
    assert found["extents"] == {name: [each[0], each[-1]] for name, each in expected.items()}


@pytest.mark.parametrize("calendar", [*CALENDARS, "gregorian", "365_day"])
def test_every_calendar(tmp_path, calendar):
    days, units = np.arange(-800, 800, 7.25), "days since 1582-01-01 06:00"
    path = vector(tmp_path / "a", days, units=units, calendar=calendar)
    assert values_in(path)["x"] == [date.isoformat() for date in cftime.num2date(days, units, calendar)]
    assert (labels_in(path, "x").units, labels_in(path, "x").calendar in CALENDARS) == (units, True)


@pytest.mark.parametrize(
    ("units", "expected"),
    [
        ("hours since 2000-1-1 6", "2000-01-01T07:00:00"),
        ("hours since 2000-01-01T06Z", "2000-01-01T07:00:00"),
        ("Hours since 2000-01-01  06:30:0.0 UTC", "2000-01-01T07:30:00"),
        ("hours since 2000-01-01 06:00:00 -6:00", "2000-01-01T13:00:00"),
        ("hours since 2000-01-01 06:00:00+0530", "2000-01-01T01:30:00"),
        ("hours since 2000-01-01 06:00:00 0:00", "2000-01-01T07:00:00"),
        ("hours since 2000-01-01 06:00 PST", 1),
        ("days since 20000101", 1),
        ("months since 1960-01-01", 1),
        ("years since 1960-01-01", 1),
        ("days since 0000-01-01", 1),
    ],
)
def test_an_epoch_is_read_in_full_or_times_stay_numbers(tmp_path, units, expected):
    with warnings.catch_warnings(action="ignore"):
        assert values_in(vector(tmp_path / "a", np.int32([1]), units=units)) == {"x": [expected]}


def test_months_that_name_no_dates(tmp_path):
    months = np.arange(3.0)
    paths = [vector(tmp_path / str(year), months, units=f"months since {year}-01-01") for year in (1960, 1970)]
    with reading(paths[0], "t") as a, reading(paths[1], "t") as b:
        assert "months since 1960" in refusal("mean(a, by='x.month')", a=a)
        assert "their units are" in refusal("a - b", a=a, b=b)
        assert ask("sel(a, x=2)", a=a) == 2
    path = vector(tmp_path / "even", months, units="months since 1960-01-01", calendar="360_day")
    assert values_in(path)["x"][2] == "1960-03-01T00:00:00"


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_float_times_do_not_land_before_midnight(tmp_path, dtype):
    start = 737_000 if dtype == "f8" else 10_000
    days = (start + np.arange(49) / 24).astype(dtype)
    days = np.nextafter(days, 0) if dtype == "f8" else days
    times = values_in(vector(tmp_path / "a", days, units="days since 0001-01-01", calendar="noleap"))["x"]
    assert [each[11:] for each in times] == [f"{hour % 24:02}:00:00" for hour in range(49)]


def test_nanoseconds(tmp_path):
    units, late = "nanoseconds since 1970-01-01", 1_600_000_000 * 10**9
    path = vector(tmp_path / "a", np.int64([late, late + 1000]), units=units, _FillValue=-1)
    assert values_in(path)["x"] == ["2020-09-13T12:26:40.000000", "2020-09-13T12:26:40.000001"]
    assert values_in(vector(tmp_path / "b", np.int64([late, late + 1]), units=units))["x"] == [late, late + 1]


def test_coordinates_have_their_own_packing_and_no_valid_range(tmp_path):
    path = vector(tmp_path / "a", np.int16([0, 700]), scale_factor=0.5, add_offset=5.0, valid_range=np.int16([0, 9]))
    assert values_in(path) == {"x": [5, 355]}


@pytest.mark.parametrize(
    ("values", "attributes", "cause"),
    [
        (np.int32([1, -9]), {"_FillValue": -9}, "no value at position 1"),
        (np.float32([np.nan, 1]), {}, "no value at position 0"),
        (np.float64([1, netCDF4.default_fillvals["f8"]]), {"units": "days since 2000-01-01"}, "no value at position 1"),
        (np.int32([1, 2]), {"units": "days since 2000-01-01", "calendar": "mars"}, "The calendar is 'mars'"),
        (np.int32([1, 2]), {"scale_factor": "big"}, "scale_factor"),
    ],
)
def test_only_work_that_needs_bad_coordinates_is_refused(tmp_path, values, attributes, cause):
    with reading(vector(tmp_path / "a", values, **attributes), "t") as t:
        assert ask("sum(t + t, dimensions='x')", t=t) == 2
        assert cause in refusal("sel(t, x=1)", t=t)
        assert "extents" not in described(t)


@pytest.mark.parametrize("broken", ["x/c/0", "x/zarr.json"])
def test_damaged_zarr_coordinates(tmp_path, broken):
    WRITERS["zarr3"](xr.Dataset({"t": ("x", [1, 2])}, {"x": [5, 6]}), path := tmp_path / "a")
    (path / broken).write_bytes(b"nonsense")
    with reading(path, "t") as t:
        assert ask("sum(t)", t=t) == 3
        assert f"'a/{broken}' cannot be read. It is damaged" in refusal("sel(t, x=5)", t=t)


def test_a_damaged_chunk_of_a_scale(tmp_path):
    with h5py.File(path := tmp_path / "a", "w") as file:
        x = file.create_dataset("x", data=np.arange(99.0), compression="gzip")
        file.create_dataset("t", data=np.ones(99)).dims[0].attach_scale(x)
        offset = x.id.get_chunk_info(0).byte_offset
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(b"nonsense")
    with reading(path, "t") as t:
        assert ask("sum(t)", t=t) == 99
        assert "'a/x' cannot be read. It is damaged" in refusal("coord(t, dimensions='x')", t=t)


@every_format
def test_unsorted_repeated_and_curved_coordinates(tmp_path, write):
    axes = {"y": [30, 10, 20], "x": [1, 1], "lat": (["y", "x"], np.ones((3, 2))), "height": 2.0}
    write(xr.Dataset({"t": (["y", "x"], np.arange(6.0).reshape(3, 2))}, axes), path := tmp_path / "a")
    with reading(path, "t") as t:
        assert ask("sel(t, y=[10, 30])", t=t).values.tolist() == [[2, 3], [0, 1]]
        assert refusal("sel(t, x=1)", t=t).startswith("invalid_selection")
        assert "coordinate of several dimensions, which runs along 'y', 'x'" in refusal("sel(t, lat=1)", t=t)


@every_format
def test_cuts_of_one_axis_meet_by_position_and_those_of_two_files_do_not(tmp_path, write, monkeypatch):
    # A file that was written this instant counts as another each time that it is opened.
    monkeypatch.setattr("service.storage.stores.disk.may_change_unseen", lambda touched: False)
    dataset = xr.Dataset({"t": ("x", [1.0, 2, 4]), "u": ("x", [0.0, 0, 1])}, {"x": [5, 6, 7]})
    write(dataset, tmp_path / "a")
    write(dataset, tmp_path / "b")
    with reading(tmp_path / "a", "t") as t, reading(tmp_path / "a", "u") as u, reading(tmp_path / "b", "u") as other:
        assert ask("t - u", t=sliced(t, "1:"), u=sliced(u, ":-1")).values.tolist() == [2, 4]
        assert listed(ask("t - u", t=t, u=other)) == [("x", [5, 6, 7])]
        assert refusal("t[1:] - u[:-1]", t=t, u=other).startswith("axis_mismatch")


def test_units_go_with_the_packing(tmp_path):
    dataset = xr.Dataset({name: ("x", [280.0], {"units": "K"}) for name in ("t", "plain")}, {"x": [5]})
    dataset.to_netcdf(path := tmp_path / "a", encoding={"t": {"dtype": "i2", "scale_factor": 0.5, "_FillValue": -1}})
    assert [labels_in(path, "t", decode).units for decode in (None, True, False)] == ["K", "K", None]
    assert labels_in(path, "plain", decode=False).units == "K"
    assert labels_in(path, "t", decode=False).axes == labels_in(path).axes


@pytest.mark.parametrize("kind", ["netcdf", "zarr2", "zarr3"])
def test_a_group_has_its_own_coordinates_or_those_above(tmp_path, kind):
    inner = xr.Dataset({"t": (["x", "y"], np.ones((2, 1)))}, {"y": [7]})
    tree = xr.DataTree.from_dict({"/": xr.Dataset(coords={"x": [5, 6]}), "/g/h": inner})
    path = tmp_path / "a"
    tree.to_netcdf(path) if kind == "netcdf" else tree.to_zarr(path, zarr_format=int(kind[-1]))
    assert values_in(path, "g/h/t") == {"x": [5, 6], "y": [7]}


def test_hdf5_dimension_scales(tmp_path):
    with h5py.File(path := tmp_path / "a", "w") as file:
        t = file.create_dataset("t", data=np.ones((2, 2, 3)))
        t.dims[0].attach_scale(file.create_dataset("scales/depth", data=np.array([5, 6], ">i2"), chunks=(1,)))
        t.dims[1].attach_scale(file.create_dataset("names", data=np.array([b"red", b"g"])))
        t.dims[1].label = "channel"
        t.dims[2].attach_scale(file.create_dataset("short", data=[1.0]))
    with reading(path, "t") as t:
        assert listed(ask("sum(t, dimensions='short')", t=t)) == [("depth", [5, 6]), ("channel", ["red", "g"])]
        assert "has 1 values for 3 places" in refusal("sel(t, short=1)", t=t)


def test_nczarr(tmp_path):
    with netCDF4.Dataset(f"file://{tmp_path}/a#mode=nczarr,file", "w") as file:
        file.createDimension("time", 2)
        file.createDimension("station", 2)
        file.createDimension("length", 4)
        time = file.createVariable("time", "f8", ["time"])
        time[:], time.units = [0, 1], "days since 2000-01-01"
        file.createVariable("station", "S1", ["station", "length"])[:] = np.array([list("Oslo"), list("Rio ")], "S1")
        file.createGroup("g").createVariable("t", "f4", ["time", "station"])[:] = 1
    times = ["2000-01-01T00:00:00", "2000-01-02T00:00:00"]
    assert values_in(tmp_path / "a", "g/t") == {"time": times, "station": ["Oslo", "Rio"]}


def test_zarr_coordinates_that_are_written_again(tmp_path):
    dataset = xr.Dataset({"t": ("x", [1, 2, 3])}, {"x": [5, 6, 7]})
    dataset.to_zarr(path := tmp_path / "a", encoding={"x": {"chunks": [1]}}, consolidated=False)
    for middle in (6, 0, 9):  # a chunk of zeros is not kept
        zarr.open_array(path / "x")[1] = middle
        assert values_in(path) == values_in(path) == {"x": [5, middle, 7]}


def test_numpy_times_in_zarr(tmp_path):
    group = zarr.open_group(path := tmp_path / "a")
    group.create_array("x", data=np.array(["2020-02", "2020-03"], "datetime64[M]"), dimension_names=["x"])
    group.create_array("t", data=np.ones(2), dimension_names=["x"])
    assert values_in(path) == {"x": ["2020-02-01T00:00:00", "2020-03-01T00:00:00"]}


def test_pickled_text_is_not_read(tmp_path):
    WRITERS["zarr2"](xr.Dataset({"t": ("x", [1])}, {"x": np.array(["a"], object)}), path := tmp_path / "a")
    document = json.loads((path / "x/.zarray").read_text()) | {"dtype": "|O", "filters": [{"id": "pickle"}]}
    (path / "x/.zarray").write_text(json.dumps(document))
    with reading(path, "t") as t:
        assert "nothing is ever unpickled" in refusal("sel(t, x='a')", t=t)


@pytest.mark.parametrize("version", [2, 3])
def test_ome_zarr(tmp_path, version):
    axes = [{"name": "c", "type": "channel"}, *({"name": name, "type": "space"} for name in "yx")]
    image = {"multiscales": [{"axes": axes, "datasets": [{"path": "0"}]}]}
    group = zarr.open_group(tmp_path / "a", zarr_format=version, attributes=image if version == 2 else {"ome": image})
    for name in ("0", "other"):
        group.create_array(name, data=np.ones((1, 2, 3)))
    assert labels_in(tmp_path / "a", "0").names == ("c", "y", "x")
    assert labels_in(tmp_path / "a", "other").names == ()


@pytest.mark.parametrize("name", ["A1B_north_america.nc", "ostia_monthly.nc", "orca2_votemper.nc", "SOI_Darwin.nc"])
def test_real_files(name):
    times = xr.coders.CFDatetimeCoder(use_cftime=True)
    with xr.open_dataset(IRIS / name, decode_times=times, decode_timedelta=False) as dataset:
        member, expected = max(dataset.data_vars.items(), key=lambda pair: pair[1].ndim * ("bnds" not in pair[0]))
        found = values_in(IRIS / name, member)
        assert list(found) == list(expected.dims)
        for axis, values in found.items():
            if axis not in expected.coords:
                assert values is None
            elif expected[axis].dtype == object:
                assert values == [date.isoformat() for date in expected[axis].values]
            else:
                assert np.array_equal(np.array(values, expected[axis].dtype), expected[axis])


def test_coordinates_are_read_once_for_each_version(tmp_path, monkeypatch):
    path, reads, read = vector(tmp_path / "a", np.arange(3)), [], coordinates._read
    monkeypatch.setattr("service.storage.stores.disk.may_change_unseen", lambda _: False)
    monkeypatch.setattr(coordinates, "_read", lambda variable: reads.append(variable.name) or read(variable))
    with readable(Data(local_root(tmp_path)).open("a/t"), None, with_coordinates=False) as t:
        assert (t.labels.names, reads) == (("x",), [])
    assert (labels_in(path), reads) == (labels_in(path, "x"), ["a/x"])
    assert values_in(vector(path, np.arange(4))) == {"x": [0, 1, 2, 3]}


def test_coordinates_count_toward_memory(watched):
    vector(watched.data / "long.nc", np.arange(2**20 + 1, dtype="i4"))
    t = {"file": "long.nc/t"}
    assert outputs(post(watched.client, {"op": "max", "inputs": [t], "dimensions": ["x"]}))[0] == 2**20
    reply = post(watched.client, {"op": "sel", "inputs": [t], "at": {"x": 5}})
    assert "1/16 of --memory" in refused(reply, 413, "exceeds_memory")["detail"]


def test_coordinates_that_claim_a_huge_chunk(tmp_path):
    WRITERS["zarr2"](xr.Dataset({"t": ("x", [1])}, {"x": [5]}), path := tmp_path / "a")
    (path / "x/.zarray").write_text(json.dumps(json.loads((path / "x/.zarray").read_text()) | {"chunks": [2**40]}))
    with reading(path, "t") as t:
        assert "The chunks of 'a/x' are over 64MiB" in refusal("sel(t, x=5)", t=t)


@every_format
def test_a_worker_is_sent_no_coordinates(tmp_path, write):
    write(xr.Dataset({"t": ("x", [1.0, 2])}, {"x": [5, 6]}), tmp_path / "a")
    with reading(tmp_path / "a", "t") as t, taking_notes():
        sent = pickle.dumps(sliced(t, "1:"))
        assert b"service.core.coordinates" not in sent
        assert pickle.loads(sent).read((range(1),)).tolist() == [2]


@pytest.mark.parametrize("kind", ["netcdf4", "zarr2", "zarr3"])
def test_coordinates_in_a_bucket(tmp_path, s3_port, monkeypatch, kind):
    for name, value in variables_for(s3_port).items():
        monkeypatch.setenv(name, value)
    bucket = Bucket(s3_port, f"labels-{kind}")
    data = Data(s3_root(f"s3://{bucket.name}", "keys"))
    for last in (6, 7):
        (folder := tmp_path / str(last)).mkdir()
        WRITERS[kind](xr.Dataset({"t": (["x", "y"], np.ones((2, 1)))}, {"x": [5, last], "y": ["a"]}), folder / "a")
        bucket.put_folder("in", folder)
        with data.open("in/a/t") as array:
            assert described(array)["extents"] == {"x": [5, last], "y": ["a", "a"]}


@every_format
def test_an_axis_with_no_coordinates_takes_the_names_beside_it(tmp_path, write):
    beside = {"name": ("station", ["Oslo", "Bern"]), "lat": ("station", [60.0, 47])}
    dataset = xr.Dataset({"t": ("station", [1.0, 2])}, beside)
    write(dataset, tmp_path / "a")
    write(dataset.isel(station=[1, 0]), tmp_path / "turned")
    dataset = dataset.assign_coords(code=("station", ["NO", "CH"]))
    write(dataset, tmp_path / "in doubt")
    dataset.code.attrs["cf_role"] = "timeseries_id"
    write(dataset, tmp_path / "marked")
    with reading(tmp_path / "a", "t") as t, reading(tmp_path / "turned", "t") as turned:
        assert ask("sel(t, station='Bern')", t=t).item() == 2
        assert ask("t - u", t=t, u=turned).values.tolist() == [0, 0]
        assert "auxiliary coordinate, which runs along 'station'" in refusal("sel(t, lat=47)", t=t)
    assert labels_in(tmp_path / "in doubt").axes[0].coordinates is None
    assert labels_in(tmp_path / "marked").axes[0].coordinates.as_list() == ["NO", "CH"]
