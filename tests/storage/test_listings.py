"""What a folder shows: formats that we cannot read, names that start with a dot, and a model hub's cache."""

import io
import json
import pickle

import numpy as np
import onnx
import pytest
import scipy.io
from PIL import Image
from safetensors.numpy import save

from harness.calls import npy
from service.storage.data import Data
from service.storage.stores.roots import local_root
from tests.storage.samples import assert_same, data_in, listing_of, nd4j_bytes, read_file, refusal_of, save_zarr

ONES = npy(np.ones(2))


def write_all(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content) if isinstance(content, bytes) else (folder / name).symlink_to(content)


def written_by(write):
    write(file := io.BytesIO())
    return file.getvalue()


def index_of(**shards):
    return json.dumps({"metadata": {}, "weight_map": shards}).encode()


def test_formats_that_we_cannot_read_are_named(tmp_path):
    foreign = {
        "image": (written_by(lambda file: Image.new("F", (2, 2)).save(file, "TIFF")), "TIFF"),
        "matrix": (written_by(lambda file: scipy.io.savemat(file, {"x": np.ones(2)})), "MATLAB"),
        "pickled.npy": (pickle.dumps(np.ones(2)), "numpy.savez"),
        "old-torch": (pickle.dumps(0x1950A86A20F9469CFC6C, 2), "torch.load"),
        "pytorch_model.bin.index.json": (index_of(w="pytorch_model-00001-of-00002.bin"), "save_pretrained"),
        "pytorch_model.bin": (b"anything", "PyTorch"),
        "model.onnx": (onnx.helper.make_model(onnx.GraphProto()).SerializeToString(), "ONNX"),
        "modis.nc": (b"\x0e\x03\x13\x01" + bytes(9), "HDF4"),
        "forecast": (b"GRIB\0\0\0\2", "GRIB"),
        "llama.ggml": (b"tjgg", "GGML"),
        "brain.nii.gz": (b"\x1f\x8b", "NIfTI"),
        "sst.nc.gz": (b"\x1f\x8b", "Unpack"),
        "FLAX.MSGPACK": (b"\x81", "Flax"),
    }
    write_all(tmp_path, {name: content for name, (content, _) in foreign.items()})
    write_all(tmp_path, {"nd4j.bin": nd4j_bytes(np.ones(2)), "really.pt": ONES, "notes.txt": b"GRIB is a format"})
    names, faults = listing_of(data := data_in(tmp_path))
    assert (names, list(faults)) == (["nd4j.bin", "really.pt"], sorted(foreign))
    for name, (_, cause) in foreign.items():
        assert cause in faults[name]
        assert refusal_of(data, f"{name}/weight").args[:2] == ("unreadable_file", faults[name])


HIDDEN = {".private/x.npy": ONES, ".private/w.safetensors": save({"w": np.ones(2)}), ".private/chunk": bytes(16)}
HIDDEN |= {"a/._x.npy": b"a resource fork", ".env": b"KEY=1", ".zattrs/x.npy": ONES}
SHOWN = {
    "a/x.npy": ONES,
    "link.npy": ".private/x.npy",
    "folder": ".private",
    "index": index_of(w=".private/w.safetensors"),
}


def test_what_starts_with_a_dot_makes_no_difference(tmp_path):
    def answers():
        data = data_in(folder)
        asked = [*HIDDEN, ".private", "a", "link.npy", "folder/x.npy", "index/w", "a/./._x.npy", "z.zarr"]
        return listing_of(data), listing_of(data, prefix="."), [refusal_of(data, name).args for name in asked]

    write_all(folder := tmp_path / ".cache/data", SHOWN)
    save_zarr(folder / "z.zarr", np.ones(2), zarr_format=2, compressors=None)
    (folder / "z.zarr/0").unlink()
    (folder / "z.zarr/0").symlink_to("../.private/chunk")
    without = answers()
    write_all(folder, HIDDEN)
    assert answers() == without
    assert without[0][0] == ["a/x.npy", "z.zarr"]
    assert {refusal_of(data_in(folder), name).code for name in HIDDEN} == {"file_not_found"}


def test_the_command_takes_a_dot_name_and_lists_none(tmp_path):
    write_all(tmp_path, {"here/.hidden/x.npy": ONES, "here/.hidden/._x.npy": b"no", ".y.npy": ONES})
    write_all(tmp_path, {"here/link.npy": "../.y.npy"})
    data = Data(local_root(tmp_path / "here", confined=False))
    assert [name for name, _ in data.under(".hidden/")] == ["x.npy"]
    assert [name for name, _ in data.under(".")] == ["link.npy"]
    for name in ".hidden/x.npy", "../.y.npy", "link.npy":
        assert_same(read_file(data, name), np.ones(2))


@pytest.fixture
def cache(tmp_path):
    files = {"1.safetensors": save({"a": np.ones(2)}), "2.safetensors": save({"b": np.ones(2)})}
    files["model.safetensors.index.json"] = index_of(a="1.safetensors", b="2.safetensors", c="3.safetensors")
    folder = tmp_path / ".cache/models--org--name"
    write_all(folder, {"refs/main": b"rev", ".no_exist/rev/vocab.txt": b""})
    for number, (name, content) in enumerate(files.items()):
        write_all(folder, {f"blobs/{number}": content, f"snapshots/rev/{name}": f"../../blobs/{number}"})
    return folder


def test_a_snapshot_says_which_folder_to_serve(cache, tmp_path):
    detail = refusal_of(data_in(cache / "snapshots/rev"), "1.safetensors/a").detail
    assert "Serve 'models--org--name', 2 folders above" in detail
    assert not any(word in detail for word in (tmp_path.name, ".cache"))


def test_a_hub_cache_lists_each_tensor_once(cache):
    index = "snapshots/rev/model.safetensors.index.json"
    names, faults = listing_of(data := data_in(cache))
    assert (names, list(faults)) == (["snapshots/rev/1.safetensors/a", "snapshots/rev/2.safetensors/b"], [f"{index}/c"])
    assert listing_of(data, prefix=index)[0] == [f"{index}/a", f"{index}/b"]
    assert_same(read_file(data, f"{index}/b"), np.ones(2))
