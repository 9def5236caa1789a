"""The package works when installed outside the checkout, with no extras and with all, and beside the Python client."""

import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from harness import servers
from harness.calls import execute
from harness.servers import running_server
from interop.environments import environment
from service.core.extras import MODULES
from tests.storage.samples import assert_unreadable, save_gguf, save_zarr, small_netcdf, small_parquet, values_of

ROOT = Path(__file__).parent.parent
NEEDING_EXTRAS = {"zarr": "x.zarr", "netcdf": "4.nc/t", "gguf": "x.gguf/w", "parquet": "x.parquet/x"}


def printed(*words):
    return subprocess.check_output(words, text=True).split()


def assert_asks(venv, server, name):
    words = [venv / "bin/opserve", "run", "add", name, "0", "--slice", "0,0", "--url", server.url]
    assert subprocess.check_output(words, cwd=venv, text=True).split()[1] == "1."


def test_the_command_and_the_client_outlive_each_other(tmp_path, server):
    def pip(*words):
        subprocess.run([sys.executable, "-m", "pip", "--quiet", "--python", venv, *words], cwd=venv, check=True)

    venv = tmp_path / "venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    np.save(venv / "x.npy", np.ones((1, 1)))
    pip("install", ROOT / "clients/python", "-c", ROOT / "requirements/serve.txt")
    pip("install", ROOT, "-c", ROOT / "requirements/serve.txt")
    pip("uninstall", "--yes", "opserve-client")
    assert_asks(venv, server, "x.npy")
    pip("install", ROOT / "clients/python")
    pip("uninstall", "--yes", "opserve")
    program = f"import opserve_client; assert opserve_client.Client({server.url!r}).execute('sum', [1, 2]) == 3"
    subprocess.run([venv / "bin/python", "-c", program], cwd=venv, check=True)


@pytest.fixture(scope="module", params=["wheel", "git"])
def source(request, tmp_path_factory):
    if request.param == "git":
        return f"git+{ROOT.as_uri()}"
    folder = tmp_path_factory.mktemp("wheel")
    subprocess.run([sys.executable, "-m", "pip", "--quiet", "wheel", "--no-deps", ROOT], cwd=folder, check=True)
    return next(folder.glob("opserve-*.whl")).as_uri()


@pytest.fixture
def newcomer(tmp_path, monkeypatch):
    """A folder with a file of each kind in data/, from which nothing leads to the checkout or chooses the kernels."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.delitem(servers.ENVIRONMENT, "OPSERVE_KERNELS")
    values = np.arange(1, 7, dtype="float32").reshape(2, 3)
    save_zarr(tmp_path / "data/x.zarr", values)
    save_gguf(tmp_path / "data/x.gguf", {"w": values})
    (tmp_path / "data/x.parquet").write_bytes(small_parquet())
    (tmp_path / "data/3.nc").write_bytes(small_netcdf("NETCDF3_CLASSIC"))
    (tmp_path / "data/4.nc").write_bytes(small_netcdf("NETCDF4"))
    return tmp_path


def test_with_no_extras(newcomer, source):
    def pip(*words):
        subprocess.run([sys.executable, "-m", "pip", "--quiet", "--python", "venv/bin/python", *words], check=True)

    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "venv"], check=True)
    pip("install", "-c", ROOT / "requirements/serve.txt", source)
    opserve = newcomer / "venv/bin/opserve"
    with running_server("--data", "data", command=[opserve]) as server:
        assert execute(server.client, "countNonZero", np.array([1, 0, 2])) == 2
        assert "with numpy kernels" in server.log
        assert server.client.get("/docs/static/swagger-ui-bundle.js").status_code == 200
        advice = {extra: assert_unreadable(server.client, name) for extra, name in NEEDING_EXTRAS.items()}
        assert all(f"{extra} extra" in detail for extra, detail in advice.items())
        assert values_of(server.client, "3.nc/t").sum() == 21
        assert_asks(newcomer / "venv", server, "file:3.nc/t")
    assert printed(opserve, "eval", "sum(t * 2)", "t=data/3.nc/t") == ["float64[]", "42."]
    on_s3 = subprocess.run([opserve, "serve", "--data", "s3://b"], capture_output=True, text=True)
    assert "pip install 'botocore>=" in on_s3.stderr

    pip(*shlex.split(advice["zarr"].partition("with: pip ")[2]))
    assert printed(opserve, "run", "sum", "data/x.zarr") == ["float32[]", "21."]


def test_with_all_extras(newcomer, source):
    opserve = environment(newcomer / "venv", f"opserve[all] @ {source}") / "opserve"
    with running_server("--data", "data", command=[opserve]) as server:
        assert [values_of(server.client, name).sum() for name in NEEDING_EXTRAS.values()] == [21] * 4
        assert "with compiled kernels" in server.log
    printed(opserve, "eval", "t", "t=data/4.nc/t", "--plot", "t.png")
    with Image.open("t.png") as picture:
        assert picture.entropy() > 1
    program = "from service.core import extras; print(*filter(extras.is_installed, extras.MODULES))"
    assert printed(opserve.with_name("python"), "-c", program) == list(MODULES)
