"""The package works when installed outside the checkout, with none of the extras, and beside the Python client."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from harness.calls import execute
from harness.servers import running_server
from tests.storage.samples import assert_unreadable, small_netcdf

ROOT = Path(__file__).parent.parent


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


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_opserve_serves(tmp_path, source):
    def pip(*words):
        subprocess.run([sys.executable, "-m", "pip", "--quiet", *words], cwd=tmp_path, check=True)

    requirement = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        pip("wheel", "--no-deps", ROOT)
        (requirement,) = tmp_path.glob("opserve-*.whl")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    pip("--python", "venv/bin/python", "install", "-c", ROOT / "requirements/serve.txt", requirement)

    (tmp_path / "data/x.zarr").mkdir(parents=True)
    (tmp_path / "data/x.zarr/.zarray").write_text("{}")
    (tmp_path / "data/3.nc").write_bytes(small_netcdf("NETCDF3_CLASSIC"))
    (tmp_path / "data/4.nc").write_bytes(small_netcdf("NETCDF4"))
    with running_server("--data", "data", command=[tmp_path / "venv/bin/opserve"], cwd=tmp_path) as server:
        assert execute(server.client, "countNonZero", np.array([1, 0, 2])) == 2
        assert server.client.get("/docs/static/swagger-ui-bundle.js").status_code == 200
        for name, extra in ("x.zarr", "zarr"), ("4.nc/t", "netcdf"):
            assert f"pip install -e '.[{extra}]'" in assert_unreadable(server.client, name)
        assert execute(server.client, "sum", {"file": "3.nc/t"}) == 21
        assert_asks(tmp_path / "venv", server, "file:3.nc/t")
    evaluate = [tmp_path / "venv/bin/opserve", "eval", "sum(t * 2)", "t=data/3.nc/t"]
    assert subprocess.check_output(evaluate, cwd=tmp_path, text=True).split() == ["float64[]", "42."]
    on_s3 = subprocess.run([tmp_path / "venv/bin/opserve", "serve", "--data", "s3://b"], capture_output=True, text=True)
    assert "pip install -e '.[s3]'" in on_s3.stderr
