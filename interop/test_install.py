"""The package works when installed outside the checkout, with none of the extras."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from harness.calls import execute
from harness.servers import running_server
from tests.storage.samples import assert_unreadable, small_netcdf

ROOT = Path(__file__).parent.parent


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
    evaluate = [tmp_path / "venv/bin/opserve", "eval", "sum(t * 2)", "t=data/3.nc/t"]
    assert subprocess.check_output(evaluate, cwd=tmp_path, text=True).split() == ["float64[]", "42."]
    on_s3 = subprocess.run([tmp_path / "venv/bin/opserve", "serve", "--data", "s3://b"], capture_output=True, text=True)
    assert "pip install -e '.[s3]'" in on_s3.stderr
