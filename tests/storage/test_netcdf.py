"""NetCDF and HDF5 files that netCDF-C and libhdf5 wrote, against what netCDF4-python and h5py read from them."""

import json
import os
import shutil
import subprocess
import sys
import warnings

import h5py
import numpy as np
import pytest

from harness.calls import execute, outputs, post, refusal
from tests.storage.samples import (
    IRIS,
    NETCDF3_KINDS,
    assert_same,
    assert_unreadable,
    netCDF4,
    noise,
    pages,
    small_netcdf,
    values_of,
)

FORMATS = [*(f"NETCDF3_{kind}" for kind in NETCDF3_KINDS), "NETCDF4_CLASSIC", "NETCDF4"]
CF = {"_FillValue", "missing_value", "valid_range", "valid_min", "valid_max", "scale_factor", "add_offset"}


def as_netcdf4_reads(variable):
    variable.set_auto_mask(variable.dtype.itemsize > 1 or bool(CF & set(variable.ncattrs())))
    with warnings.catch_warnings(action="ignore"):  # of attributes that it cannot use
        values = variable[...]
    return np.ma.filled(np.ma.asarray(values).astype(float), np.nan) if np.ma.is_masked(values) else np.asarray(values)


def variables_in(group, base=""):
    yield from ((base + name, variable) for name, variable in group.variables.items())
    for name, inner in group.groups.items():
        yield from variables_in(inner, f"{base}{name}/")


def assert_as_netcdf4(client, path, name):
    """Every variable is listed, and each numeric one has the same values, stored and decoded, and the same names."""
    listing = client.get("/v1/files", params={"prefix": f"{name}/"}).json()
    described = {each["name"]: each for each in listing["files"]}
    with netCDF4.Dataset(path) as file:
        variables = {f"{name}/{key}": variable for key, variable in variables_in(file)}
        numeric = {key: each for key, each in variables.items() if np.dtype(each.dtype).kind in "iuf"}
        assert described.keys() == numeric.keys()
        assert {each["name"] for each in listing.get("unreadable", ())} == variables.keys() - numeric.keys()
        for key, variable in numeric.items():
            about, expected = described[key], as_netcdf4_reads(variable)
            if "int" in about["dtype"] and np.isnan(expected).any():
                assert "nothing was written" in assert_unreadable(client, key)
                found, dtype = values_of(client, key, decode=True), about["decodedDtype"]
            else:
                found, dtype = values_of(client, key), about["dtype"]
            np.testing.assert_array_equal(found, expected, key)
            assert (dtype, tuple(about["shape"])) == (found.dtype.name, variable.shape)
            assert tuple(about.get("dimensionNames", ())) == variable.dimensions
            variable.set_auto_maskandscale(False)
            assert_same(values_of(client, key, decode=False), variable[...])
    return described


@pytest.mark.parametrize("path", sorted(IRIS.rglob("*.nc")), ids=lambda path: path.name)
def test_every_numeric_variable_of_the_iris_samples(watched, path):
    shutil.copy(path, watched.data / path.name)
    assert assert_as_netcdf4(watched.client, path, path.name)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("records", [["i2"], ["i1", "f8", "i2", "S1", "f4", "i4"]], ids=["alone", "several"])
def test_records_and_fixed_variables(watched, format, records):
    with netCDF4.Dataset(path := watched.data / f"{format}-{len(records)}.dat", "w", format=format) as file:
        for name, size in ("time", None), ("y", 3), ("x", 5):
            file.createDimension(name, size)
        for dtype in records:
            variable = file.createVariable(f"r_{dtype}", dtype, ("time", "y", "x"))
            variable[:4] = noise((4, 3, 5), dtype) if dtype != "S1" else b"a"
        file.createVariable("fixed", "f4", ("y", "x"))[:2] = noise((2, 5))
        file.createVariable("température", "i4")[...] = 7
        file.createVariable("never", "f8", ("x",))
    assert_as_netcdf4(watched.client, path, path.name)
    found = values_of(watched.client, f"{path.name}/r_i2", slice="::-2,1:,3")
    assert_same(found, noise((4, 3, 5), "i2")[::-2, 1:, 3])


def test_what_only_netcdf_4_has(watched):
    with netCDF4.Dataset(path := watched.data / "four.nc", "w") as file:
        for name, size in ("time", None), ("station", 3), ("level", 2), ("more", None):
            file.createDimension(name, size)
        file.createVariable("long", "f4", ("time", "station"), chunksizes=(2, 2), zlib=True)[:7] = noise((7, 3))
        file.createVariable("short", "f4", ("time", "station"), chunksizes=(2, 2), zlib=True)[:3] = noise((3, 3))
        file.createVariable("unwritten", "i2", ("time",), fill_value=-5)
        file.createVariable("empty", "f4", ("more", "level"))
        file.createVariable("station", "u8", ("level",))[:] = [1, 2**63]  # named as a dimension that it does not have
        file.createVariable("level", "i4", ("level", "station"))[:] = noise((2, 3), "i4")
        file.createVariable("names", str, ("station",))[0] = "a"
        inner = file.createGroup("a").createGroup("b")
        for index, options in enumerate(
            [
                {"zlib": True, "fletcher32": True},
                {"fletcher32": True},
                {"compression": "zstd"},
                {"compression": "blosc_lz4"},
                {"compression": "szip"},
                {"zlib": True, "endian": "big"},
            ]
        ):
            dtype = ">f8" if "endian" in options else "f8"
            inner.createDimension(f"n{index}", 999)
            variable = inner.createVariable(f"v{index}", dtype, (f"n{index}",), chunksizes=(400,), **options)
            variable[:] = np.arange(999) // 50
    assert_as_netcdf4(watched.client, path, path.name)


DECODINGS = [
    ("f4", {"_FillValue": np.float32(3), "missing_value": np.float32([5, -2])}, "float32"),
    ("f4", {"scale_factor": np.float64(0.1), "valid_min": np.float32(0)}, "float64"),
    ("f8", {"add_offset": np.float32(0.5), "valid_max": 5.0}, "float64"),
    ("i2", {"scale_factor": np.float32(-0.1), "add_offset": np.float32(273.15)}, "float32"),
    ("i2", {"scale_factor": 0.01, "_FillValue": np.int16(3), "valid_range": np.int16([-2, 100])}, "float64"),
    ("i2", {"valid_range": np.int32([0, 100_000]), "valid_max": np.int16(5), "_FillValue": np.int16(1)}, "float32"),
    ("i2", {"scale_factor": np.float32(2), "valid_range": np.float64([185.16, 331.16])}, "float32"),
    ("i1", {"_Unsigned": "true", "_FillValue": np.int8(-2), "valid_range": np.int8([1, -3])}, "float32"),
    ("i1", {"_Unsigned": "false", "scale_factor": np.float32(2)}, "float32"),
    ("i1", {"_Unsigned": "true"}, "uint8"),
    ("i4", {"_FillValue": np.int32(5), "scale_factor": np.float32(3)}, "float64"),
    ("i4", {"units": "m"}, "int32"),
    ("i2", {"missing_value": np.int16(3)}, "float32"),
    ("i2", {"_Unsigned": "true", "scale_factor": np.float32(2)}, "float32"),
    ("i2", {"_Unsigned": "true"}, "uint16"),
    ("f4", {"missing_value": "N/A"}, "float32"),
    ("i4", {"missing_value": "N/A"}, "int32"),
    ("f4", {"valid_range": np.float32(5), "valid_min": np.float32(0)}, "float32"),
    ("f4", {"valid_range": "0 to 5", "valid_max": "none"}, "float32"),
]


@pytest.mark.parametrize("format", ["NETCDF3_CLASSIC", "NETCDF4"])
def test_decoding(watched, format):
    with netCDF4.Dataset(path := watched.data / f"decoding-{format}.nc", "w", format=format) as file:
        file.createDimension("x", 10)
        for index, (dtype, attributes, _) in enumerate(DECODINGS):
            others = dict(attributes)
            variable = file.createVariable(f"v{index:02}", dtype, ("x",), fill_value=others.pop("_FillValue", None))
            variable.setncatts(others)
            variable.set_auto_maskandscale(False)
            # The last is left unwritten, but not for bytes: netCDF4-python masks their default fill, and we do not.
            variable[: 10 if dtype == "i1" else 9] = [-3, -2, -1, 0, 1, 3, 5, 7, 120, 2][: 10 if dtype == "i1" else 9]
    described = assert_as_netcdf4(watched.client, path, path.name)
    assert [each["dtype"] for each in described.values()] == [dtype for *_, dtype in DECODINGS]


def test_attributes_that_netcdf4_python_would_drop(watched):
    with h5py.File(watched.data / "loose.h5", "w") as file:
        cases = {
            "double": (np.float32([1e20, 2]), {"missing_value": 1e20}),
            "text": (np.float32([-999, 2]), {"missing_value": "-999."}),
            "wide": (np.int8([-1, 2]), {"_Unsigned": "True", "valid_range": np.int16([0, 250])}),
            "words": (np.float32([1, 2]), {"scale_factor": "none"}),
        }
        for name, (values, attributes) in cases.items():
            file.create_dataset(name, data=values).attrs.update(attributes)
    for name in "double", "text", "wide":
        assert_same(values_of(watched.client, f"loose.h5/{name}"), np.float32([np.nan, 2]))
    assert "scale_factor is 'none'" in assert_unreadable(watched.client, "loose.h5/words")
    assert_same(values_of(watched.client, "loose.h5/words", decode=False), np.float32([1, 2]))


def test_dimensions_by_name(watched):
    (watched.data / "named.nc").write_bytes(small_netcdf("NETCDF4"))
    client, t, x = watched.client, {"file": "named.nc/t"}, np.float64([[1, 2, 3], [4, 5, 6]])
    assert_same(execute(client, "sum", t, dimensions=["time"]), x.sum(0))
    assert_same(execute(client, "cumsum", t, dimensions="x"), x.cumsum(1))
    assert_same(execute(client, "sum", t, dimensions=["x", 0, "time"]), x.sum())
    assert_same(execute(client, "sum", t | {"slice": "None,1,:1"}, dimensions=["x"]), x[None, 1, :1].sum(1))
    steps = [{"name": "a", "expression": "max(t, dimensions='x')"}, {"name": "b", "op": "imin", "inputs": ["t"]}]
    steps[1]["dimensions"] = ["time"]
    found = outputs(post(client, {"inputs": {"t": t}, "steps": steps}, "/v1/graph"))
    assert (found["a"].tolist(), found["b"].tolist()) == ([3, 6], [0, 0, 0])
    (slope,) = outputs(post(client, {"op": "mean", "inputs": [t], "dimensions": ["time"]}, "/v1/gradient"))
    assert_same(slope, np.full((2, 3), 0.5))

    stack = np.arange(12.0).reshape(2, 2, 3)
    assert_same(execute(client, "dot", t, stack, dimensions=["time"]), (x * stack).sum(1))
    refusal(post(client, {"op": "expand_dims", "inputs": [t], "dimensions": ["time"]}), 422, "invalid_field")

    dropped = post(client, {"op": "sum", "inputs": [t | {"slice": "0"}], "dimensions": ["time"]})
    assert "The names are 'x'" in refusal(dropped, 422, "invalid_axis")["detail"]
    computed = {"inputs": {"t": t}, "steps": [{"name": "a", "expression": "max(t + 1, dimensions='x')"}]}
    assert_same(outputs(post(client, computed, "/v1/graph"))["a"], (x + 1).max(1))


STORAGES = {
    "contiguous": {},
    "chunked": {"chunks": (4, 5)},
    "gzip": {"chunks": (4, 5), "compression": "gzip", "shuffle": True, "fletcher32": True},
    "shuffled": {"chunks": (4, 5), "shuffle": True},
    "lzf": {"chunks": (7, 20), "compression": "lzf"},
    "scaled": {"chunks": (19, 12), "scaleoffset": 0},
    "growing": {"chunks": (4, 5), "maxshape": (None, None), "compression": "gzip"},
}


@pytest.mark.parametrize(
    "options", [{}, {"libver": "latest"}, {"userblock_size": 512}, {"userblock_size": 2**14}], ids=str
)
def test_hdf5_however_it_is_stored(watched, options):
    x, path = noise((19, 23), ">i4"), watched.data / f"stored{'-'.join(map(str, options.values()))}.mat"
    with h5py.File(path, "w", **options) as file:
        for name, storage in STORAGES.items():
            file.create_dataset(f"g/{name}", x.shape, x.dtype, fillvalue=-9, **storage)[:8, 5:] = x[:8, 5:]
        file.create_dataset("never", (3, 4), "f2", fillvalue=2)
        file["scalar"], file["flags"], file["none"] = 2.5, x > 50, np.empty((0, 2))
        file["soft"], file["g/back"] = h5py.SoftLink("/g/gzip"), h5py.SoftLink("/g")
        file["g/chunked"].id.write_direct_chunk((16, 20), x[:4, :5].tobytes())
        file["g/growing"].id.write_direct_chunk((16, 20), x[:4, :5].tobytes(), filter_mask=1)
        compact = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
        compact.set_layout(h5py.h5d.COMPACT)
        file.create_dataset("compact", data=x, dcpl=compact)
        narrow = h5py.h5t.STD_I16LE.copy()
        narrow.set_precision(12), narrow.set_offset(3)
        file.create_dataset("narrow", data=-x.astype("i2"), dtype=h5py.Datatype(narrow))
    with h5py.File(path) as file:
        names = [*(f"g/{name}" for name in STORAGES), "never", "scalar", "flags", "none", "soft", "compact", "narrow"]
        assert pages(watched.client, "files", prefix=path.name) == [sorted(f"{path.name}/{name}" for name in names)]
        for name in names:
            assert_same(values_of(watched.client, f"{path.name}/{name}"), file[name][...])
        assert_same(values_of(watched.client, f"{path.name}/soft", slice="9:1:-3,7"), file["soft"][...][9:1:-3, 7])


def test_nothing_is_read_from_another_file_and_each_refusal_names_its_cause(watched, tmp_path):
    with h5py.File(secret := tmp_path / "secret.h5", "w") as file:
        file["g/x"] = np.ones(4)
    (tmp_path / "secret.raw").write_bytes(np.ones(4).tobytes())
    with h5py.File(watched.data / "outward.h5", "w") as file:
        file["link"], file["soft"] = h5py.ExternalLink(secret, "/g"), h5py.SoftLink("/link/x")
        file["nowhere"], file["loop"] = h5py.SoftLink("/nothing"), h5py.SoftLink("/loop")
        file.create_dataset("raw", (4,), "f8", external=[(tmp_path / "secret.raw", 0, 32)])
        layout = h5py.VirtualLayout((4,), "f8")
        layout[:] = h5py.VirtualSource(secret, "/g/x", (4,))
        file.create_virtual_dataset("virtual", layout)
        file["text"], file["records"], file["complex"] = ["a"], np.ones(2, "i4,f4"), np.ones(2, complex)
        file["null"] = h5py.Empty("f4")
        file.create_dataset("filter", (4,), "f4", compression=40_000, allow_unknown_filter=True)
    causes = {"link": "another file", "soft": "another file", "raw": "other files", "virtual": "other files"}
    causes |= {"nowhere": "nowhere", "loop": "nowhere", "text": "text", "records": "records", "complex": "complex128"}
    causes |= {"null": "no shape", "filter": "(40000), which is not installed"}
    listing = watched.client.get("/v1/files", params={"prefix": "outward.h5"}).json()
    assert listing["files"] == []
    assert [each["name"] for each in listing["unreadable"]] == sorted(f"outward.h5/{name}" for name in causes)
    for name, cause in causes.items():
        detail = assert_unreadable(watched.client, f"outward.h5/{name}")
        assert cause in detail
        assert "damaged" not in detail
    refusal(watched.client.get("/v1/files/outward.h5/link/x"), 404, "file_not_found")


def test_the_command_decodes_and_sends_axes_by_number(watched):
    def printed(*words):
        command = [sys.executable, "-m", "service", *words, "--json"]
        done = subprocess.run(
            command, cwd=watched.data, capture_output=True, text=True, env=os.environ | {"no_proxy": "*"}
        )
        return json.loads(done.stdout)["outputs"][0]["data"]

    (watched.data / "shell.nc").write_bytes(small_netcdf("NETCDF3_CLASSIC"))
    remote = ("--url", watched.server.url)
    assert printed("run", "sum", "shell.nc/t", "--dimensions", "x", "--no-decode", *remote) == [12, 30]
    assert printed("eval", "sum(t, dimensions='x') + max(t, dimensions=['time', 1])", "t=shell.nc/t", *remote) == [
        12,
        21,
    ]
