"""`opserve eval` with {n} in its names: tables, and new checkpoints as the safetensors package reads them."""

import csv
import errno
import json
import os
import signal

import ml_dtypes
import numpy as np
import pytest
import safetensors
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import load_file, save_file

from service.cli import drafts

BFLOAT16, FP8 = ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn
RANDOM = np.random.default_rng(0)
AVERAGE = ("(a + b) / 2", "a=a.safetensors/{n}", "b=b.safetensors/{n}")
HALVED = ("w / 2", "w=a.safetensors/{n}.weight")
OUTPUT = ("--output", "new.safetensors")


def normal(*shape, dtype=np.float32):
    return RANDOM.standard_normal(shape).astype(dtype)


def model():
    weights = {f"layers.{index}.weight": normal(6, 8) for index in (2, 10)}
    return weights | {"head.weight": normal(3, 5, dtype=BFLOAT16), "head.bias": normal(3), "ids": np.arange(5)}


A, B = model(), model()
MATCHES = ["head", "layers.2", "layers.10"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_file(A, "a.safetensors", {"format": "pt", "by": "me"})
    save_file(B, "b.safetensors")
    return tmp_path


def write_raw(path, tensors, metadata=None):
    """For dtypes that the package does not write from NumPy. Each tensor is its dtype, shape and bytes."""
    header, end = {"__metadata__": metadata} if metadata else {}, 0
    for name, (dtype, shape, data) in tensors.items():
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [end, end := end + len(data)]}
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + b"".join(data for *_, data in tensors.values()))


def read_raw(path):
    found = safetensors.deserialize(path.read_bytes())
    return {name: (each["dtype"], each["shape"], bytes(each["data"])) for name, each in found}


def metadata():
    return safetensors.safe_open("new.safetensors", "np").metadata()


def assert_written(expected):
    written = load_file("new.safetensors")
    assert written.keys() == expected.keys()
    for name, values in expected.items():
        assert (written[name].dtype, written[name].shape) == (values.dtype, values.shape), name
        assert written[name].tobytes() == values.tobytes(), name


@pytest.fixture
def weights(where, request):
    """The words for a's weights, here or on a server."""
    if not where:
        return ["w=a.safetensors/{n}.weight"]
    save_file(A, request.getfixturevalue("data_folder") / "matched.safetensors")
    return ["w=file:matched.safetensors/{n}.weight", *where]


def test_a_table_has_a_row_for_each_match(ended, weights):
    rows = [line.split() for line in ended("eval", "max(w) * k", "k=2", *weights).out.splitlines()]
    assert rows == [["name", "result"], *([n, f"{2 * float(A[f'{n}.weight'].max()):.7g}"] for n in MATCHES)]


def test_sort_puts_the_greatest_first(ended, weights):
    _, *rows = ended("eval", "max(w)", *weights, "--sort").out.splitlines()
    assert [row.split()[0] for row in rows] == sorted(MATCHES, key=lambda n: -float(A[f"{n}.weight"].max()))


def test_json_is_what_a_server_gives(ended, weights):
    found = ended("eval", "sum(w > 0, dimensions=1)", *weights, "--json").json
    counts = {n: (A[f"{n}.weight"] > 0).sum(1).tolist() for n in MATCHES}
    outputs = {n: {"result": {"dtype": "int64", "shape": [len(data)], "data": data}} for n, data in counts.items()}
    assert found == {"matches": [{"name": n, "outputs": outputs[n]} for n in MATCHES]}


def test_a_csv_has_each_element_of_each_match(ended, weights, folder):
    for _ in range(2):  # as it may replace its own result
        assert ended("eval", "sum(w > 0, dimensions=1)", *weights, "-o", "x.csv") == (0, "", "")
    header, *rows = csv.reader((folder / "x.csv").read_text().splitlines())
    assert header == ["name", "dim_0", "result"]
    assert rows == [[n, str(at), str(x)] for n in MATCHES for at, x in enumerate((A[f"{n}.weight"] > 0).sum(1))]


def test_floats_passes_over_integers(ended, weights):
    words = [word.replace(".weight", "") for word in weights]
    found = ended("eval", "max(w)", *words, "--floats", "--json").json
    assert {each["name"] for each in found["matches"]} == A.keys() - {"ids"}


def test_a_name_stays_text(ended, folder):
    save_file({"=1+1\x1b[2J": np.float32([1, 3])}, "odd.safetensors")
    assert ended("eval", "w", "w=odd.safetensors/{n}").out.split() == ["name", "[0]", "[1]", r"=1+1\x1b[2J", "1", "3"]
    ended("eval", "max(w)", "w=odd.safetensors/{n}", "-o", "x.csv")
    assert (folder / "x.csv").read_text() == "name,result\n'=1+1\x1b[2J,3.0\n"


def test_a_name_that_exists_as_it_is_written_is_one_array(ended):
    save_file({"{n}": np.float32([2]), "other": np.float32([3])}, "odd.safetensors")
    assert ended("eval", "w", "w=odd.safetensors/{n}").out == "float32[1]\n[2.]\n"


def test_an_average_keeps_dtypes_and_the_rest(ended):
    for _ in range(2):
        assert ended("eval", *AVERAGE, "--floats", "--copy-rest", *OUTPUT).status == 0
    exact = {name: ((A[name].astype(float) + B[name].astype(float)) / 2).astype(A[name].dtype) for name in A}
    assert_written(exact | {"ids": A["ids"]})
    assert metadata() == {"format": "pt", "by": "me"}


def test_what_is_left_out_or_changes_its_dtype_is_said(ended):
    status, _, err = ended("eval", 'cast(w, datatype="float16")', "w=b.safetensors/layers.{n}", *OUTPUT)
    assert not status
    assert "2 arrays of float32 became float16" in err
    assert "Left out 3 arrays (head.bias, head.weight, ...)" in err
    assert_written({name: B[name].astype(np.float16) for name in B if name.startswith("layers")})
    assert metadata() == {"format": "pt"}


def test_a_lora_merge_is_one_command(ended):
    down, up = normal(2, 8), normal(6, 2)
    adapter = {"peft.layers.2.lora_A.weight": down, "peft.layers.2.lora_B.weight": up, "peft.head.bias": normal(3)}
    save_file(adapter, "lora.safetensors")
    inputs = [f"{x}=lora.safetensors/peft.{{n}}.lora_{x}.weight" for x in "AB"]
    command = ["eval", "w + 2 * (B @ A)", "w=a.safetensors/{n}.weight", *inputs, "--copy-rest", *OUTPUT]
    assert "peft.head.lora_A.weight" in ended(*command).status
    assert "Did not use 1 array (peft.head.bias)" in ended(*command, "--common").err
    merged = load_file("new.safetensors")["layers.2.weight"]
    assert_allclose(merged, A["layers.2.weight"] + 2 * up @ down, atol=1e-5)
    assert_written(A | {"layers.2.weight": merged})


def test_the_rest_of_shards_is_copied_whatever_its_dtype(ended, folder):
    odd = {"f4": ("F4", [6], b"abc"), "fp8": ("F8_E4M3", [1], b"\xff"), "none": ("F32", [0, 2], b"")}
    shards = {"m-1.safetensors": odd | {"x.weight": ("F32", [], np.float32(3).tobytes())}}
    shards["m-2.safetensors"] = {"complex": ("C64", [2**19 + 1], RANDOM.bytes(2**22 + 8))}
    for name, tensors in shards.items():
        write_raw(folder / name, tensors, {"format": "pt", name: "here"})
    index = {"weight_map": {key: name for name, tensors in shards.items() for key in tensors}}
    (folder / "m.safetensors.index.json").write_text(json.dumps(index))
    command = ["eval", "w / 2", "w=m.safetensors.index.json/{n}.weight", "--copy-rest"]
    assert ended(*command, *OUTPUT) == (0, "", "")
    expected = odd | shards["m-2.safetensors"] | {"x.weight": ("F32", [], np.float32(1.5).tobytes())}
    assert read_raw(folder / "new.safetensors") == expected
    assert metadata() == {"format": "pt"} | dict.fromkeys(shards, "here")
    assert "is where the input" in ended(*command, "-o", "m-2.safetensors").status


@pytest.mark.parametrize(
    "words",
    [
        ["w", "w=q.safetensors/{n}", "--floats"],
        ["w", "w=q.safetensors/{n}.weight"],
        ["w * s", "w=q.safetensors/{n}.weight", "s=q.safetensors/{n}.weight_scale", "--no-decode"],
    ],
)
def test_a_scale_that_went_into_the_values_is_not_kept_beside_them(ended, folder, words):
    codes = normal(2, 3, dtype=FP8)
    tensors = {"x.weight": ("F8_E4M3", [2, 3], codes.tobytes()), "x.weight_scale": ("F32", [], np.float32(4).tobytes())}
    write_raw(folder / "q.safetensors", tensors)
    assert "x.weight_scale): the scales are now in the values" in ended("eval", *words, "--copy-rest", *OUTPUT).err
    assert_written({"x.weight": codes.astype(np.float32) * 4})


def test_files_in_a_folder_are_called_by_their_matches(ended, folder):
    large = normal(2100, 2100)  # of several spans
    np.save("large.npy", large)
    np.save("small.npy", A["layers.2.weight"])
    assert not ended("eval", "transpose(x)", "x={n}.npy", *OUTPUT).status
    assert_array_equal(load_file("new.safetensors")["large"], large.T)
    assert_array_equal(load_file("new.safetensors")["small"], A["layers.2.weight"].T)
    (folder / "link.safetensors").symlink_to("small.npy")
    assert "is where the input" in ended("eval", "x", "x={n}.npy", "-o", "link.safetensors").status


@pytest.mark.parametrize(
    ("words", "fault"),
    [
        ([*AVERAGE, *OUTPUT], "'ids' is int64, and would be written as float64. Give --floats"),
        ([*HALVED, "-o", "a.safetensors"], "is where the input"),
        ([*HALVED, "-o", "b.safetensors"], "other than an earlier result"),
        ([*HALVED, "-o", "x.npy"], ".csv or .safetensors"),
        ([*HALVED, "--copy-rest"], "is for writing a checkpoint"),
        ([*HALVED, "--sort"], "one number for each match"),
        ([*HALVED, "--explain"], "take one array"),
        (['choose(w, condition="greater_than:0")', HALVED[1], *OUTPUT], "known beforehand"),
        (["w", "w=a.safetensors/{n}", "-o", "x.csv"], "must have the same axes"),
        (["w @ transpose(w[:, :5])", HALVED[1], *OUTPUT], "Where {n} is 'layers.2'"),
        (["w", "w=a.safetensors/ids", "--floats"], "--floats needs {n}"),
        (["w", "w=file:a.safetensors/{n}", *OUTPUT, "--url", "localhost:8000"], "where the files are"),
    ],
)
def test_a_refusal_leaves_the_folder_as_it_was(ended, folder, words, fault):
    before = {each: each.read_bytes() for each in folder.iterdir()}
    assert fault in ended("eval", *words).status
    assert {each: each.read_bytes() for each in folder.iterdir()} == before


def full_disk():
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


@pytest.mark.parametrize(
    ("trouble", "status"),
    [
        (full_disk, "opserve: Cannot write new.safetensors: No space left on device."),
        (lambda: os.kill(os.getpid(), signal.SIGTERM), 143),
        (lambda: os.truncate("a.safetensors", 500), "cannot be read"),
    ],
)
def test_trouble_half_way_keeps_the_earlier_checkpoint(ended, folder, monkeypatch, trouble, status):
    ended("eval", *HALVED, *OUTPUT)
    earlier, writes, write_all = (folder / "new.safetensors").read_bytes(), [], drafts.write_all

    def troubled(*arguments):
        writes.append(write_all(*arguments))
        if len(writes) >= 3:
            trouble()

    monkeypatch.setattr(drafts, "write_all", troubled)
    assert str(status) in str(ended("eval", *HALVED, "--copy-rest", *OUTPUT).status)
    assert (folder / "new.safetensors").read_bytes() == earlier
    assert sorted(os.listdir()) == ["a.safetensors", "b.safetensors", "new.safetensors"]
