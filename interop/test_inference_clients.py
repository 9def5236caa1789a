"""The stock KServe and MLServer clients, each in an environment of its own."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from harness.servers import running_server
from interop.environments import environment

HERE = Path(__file__).parent / "inference"
EXPECTED = {
    "kserve": {
        "live": True,
        "ready": True,
        "model": True,
        "listed": [9, 8],
        "binary": [9, 8],
        "sums": [3, 7],
        "function": {"id": "id-7", "places": [[1, 2]], "values": [[5, 3]]},
        "binary function": {"id": "id-7", "values": [[5, 3]]},
    },
    "mlserver": {
        "by input": [[0, -1], [1, 0]],
        "by request": [[1, 4], [9, 16]],
        "first op": "countNonZero",
        "server": "opserve",
        "model": "reduce_sum",
        "function": [[2], [4]],
        "its outputs": ["places", "values"],
    },
}


@pytest.fixture(scope="module")
def server():
    with running_server("--functions", HERE / "functions.toml") as running:
        yield running


@pytest.mark.parametrize("name", EXPECTED)
def test_a_stock_client_works(server, tmp_path, name):
    python = environment(tmp_path / "venv", "--requirement", HERE / f"{name}.txt") / "python"
    command = [python, HERE / f"with_{name}.py", server.url]
    printed = subprocess.check_output(command, env=os.environ | {"no_proxy": "*"})
    assert json.loads(printed.splitlines()[-1]) == EXPECTED[name]
