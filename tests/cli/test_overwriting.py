"""What --output and --plot replace, and what they leave alone."""

import errno
import json
import os
import stat
import sys
import threading
from pathlib import Path

import matplotlib.figure
import numpy as np
import pytest
import zarr
from numpy.testing import assert_array_equal
from safetensors.numpy import load_file, save_file

from service.cli.drafts import SYNCED_FROM, drafting, writing_behind
from service.cli.flags import CommandError
from service.cli.local import Local
from service.core.specs import Spec
from service.storage.formats.npy_signature import signed_header

V = np.float32([1, -2, 3])


@pytest.fixture(autouse=True)
def folder(opserve, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("v.npy", V)
    return tmp_path


@pytest.fixture
def neighbours():
    Path("soft.npy").symlink_to("v.npy")
    Path("hard.npy").hardlink_to("v.npy")
    Path("here").symlink_to(".")
    save_file({"result": V}, "r.safetensors")
    save_file({"result": V, "other": V}, "two.safetensors")
    save_file({"w": V}, "w.safetensors")
    Path("m.safetensors.index.json").write_text(json.dumps({"weight_map": {"result": "r.safetensors"}}))
    zarr.create_array("z.zarr", name="group/v", data=V)
    np.save("own.npy", V)
    Path("twice.npy").write_bytes(2 * (signed_header(Spec(V.dtype, V.shape), False) + V.tobytes()))
    Path("r.npy").write_bytes(Path("r.safetensors").read_bytes())
    Path("notes.png").write_text("notes")
    Path("paper.pdf").write_text("%PDF-1.4 /Creator (TeX)")
    np.save("locked.npy", V)
    Path("locked.npy").chmod(0o444)


def snapshot():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("name", "flag", "target", "says"),
    [
        ("v.npy", "-o", "v.npy", "the input 'v.npy'"),
        ("v.npy", "-o", "here/soft.npy", "the input"),
        ("soft.npy", "-o", "hard.npy", "the input"),
        ("r.safetensors/result", "-o", "r.safetensors", "the input"),
        ("m.safetensors.index.json/result", "-o", "r.safetensors", "the input"),
        ("z.zarr/group/v", "-o", "z.zarr/group/v/new.npy", "the input"),
        ("z.zarr/group/v", "--plot", "here/z.zarr/new.png", "the input"),
        ("v.npy", "-o", "two.safetensors", "other than an earlier result"),
        ("v.npy", "-o", "w.safetensors", "other than an earlier result"),
        ("v.npy", "-o", "own.npy", "other than an earlier result"),
        ("v.npy", "-o", "twice.npy", "other than an earlier result"),
        ("v.npy", "-o", "r.npy", "other than an earlier result"),
        ("v.npy", "-o", "locked.npy", "read-only"),
        ("v.npy", "--plot", "notes.png", "other than an earlier result"),
        ("v.npy", "--plot", "paper.pdf", "other than an earlier result"),
    ],
)
def test_a_loss_is_refused_before_the_work_unless_forced(opserve, neighbours, monkeypatch, name, flag, target, says):
    before = snapshot()
    with monkeypatch.context() as patch:
        patch.delattr(Local, "write")
        patch.delattr(Local, "answer")
        with pytest.raises(SystemExit, match=f"{says}.*--force"):
            opserve("run", "abs", name, flag, target)
    assert snapshot() == before
    if flag == "-o":
        opserve("run", "abs", name, flag, target, "--force")
        assert_array_equal(np.load(target) if target.endswith(".npy") else load_file(target)["result"], abs(V))


def test_standard_inputs_file_is_an_input(opserve, monkeypatch):
    with Path("v.npy").open() as file:
        monkeypatch.setattr(sys, "stdin", file)
        with pytest.raises(SystemExit, match="the input '-'"):
            opserve("run", "abs", "-", "-o", "v.npy")


def test_a_servers_file_on_this_machine_is_an_input(opserve, server, data_folder):
    np.save(path := data_folder / "served.npy", V)
    with pytest.raises(SystemExit, match="server's own file"):
        opserve("run", "abs", "file:served.npy", "-o", path, "--url", server.url)
    assert_array_equal(np.load(path), V)


@pytest.mark.parametrize("target", ["y.npy", "y.safetensors", "y.png", "y.svg", "y.pdf", "y.jpg"])
def test_an_empty_file_or_an_earlier_result_is_replaced(opserve, target):
    flag = "-o" if target.endswith(("npy", "safetensors")) else "--plot"
    (path := Path(target)).touch(0o640)
    mode = path.stat().st_mode
    opserve("run", "abs", "v.npy", flag, target)
    first = path.read_bytes()
    opserve("run", "square", "v.npy", flag, target)
    assert path.read_bytes() not in (b"", first)
    assert path.stat().st_mode == mode


@pytest.mark.parametrize("target", ["y.png", "y.svg", "y.pdf", "y.jpg"])
def test_a_picture_that_is_the_users_own_or_that_they_edited_is_kept(opserve, target):
    matplotlib.figure.Figure(figsize=(1, 1)).savefig(target)
    for _ in "their own", "ours, edited":
        before = snapshot()
        with pytest.raises(SystemExit, match=r"other than an earlier result.*--force"):
            opserve("run", "abs", "v.npy", "--plot", target)
        assert snapshot() == before
        opserve("run", "abs", "v.npy", "--plot", target, "--force")
        assert snapshot() != before
        Path(target).write_bytes(Path(target).read_bytes() + b"\n")


@pytest.mark.parametrize(
    ("words", "says"),
    [
        (["-o", "y.txt"], "a name that ends in"),
        (["-o", "y"], "a name that ends in"),
        (["-o", "folder.npy"], "is a folder"),
        (["-o", "link.npy", "--plot", "y.png"], "the same file"),
    ],
)
def test_what_cannot_be_written_is_refused_even_if_forced(opserve, words, says):
    Path("folder.npy").mkdir()
    Path("link.npy").symlink_to("y.png")
    before = snapshot()
    with pytest.raises(SystemExit, match=says):
        opserve("run", "abs", "v.npy", *words, "--force")
    assert snapshot() == before


def test_a_descriptor_is_written_to_even_if_it_is_a_files(opserve):
    with Path("log").open("ab", buffering=0) as log:
        log.write(b"before")
        opserve("run", "abs", "v.npy", "-o", f"/dev/fd/{log.fileno()}")
    with Path("log").open("rb") as log:
        assert log.read(6) == b"before"
        assert_array_equal(np.load(log), abs(V))


def test_a_file_that_appears_during_the_work_is_kept(opserve, monkeypatch):
    write = Local.write

    async def write_beside_another_program(*arguments):
        Path("y.npy").write_text("notes")
        await write(*arguments)

    monkeypatch.setattr(Local, "write", write_beside_another_program)
    before = snapshot()
    with pytest.raises(SystemExit, match="other than an earlier result"):
        opserve("run", "abs", "v.npy", "-o", "y.npy")
    assert snapshot() == before | {Path("y.npy"): b"notes"}


def test_a_failed_picture_leaves_the_earlier_one(opserve, monkeypatch):
    def fail_halfway(_, file, **__):
        file.write(b"half")
        raise OSError(28, "No space left on device")

    opserve("run", "abs", "v.npy", "--plot", "y.png")
    before = snapshot()
    monkeypatch.setattr(matplotlib.figure.Figure, "savefig", fail_halfway)
    with pytest.raises(SystemExit, match=r"Cannot write y\.png: No space"):
        opserve("run", "abs", "v.npy", "--plot", "y.png", "-o", "y.npy")
    assert snapshot() == before


def test_a_draft_is_private_and_is_synced_before_it_replaces_a_file(monkeypatch):
    (path := Path("y.npy")).write_bytes(b"old")
    path.chmod(0o600)
    at_each_sync = []
    monkeypatch.setattr(os, "fsync", lambda _: at_each_sync.append(path.read_bytes()))
    with drafting(path, lambda _: None) as draft:
        assert stat.S_IMODE(os.fstat(draft.fileno()).st_mode) == 0o600
        draft.write(b"new")
    assert at_each_sync == [b"old", b"new"]


def test_a_write_that_the_disk_fails_in_the_background_leaves_the_old_file(tmp_path, monkeypatch):
    (path := tmp_path / "model.safetensors").write_bytes(b"old")
    has_failed = threading.Event()

    def fsync(_):
        if not has_failed.is_set():  # the system tells only once
            has_failed.set()
            raise OSError(errno.EIO, os.strerror(errno.EIO))

    def write_it():
        with drafting(path, lambda _: None) as draft, writing_behind(draft) as write:
            write(memoryview(bytes(SYNCED_FROM)), 0)
            assert has_failed.wait(10)

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(CommandError, match="Input/output error"):
        write_it()
    assert path.read_bytes() == b"old"
    assert not list(tmp_path.glob(".opserve-*"))
