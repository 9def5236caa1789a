"""The package works when installed outside the checkout, with none of the extras."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.calls import execute, post, refusal
from tests.servers import running_server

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
    with running_server("--data", "data", command=[tmp_path / "venv/bin/opserve"], cwd=tmp_path) as server:
        assert execute(server.client, "countNonZero", np.array([1, 0, 2])) == 2
        assert server.client.get("/docs/static/swagger-ui-bundle.js").status_code == 200
        reply = post(server.client, {"op": "sum", "inputs": [{"file": "x.zarr"}]})
        assert "zarr extra" in refusal(reply, 422, "unreadable_file")["detail"]
