import gc
import math
import os
import zlib
from collections import defaultdict
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from harness import servers
from harness.servers import running_server
from service.kernels import stand_ins

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
# Run it with --hypothesis-profile thorough.
settings.register_profile(
    "thorough", settings.get_profile("seeded"), max_examples=1000, derandomize=False, print_blob=True
)
settings.register_profile("quick", settings.get_profile("seeded"), max_examples=25)

SHARE_OF_A_SWEEP = 0.2
MOST_UNCHECKED = 0.25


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
    if not config.getoption("--hypothesis-profile"):
        settings.load_profile("seeded" if config.getoption("--whole-sweeps") else "quick")


def sample_of(cases):
    """At least one. It goes by a hash of their names, so a new case moves few others and no parameter is favoured."""
    shuffled = sorted(cases, key=lambda case: zlib.crc32(case.name.encode()))
    return shuffled[: math.ceil(len(cases) * SHARE_OF_A_SWEEP)]


def pytest_collection_modifyitems(config, items):
    if config.getoption("--whole-sweeps"):
        return
    left_out, sweeps = set(), defaultdict(list)
    for item in items:
        if item.get_closest_marker("slow"):
            left_out.add(item)
        elif item.get_closest_marker("sweep"):
            sweeps[item.path, item.originalname].append(item)
    for cases in sweeps.values():
        left_out |= set(cases) - set(sample_of(cases))
    config.hook.pytest_deselected(items=list(left_out))
    items[:] = [item for item in items if item not in left_out]


def pytest_collection_finish():
    """Collecting garbage among all that the tests import would take a good part of their time."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(20_000)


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


class Tally:
    """How many of a law's cases told us something. One that is refused, empty or too ill-conditioned does not."""

    def __init__(self):
        self.cases = self.unchecked = 0

    def note(self, *, checked):
        self.cases += 1
        self.unchecked += not checked


@pytest.fixture(scope="module")
def tallies():
    """One for each law, over all of its parameters. A handful of cases, as under -k, says nothing about the share."""
    found = defaultdict(Tally)
    yield found
    shares = {law: each.unchecked / each.cases for law, each in found.items() if each.cases >= 50}
    assert not {law: share for law, share in shares.items() if share > MOST_UNCHECKED}, "too many cases went unchecked"


@pytest.fixture
def tally(tallies, request):
    return tallies[request.node.originalname]
