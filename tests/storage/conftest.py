from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.storage.watched import watched_server


@pytest.fixture(scope="session")
def watched(tmp_path_factory):
    with watched_server(tmp_path_factory.mktemp("watched"), "--memory", "128MiB", "--threads", 2) as running:
        yield running


@pytest.fixture
def pool():
    with ThreadPoolExecutor(8) as threads:
        yield threads
