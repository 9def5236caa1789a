"""The Dockerfile is built, and its image is run as its own user, alone and as Compose's services."""

import json
import os
import shutil
import signal
import subprocess
import time
from contextlib import ExitStack, contextmanager

import distributed
import h5py
import hdf5plugin
import httpx
import numpy as np
import pytest
import xarray as xr

from harness.calls import execute, outputs, post, tensor
from harness.servers import free_port, is_listening, wait_until
from interop.containers import Image
from interop.environments import ROOT

USER, KEY = 10001, "a-key-for-the-tests-of-the-image"
COMPOSE = shutil.which("docker-compose") or ROOT / ".cache/compose/bin/docker-compose"


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    built = Image(tmp_path_factory.mktemp("buildah"))
    yield built
    built.remove()


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Anyone may write to it, so that only the mount keeps it read-only."""
    folder = tmp_path_factory.mktemp("data")
    folder.chmod(0o777)
    np.save(folder / "large.npy", np.ones(2**26, np.int8))
    dataset = xr.Dataset({"t": ("time", np.arange(4.0))})
    dataset.to_netcdf(folder / "t.nc")
    dataset.to_zarr(folder / "t.zarr", consolidated=False)
    dataset.to_dataframe().to_parquet(folder / "t.parquet")
    with h5py.File(folder / "t.h5", "w") as file:
        file.create_dataset("t", data=np.arange(4.0).repeat(1024) / 1024, **hdf5plugin.Bitshuffle())
    shutil.copy(ROOT / "clients/functions.toml", folder)
    return folder


@contextmanager
def serving(image, options=(), **variables):
    port = free_port()
    variables |= {"OPSERVE_HOST": "127.0.0.1", "OPSERVE_PORT": port}
    headers = {"authorization": f"Bearer {KEY}"}
    with (
        image.start(options=options, **variables) as container,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", headers=headers, trust_env=False, timeout=60) as client,
    ):
        wait_until(lambda: container.process.poll() is not None or is_listening(port), seconds=120)
        assert container.process.poll() is None, container.log
        assert client.get("/health/ready").status_code == 200
        yield container, client


@pytest.fixture(scope="module")
def served(image, data):
    variables = {"OPSERVE_API_KEY": KEY, "OPSERVE_DATA": "/data", "OPSERVE_FUNCTIONS": "/data/functions.toml"}
    with serving(image, ("--volume", f"{data}:/data:ro"), **variables) as found:
        yield found


def test_it_runs_as_its_user_with_compiled_kernels(served):
    container, _ = served
    assert container.processes[0].uids().real == USER
    assert "compiled" in container.log


def test_the_data_folder_is_read_only(image, data):
    with image.start("touch", "/data/new", options=("--volume", f"{data}:/data:ro")) as container:
        assert container.process.wait(30) != 0
        assert "Read-only file system" in container.log


def test_the_health_command_passes_only_while_it_serves(image, served):
    _, client = served
    kind, *command = image.config["Healthcheck"]["Test"]
    assert kind == "CMD"
    assert image.run(*command, OPSERVE_PORT=client.base_url.port).returncode == 0
    assert "ConnectError" in image.run(*command, OPSERVE_PORT=free_port()).stderr


def test_a_msgpack_call_needs_the_key(served):
    _, client = served
    assert execute(client, "countNonZero", np.float32([1, 0, 2])) == 2
    assert post(client, {}, headers={"authorization": ""}).status_code == 401


def test_a_function(served):
    _, client = served
    found = outputs(post(client, {"inputs": {"x": tensor(np.float32([[1, 3, 2]]))}}, "/v1/functions/best"))
    assert (found["places"].tolist(), found["values"].tolist()) == ([[1]], [[3]])


@pytest.mark.parametrize("name", ["t.nc/t", "t.zarr/t", "t.parquet/t", "t.h5/t"])
def test_a_file(served, name):
    _, client = served
    assert execute(client, "sum", {"file": name}) == 6


def test_a_plot(image):
    drawn = image.run("opserve", "eval", "arange(5)", "--plot", "/tmp/line.png")
    assert drawn.returncode == 0, drawn.stderr


def test_it_does_not_start_with_no_key(image):
    refused = image.run(OPSERVE_PORT=free_port())
    assert refused.returncode != 0
    assert "--no-auth" in refused.stderr


def test_sigterm_lets_a_request_finish(image):
    def body():
        yield b'{"op": "sum", "inputs": '
        wait_until(lambda: "opserve_requests_in_flight 1" in client.get("/metrics").text)
        container.processes[0].send_signal(signal.SIGTERM)
        wait_until(lambda: not is_listening(client.base_url.port))
        yield b'[{"dtype": "int8", "shape": [2], "data": [1, 2]}]}'

    with serving(image, OPSERVE_API_KEY=KEY) as (container, client):
        reply = client.post("/v1/execute", content=body(), headers={"content-type": "application/json"})
        assert outputs(reply) == [3]
        assert container.process.wait(30) == 0, container.log


def test_its_size_and_time_to_ready(image, capsys):
    """They are reported, and not judged. But no start may compile, or carry the means of the build."""
    marked = image.run("touch", "/tmp/before")
    started = time.monotonic()
    with serving(image, OPSERVE_API_KEY=KEY):
        seconds = time.monotonic() - started
    assert (marked.returncode, image.run("find", ".cache", "-name", "*.nbc", "-newer", "/tmp/before").stdout) == (0, "")
    assert image.run("sh", "-c", "ls -d /src /opt/opserve/bin/pip").stdout == ""
    ours, whole = (int(image.run("du", "-smx", path).stdout.split()[0]) for path in ("/opt/opserve", "/"))
    with capsys.disabled():
        print(
            f"\nThe image has {whole} MiB, of which {ours} are added to {image.base}. It is ready in {seconds:.1f} s."
        )


def compose_services(**variables):
    """As Compose works them out, from these variables alone."""
    words = [COMPOSE, "--profile", "dask", "config", "--format", "json"]
    env = {"PATH": os.environ["PATH"]} | {name: str(value) for name, value in variables.items()}
    return json.loads(subprocess.check_output(words, cwd=ROOT, env=env))["services"]


def as_composed(service, volumes):
    """A service's mounts and variables. Its named volumes are folders in `volumes`."""
    options = []
    for volume in service.get("volumes", ()):
        source = volume["source"]
        if volume["type"] == "volume":
            source = volumes / source
            source.mkdir(exist_ok=True)
            os.chown(source, USER, USER)
        options += "--volume", f"{source}:{volume['target']}:{'ro' if volume.get('read_only') else 'rw'}"
    variables = {name: value for name, value in service.get("environment", {}).items() if value is not None}
    return {"options": options, **variables}


def test_composed_replicas_share_uploads_with_no_variable_but_the_folder(image, data, tmp_path):
    replica = as_composed(compose_services(OPSERVE_DATA=data)["opserve"], tmp_path)
    with serving(image, **replica) as (_, first), serving(image, **replica) as (_, second):
        assert execute(first, "sum", {"file": "t.nc/t"}) == 6
        stored = first.put("/v1/tensors/x", json={"dtype": "int32", "shape": [2], "data": [1, 2]})
        assert stored.status_code == 201, stored.text
        assert execute(second, "sum", {"ref": "x"}) == 3


@pytest.mark.filterwarnings("ignore::distributed.versions.VersionMismatchWarning")  # of this test's own client
def test_the_composed_cluster_with_its_variables_set(image, data, tmp_path):
    services = compose_services(
        OPSERVE_DATA=data,
        OPSERVE_API_KEY=KEY,
        OPSERVE_SCHEDULER="tcp://scheduler:8786",
        OPSERVE_ALLOWED_HOST="nginx",
        OPSERVE_CORS_ORIGIN="https://app.example",
        OPSERVE_LONG_TIMEOUT=600,
        OPSERVE_ROOT_PATH="/opserve",
    )
    with ExitStack() as stack:

        def start(name, sign):
            command = *services[name]["command"], "--host", "127.0.0.1"
            container = stack.enter_context(image.start(*command, **as_composed(services[name], tmp_path)))
            wait_until(lambda: sign in container.log, seconds=60)

        start("scheduler", "Scheduler at")
        start("worker", "Registered to")
        replica = as_composed(services["opserve"], tmp_path) | {"OPSERVE_DISTRIBUTE_ABOVE": "1MiB"}
        _, client = stack.enter_context(serving(image, **replica))
        reply = post(
            client, {"op": "sum", "inputs": [{"file": "large.npy"}]}, headers={"origin": "https://app.example"}
        )
        assert outputs(reply) == [2**26]
        assert reply.headers["access-control-allow-origin"] == "https://app.example"
        assert client.get("/openapi.json").json()["servers"] == [{"url": "/opserve"}]
        assert client.get("/metrics", headers={"authorization": ""}).status_code == 401
        with distributed.Client("tcp://127.0.0.1:8786") as cluster:
            assert any(cluster.run(lambda dask_worker: dask_worker.state.executed_count).values())
