import pytest
from hypothesis import HealthCheck, settings

from tests.servers import running_server

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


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


@pytest.fixture
def client(server):
    return server.client
