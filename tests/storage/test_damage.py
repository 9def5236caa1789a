"""A damaged file gets an answer or a refusal, and leaves the server as it was."""

import itertools
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from safetensors.numpy import save

from harness.calls import execute, npy, post, refusal
from harness.servers import wait_until
from tests.storage.samples import (
    IRIS,
    assert_unreadable,
    nd4j_bytes,
    noise,
    small_gguf,
    small_netcdf,
    small_npz,
    small_parquet,
    small_zarr_stores,
    total_of,
)

COPIES = int(os.getenv("DAMAGED_COPIES", "6"))  # of each kind of damage, to each file
SOUND = {
    "netcdf3": lambda: small_netcdf("NETCDF3_64BIT_OFFSET"),
    "netcdf4": lambda: small_netcdf("NETCDF4", zlib=True),
    "real": (IRIS / "rotated_pole.nc").read_bytes,
    "npz": lambda: small_npz(np.savez_compressed),
    "npy": lambda: npy(noise((5, 6))),
    "safetensors": lambda: save({"a": noise(9), "b": noise((2, 2), "i2")}),
    "gguf": small_gguf,
    "parquet": lambda: small_parquet(store_schema=False),
    "nd4j": lambda: nd4j_bytes(noise((3, 4))),
}
SLOW_TO_OPEN = ("netcdf4", "real", "parquet")  # each in a child process


def damaged_copies(data, copies=COPIES):
    random, sector = np.random.default_rng(0), min(len(data) // 8, 512)
    for at in random.integers(0, len(data), copies):
        yield data[:at]
        yield data[:at] + bytes(len(data[at : at + sector])) + data[at + sector :]
        yield data[:at] + bytes([data[at] ^ 1 << random.integers(8)]) + data[at + 1 :]


def statuses_of_all_in(client, name):
    listing = client.get("/v1/files", params={"prefix": name})
    assert listing.status_code == 200, listing.text
    names = [each["name"] for each in listing.json()["files"]] or [name]
    return {total_of(client, each).status_code for each in names}


@pytest.mark.parametrize("kind", SOUND)
def test_truncated_zeroed_and_flipped_copies(watched, kind, pytestconfig):
    seen, copies = set(), COPIES if kind not in SLOW_TO_OPEN or pytestconfig.getoption("--whole-sweeps") else 1
    for index, copy in enumerate(damaged_copies(SOUND[kind](), copies)):
        (watched.data / (name := f"{kind}-{index:04}")).write_bytes(copy)
        seen |= statuses_of_all_in(watched.client, name)
        (watched.data / name).unlink()
    assert {422} <= seen <= {200, 404, 413, 422}


def test_damaged_chunks(watched):
    seen, numbers = set(), itertools.count()
    for store in small_zarr_stores():
        metadata, _, chunk = store.partition(b"\n")
        names = (".zarray", "0.0") if b'"chunks"' in metadata else ("zarr.json", "c/0/0")
        for copy in damaged_copies(chunk):
            folder = watched.data / f"chunk-{next(numbers):04}"
            for name, content in zip(names, (metadata, copy), strict=True):
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_bytes(content)
            seen.add(total_of(watched.client, folder.name).status_code)
    assert {422} <= seen <= {200, 422}


@pytest.fixture
def spinning(watched, request):
    """libhdf5 never gets to the end of a heap of variable-length values whose first entry is zeroed."""
    data, name = small_netcdf("NETCDF4"), f"{request.node.name}.nc"
    at = data.index(b"GCOL") + 16
    (watched.data / name).write_bytes(data[:at] + bytes(512) + data[at + 512 :])
    yield f"{name}/t"
    (watched.data / name).unlink()


def helpers_of(watched):
    children = psutil.Process(watched.server.process.pid).children()
    return [child for child in children if child.status() == psutil.STATUS_RUNNING]


@pytest.mark.slow
def test_a_file_that_hangs_libhdf5_holds_up_no_other(watched, spinning):
    with h5py.File(watched.data / "beside.h5", "w") as file:
        file["x"] = np.ones(3)
    with ThreadPoolExecutor(1) as pool:
        refused = pool.submit(assert_unreadable, watched.client, spinning)
        wait_until(lambda: helpers_of(watched))
        assert execute(watched.client, "sum", {"file": "beside.h5/x"}) == 3
        assert not refused.done()
    assert "circles" in refused.result()
    assert not helpers_of(watched)


def test_a_helper_ends_with_its_request(watched, spinning):
    reply = post(watched.client, {"op": "sum", "inputs": [{"file": spinning}]}, headers={"request-timeout": "0.5"})
    refusal(reply, 504, "deadline_exceeded")
    watched.server.wait_until_idle()
    assert not helpers_of(watched)


def test_a_helper_that_crashes_takes_nothing_with_it(watched, spinning):
    with ThreadPoolExecutor(1) as pool:
        refused = pool.submit(assert_unreadable, watched.client, spinning)
        wait_until(lambda: helpers_of(watched))[0].send_signal(signal.SIGSEGV)
    assert "crashed" in refused.result()


@pytest.mark.slow
def test_a_parquet_row_that_inflates_past_memory(watched):
    row = pa.LargeListArray.from_arrays([0, 2**26], np.zeros(2**26, "i1"))
    pq.write_table(pa.table({"x": row}), watched.data / "bomb.parquet", compression="zstd")
    assert (watched.data / "bomb.parquet").stat().st_size < 2**12
    refusal(total_of(watched.client, "bomb.parquet/x"), 413, "exceeds_memory")


@pytest.mark.parametrize(("mib", "status"), [(12, 200), (100, 413)])
def test_a_parquet_page_is_decoded_within_memory(watched, mib, status):
    rows, name = mib * 2**17, f"page-{mib}.parquet"
    one_page = {"data_page_size": 2**30, "max_rows_per_page": rows, "row_group_size": rows, "use_dictionary": False}
    pq.write_table(pa.table({"x": np.ones(rows)}), watched.data / name, compression="zstd", **one_page)
    assert (watched.data / name).stat().st_size < 2**16
    assert total_of(watched.client, f"{name}/x").status_code == status


def test_readers_of_large_parquet_pages_take_turns(watched):
    rows = 2**23  # Such a page needs half of the server's memory.
    one_page = {"data_page_size": 2**30, "max_rows_per_page": rows, "row_group_size": rows, "use_dictionary": False}
    pq.write_table(pa.table({"a": np.ones(rows, "f4")}), watched.data / "turns.parquet", **one_page)
    assert execute(watched.client, "sum", {"file": "turns.parquet/a"}) == rows


def test_chunks_that_claim_more_than_memory(watched):
    with h5py.File(watched.data / "vast.h5", "w") as file:
        file.create_dataset("x", (2**30,), "u1", chunks=(2**30,), compression="gzip").id.write_direct_chunk((0,), b"x")
    refusal(total_of(watched.client, "vast.h5/x", slice="0"), 413, "exceeds_memory")
