"""The S3 tests again, on a server that checks keys, lists in an order of its own and has real folders."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from harness.servers import free_port, is_listening, running_server, wait_until
from tests.storage.buckets import KEY, SECRET, variables_for
from tests.storage.samples import total_of
from tests.storage.test_s3 import *  # noqa: F403
from tests.storage.test_s3 import assert_unavailable

INSTALLED_BY_CI = Path(__file__).parents[1] / ".cache/seaweedfs/bin"

# It archives nothing, and its keys are paths in real folders, which have no empty parts.
del test_an_archived_object_is_the_only_one_that_cannot_be_read, test_keys_with_an_empty_part  # noqa: F821


@pytest.fixture(scope="module")
def s3_port(tmp_path_factory):
    weed = shutil.which("weed", path=os.pathsep.join([str(INSTALLED_BY_CI), os.environ["PATH"]]))
    assert weed, "SeaweedFS is needed: see docs/development.md"
    folder = tmp_path_factory.mktemp("weed")
    owner = {"name": "tests", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [owner]}))
    ports = {
        f"{part}.port{kind}": free_port() for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")
    }
    settings = ports | {"dir": folder, "ip": "127.0.0.1", "ip.bind": "127.0.0.1", "master.peers": "none"}
    settings |= {"master.telemetry": "false", "master.volumeSizeLimitMB": 64, "volume.max": 64}
    settings |= {"s3": "true", "s3.config": folder / "s3.json", "s3.port.iceberg": 0}
    settings |= {"filer.localSocket": folder / "filer", "s3.localSocket": folder / "s3"}
    words = [weed, "server", *(f"-{name}={value}" for name, value in settings.items())]
    with (folder / "log").open("w") as log, subprocess.Popen(words, cwd=folder, stdout=log, stderr=log) as server:
        try:
            wait_until(lambda: is_listening(ports["s3.port"]), 60)
            yield ports["s3.port"]
        finally:
            server.kill()


def test_a_wrong_secret_is_named_as_the_cause(bucket, s3_port):
    with running_server("--data", "s3://arrays/served", env=variables_for(s3_port, "wrong-secret")) as server:
        assert "denied access" in assert_unavailable(total_of(server.client, "x.npy"))
        assert "denied access" in assert_unavailable(server.client.get("/v1/files"))
        assert not any(word in server.log for word in (KEY, "wrong-secret"))
