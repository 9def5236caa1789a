"""Patterns on the command line, and the series that `ls` finds."""

import json
import shutil
import uuid

import numpy as np
import pytest

from tests.storage.test_series import write


@pytest.fixture
def folder(data_folder, monkeypatch):
    folder = data_folder / uuid.uuid4().hex
    for run in 1, 2:
        for day in 0, 1, 2:
            write(folder / f"r{run}/tas_{day:02}.nc", [day], format="NETCDF3_CLASSIC")
    for number in 1, 2, 10:
        np.save(folder / f"w{number}.npy", np.full((2, 3), number, "u1"))
    monkeypatch.chdir(folder)
    yield folder
    shutil.rmtree(folder)


@pytest.fixture(params=["here", "on a server"])
def ls(request, ended, folder):
    def run(inner="", *flags):
        if request.param == "here":
            return ended("ls", folder / inner, *flags)
        return ended("ls", f"{folder.name}/{inner}", *flags, "--url", request.getfixturevalue("server").url)

    return run


def lines(ended):
    return [" ".join(line.split()) for line in ended.out.splitlines()]


def test_ls_folds_each_series_and_does_not_join_two_runs(ls):
    days = "time 2000-01-01..2000-01-03"
    of_a_run = [
        "{}/tas_00.nc/lat (+2 alike) float64 2 16 B lat 10..20",
        f"{{}}/tas_*.nc/tas 3 float32 3x2 24 B K {days}, lat 10..20 (noleap)",
        f"{{}}/tas_*.nc/time 3 float64 3 24 B hours since 2000-01-01 {days} (noleap)",
    ]
    assert lines(ls()) == [
        "name files dtype shape size units dimensions",
        *(line.format(run) for run in ("r1", "r2") for line in of_a_run),
        "w*.npy 3 uint8 6x3 18 B",
    ]
    assert len(lines(ls("", "--each"))) == 1 + 18 + 3


def test_json_has_every_array_and_the_series_beside_them(ls):
    found = ls("r1", "--json").json
    assert len(found["arrays"]) == 9
    assert [each["name"] for each in found["series"]] == ["tas_*.nc/tas", "tas_*.nc/time"]
    assert found["series"][0]["members"] == [f"tas_0{day}.nc/tas" for day in range(3)]


def test_a_pattern_that_matches_others_or_is_refused_is_not_offered(ls, folder):
    write(folder / "r1/tas_mean.nc", [9], format="NETCDF3_CLASSIC")
    write(folder / "r2/tas_03.nc", [2], format="NETCDF3_CLASSIC")
    np.save(folder / "weights.npy", np.ones((2, 3), "u1"))
    assert [each["name"] for each in ls("", "--json").json["series"]] == ["r1/tas_??.nc/tas", "r1/tas_??.nc/time"]


def test_ls_takes_a_pattern(ls):
    found = ls("r1/*.nc", "--json").json
    assert [(each["name"], each["shape"]) for each in found["arrays"]] == [("tas", [3, 2]), ("time", [3])]
    assert ls("r1/*.nc/tas", "--json").json["arrays"][0]["files"] == 3
    assert "No file matches" in ls("r1/x*.nc/tas").status


def test_a_quoted_pattern_is_an_input(ended, folder):
    (output,) = json.loads(ended("eval", "w[:, 0]", "w=w*.npy", "--json").out)["outputs"]
    assert output["data"] == [1, 1, 2, 2, 10, 10]
    assert ended("stats", "r1/*.nc/tas", "--json").json["arrays"][0]["greatest"] == 2.5


@pytest.mark.parametrize("words", [["run", "mean"], ["ls"], ["stats"]])
def test_a_pattern_that_the_shell_expanded_gets_advice(ended, folder, words):
    status, _, err = ended(*words, "w1.npy", "w10.npy", "w2.npy")
    assert "quote it to read its files as one array, as in '*.npy'" in f"{status} {err}"
    status, _, err = ended(*words, "r1/tas_00.nc", "r1/tas_01.nc")
    assert "as in '*.nc/<array>'" in f"{status} {err}"


def test_an_output_never_replaces_a_member(ended, folder):
    before = (folder / "w2.npy").read_bytes()
    assert "is where the input 'w*.npy' is stored" in ended("eval", "w + 1", "w=w*.npy", "-o", "w2.npy").status
    assert (folder / "w2.npy").read_bytes() == before
