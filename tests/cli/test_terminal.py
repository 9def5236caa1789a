"""The command as a process: terminals, pipes and signals."""

import os
import pty
import select
import signal
import subprocess
import sys
import termios
import time
from contextlib import contextmanager

import numpy as np
import pytest

OPSERVE = (sys.executable, "-m", "service")
ENDLESS = ("eval", "sum(exp(v[:, None] * v))", "v=v.npy")


@pytest.fixture
def folder(tmp_path):
    np.save(tmp_path / "v.npy", np.zeros(2**20))
    return tmp_path


@contextmanager
def handing_down(on_ctrl_c=signal.SIG_DFL):
    """A child inherits which signals are ignored, and these tests may themselves run under `nohup` or `&`."""
    wanted = {signal.SIGINT: on_ctrl_c, signal.SIGHUP: signal.SIG_DFL}
    usual = {number: signal.signal(number, handler) for number, handler in wanted.items()}
    try:
        yield
    finally:
        for number, handler in usual.items():
            signal.signal(number, handler)


@contextmanager
def on_a_terminal(*words, cwd):
    """The process, and a function that reads its screen until some bytes have appeared."""
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 80))

    def shown_until(wanted):
        shown = b""
        while wanted not in shown:
            assert select.select([screen], [], [], 30)[0], shown
            shown += os.read(screen, 4096)
        return shown

    env = os.environ | {"TERM": "xterm", "NO_COLOR": ""}
    with handing_down():
        process = subprocess.Popen([*OPSERVE, *words], cwd=cwd, env=env, stdout=terminal, stderr=terminal)
    with process:
        try:
            yield process, shown_until
        finally:
            process.kill()
            os.close(terminal)
            os.close(screen)


def test_a_terminal_gets_a_bar_and_ctrl_c_ends_quietly(folder, where):
    with on_a_terminal(*ENDLESS, "-o", "out.npy", *where, cwd=folder) as (process, shown_until):
        shown_until(b"%|")
        process.send_signal(signal.SIGINT)
        assert process.wait(10) == 130
        assert b"Traceback" not in shown_until(b" \r")
    assert [path.name for path in folder.iterdir()] == ["v.npy"]


@pytest.mark.parametrize(("number", "on_ctrl_c"), [(signal.SIGTERM, signal.SIG_IGN), (signal.SIGHUP, signal.SIG_DFL)])
def test_a_signal_leaves_no_draft_and_no_copy_of_standard_input(folder, number, on_ctrl_c):
    """A script's background job inherits that Ctrl-C is ignored."""
    words = [*OPSERVE, *ENDLESS[:2], "v=-", "-o", "out.npy"]
    with handing_down(on_ctrl_c), (folder / "v.npy").open() as piped:
        env = os.environ | {"TMPDIR": str(folder)}
        process = subprocess.Popen(words, cwd=folder, env=env, stdin=piped, stderr=subprocess.PIPE)
    with process:
        try:
            while not list(folder.glob(".*.part")):
                assert process.poll() is None
                time.sleep(0.01)
            assert list(folder.glob("opserve-*/-"))
            process.send_signal(number)
            assert (process.wait(10), process.stderr.read()) == (128 + number, b"")
        finally:
            process.kill()
    assert [path.name for path in folder.iterdir()] == ["v.npy"]


def test_only_a_terminal_gets_styles(folder, ended):
    with on_a_terminal("stats", "v.npy", cwd=folder) as (_, shown_until):
        assert b"\x1b[1m" in shown_until(b"1048576")
    status, out, err = ended("stats", folder / "v.npy")
    assert (status, "\x1b" in out, err) == (0, False, "")


@pytest.mark.parametrize(("words", "status"), [(["run", "abs", "v.npy", "--json"], 0), (["stats", "v.npy"], 141)])
def test_a_closed_pipe_ends_quietly(folder, words, status):
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*OPSERVE, *words], cwd=folder, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (status, b"")


def test_small_work_imports_no_server_and_no_optional_library(folder):
    def imported(*words):
        done = subprocess.run(
            [sys.executable, "-X", "importtime", *OPSERVE[1:], *words], cwd=folder, capture_output=True
        )
        assert done.returncode == 0
        return {line.rpartition("|")[2].strip() for line in done.stderr.decode().splitlines()}

    heavy = {"fastapi", "uvicorn", "httpx", "zarr", "h5py", "obstore", "distributed", "matplotlib"}
    assert not imported("--help") & {"numpy", "pydantic", *heavy}
    assert imported("run", "sum", "v.npy") & {"numpy", *heavy} == {"numpy"}


def modules_after(program, folder):
    program += "\nimport sys; print(*sys.modules, file=sys.stderr)"
    done = subprocess.run([sys.executable, "-c", program], cwd=folder, capture_output=True, text=True, check=True)
    return set(done.stderr.split())


SELDOM_USED = {
    *(f"service.ops.families.{family}" for family in ("covariance", "order", "product", "window")),
    *(f"service.storage.formats.{format}" for format in ("gguf", "hdf5", "parquet", "zipped")),
    "pydantic_settings",
}


@pytest.mark.parametrize("words", [["stats", "v.npy"], ["diff", "v.npy", "v.npy"], ["eval", "sum(x / 2)", "x=v.npy"]])
def test_a_command_imports_only_the_ops_and_formats_that_it_uses(folder, words):
    program = f"import sys; from service.cli.main import main; sys.argv[1:] = {words}; main()"
    assert not modules_after(program, folder) & SELDOM_USED


def test_a_server_imports_every_op_and_format_before_it_is_ready(folder):
    assert modules_after("from service.api.app import create_app; create_app()", folder) >= SELDOM_USED
