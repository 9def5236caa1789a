"""Every format and extra, with the lowest versions that pyproject.toml allows, and on the newest Python."""

import json
import subprocess

import h5py
import hdf5plugin
import numpy as np
import pytest
import safetensors.numpy
import zarr

from harness.calls import execute, outputs, post
from harness.servers import free_port, is_listening, running_server, wait_until
from interop.environments import ROOT, environment
from tests.storage.buckets import Bucket, moto_server, variables_for
from tests.storage.samples import (
    assert_same,
    download,
    nd4j_bytes,
    quantized,
    save_gguf,
    save_zarr,
    small_netcdf,
    small_parquet,
    values_of,
)

NEWEST = ROOT / ".cache/python"  # .ci/run puts it there, with the HDF5 library for when h5py has no wheel yet

X = np.float32([[1, 2, 3], [4, 5, 6]])
NAMES = [
    *("x.npy", "x.npz/x", "x.safetensors/x", "model.safetensors.index.json/x", "nd4j.bin"),
    *("3.nc/t", "4.nc/t", "lzf.h5/x", "more.h5/bitshuffle", "more.h5/grown", "2.zarr", "3.zarr", "sharded.zarr"),
    *("x.parquet/x", "x.gguf/x", "split-00001-of-00002.gguf/x"),
]


@pytest.fixture(scope="module", params=["lowest", "newest"])
def programs(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param) / "venv"
    if request.param == "lowest":
        lowest = ("--resolution", "lowest-direct", "--requirement", ROOT / "pyproject.toml", "--all-extras")
        return environment(folder, *lowest, ROOT)
    assert NEWEST.exists(), f"Run: micromamba create --prefix {NEWEST} --channel conda-forge python hdf5"
    return environment(folder, f"{ROOT}[all]", python=NEWEST / "bin/python", HDF5_DIR=NEWEST, CFLAGS="-O0")


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    np.save(folder / "x.npy", X)
    np.savez_compressed(folder / "x.npz", x=X)
    safetensors.numpy.save_file({"x": X}, folder / "x.safetensors")
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": {"x": "x.safetensors"}}))
    (folder / "nd4j.bin").write_bytes(nd4j_bytes(X))
    (folder / "x.parquet").write_bytes(small_parquet())
    blocks = quantized(np.tile(np.float32([127, 1]), (2, 16)), "Q8_0")
    save_gguf(folder / "x.gguf", {"x": X, "q": blocks})
    save_gguf(folder / "split.gguf", {"q": blocks, "x": X}, split_max_tensors=1)
    (folder / "3.nc").write_bytes(small_netcdf("NETCDF3_CLASSIC"))
    (folder / "4.nc").write_bytes(small_netcdf("NETCDF4", compression="zlib"))
    with h5py.File(folder / "lzf.h5", "w") as file:
        file.create_dataset("x", data=X, compression="lzf")
    with h5py.File(folder / "more.h5", "w", libver="v110") as file:
        file.create_dataset("bitshuffle", data=X, **hdf5plugin.Bitshuffle())
        grown = file.create_dataset("grown", X.shape, X.dtype, chunks=(1, 1), maxshape=(2, None), fillvalue=1)
        grown[0, 1:], grown[1] = X[0, 1:], X[1]  # its index is searched, and lacks the first chunk
    save_zarr(folder / "2.zarr", X, zarr_format=2, compressors={"id": "blosc"})
    save_zarr(folder / "3.zarr", X)
    save_zarr(folder / "sharded.zarr", X, shards=(2, 3), chunks=(1, 3), compressors=zarr.codecs.GzipCodec())
    return folder


def serving(programs, *flags, **options):
    return running_server(*flags, command=[programs / "opserve"], cwd=programs, **options)


def assert_all_are_read(server):
    for name in NAMES:
        np.testing.assert_array_equal(values_of(server.client, name), X, name)
    assert values_of(server.client, "x.gguf/q", slice="1, 3:6").tolist() == [1, 127, 1]


def test_each_format_on_disk_and_a_stored_result(programs, files, tmp_path):
    with serving(programs, "--data", files, "--store", tmp_path) as server:
        assert_all_are_read(server)
        step = {"name": "y", "expression": "cast(x - median(x), datatype='bfloat16')", "store": "y"}
        post(server.client, {"inputs": {"x": {"file": "x.npy"}}, "steps": [step]}, "/v1/graph").raise_for_status()
        assert_same(download(server.client, "y"), (X - 3.5).astype("bfloat16"))
        reply = server.client.post("/v1/execute", json={"op": "sum", "inputs": [{"dtype": "int8", "data": [1, 2]}]})
        assert outputs(reply) == [3]
        assert server.metric("opserve_requests_total", op="reduce_sum") == 1
        assert server.client.get("/docs/static/swagger-ui-bundle.js").status_code == 200
        assert server.client.get("/openapi.json").status_code == 200
        assert {json.loads(line)["level"] for line in server.log.splitlines()} == {"info"}, server.log


def test_compiled_kernels_come_back_from_their_cache(programs, files):
    """The cache uses Numba's internals, which a later release may change."""
    if programs.parent.parent.name.startswith("lowest"):
        pytest.skip("compiling takes long, and the pinned Numba is of the lowest minor release")
    command = [programs / "opserve", "run", "sum", "x.npy", "--kernels", "compiled"]
    _, again = (subprocess.run(command, cwd=files, capture_output=True, check=True) for _ in range(2))
    assert float(again.stdout.split()[-1]) == 21
    assert b"Compiling" not in again.stderr


def test_each_format_on_s3(programs, files):
    with (
        moto_server() as port,
        serving(programs, "--data", f"s3://{programs.parent.parent.name}/all", env=variables_for(port)) as server,
    ):
        Bucket(port, programs.parent.parent.name).put_folder("all", files)
        assert_all_are_read(server)


def test_a_reduction_on_dask(programs, files):
    program = (
        "import distributed, sys; cluster = distributed.LocalCluster(host='127.0.0.1', scheduler_port=int(sys.argv[1]),"
        "n_workers=1, processes=False, protocol='tcp', dashboard_address=None); sys.stdin.read(); cluster.close()"
    )
    port = free_port()
    with subprocess.Popen([programs / "python", "-c", program, str(port)], stdin=subprocess.PIPE, cwd=programs):
        wait_until(lambda: is_listening(port), 60)
        flags = ("--data", files, "--scheduler", f"tcp://127.0.0.1:{port}", "--distribute-above", 1)
        with serving(programs, *flags) as server:
            assert execute(server.client, "sum", {"file": "3.zarr"}) == 21
            assert execute(server.client, "sum", {"file": "x.gguf/q"}) == 32 * 128


def test_the_command_draws_and_surveys(programs, files, tmp_path):
    def run(*words):
        return subprocess.run([programs / "opserve", *words], cwd=files, capture_output=True, check=True)

    run("eval", "-t+mean(t)", "--slice", "-2:", "t=4.nc/t", "--plot", tmp_path / "t.png")
    assert (tmp_path / "t.png").read_bytes().startswith(b"\x89PNG")
    surveyed = run("stats", "x.safetensors", "--json")
    assert (json.loads(surveyed.stdout)["arrays"][0]["mean"], surveyed.stderr) == (3.5, b"")
