from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.storage.buckets import moto_server
from tests.storage.watched import watched_server


@pytest.fixture(scope="session")
def watched(tmp_path_factory):
    with watched_server(tmp_path_factory.mktemp("watched"), "--memory", "128MiB", "--threads", 2) as running:
        yield running


@pytest.fixture
def pool():
    with ThreadPoolExecutor(8) as threads:
        yield threads


@pytest.fixture(scope="module")
def s3_port():
    with moto_server() as port:
        yield port
