"""The cache of compiled loops, with one small loop in a folder of the test's own."""

import importlib
import os
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

pytestmark = pytest.mark.slow

VERSION = "0123456789abcdef"


def total(x):
    return x[0] + x[1]


@pytest.fixture
def cache():
    """Imported only now, as that loads every loop."""
    module = importlib.import_module("service.kernels.compiled.cache")
    module._warn_once.cache_clear()
    return module


@pytest.fixture
def jit(cache, monkeypatch, tmp_path):
    module = importlib.import_module("service.kernels.compiled.jit")
    monkeypatch.setattr(module, "CACHE_FOLDER", tmp_path / "kernels" / VERSION)
    return module


@pytest.fixture
def compiles(jit, monkeypatch):
    """Whether a process that started now would compile the loop. Either way it works."""

    def start():
        monkeypatch.setattr(jit, "_MADE", Counter())
        loop = jit.loop(jit.array(jit.types.float32, 1))(total)
        assert loop(np.float32([1, 2])) == 3
        return bool(loop.stats.cache_misses)

    return start


def test_a_loop_is_compiled_once_and_the_log_says_so(compiles, caplog):
    assert [compiles(), compiles()] == [True, False]
    assert [each[:21] for each in caplog.messages] == ["Compiling the kernels"]


def test_other_types_raise_and_are_not_compiled(jit):
    with pytest.raises(TypeError, match="No matching definition"):
        jit.loop(jit.array(jit.types.float32, 1))(total)(np.float64([1, 2]))


def test_loops_of_one_function_are_kept_apart(jit):
    def adding(number):
        return jit.loop(jit.types.int64)(lambda x: x + number)

    assert [adding(1)(0), adding(2)(0)] == [1, 2]


@pytest.mark.parametrize(
    "damage",
    [
        lambda file: file.write_bytes(b""),
        lambda file: file.write_bytes(file.read_bytes()[:-100]),
        lambda file: file.write_bytes(file.read_bytes().replace(b"ELF", b"ELK")),
        lambda file: file.chmod(0o666),
    ],
    ids=["empty", "cut", "changed", "anyone's"],
)
def test_a_file_that_cannot_be_trusted_is_made_again(jit, compiles, damage):
    compiles()
    (file,) = jit.CACHE_FOLDER.iterdir()
    damage(file)
    assert [compiles(), compiles()] == [True, False]


def test_a_read_only_cache_is_used(cache, compiles, monkeypatch):
    def refuse(*_, **__):  # permissions would not stop root
        raise PermissionError

    compiles()
    for writing in ("mkdir", "utime", "replace"):
        monkeypatch.setattr(os, writing, refuse)
    assert not compiles()


@pytest.mark.parametrize("home", ["a file", None])
def test_with_no_place_for_it_each_start_compiles(jit, compiles, monkeypatch, tmp_path, caplog, home):
    (tmp_path / "a file").touch()
    monkeypatch.setattr(jit, "CACHE_FOLDER", home and tmp_path / home / VERSION)
    assert [compiles(), compiles()] == [True, True]
    assert caplog.text.count("Set XDG_CACHE_HOME") == 1


def test_a_user_with_no_home_gets_no_cache_in_the_working_folder(cache, monkeypatch):
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setattr(os.path, "expanduser", lambda path: path)  # as it does for such a user
    assert cache.folder_of_this_version() is None


def test_loops_with_bounds_checks_are_kept_apart(cache, monkeypatch):
    before = cache.folder_of_this_version()
    monkeypatch.setattr(cache.numba.config, "BOUNDSCHECK", not cache.numba.config.BOUNDSCHECK)
    assert cache.folder_of_this_version() != before


def test_a_start_waits_for_another_that_is_compiling(cache, jit, compiles):
    compiles()
    with ThreadPoolExecutor(1) as pool:
        with cache.CachedLoop(jit.CACHE_FOLDER, "total").turn():
            second = pool.submit(compiles)
            with pytest.raises(TimeoutError):
                second.result(0.3)
        assert not second.result()


def test_only_versions_that_have_long_gone_unused_are_removed(cache, jit, compiles):
    versions, long_ago = jit.CACHE_FOLDER.parent, time.time() - cache.KEPT_SECONDS - 60
    for name in (VERSION, "a" * 16, "b" * 16, "notes"):
        (versions / name).mkdir(parents=True)
        if name != "b" * 16:
            os.utime(versions / name, (long_ago, long_ago))
    compiles()
    assert {each.name for each in versions.iterdir()} == {VERSION, "b" * 16, "notes"}


def test_bounds_checks_reach_into_steps_and_shared_loops(jit, monkeypatch):
    monkeypatch.setenv("NUMBA_BOUNDSCHECK", "1")
    line = jit.array(jit.types.float32, 1)
    for declare in jit.step, jit.shared_loop(line):
        inner = declare(total)
        outer = jit.loop(line)(lambda x: inner(x))  # noqa: B023 - it is compiled at once
        assert outer(np.float32([1, 2])) == 3
        with pytest.raises(IndexError):
            outer(np.float32([1]))
    monkeypatch.undo()
    jit.numba.config.reload_config()
