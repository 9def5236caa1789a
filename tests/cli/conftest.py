import json
import sys
from contextlib import chdir
from typing import NamedTuple

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
import zarr

from service.cli.main import main

X = np.arange(24, dtype=np.float32).reshape(2, 3, 4) - 5


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    np.save(folder / "x.npy", X)
    np.save(folder / "fortran.npy", np.asfortranarray(X).astype(">f4"))
    safetensors.numpy.save_file({"a/b": X, "half": X.astype(ml_dtypes.bfloat16)}, folder / "m.safetensors")
    zarr.create_array(folder / "z.zarr", name="tas", data=X, chunks=(1, 2, 3))
    (folder / "cut.npy").write_bytes((folder / "x.npy").read_bytes()[:-4])
    return folder


@pytest.fixture
def opserve(files, monkeypatch, capsys):
    def run(*words):
        monkeypatch.setattr(sys, "argv", ["opserve", *map(str, words)])
        main()
        return capsys.readouterr().out

    monkeypatch.chdir(files)
    return run


class Ended(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out, parse_constant=pytest.fail)


@pytest.fixture
def ended(monkeypatch, capsys, tmp_path_factory):
    """For commands whose status is part of their answer. A server's files are surveyed from an empty folder."""

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["opserve", *map(str, words)])
        is_a_remote_survey = words[0] in ("ls", "stats", "diff") and "--url" in words
        try:
            with chdir(tmp_path_factory.mktemp("empty") if is_a_remote_survey else "."):
                main()
        except SystemExit as stop:
            return Ended(stop.code, *capsys.readouterr())
        return Ended(0, *capsys.readouterr())

    return run


@pytest.fixture(params=["here", "on a server"])
def where(request):
    return [] if request.param == "here" else ["--url", request.getfixturevalue("server").url]
