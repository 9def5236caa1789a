"""Which kernels a server or a command gets, and when it loads them."""

import json
import os
import subprocess
import sys

import ml_dtypes
import numpy as np
import psutil
import pytest
import safetensors.numpy

from harness.calls import execute, npy, post
from harness.servers import free_port, running_server, wait_until
from service.kernels import stand_ins
from tests.api.test_stock_server import STOCK

UNSET = {"OPSERVE_KERNELS": ""}
WITHOUT_NUMBA = "import sys; sys.modules['numba'] = None"
DTYPES = (np.float32, ml_dtypes.bfloat16, np.float16, np.int8, np.uint16, np.int64)
EXPRESSIONS = [
    *(f"{op}(x{axes})" for op in ("sum", "var", "norm2", "imin", "amax", "median") for axes in ("", ", dimensions=0")),
    *("sum(x * x, dimensions=1)", "sum(x > 3)", "sum(x[::2, ::-1])", "sum(transpose(x), dimensions=0)"),
    *(
        "sum(softmax(x, dimensions=1))",
        "top_k(x, k=3, dimensions=1)",
        "histogram(x, bins=8)",
        "max(cumsum(x, dimensions=0))",
        "sum(x @ transpose(x))",
    ),
]


@pytest.fixture(scope="module")
def warm():
    """So that no server or command of these tests has to compile them, and say so."""
    stand_ins.load("compiled")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kernels")
    x = np.random.default_rng(0).uniform(0, 100, (300, 500))
    safetensors.numpy.save_file({np.dtype(each).name: x.astype(each) for each in DTYPES}, folder / "m.safetensors")
    np.save(folder / "x.npy", x.astype(np.float32))
    return folder


def command_after(statement):
    return sys.executable, "-c", f"{statement}\nfrom service.cli.main import main; main()"


def has_numba(pid):
    return any("llvmlite" in each.path for each in psutil.Process(int(pid)).memory_maps())


def test_the_tests_choice_holds_for_their_servers(server, pytestconfig):
    assert f"with {pytestconfig.getoption('--kernels')} kernels" in server.log
    assert stand_ins.in_use() == pytestconfig.getoption("--kernels")


def test_by_default_a_server_has_compiled_kernels_and_no_request_imports_or_compiles(warm, folder):
    telling = {"PYTHONPROFILEIMPORTTIME": "1", "NUMBA_DUMP_BYTECODE": "1", "PYTHONUNBUFFERED": "1"}
    with running_server("--data", folder, env=UNSET | telling) as server:
        wait_until(lambda: server.client.get("/health/live"))
        at_the_start = server.log
        assert "with compiled kernels" in at_the_start
        assert "service.kernels.compiled.jit" in at_the_start
        for dtype in DTYPES:
            x = np.arange(60).reshape(6, 10).astype(dtype)
            assert execute(server.client, "sum", x) == 1770
            inputs = {"x": {"file": f"m.safetensors/{x.dtype.name}"}}
            for text in EXPRESSIONS:
                reply = post(
                    server.client, {"inputs": inputs, "steps": [{"name": "y", "expression": text}]}, "/v1/graph"
                )
                assert reply.status_code == 200, reply.text
        server.client.post("/v1/ops/sum", content=iter([npy(np.ones(10**6, np.float32))])).raise_for_status()
        server.client.post("/v1/stats", json={"file": "m.safetensors"}).raise_for_status()
        assert server.log.removeprefix(at_the_start) == ""


@pytest.mark.slow
@pytest.mark.parametrize("kernels", ["compiled", "numpy"])
def test_each_worker_has_loaded_the_choice_when_it_starts_to_serve(warm, kernels):
    with running_server("--workers", 2, "--kernels", kernels) as server:
        wait_until(lambda: server.log.count("startup complete") == 2, 60)
        messages = [json.loads(line)["message"] for line in server.log.splitlines()]
        workers = [each.partition("[")[2].rstrip("]") for each in messages if "Started server process" in each]
        assert list(map(has_numba, workers)) == [kernels == "compiled"] * 2


@pytest.mark.slow
def test_a_stock_server_loads_them_too(warm):
    with running_server(command=(sys.executable, "-c", STOCK), env=UNSET) as server:
        assert has_numba(server.process.pid)


@pytest.fixture(params=["absent", "broken"])
def no_numba(request, tmp_path):
    """A command that cannot import it, and what that says."""
    if request.param == "absent":
        return command_after(WITHOUT_NUMBA), "--kernels compiled needs opserve's fast extra"
    (tmp_path / "numba.py").write_text("raise ImportError('Numba needs an older NumPy')")
    return command_after(f"import sys; sys.path.insert(0, {str(tmp_path)!r})"), "Numba needs an older NumPy"


@pytest.mark.slow
def test_with_no_numba_a_server_has_numpys_kernels(no_numba):
    command, reason = no_numba
    with running_server(command=command, env=UNSET) as server:
        assert execute(server.client, "sum", np.float32([1, 2])) == 3
        assert "with numpy kernels" in server.log
        assert (reason in server.log) == ("older" in reason), "only a broken one is worth a warning"


@pytest.mark.slow
@pytest.mark.parametrize("words", [["serve", "--workers", "2"], ["run", "sum", "x.npy"]])
def test_with_no_numba_asking_for_compiled_kernels_is_an_error_of_one_line(no_numba, folder, words):
    command, reason = no_numba
    env = os.environ | {"OPSERVE_PORT": str(free_port())}
    words = [*command, *words, "--kernels", "compiled"]
    done = subprocess.run(words, cwd=folder, env=env, capture_output=True, text=True, timeout=60)
    (line,) = done.stderr.splitlines()
    assert done.returncode == 1
    assert reason in line


def loads_numba(folder, words, first="", **variables):
    telling = "import atexit, sys; atexit.register(lambda: print('numba' in sys.modules, file=sys.stderr))"
    command = [*command_after(f"{telling}\n{first}"), *words]
    done = subprocess.run(command, cwd=folder, env=os.environ | UNSET | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stderr.split()[-1] == "True"


WORK = [
    ["stats", "m.safetensors"],
    ["eval", "sum(x)", "x=x.npy"],
    pytest.param(["eval", "sum(x)", "x=m.safetensors/{n}"], marks=pytest.mark.slow),
    pytest.param(["eval", "abs(x)", "x=m.safetensors/{n}", "-o", "out.safetensors"], marks=pytest.mark.slow),
]
ALL_WORK_IS_LONG = "import service.cli.local; service.cli.local.LONG_WORK = 1000"


@pytest.mark.parametrize("words", [["ls", "."], *WORK])
def test_a_short_command_does_not_load_numba(folder, words):
    assert not loads_numba(folder, words)


@pytest.mark.slow
@pytest.mark.parametrize("words", WORK)
def test_a_long_command_does(warm, folder, words):
    assert loads_numba(folder, words, ALL_WORK_IS_LONG)


@pytest.mark.slow
def test_a_command_can_be_told(warm, folder):
    words = ["run", "sum", "x.npy"]
    assert loads_numba(folder, [*words, "--kernels", "compiled"])
    assert loads_numba(folder, words, OPSERVE_KERNELS="compiled")
    assert not loads_numba(folder, [*words, "--kernels", "numpy"], ALL_WORK_IS_LONG)
