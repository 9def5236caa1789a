from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import basic_indices

from harness.calls import execute, post, refusal
from service.storage.formats.format import HEAD_BYTES
from tests.storage.samples import assert_same, download, noise, save_zarr, upload

# Its rows are longer than a page, so that both ways of skipping bytes are used.
CUBE = np.arange(5 * 7 * 600, dtype=np.int64).reshape(5, 7, 600)


def as_text(index):
    def item(part):
        if isinstance(part, slice):
            return ":".join("" if number is None else str(number) for number in (part.start, part.stop, part.step))
        return "..." if part is ... else str(part)

    return ", ".join(map(item, index if isinstance(index, tuple) else (index,)))


@pytest.fixture(scope="module")
def cubes(watched):
    upload(watched.client, "cube", CUBE)
    np.save(watched.data / "cube.npy", CUBE.astype(">i8", order="F"))
    save_zarr(watched.data / "cube.zarr", CUBE, chunks=(2, 4, 250))
    return watched.client


@settings(max_examples=100)
@given(st.just(CUBE.shape).flatmap(lambda shape: basic_indices(shape, allow_newaxis=True)))
def test_slices_are_numpys(cubes, index):
    assert_same(download(cubes, "cube", slice=as_text(index)), CUBE[index])
    for name in ("cube.npy", "cube.zarr"):
        assert_same(execute(cubes, "cast", {"file": name, "slice": as_text(index)}, datatype="int64"), CUBE[index])


@pytest.mark.parametrize(
    ("text", "index"),
    [("[1, -1,]", np.s_[1, -1]), (f"-{10**25}:{10**25}:{10**25}", np.s_[:1]), ("3:1", np.s_[3:1]), ("+2", np.s_[2])],
)
def test_unusual_slices(cubes, text, index):
    assert_same(download(cubes, "cube", slice=text), CUBE[index])


@pytest.mark.parametrize("text", ["5", "-6", "::0", "1,2,3,4", "...,...", "1:2:3:4", "a", "1.5", ",", "[[1]]", "1_0"])
def test_bad_slices(cubes, text):
    reply = post(cubes, {"op": "imin", "inputs": [{"ref": "cube", "slice": text}]})
    assert refusal(reply, 422, "invalid_slice")["field"] == "inputs[0].slice"


@pytest.fixture(scope="module")
def large(watched):
    """Several spans' worth, in chunks that divide neither it nor a span."""
    x = noise((3100, 4100), "uint8")
    np.save(watched.data / "large.npy", x)
    save_zarr(watched.data / "large.zarr", x, chunks=(500, 700), compressors=None)
    return x


@pytest.mark.parametrize(
    "index", [np.s_[7], np.s_[100:200], np.s_[::50], np.s_[::-1], np.s_[::2, 10:20], np.s_[5, 5]], ids=as_text
)
def test_a_slice_of_a_flat_file_reads_only_what_it_needs(watched, large, index):
    with watched.reads() as reads:
        total = execute(watched.client, "reduce_sum", {"file": "large.npy", "slice": as_text(index)})
    assert total == large[index].sum()
    header = HEAD_BYTES
    assert sum(read.nbytes for read in reads) == header + large[index].size


@pytest.mark.parametrize("axes", [[], [0], [1]], ids=str)
@pytest.mark.parametrize(
    "index",
    [
        np.s_[:, :],
        np.s_[333:, 451:],
        np.s_[2990:7:-1, ::-2],
        np.s_[11::3, 5:],
        np.s_[::-3, ::-1],
        np.s_[499:501, ::900],
    ],
    ids=as_text,
)
def test_each_chunk_in_a_slice_is_decoded_once_and_no_other_is(watched, large, index, axes):
    with watched.reads() as reads:
        found = execute(watched.client, "std", {"file": "large.zarr", "slice": as_text(index)}, dimensions=axes)
    np.testing.assert_allclose(found, large[index].std(tuple(axes) or None, ddof=1), rtol=1e-5)
    rows, columns = (
        set(np.arange(size)[part] // chunk) for size, part, chunk in zip(large.shape, index, (500, 700), strict=True)
    )
    needed = [f"large.zarr/c/{row}/{column}" for row in rows for column in columns]
    assert Counter(read.name for read in reads if "/c/" in read.name) == Counter(needed)


def test_a_slice_of_a_shard_reads_only_its_chunk_and_the_index(watched):
    x = noise((400, 400), "uint8")
    save_zarr(watched.data / "shard.zarr", x, chunks=(100, 100), shards=(400, 400), compressors=None)
    with watched.reads() as reads:
        assert execute(watched.client, "reduce_max", {"file": "shard.zarr", "slice": "150,250"}) == x[150, 250]
    assert sorted(read.nbytes for read in reads if "/c/" in read.name) == [16 * 16 + 4, 100 * 100]
