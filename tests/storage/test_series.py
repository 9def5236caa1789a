"""Many files as one array."""

import itertools
import os
import pickle

import distributed
import netCDF4
import numpy as np
import pytest
import zarr

from harness.calls import execute, post, refusal
from harness.servers import running_server
from service.core.errors import Refusal
from service.engine.loops.sources import read_all
from service.runtime.cache import MOST_ENTRIES, Cache
from service.storage import patterns
from service.storage.conventions import described, readable
from service.storage.data import Data
from service.storage.listing import Page
from service.storage.stores import disk
from service.storage.stores.roots import local_root, s3_root
from tests.storage.buckets import Bucket, variables_for

LAT = (10.0, 20.0)


def maps_at(days):
    return np.add.outer(np.float32(days), np.float32([0.25, 0.5]))


def write(path, days, *, lat=LAT, since=0, calendar="noleap", units="K", packing=None, **options):
    """Each value tells its day of 2000."""
    path.parent.mkdir(exist_ok=True, parents=True)
    with netCDF4.Dataset(path, "w", format=options.pop("format", "NETCDF4")) as file:
        file.createDimension("time", None)
        file.createDimension("lat", len(lat))
        time = file.createVariable("time", "f8", ("time",))
        time.setncatts({"units": f"hours since 2000-01-{since + 1:02}", "calendar": calendar})
        time[:] = (np.array(days) - since) * 24
        file.createVariable("lat", "f8", ("lat",))[:] = lat
        tas = file.createVariable("tas", "i2" if packing else "f4", ("time", "lat"), **options)
        tas.setncatts({"units": units, **(packing or {})})
        tas[:] = np.resize(maps_at(days), (len(days), len(lat)))


def opened(folder, name, decode=None):
    return readable(Data(local_root(folder)).open(name), decode)


def values_of(folder, name, decode=None):
    with opened(folder, name, decode) as series:
        return read_all(series)


def refusal_of(folder, name):
    with pytest.raises(Refusal) as raised:
        values_of(folder, name)
    return raised.value


@pytest.fixture
def settled(monkeypatch):
    """A file that was written a moment ago is never taken for one that is known."""
    monkeypatch.setattr(disk, "_identity", lambda status: (status.st_ino, status.st_ctime_ns, status.st_size))


def test_two_series_on_one_grid_are_not_cuts_of_one_axis(client, data_folder):
    for name, day in itertools.product("ab", (0, 1)):
        write(data_folder / f"one-grid/{name}{day}.nc", [day], lat=(10.0, 20.0, 30.0))
    inputs = {name: {"file": f"one-grid/{name}?.nc/tas"} for name in "ab"}

    def ask(text):
        return post(client, {"inputs": inputs, "steps": [{"name": "y", "expression": text}]}, "/v1/graph")

    assert ask("a[:, :2] - a[:, 1:]").status_code == 200
    refusal(ask("a[:, :2] - b[:, 1:]"), 422, "axis_mismatch")


def test_files_join_in_order_of_time_and_each_is_decoded_by_its_own_attributes(tmp_path):
    write(tmp_path / "a.nc", [5, 6], since=5, packing={"scale_factor": np.float32(0.25)}, format="NETCDF3_CLASSIC")
    write(tmp_path / "b.nc", [0, 1, 2], zlib=True, chunksizes=(2, 2))
    write(tmp_path / "c.nc", [3, 4], since=1, packing={"scale_factor": 0.125, "add_offset": 3.0}, fill_value=2)
    write(tmp_path / "empty.nc", [])
    expected = maps_at(range(7)).astype(np.float64)
    expected[3, 0] = np.nan
    with opened(tmp_path, "*.nc/tas") as series:
        assert (series.spec.dtype, series.has_missing_values) == (np.float64, True)
        for start, stop, step in itertools.product(range(4), range(4, 8), (1, 2, 3, 5)):
            found = series.read((range(start, stop, step), range(2)))
            np.testing.assert_array_equal(found, expected[start:stop:step])
    with Data(local_root(tmp_path)).open("*.nc/tas") as series:
        description = described(series)
    assert description["extents"] == {"time": ["2000-01-01T00:00:00", "2000-01-07T00:00:00"], "lat": [10, 20]}
    assert (description["files"], description["units"], description["attributes"]) == (4, "K", {"units": "K"})
    assert values_of(tmp_path, "*.nc/tas", decode=False)[-1].tolist() == [25, 26]


@pytest.mark.parametrize(
    ("second", "cause"),
    [
        ({"days": [1, 3]}, "overlap along 'time', where they have 2000-01-01 to 2000-01-03 and 2000-01-02 to"),
        ({"days": [2, 3], "since": 1}, "repeat along 'time'"),
        ({"days": [0, 1, 2]}, "coordinates are the same along every axis"),
        ({"days": [4, 3]}, "rises in one and falls in the other"),
        ({"days": [3], "lat": (10, 21)}, "different grids: 'lat' has 20.0 in one where it has 21.0"),
        ({"days": [3], "lat": (20, 10)}, "different grids"),
        ({"days": [3], "lat": (10, 20, 30)}, "'lat' has 2 and 3 points"),
        ({"days": [3], "calendar": "360_day"}, "calendars are noleap and 360_day"),
        ({"days": [3], "units": "degC"}, "units are 'K' and 'degC'"),
    ],
)
def test_a_bad_seam_names_both_files(tmp_path, second, cause):
    write(tmp_path / "a.nc", [0, 1, 2], format="NETCDF3_CLASSIC")
    write(tmp_path / "b.nc", **second, format="NETCDF3_CLASSIC")
    found = refusal_of(tmp_path, "?.nc/tas")
    assert found.code == "unreadable_file"
    assert all(text in found.detail for text in ("'a.nc/tas'", "'b.nc/tas'", cause)), found.detail


def test_bounds_of_times_are_in_the_units_of_those(tmp_path):
    for name, since in ("a1", 0), ("a2", 0), ("b3", 1):
        write(tmp_path / f"{name}.nc", [int(name[1])], since=since, format="NETCDF3_CLASSIC")
        with netCDF4.Dataset(tmp_path / f"{name}.nc", "a") as file:
            file.createDimension("ends", 2)
            file.createVariable("time_bnds", "f8", ("time", "ends"))[0] = file["time"][0] + np.array([0, 24])
            file["time"].bounds = "time_bnds"
    assert values_of(tmp_path, "a*.nc/time_bnds").tolist() == [[24, 48], [48, 72]]
    assert "Their units are 'hours since 2000-01-01' and" in refusal_of(tmp_path, "*.nc/time_bnds").detail


def test_tiles_join_along_a_falling_axis_that_is_not_the_first(tmp_path):
    write(tmp_path / "1.nc", [0, 1], lat=(-10, -20))
    write(tmp_path / "2.nc", [0, 1], lat=(20, 10))
    with opened(tmp_path, "*.nc/tas") as series:
        assert series.labels.axes[1].coordinates.as_list() == [20, 10, -10, -20]
        np.testing.assert_array_equal(read_all(series), np.tile(maps_at([0, 1]), 2))


def test_files_with_no_coordinates_join_in_natural_order_in_a_dtype_that_holds_them_all(tmp_path):
    for number, dtype in (10, "u1"), (2, "i1"), (1, ">i2"):
        np.save(tmp_path / f"[x]{number}.npy", np.full((number, 2), number, dtype, order="F"))
    found = values_of(tmp_path, "[x]*.npy")
    assert (found.dtype, found[:, 1].tolist()) == (np.int16, [1, 2, 2, *[10] * 10])
    np.save(tmp_path / "[x]3.npy", np.ones((1, 2), "u8"))
    assert "no dtype holds both" in refusal_of(tmp_path, "[x]*.npy").detail
    np.save(tmp_path / "[x]3.npy", np.ones((1, 3)))
    assert "axis 1 has 2 and 3 points" in refusal_of(tmp_path, "[x]*.npy").detail


def test_a_name_that_exists_wins_and_one_match_is_that_array(tmp_path):
    np.save(tmp_path / "a.npy", [1])
    assert values_of(tmp_path, "*.npy").tolist() == [1]
    np.save(tmp_path / "*.npy", [2])
    assert values_of(tmp_path, "*.npy").tolist() == [2]
    assert refusal_of(tmp_path, "b*.npy").code == "file_not_found"


def test_folders_match_too_and_no_file_that_matches_is_skipped(tmp_path):
    write(tmp_path / "2000/tas.nc", [0])
    write(tmp_path / "2001/tas.nc", [1])
    write(tmp_path / "grid.nc", [7])
    (tmp_path / "README").write_text("notes")
    (tmp_path / "plots").mkdir()
    np.testing.assert_array_equal(values_of(tmp_path, "*/tas.nc/tas"), maps_at([0, 1]))
    netCDF4.Dataset(tmp_path / "plots/tas.nc", "w").close()
    assert "plots/tas.nc/tas" in refusal_of(tmp_path, "*/tas.nc/tas").detail
    (tmp_path / "plots/tas.nc").write_bytes(b"half a download")
    assert "plots/tas.nc" in refusal_of(tmp_path, "*/tas.nc/tas").detail


def test_zarr_stores_join_and_one_that_grows_or_lacks_the_array_is_noticed(tmp_path, settled):
    first, _ = (zarr.create_array(tmp_path / f"{n}.zarr", name="x", data=np.array([n, n])) for n in (1, 2))
    assert values_of(tmp_path, "*.zarr/x").tolist() == [1, 1, 2, 2]
    first.append(np.array([5]))
    assert values_of(tmp_path, "*.zarr/x").tolist() == [1, 1, 5, 2, 2]
    zarr.create_array(tmp_path / "3.zarr", name="y", data=np.array([3]))
    assert "3.zarr/x" in refusal_of(tmp_path, "*.zarr/x").detail


def test_a_pattern_reaches_nothing_that_a_plain_name_does_not(tmp_path):
    served = tmp_path / "served"
    (served / ".private").mkdir(parents=True)
    for path in "outside.npy", "served/a.npy", "served/b.npy", "served/.c.npy", "served/.private/a.npy":
        np.save(tmp_path / path, [1])
    assert len(values_of(served, "*.npy")) == 2
    for name in ".*.npy", "?c.npy", "*/a.npy", ".*/a.npy", "../*.npy", ".?/*.npy":
        assert refusal_of(served, name).code == "file_not_found"
    for target in tmp_path / "outside.npy", served / ".c.npy":
        (served / "link.npy").symlink_to(target)
        assert refusal_of(served, "*.npy").detail == refusal_of(served, "link.npy").detail
        (served / "link.npy").unlink()


def test_a_pattern_past_the_limit_is_refused_before_any_file_is_opened(tmp_path, monkeypatch):
    monkeypatch.setattr(patterns, "MOST_MATCHES", 3)
    for number in range(4):
        (tmp_path / f"{number}.npy").touch()
    found = refusal_of(tmp_path, "*.npy")
    assert (found.code, "over 3 files" in found.detail) == ("invalid_field", True)


def test_the_next_request_sees_each_change_and_opens_only_what_changed(tmp_path, settled, monkeypatch):
    for number in 1, 2, 3:
        np.save(tmp_path / f"{number}.npy", [number])
    assert values_of(tmp_path, "*.npy").tolist() == [1, 2, 3]
    np.save(tmp_path / "2.npy", [7, 7])
    np.save(tmp_path / "4.npy", [4])
    (tmp_path / "1.npy").unlink()
    names, open_file = [], disk.DiskEntry.open
    monkeypatch.setattr(disk.DiskEntry, "open", lambda entry: names.append(entry.name) or open_file(entry))
    with opened(tmp_path, "*.npy") as series:
        assert sorted(names) == ["2.npy", "4.npy"]
        assert series.read((range(3, 4),)).tolist() == [4]
        assert names[2:] == ["4.npy"]
        assert read_all(series).tolist() == [7, 7, 3, 4]


def test_files_that_stay_keep_their_own_times_when_others_come_and_go(tmp_path, settled):
    for start, end in (0, 2), (2, 3), (5, 8):
        write(tmp_path / f"{start}.nc", range(start, end))
    assert len(values_of(tmp_path, "*.nc/tas")) == 6
    (tmp_path / "0.nc").unlink()
    write(tmp_path / "3.nc", [3, 4])
    with opened(tmp_path, "*.nc/tas") as series:
        np.testing.assert_array_equal(read_all(series), maps_at(range(2, 8)))
        assert series.labels.axes[0].coordinates.as_list() == [f"2000-01-0{day}T00:00:00" for day in range(3, 9)]


def test_a_series_keeps_little_of_each_file(tmp_path):
    for day in range(20):
        write(tmp_path / f"{day}.nc", [day])
    with opened(tmp_path, "*.nc/tas") as series:
        assert series._table.nbytes < 20 * 512


def test_a_second_try_goes_on_from_where_the_first_failed(tmp_path, settled, monkeypatch):
    for number in 1, 2:
        np.save(tmp_path / f"{number}.npy", [number])
    (tmp_path / "3.npy").write_bytes(b"no")
    assert "3.npy" in refusal_of(tmp_path, "*.npy").detail
    np.save(tmp_path / "3.npy", [3])
    names, open_file = [], disk.DiskEntry.open
    monkeypatch.setattr(disk.DiskEntry, "open", lambda entry: names.append(entry.name) or open_file(entry))
    with opened(tmp_path, "*.npy") as series:
        assert (names, series.spec.shape) == (["3.npy"], (3,))


@pytest.mark.parametrize("was_read", [False, True])
def test_a_file_that_changes_during_a_request_is_refused_here_and_on_a_worker(tmp_path, was_read):
    for number in 1, 2, 3:
        np.save(tmp_path / f"{number}.npy", [number])
    with opened(tmp_path, "*.npy") as here:
        assert not was_read or read_all(here).tolist() == [1, 2, 3]
        on_a_worker = pickle.loads(pickle.dumps(here))
        np.save(tmp_path / "2.npy", [9])
        os.utime(tmp_path / "2.npy", (0, 0))
        (tmp_path / "3.npy").unlink()
        for series in here, on_a_worker:
            assert series.read((range(1),)).tolist() == [1]
            for position, cause in (1, "'2.npy' cannot be read. It changed"), (2, "'3.npy' cannot be read. It was rem"):
                with pytest.raises(Refusal, match=cause):
                    series.read((range(position, position + 1),))


@pytest.mark.parametrize(
    ("lengths", "chunk", "expected"), [((4, 8, 3), 4, (4, 1)), ((5, 6), 4, (4, 2)), ((3, 3, 3), 512, (3, 1))]
)
def test_the_layout_follows_the_files_chunks(tmp_path, lengths, chunk, expected):
    for number, length in enumerate(lengths):
        write(tmp_path / f"{number}.nc", range(10 * number, 10 * number + length), chunksizes=(chunk, 2))
    with opened(tmp_path, "*.nc/tas") as series:
        assert (series.layout.chunk[0], series.layout.rereads) == expected


def test_the_headers_of_a_series_push_nothing_else_out_of_the_cache():
    cache = Cache(lambda: 2**20)
    cache.get("table", lambda: ("kept", 0), int)
    for number in range(2 * MOST_ENTRIES):
        cache.get(number, lambda: (None, 0), int, minor=True)
    assert cache.get("table", pytest.fail, int) == "kept"
    assert cache.nbytes <= 2**20


def test_a_server_reads_only_the_selected_files(watched):
    for day in range(4):
        write(watched.data / f"daily/{day}.nc", [day], format="NETCDF3_CLASSIC")
    reference = {"file": "daily/*.nc/tas"}
    assert watched.client.get("/v1/files/daily/%3F.nc/tas").json()["shape"] == [4, 2]
    assert execute(watched.client, "max", reference) == 3.5
    execute(watched.client, "max", reference)  # by now, no file is too new to be trusted
    with watched.reads() as reads:
        reply = post(watched.client, {"op": "sel", "inputs": [reference], "at": {"time": ["2000-01-03"]}})
    assert {each.name for each in reads} == {"daily/2.nc"}
    assert reply.status_code == 200
    refusal(post(watched.client, {"op": "max", "inputs": [{"file": "daily/x*.nc/tas"}]}), 404, "file_not_found")


def test_a_prefix_that_is_a_pattern_lists_its_series(tmp_path):
    write(tmp_path / "1.nc", [0])
    write(tmp_path / "2.nc", [1])
    found = {each.name: each.is_readable for each in Data(local_root(tmp_path)).list(Page(prefix="*.nc"))}
    assert found == {"*.nc/lat": False, "*.nc/tas": True, "*.nc/time": True}


def test_objects_in_a_bucket_join(tmp_path, s3_port, monkeypatch):
    for name, value in variables_for(s3_port).items():
        monkeypatch.setenv(name, value)
    bucket, data = Bucket(s3_port, "series"), Data(s3_root("s3://series", "keys", confined=True))

    def put(key, days):
        write(tmp_path / "x.nc", days)
        bucket.put(key, (tmp_path / "x.nc").read_bytes())

    def check(days):
        with readable(data.open("*/t?s.nc/tas"), None) as series:
            np.testing.assert_array_equal(read_all(pickle.loads(pickle.dumps(series))), maps_at(days))

    for key, days in ("b/tas.nc", [0, 1]), ("a/tas.nc", [2]), (".c/tas.nc", [9]), ("d/other.nc", [9]):
        put(key, days)
    check([0, 1, 2])
    put("a/tas.nc", [3, 4])
    put("e/tas.nc", [5])
    check([0, 1, 3, 4, 5])


@pytest.mark.slow
def test_a_clusters_workers_read_the_files(tmp_path):
    write(tmp_path / "a.nc", [0, 1, 2], zlib=True)
    write(tmp_path / "b.nc", [3, 4], packing={"scale_factor": 0.25})
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with (
        distributed.LocalCluster(n_workers=1, processes=False, protocol="tcp://", **options) as cluster,
        running_server("--data", tmp_path, "--scheduler", cluster.scheduler_address, "--distribute-above", 1) as server,
    ):
        assert execute(server.client, "sum", {"file": "*.nc/tas"}) == maps_at(range(5)).sum()
        assert cluster.scheduler.n_tasks
