"""Whatever else the folder of --store holds is never listed, read, counted, replaced or removed."""

import numpy as np
import pytest
from safetensors.numpy import save_file

from service.core.errors import Refusal
from service.core.specs import Spec
from service.storage.listing import Page
from service.storage.uploads import Uploads
from tests.storage.test_uploads import delete, put

LARGE = np.ones(1000)
QUOTA = LARGE.nbytes + 500
OURS = {"opserve": "1", "order": "C"}


def link_to_an_upload(path):
    save_file({"tensor": LARGE}, path.parent / "elsewhere", OURS)
    path.symlink_to("elsewhere")


FOREIGN = {
    "a checkpoint": lambda path: save_file({"w": LARGE}, path, {"format": "pt"}),
    "one tensor called tensor": lambda path: save_file({"tensor": LARGE}, path),
    "a tensor called opserve": lambda path: save_file({"opserve": LARGE}, path),
    "an upload that was added to": lambda path: save_file({"tensor": LARGE, "w": LARGE}, path, {"opserve": "1"}),
    "text": lambda path: path.write_text('"opserve"' * 1000),
    "an empty file": lambda path: path.touch(),
    "a folder": lambda path: path.mkdir(),
    "a link": link_to_an_upload,
    "a broken link": lambda path: path.symlink_to("nowhere"),
}


def version(path):
    status = path.lstat()
    return status.st_ino, status.st_mtime_ns


def code_of(change, *arguments):
    with pytest.raises(Refusal) as refused:
        change(*arguments)
    return refused.value.code


@pytest.mark.parametrize("kind", FOREIGN)
def test_what_is_not_an_upload_is_left_alone(tmp_path, kind):
    FOREIGN[kind](path := tmp_path / "model.safetensors")
    before, store = version(path), Uploads(tmp_path, QUOTA)
    assert code_of(put, store, "model", np.ones(1)) == "invalid_name"
    assert code_of(delete, store, "model") == code_of(store.open("model").__enter__) == "tensor_not_found"
    put(store, "fits", LARGE)
    assert [each.name for each in store.list(Page())] == ["fits"]
    assert version(path) == before


def test_a_file_that_comes_during_an_upload_is_not_replaced(tmp_path):
    store, path = Uploads(tmp_path, QUOTA), tmp_path / "model.safetensors"
    with store.begin("model", Spec(LARGE.dtype, (0,)), False) as upload:
        path.write_text("mine")
        assert code_of(store.commit, [upload], lambda: None) == "invalid_name"
    assert path.read_text() == "mine"


@pytest.mark.parametrize(
    "damage",
    [lambda data: data[:-1], lambda data: data[:50], lambda data: data.replace(b'"opserve":"1"', b'"opserve":"9"')],
    ids=["cut in its values", "cut in its header", "a later format"],
)
def test_an_upload_that_cannot_be_read_is_listed_and_can_be_replaced_or_deleted(tmp_path, damage):
    put(store := Uploads(tmp_path, 2**20), "x", LARGE)
    damaged = damage((tmp_path / "x.safetensors").read_bytes())
    for name in "xy":
        (tmp_path / f"{name}.safetensors").write_bytes(damaged)
    assert [(each.name, each.is_readable) for each in store.list(Page())] == [("x", False), ("y", False)]
    assert put(store, "x", LARGE)
    delete(store, "y")
    assert [(each.name, each.is_readable) for each in store.list(Page())] == [("x", True)]


def test_an_upload_that_the_safetensors_library_wrote_is_one(tmp_path):
    save_file({"tensor": LARGE}, tmp_path / "x.safetensors", OURS)
    store = Uploads(tmp_path, QUOTA)
    assert code_of(put, store, "y", LARGE) == "store_full"
    assert put(store, "x", LARGE)


def test_only_our_own_litter_is_swept(tmp_path):
    (tmp_path / ".incoming-mail").write_text("mine")
    (tmp_path / f".incoming-{'a' * 32}").mkdir()
    (tmp_path / f".incoming-{'b' * 32}").symlink_to(".incoming-mail")
    foreign = set(tmp_path.iterdir())
    (tmp_path / f".incoming-{'c' * 32}").touch()
    Uploads(tmp_path, QUOTA)
    assert set(tmp_path.iterdir()) == foreign | {tmp_path / ".lock"}


@pytest.mark.parametrize("make", ["symlink_to", "hardlink_to"])
def test_another_programs_lock_file_stops_the_start(tmp_path, make):
    (theirs := tmp_path / "pid").write_text("1234\n")
    getattr(tmp_path / ".lock", make)(theirs)
    assert code_of(Uploads, tmp_path, QUOTA) == "storage_unavailable"
    assert theirs.read_text() == "1234\n"
