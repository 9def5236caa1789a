import gc
import os
import sys
from collections import defaultdict
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from xdist.scheduler import LoadFileScheduling

from harness import servers
from harness.servers import running_server
from service.kernels import stand_ins
from tests import forking, sampling

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
# Run it with --hypothesis-profile thorough.
settings.register_profile(
    "thorough", settings.get_profile("seeded"), max_examples=1000, derandomize=False, print_blob=True
)
settings.register_profile("quick", settings.get_profile("seeded"), max_examples=25)

sys.modules["numbagg"] = None  # `make bench` installs it, and xarray would then compile for 20 s

NEED_COMPILED_KERNELS = ("tests/kernels/", "tests/ops/test_exponentials.py", "tests/test_kernels_setting.py")


def pytest_addoption(parser):
    parser.addoption("--no-fast-path", action="store_true", help="start every server with this flag")
    parser.addoption(
        "--kernels",
        choices=("numpy", "compiled"),
        default="numpy",
        help="of this process, its servers and its commands",
    )
    parser.addoption("--whole-sweeps", action="store_true", help="run all: slow tests, every case, every example")


def pytest_configure(config):
    stand_ins.use(kernels := config.getoption("--kernels"))
    os.environ["OPSERVE_KERNELS"] = servers.ENVIRONMENT["OPSERVE_KERNELS"] = kernels
    if config.getoption("--no-fast-path"):
        servers.ENVIRONMENT["OPSERVE_NO_FAST_PATH"] = "true"
    servers.launch = (parent := forking.Parent()).launch
    config.add_cleanup(parent.close)
    config.option.whole_sweeps |= sampling.is_picked_by_hand(config)
    if not config.getoption("--hypothesis-profile"):
        settings.load_profile("seeded" if config.getoption("--whole-sweeps") else "quick")


class ByFile(LoadFileScheduling):
    """One worker gets all that need the compiled kernels, so that the other does not wait while it compiles them."""

    def _split_scope(self, nodeid):
        return "compiled" if nodeid.startswith(NEED_COMPILED_KERNELS) else super()._split_scope(nodeid)


def pytest_xdist_make_scheduler(config, log):
    return ByFile(config, log) if config.getoption("dist") == "loadfile" else None


def pytest_collection():
    gc.disable()  # until all is imported


def pytest_collection_modifyitems(config, items):
    by_hand = sampling.is_picked_by_hand(config)
    config.stash[sampling.UNTRIED] = set() if by_hand else sampling.untried_sweeps(items)
    if not (by_hand or config.getoption("--whole-sweeps")):
        config.hook.pytest_deselected(items=[item for item in items if not sampling.is_quick(item)])
        items[:] = filter(sampling.is_quick, items)


def pytest_collection_finish():
    """Collecting garbage among all that the tests import would take a good part of their time."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(20_000)
    gc.enable()


@pytest.fixture(scope="session")
def data_folder(tmp_path_factory):
    """The shared server's --data. Tests add files to it under names of their own."""
    return tmp_path_factory.mktemp("data")


@pytest.fixture(scope="session")
def server(tmp_path_factory, data_folder):
    """A server with default settings, and with uploads and files on."""
    with running_server("--store", tmp_path_factory.mktemp("store"), "--data", data_folder) as running:
        yield running
        assert '"level": "error"' not in running.log, running.log


@pytest.fixture(scope="session")
def server_of_functions():
    """It has the functions that the clients' tests call."""
    with running_server("--functions", Path(__file__).parents[1] / "clients/functions.toml") as running:
        yield running


@pytest.fixture
def client(server):
    return server.client


@pytest.fixture(scope="module")
def tallies(pytestconfig):
    """One for each law, over all of its parameters."""
    found = defaultdict(sampling.Tally)
    yield found
    by_hand = sampling.is_picked_by_hand(pytestconfig) or pytestconfig.getoption("--last-failed")
    too_empty = {law: each for law, each in found.items() if each.is_too_empty(by_hand=by_hand)}
    assert not too_empty, "too many cases went unchecked"


@pytest.fixture
def tally(tallies, request):
    return tallies[request.node.originalname]
