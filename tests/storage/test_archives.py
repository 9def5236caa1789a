"""Zip archives: their checksums, zipped Zarr stores, and members that are no arrays."""

import shutil
import warnings
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import zarr

from harness.calls import npy
from service.core.errors import Refusal
from service.storage.stores.disk import File
from tests.storage.samples import (
    assert_same,
    data_in,
    flip_a_bit,
    listing_of,
    noise,
    read_file,
    refusal_of,
    save_zarr,
)

X = noise((200, 1000))
ROWS, COLUMNS = map(range, X.shape)
BANDS = [(ROWS[start : start + 7], COLUMNS) for start in ROWS[::7]]
WAYS_TO_READ = {
    "at-once": [(ROWS, COLUMNS)],
    "in-order": BANDS,
    "shuffled": [BANDS[index] for index in np.random.default_rng(0).permutation(len(BANDS))],
    "by-columns": [(ROWS, COLUMNS[start : start + 100]) for start in COLUMNS[::100]],
    "overlapping": [(ROWS[:120], COLUMNS), (ROWS[90:], COLUMNS)],
    "interleaved": [(ROWS, COLUMNS[::2]), (ROWS, COLUMNS[1::2])],
}


def read_on_threads(folder, parts):
    with data_in(folder).open("x.npz/x") as x, ThreadPoolExecutor(3) as threads:
        return list(threads.map(x.read, parts))


@pytest.mark.parametrize("way", WAYS_TO_READ)
def test_a_flipped_bit_is_found_however_the_member_is_read(tmp_path, way):
    np.savez(path := tmp_path / "x.npz", x=X)
    for ranges, found in zip(WAYS_TO_READ[way], read_on_threads(tmp_path, WAYS_TO_READ[way]), strict=True):
        assert_same(found, X[np.ix_(*ranges)])
    start = path.read_bytes().index(X[0].tobytes())
    for offset in start, start + X.nbytes // 2, start + X.nbytes - 1:
        flip_a_bit(path, offset)
        with pytest.raises(Refusal, match="checksum"):
            read_on_threads(tmp_path, WAYS_TO_READ[way])
        flip_a_bit(path, offset)


def test_the_checksum_takes_no_second_reading(tmp_path, monkeypatch):
    np.savez(tmp_path / "x.npz", x=X)
    fill, sizes = File.fill, []
    monkeypatch.setattr(File, "fill", lambda file, target, at: (sizes.append(len(target)), fill(file, target, at)))
    read_on_threads(tmp_path, WAYS_TO_READ["shuffled"])
    assert X.nbytes < sum(sizes) < 1.2 * X.nbytes


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
@pytest.mark.parametrize("layout", [{"zarr_format": 2}, {}, {"shards": (4, 10)}], ids=["v2", "v3", "sharded"])
def test_a_zipped_zarr_store(tmp_path, layout, compression):
    x, options = np.tril(noise((8, 10))), {"chunks": (2, 5), **layout}
    with warnings.catch_warnings(action="ignore"):  # the zarr package writes some names twice
        with zarr.storage.ZipStore(tmp_path / "one.zarr.zip", mode="w", compression=compression) as store:
            save_zarr(store, x, **options)
        with zarr.storage.ZipStore(tmp_path / "many.zarr.zip", mode="w", compression=compression) as store:
            for name in "a", "group/b", ".private/c":
                save_zarr(store, x, name=name, **options)
            zarr.create_group(store, path="empty", zarr_format=layout.get("zarr_format", 3))
    names = ["many.zarr.zip/a", "many.zarr.zip/group/b", "one.zarr.zip"]
    data = data_in(tmp_path)
    assert listing_of(data) == (names, {})
    for name in names:
        assert_same(read_file(data, name), x)
    assert refusal_of(data, "many.zarr.zip/.private/c").code == "file_not_found"


def test_a_store_that_was_zipped_with_its_folder_and_then_damaged(tmp_path):
    save_zarr(tmp_path / "plain/x.zarr", X[:4], chunks=(2, 1000), compressors=None)
    with zipfile.ZipFile(path := tmp_path / "x.zip", "w") as archive:
        for each in (tmp_path / "plain").rglob("*"):
            archive.write(each, each.relative_to(tmp_path / "plain"))
        archive.writestr("__MACOSX/x.zarr/._zarr.json", "a resource fork")
    shutil.rmtree(tmp_path / "plain")
    data = data_in(tmp_path)
    assert listing_of(data) == (["x.zip/x.zarr"], {})
    assert_same(read_file(data, "x.zip/x.zarr"), X[:4])
    flip_a_bit(path, path.read_bytes().index(X[3].tobytes()))
    assert "checksum" in refusal_of(data, "x.zip/x.zarr").detail


def test_no_member_is_left_out_in_silence(tmp_path):
    archives = {
        "mixed.npz": ["x.npy", ".params.npy", "bare", "model.pt", "notes.txt"],
        "model.zip": ["archive/data.pkl", "archive/data/0"],
        "model.npz": ["archive/data.pkl", "archive/data/0"],
        "model.keras": ["config.json", "model.weights.h5"],
        "shards.zip": ["model.safetensors"],
        "letter.docx": ["[Content_Types].xml", "word/document.xml"],
    }
    for name, members in archives.items():
        with zipfile.ZipFile(tmp_path / name, "w") as archive:
            for member in members:
                archive.writestr(member, npy(np.ones(2)) if member.endswith(("npy", "bare")) else "something else")
    np.savez(tmp_path / "empty.npz")
    causes = {
        "mixed.npz/model.pt": "PyTorch",
        "mixed.npz/notes.txt": "Unzip",
        "model.keras": "Keras",
        "model.npz": "PyTorch",
        "model.zip": "PyTorch",
        "shards.zip": "model.safetensors",
    }
    names, faults = listing_of(data_in(tmp_path))
    assert (names, list(faults)) == (["mixed.npz/.params", "mixed.npz/bare", "mixed.npz/x"], list(causes))
    assert all(cause in faults[name] for name, cause in causes.items())
