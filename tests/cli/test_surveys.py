"""`ls`, `stats` and `diff`, on the same files from here and through a server."""

import shutil
import uuid
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import zarr
from safetensors.numpy import save_file

from tests.storage.buckets import Bucket, moto_server, variables_for
from tests.storage.samples import IRIS, netCDF4, upload, with_header

WEIGHTS = np.random.default_rng(0).normal(size=(300, 40, 7)).round(1).astype(np.float32)
FP8 = {"w": {"dtype": "F8_E4M3", "shape": [3], "data_offsets": [0, 3]}}  # 0, NaN and -1 below
FP4 = {"v": {"dtype": "F4", "shape": [2], "data_offsets": [3, 4]}}


@pytest.fixture
def folder(data_folder, monkeypatch):
    """A new one, whose name is the same for this process and for the server."""
    monkeypatch.chdir(data_folder)
    (path := Path(uuid.uuid4().hex)).mkdir()
    yield path
    shutil.rmtree(path)


def test_ls_shows_every_array_and_what_cannot_be_read(ended, folder, where):
    shutil.copy(IRIS / "ostia_monthly.nc", folder / "sea.nc")
    np.save(folder / "x.npy", WEIGHTS)
    (folder / "cut.npy").write_bytes((folder / "x.npy").read_bytes()[:-4])
    (folder / "notes.txt").write_text("not an array")
    status, out, _ = ended("ls", folder, *where)
    lines = [" ".join(line.split()) for line in out.splitlines()]
    assert status == 0
    axes = "time 2006-04-16..2010-09-16, latitude -4.99999..4.44445, longitude 0..359.167"
    assert f"sea.nc/surface_temperature float32 54x18x432 1.6 MiB K {axes}" in lines
    assert "x.npy float32 300x40x7 328.1 KiB" in lines
    assert lines[-1].startswith("unreadable: ")
    assert "cut.npy" in lines[-1]
    assert "notes" not in out
    found = ended("ls", folder / "x.npy", "--json", *where).json
    assert found == {
        "arrays": [{"name": "x.npy", "dtype": "float32", "shape": [300, 40, 7], "bytes": WEIGHTS.nbytes}],
        "unreadable": [],
    }


def summed_up_by_numpy(name, tensor):
    x = tensor.astype(np.float64)
    row = {"name": name, "dtype": tensor.dtype.name, "shape": list(x.shape), "zeros": np.sum(x == 0)}
    row |= {"nans": np.isnan(x).sum(), "infinities": np.isinf(x).sum()}
    if not (finite := x[np.isfinite(x)]).size:
        return row | dict.fromkeys(["least", "mean", "greatest", "std"]) | {"histogram": [0] * 12}
    row |= {"least": finite.min(), "greatest": finite.max(), "histogram": np.histogram(finite, 12)[0].tolist()}
    return row | {
        name: pytest.approx(value, rel=1e-6) for name, value in [("mean", finite.mean()), ("std", finite.std())]
    }


def test_stats_equal_numpys(ended, folder, where):
    tensors = {
        "dense.weight": WEIGHTS,
        "dense/half": WEIGHTS[0].astype(np.float16),
        "brain": WEIGHTS[1].astype(ml_dtypes.bfloat16),
        "diverged": np.float32([[np.nan, 0, -0.0, 5], [np.inf, -np.inf, -np.inf, 1]]),
        "lost": np.full(3, np.nan),
        "empty": np.zeros((0, 4), np.float32),
        "step": np.array(1000),
        "mask": WEIGHTS[2] > 0,
    }
    save_file(tensors, path := folder / "m.safetensors")
    done = ended("stats", path, "--json", *where)
    assert done.status == 0
    assert done.json == {"arrays": [summed_up_by_numpy(name, tensors[name]) for name in sorted(tensors)], "skipped": []}
    status, out, err = ended("stats", path, "--check-finite", *where)
    assert (status, err) == (1, "opserve: NaNs or infinities in 2 of 8 arrays, first in diverged\n")
    assert "diverged float32 2x4 2 1 3 0 1.5 5 2.062 █ ▄ ▄" in [" ".join(line.split()) for line in out.splitlines()]
    assert ended("stats", path / "brain", "--check-finite", *where).status == 0


def test_stats_read_eight_bit_floats_and_report_what_they_skip(ended, folder, where):
    (folder / "fp8.safetensors").write_bytes(with_header(FP8, b"\x00\x7f\xb8"))
    done = ended("stats", folder, "--check-finite", "--json", *where)
    assert done.status == 1
    assert done.json["arrays"] == [summed_up_by_numpy("fp8.safetensors/w", np.float32([0, np.nan, -1]))]
    (folder / "fp8.safetensors").write_bytes(with_header(FP8 | FP4, bytes(4)))
    for flags in [], ["--check-finite"]:
        done = ended("stats", folder, *flags, *where)
        assert (done.status, "skipped" in done.err, "F4" in done.err) == (2, True, True)


@pytest.mark.parametrize("name", ["absent.safetensors", ""])
def test_finding_nothing_is_trouble(ended, folder, where, name):
    for words in ["stats", folder / name], ["diff", folder / name, folder / name]:
        status, out, err = ended(*words, *where)
        assert (status, out, err.count("\n")) == (2, "", 1)


def test_diff_says_what_differs_and_where(ended, folder, where):
    changed, big = WEIGHTS.copy(), np.int64([2**62, -(2**63)])
    changed[7, 3, 1] += 0.5
    holes = np.float32([np.nan, np.inf, 1])
    pairs = {
        "same": (WEIGHTS, WEIGHTS),
        "holes": (holes, holes),
        "moved hole": (holes, holes[::-1].copy()),
        "changed": (changed, WEIGHTS),
        "by one": (big, big + np.int64([0, 1])),
        "turned": (WEIGHTS, WEIGHTS.reshape(40, 300, 7)),
        "wider": (holes, holes.astype(np.float64)),
    }
    for side, name in enumerate("ab"):
        save_file({key: pair[side] for key, pair in pairs.items()} | {name: holes}, folder / f"{name}.safetensors")
    done = ended("diff", folder / "a.safetensors", folder / "b.safetensors", "--json", *where)
    rows = {row.pop("name"): row for row in done.json["arrays"]}
    assert done.status == 1
    assert [name for name, row in rows.items() if row.pop("verdict") == "equal"] == ["holes", "same"]
    gap = abs(changed.astype(float) - WEIGHTS)
    relative = pytest.approx(np.linalg.norm(gap) / np.linalg.norm(WEIGHTS.astype(float)))
    assert rows["changed"] == {
        "differing": 1,
        "largest": pytest.approx(0.5),
        "at": [7, 3, 1],
        "relativeError": relative,
    }
    assert (rows["by one"]["largest"], rows["by one"]["at"]) == (1, [1])
    assert (rows["moved hole"]["differing"], rows["moved hole"]["largest"]) == (2, "Infinity")
    assert rows["turned"] == {"shapes": [[300, 40, 7], [40, 300, 7]]}
    assert rows["wider"] == {"dtypes": ["float32", "float64"]}
    assert (rows["a"], rows["b"]) == ({"onlyIn": "A"}, {"onlyIn": "B"})


@pytest.mark.parametrize(("atol", "rtol"), [(0, 0), (0.25, 0), (0.5, 0), (0, 0.005), (0, 0.5), (0.25, 0.0025)])
def test_diffs_tolerances_are_numpys(ended, folder, atol, rtol):
    np.save(folder / "a.npy", a := np.float64([1.25, 100.5, np.nan]))
    np.save(folder / "b.npy", b := np.float64([1, 100, np.nan]))
    done = ended("diff", folder / "a.npy", folder / "b.npy", "--atol", atol, "--rtol", rtol)
    assert done.status == int(not np.allclose(a, b, rtol, atol, equal_nan=True))


def test_a_prefix_is_stripped_only_whole_and_never_merges_names(ended, folder, where):
    a, b, x = folder / "a.safetensors", folder / "b.safetensors", np.ones(2)
    save_file({"net.w": x, "net.own": x, "net1.v": x, "head": x}, a)
    save_file({"w": x, "1.v": x, "net.head": 2 * x}, b)
    for prefix in "net", "net.":
        rows = by_name(ended("diff", a, b, "--strip-prefix", prefix, "--json", *where))
        assert rows.pop("w") == {"names": ["net.w", "w"], "verdict": "equal"}
        assert rows.pop("head")["differing"] == 2
        assert {name: row["onlyIn"] for name, row in rows.items()} == {"net.own": "A", "net1.v": "A", "1.v": "B"}
    save_file({"w": x, "net.w": x}, b)
    status, out, err = ended("diff", a, b, "--strip-prefix", "net.", *where)
    assert (status, out, "'net.w' and 'w' in B" in err) == (2, "", True)


def test_equal_values_need_not_have_equal_bits(ended, folder):
    np.save(folder / "a.npy", np.float32([[0, np.nan], [1, 2]]))
    np.save(folder / "signs.npy", np.float32([[-0.0, -np.nan], [1, 2]]))
    np.save(folder / "layout.npy", np.asfortranarray(np.load(folder / "a.npy")).astype(">f4"))
    np.save(folder / "bits.npy", np.load(folder / "a.npy").view(np.int32))
    for name, status in ("signs", 0), ("layout", 0), ("bits", 1):
        assert ended("diff", folder / "a.npy", folder / f"{name}.npy", "--ignore-dtype").status == status


def test_values_of_other_dtypes_are_compared_exactly(ended, folder):
    pairs = {
        "halves": (np.float16([1.5, np.inf, np.nan]), np.array([1.5, np.inf, np.nan], ml_dtypes.bfloat16)),
        "long": (np.int64([2**62, -5, -(2**63)]), np.float32([2**62, -5, -(2**63)])),
        "unsigned": (np.uint64([2**63 - 1]), np.int64([2**63 - 1])),
        "mask": (np.array([True, False]), np.float32([1, -0.0])),
        "tenth": (np.float32([0.1]), np.float64([0.1])),
        "narrow": (np.float16([1 + 2**-10]), np.ones(1, ml_dtypes.bfloat16)),
        "past 2**24": (np.int32([2**24 + 1]), np.float32([2**24])),
        "past 2**53": (np.int64([2**53 + 1]), np.float64([2**53])),
        "past 2**63": (np.uint64([2**63]), np.int64([2**63 - 1])),
        "greatest": (np.float64([2**64]), np.uint64([2**64 - 1])),
        "fraction": (np.int64([-5]), np.float64([-5 + 2**-50])),
    }
    for side, name in enumerate("ab"):
        save_file({key: pair[side] for key, pair in pairs.items()}, folder / f"{name}.safetensors")
    rows = by_name(ended("diff", folder / "a.safetensors", folder / "b.safetensors", "--ignore-dtype", "--json"))
    assert {name: row.get("largest", row["verdict"]) for name, row in rows.items()} == {
        **dict.fromkeys(["halves", "long", "unsigned", "mask"], "equal"),
        **dict.fromkeys(["past 2**24", "past 2**53", "past 2**63", "greatest"], 1),
        "tenth": float(np.float32(0.1)) - 0.1,
        "narrow": 2**-10,
        "fraction": 2**-50,
    }


def test_a_skipped_array_makes_diff_end_in_trouble(ended, folder, where):
    (path := folder / "m.safetensors").write_bytes(with_header(FP8 | FP4, bytes(4)))
    status, out, err = ended("diff", path, path, *where)
    assert (status, out, "F4" in err) == (2, "1 equal, 1 skipped\n", True)


def test_a_format_that_cannot_be_read_is_skipped_by_name(ended, folder, where):
    np.save(folder / "x.npy", np.ones(2))
    (folder / "m.tflite").write_bytes(b"\0\0\0\0TFL3" + bytes(40))
    for words in ["stats", folder], ["diff", folder, folder]:
        status, _, err = ended(*words, *where)
        assert (status, err.count("m.tflite")) == (2, 1)


def test_a_dot_could_be_here_or_on_the_server(ended, server):
    status, _, err = ended("diff", ".", "file:", "--url", server.url)
    assert (status, "could be here or on the server" in err) == (2, True)


def test_uploads_can_be_listed_summed_up_and_compared_with_files(ended, folder, server):
    np.save(folder / "x.npy", WEIGHTS)
    upload(server.client, name := str(folder), WEIGHTS)
    assert name in [each["name"] for each in ended("ls", "ref:", "--json", "--url", server.url).json["arrays"]]
    assert ended("stats", f"ref:{name}", "--json", "--url", server.url).json["arrays"][0]["least"] == WEIGHTS.min()
    assert ended("diff", f"ref:{name}", folder / "x.npy", "--url", server.url) == (0, "1 equal\n", "")


def test_s3_names(ended, folder, monkeypatch):
    save_file({"w": WEIGHTS}, folder / "m.safetensors")
    with moto_server() as port:
        Bucket(port, "models").put_folder("run", folder)
        for name, value in variables_for(port).items():
            monkeypatch.setenv(name, value)
        assert "run/m.safetensors/w" in ended("ls", "s3://models").out
        assert ended("stats", "s3://models/run") == ended("stats", folder)
        assert ended("diff", "s3://models/run/", folder) == (0, "1 equal\n", "")


def test_names_never_reach_the_terminal_as_control_codes(ended, folder, where):
    rude = "\x1b[2J\x07\x9b\u202e\nx"
    save_file({rude: np.float32([np.nan])}, folder / "a.safetensors")
    (folder / "b.safetensors").write_bytes(with_header({rude + "y": {**FP4["v"], "data_offsets": [0, 1]}}, bytes(1)))
    with netCDF4.Dataset(folder / "c.nc", "w") as file:
        file.createVariable("v", "f4", file.createDimension("a\u202eb", 1))[:] = 1
    for words in ["ls", folder], ["stats", folder, "--check-finite"], ["diff", folder / "a.safetensors", folder]:
        for flags in [], ["--json"]:
            _, out, err = ended(*words, *flags, *where)
            assert "[2J" in out + err
            assert (out + err).replace("\n", "").isprintable()
            assert "\nx" not in out + err


def save_netcdf(path, **variables):
    """Each is some values and their attributes. Of its three elements, any others are never written."""
    with netCDF4.Dataset(path, "w") as file:
        file.createDimension("x", 3)
        for name, (values, attributes) in variables.items():
            others = dict(attributes)
            variable = file.createVariable(name, values.dtype, ("x",), fill_value=others.pop("_FillValue", None))
            variable[: len(values)] = values
            variable.setncatts(others)


def by_name(done):
    return {row.pop("name"): row for row in done.json["arrays"]}


LONG = 1_700_000_000_000_000_001


def test_stats_count_missing_values_of_every_kind(ended, folder, where):
    save_netcdf(
        folder / "a.nc",
        unwritten=(np.int32([0, 7]), {}),
        nat=(np.int64([0, -(2**63), 7]), {"units": "days since 2000-01-01"}),
        ranged=(np.int16([0, 8, 7]), {"valid_range": np.int16([0, 7])}),
        floats=(np.float32([0, -1, 7]), {"_FillValue": -1}),
        long=(np.int64([LONG, LONG + 1, LONG + 2]), {"_FillValue": LONG + 1}),
        zero=(np.int16([0, 0, 0]), {"_FillValue": 0}),
    )
    done = ended("stats", folder / "a.nc", "--check-finite", "--json", *where)
    rows = by_name(done)
    assert done.status == 1
    long, zero = rows.pop("long"), rows.pop("zero")
    assert [long[key] for key in ("nans", "least", "greatest", "std")] == [1, LONG, LONG + 2, 1]
    assert [zero[key] for key in ("nans", "zeros", "least")] == [3, 0, None]
    dtypes = {"unwritten": "int32", "nat": "int64", "ranged": "float32", "floats": "float32"}
    for name, dtype in dtypes.items():
        assert {"name": name} | rows[name] == summed_up_by_numpy(name, np.array([0, np.nan, 7])) | {"dtype": dtype}
    (stored,) = by_name(ended("stats", folder / "a.nc/unwritten", "--no-decode", "--json", *where)).values()
    assert (stored["nans"], stored["least"]) == (0, 1 - 2**31)


def test_the_unwritten_scalar_of_a_projection_is_no_fault(ended, folder):
    with netCDF4.Dataset(folder / "a.nc", "w") as file:
        file.createVariable("crs", "i4").grid_mapping_name = "latitude_longitude"
    assert ended("stats", folder, "--check-finite").status == 0


def test_diff_compares_integers_exactly_and_minds_which_are_missing(ended, folder, where):
    gap = {"_FillValue": -1}
    pairs = {
        "long": ((np.int64([LONG, -1, 0]), gap), (np.int64([LONG + 1, -1, 0]), gap)),
        "other_fill": ((np.int64([LONG, -1, 0]), gap), (np.int64([LONG, -2, 0]), {"_FillValue": -2})),
        "fill_or_value": ((np.int64([1, -1, 0]), gap), (np.int64([1, -1, 0]), {"_FillValue": -2})),
        "unwritten": ((np.int32([5, 7]), {}), (np.int32([5, 7]), {})),
        "one_unwritten": ((np.int32([5, 7]), {}), (np.int32([5, 7, 9]), {})),
        "far": ((np.int64([2**63 - 1, 0, 0]), {}), (np.int64([-(2**63), 0, 0]), {})),
        "far_unsigned": ((np.uint64([2**64 - 1, 0, 0]), {}), (np.uint64([0, 2**63, 0]), {})),
        "floats": ((np.int64([1, -1, 0]), gap), (np.float64([1, np.nan, 0]), {})),
        "float_gap": ((np.float32([1, -1, 0]), gap), (np.float32([1, 2, 0]), gap)),
        "rounded": ((np.int64([LONG, -1, 0]), gap), (np.float64([LONG, np.nan, 0]), {})),
    }
    for side, name in enumerate("ab"):
        save_netcdf(folder / f"{name}.nc", **{key: pair[side] for key, pair in pairs.items()})
    rows = by_name(ended("diff", folder / "a.nc", folder / "b.nc", "--json", *where))
    assert {name: row.get("largest", row["verdict"]) for name, row in rows.items()} == {
        **dict.fromkeys(["other_fill", "unwritten", "floats"], "equal"),
        **dict.fromkeys(["fill_or_value", "one_unwritten", "float_gap"], "Infinity"),
        "long": 1,
        "far": 2.0**64,
        "far_unsigned": 2.0**64,
        "rounded": "skipped",
    }


def test_the_dtype_is_the_one_that_is_read(ended, folder, where):
    save_netcdf(folder / "a.nc", v=(np.int64([LONG, 1, 2]), {"_FillValue": -1}), w=(np.int16([1, 2, 3]), {}))
    np.save(folder / "same.npy", np.int64([LONG, 1, 2]))
    np.save(folder / "other.npy", np.int64([LONG + 1, 1, 2]))
    np.save(folder / "w.npy", np.float32([1, 2, 3]))
    assert ended("diff", folder / "a.nc/v", folder / "same.npy", "--no-decode", *where).status == 0
    assert ended("diff", folder / "a.nc/v", folder / "other.npy", "--no-decode", *where).status == 1
    assert ended("diff", folder / "a.nc/w", folder / "w.npy", "--decode", *where).status == 0
    for flag, dtypes in (
        ("--decode", [("float64", 24), ("float32", 12)]),
        ("--no-decode", [("int64", 24), ("int16", 6)]),
    ):
        listed = ended("ls", folder / "a.nc", flag, "--json", *where).json["arrays"]
        assert [(each["dtype"], each["bytes"]) for each in listed] == dtypes


def test_equal_numbers_in_other_units_are_different(ended, folder, where):
    values = np.int64([1, 2, 3])
    for side, step, epoch, length in ("a", "s", "2000-01-01", "m"), ("b", "ms", "2000-1-1 00:00:00", "km"):
        zarr.create_array(folder / side / "waits", data=values.astype(f"m8[{step}]"))
        units = {"step": f"{step} since 2000-01-01", "spelling": f"days since {epoch}", "length": length}
        save_netcdf(folder / side / "n", **{name: (values, {"units": text}) for name, text in units.items()})
    done = ended("diff", folder / "a", folder / "b", "--json", *where)
    assert done.status == 1
    assert by_name(done) == {
        "n/length": {"verdict": "different", "units": ["m", "km"]},
        "n/spelling": {"verdict": "equal"},
        "n/step": {"verdict": "different", "units": ["s since 2000-01-01", "ms since 2000-01-01"]},
        "waits": {"verdict": "different", "units": ["timedelta64[s]", "timedelta64[ms]"]},
    }


def test_a_zarr_fill_of_zero_is_skipped_until_it_is_settled(ended, folder, where):
    layout = {"zarr_format": 2, "fill_value": 0, "attributes": {"_ARRAY_DIMENSIONS": ["x"]}}
    zarr.create_array(folder / "z", data=np.int16([0, 1]), **layout)
    status, _, err = ended("stats", folder, *where)
    assert (status, "--decode" in err, "--no-decode" in err) == (2, True, True)
    for flag, nans in ("--decode", 1), ("--no-decode", 0):
        assert by_name(ended("stats", folder, flag, "--json", *where))["z"]["nans"] == nans


def test_a_checkpoint_with_scales(ended, folder, where):
    for name, codes, scale in ("a", [2, 4], 0.5), ("b", [1, 2], 1):
        tensors = {"w": np.array(codes, ml_dtypes.float8_e4m3fn), "w_scale": np.float32([scale])}
        save_file(tensors, folder / f"{name}.safetensors")
    a, b = folder / "a.safetensors", folder / "b.safetensors"
    assert [row["greatest"] for row in by_name(ended("stats", a, "--json", *where)).values()] == [2, 0.5]
    assert [row["verdict"] for row in by_name(ended("diff", a, b, "--json", *where)).values()] == ["equal", "different"]
    assert ended("diff", a / "w", b / "w", "--no-decode", *where).status == 1
    for prefix in ["", "file:"] if where else [""]:
        words = ["eval", "max(w * s)", f"w={prefix}{a}/w", f"s={prefix}{a}/w_scale", "--json", *where]
        assert "--no-decode" in ended(*words).status
        assert ended(*words, "--no-decode").json["outputs"][0]["data"] == [2]
