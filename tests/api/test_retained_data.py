"""A function's data is kept in spare memory between calls, and no call can tell."""

import numpy as np
import psutil
import pytest
from numpy.testing import assert_array_equal

from harness.calls import outputs, post, tensor
from harness.servers import running_server, wait_until
from service.storage.stores.disk import may_change_unseen

FUNCTIONS = """
[nearest]
inputs = { q = "float32[1, 64]" }
data.x = { file = "x.npy" }
steps.rows = "arg_top_k(q @ x.T, k=3, dimensions=1)"

[others]
data.x = { file = "x.npy" }
steps = { middle = "median(x, dimensions=0)", ends = "sort(x, dimensions=1)[-1]", total = "sum(abs(x))" }
"""
ROWS = np.random.default_rng(0).integers(-99, 99, (2**14, 64)).astype(np.float32)


def settle(path):
    wait_until(lambda: not may_change_unseen(path.stat().st_ctime))


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("retained")
    (folder / "functions.toml").write_text(FUNCTIONS)
    with running_server("--data", folder, "--functions", folder / "functions.toml") as server:
        yield server, folder / "x.npy"


def call(server, name, **inputs):
    """The outputs, and how many bytes the server read for them."""
    counters = psutil.Process(server.process.pid).io_counters
    before = counters().read_chars
    found = outputs(post(server.client, {"inputs": inputs}, f"/v1/functions/{name}"))
    return found, counters().read_chars - before


def test_it_is_read_once_for_each_version(served):
    server, path = served
    for rows in ROWS, ROWS[::-1]:
        np.save(path, rows)  # in place, and with the same size
        settle(path)
        expected = np.argsort(-rows @ ROWS[5], kind="stable")[:3]
        (first, read_first), (second, read_second) = (call(server, "nearest", q=tensor(ROWS[5:6])) for _ in range(2))
        assert_array_equal([first["rows"][0], second["rows"][0]], [expected, expected])
        assert read_first >= rows.nbytes > 100 * read_second


def test_no_op_writes_over_it(served):
    server, path = served
    np.save(path, ROWS)
    settle(path)
    for _ in range(2):
        found, _ = call(server, "others")
        assert_array_equal(found["middle"], np.median(ROWS, 0))
        assert_array_equal(found["ends"], np.sort(ROWS[-1]))
        assert found["total"] == np.float32(np.abs(ROWS).sum(dtype=float))
