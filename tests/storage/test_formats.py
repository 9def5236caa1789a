"""Archives, checkpoints and ND4J's files, and how any file is found and listed."""

import json
import os
import time
import unicodedata
import zipfile

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

from harness.calls import MSGPACK, execute, npy, outputs, post, refusal
from harness.servers import running_server
from service.core.dtypes import DTYPES
from tests.storage.samples import (
    assert_same,
    assert_unreadable,
    download,
    nd4j_bytes,
    noise,
    pages,
    small_netcdf,
    total_of,
    values_of,
    with_header,
)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz(watched, save):
    arrays = {"large": noise((1500, 3000), "u1"), "a/b": noise((3, 4), ">f8").T, "one": np.int8(3), "none": np.ones(0)}
    save(watched.data / (name := f"{save.__name__}.npz"), **arrays, objects=np.array([{}]))
    for key, x in arrays.items():
        assert_same(values_of(watched.client, f"{name}/{key}"), x)
    x = arrays["large"]
    assert_same(values_of(watched.client, f"{name}/large", slice="::-7,5:9"), x[::-7, 5:9])
    assert_same(execute(watched.client, "imax", {"file": f"{name}/large"}, dimensions=0), x.argmax(0))
    assert pages(watched.client, "files", prefix=name) == [sorted(f"{name}/{key}" for key in arrays)]
    assert "object" in assert_unreadable(watched.client, f"{name}/objects")


def test_an_npz_member_that_is_not_as_numpy_writes_it(watched):
    with zipfile.ZipFile(path := watched.data / "odd.npz", "w") as archive:
        archive.writestr("lzma.npy", npy(np.ones(3)), zipfile.ZIP_LZMA)
        archive.writestr("flipped.npy", npy(np.arange(99)), zipfile.ZIP_DEFLATED, 0)
    path.write_bytes(path.read_bytes().replace(np.int64(77).tobytes(), np.int64(76).tobytes()))
    assert "deflate" in assert_unreadable(watched.client, "odd.npz/lzma")
    assert "checksum" in assert_unreadable(watched.client, "odd.npz/flipped")


@pytest.mark.parametrize(("name", "dtype"), [("F8_E4M3", ml_dtypes.float8_e4m3fn), ("F8_E5M2", ml_dtypes.float8_e5m2)])
def test_every_eight_bit_float(watched, name, dtype):
    header = {"w": {"dtype": name, "shape": [16, 16], "data_offsets": [0, 256]}}
    (watched.data / name).write_bytes(with_header(header, bytes(range(256))))
    with np.errstate(invalid="ignore"):
        assert_same(
            values_of(watched.client, f"{name}/w"), np.arange(256, dtype="u1").view(dtype).astype("f4").reshape(16, 16)
        )
    about = watched.client.get(f"/v1/files/{name}/w").json()
    assert (about["dtype"], about["storedDtype"]) == ("float32", dtype.__name__)
    greatest = execute(watched.client, "max", {"file": f"{name}/w"}, skipNan=True)
    assert greatest == (448 if name == "F8_E4M3" else np.inf)


def test_a_sharded_checkpoint(watched):
    (folder := watched.data / "sharded").mkdir()
    save_file({"a": np.ones(2)}, folder / "1.safetensors")
    save_file({"b": np.arange(3)}, watched.data / "blob")
    (folder / "2.safetensors").symlink_to("../blob")  # as in a model hub's cache
    shards = {"a": "1.safetensors", "b": "2.safetensors", "c": "3.safetensors", "d": "1.safetensors", "e": "../blob"}
    (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": shards}))
    index = "sharded/model.safetensors.index.json"
    assert_same(values_of(watched.client, f"{index}/b"), np.arange(3))
    listing = watched.client.get("/v1/files", params={"prefix": index}).json()
    assert [each["name"] for each in listing["files"]] == [f"{index}/a", f"{index}/b"]
    assert [each["detail"].partition("read. ")[2] for each in listing["unreadable"]] == [
        "Its shard '3.safetensors' is not in the index's folder.",
        "Its shard '1.safetensors' does not have it.",
        "Its shard '../blob' is not in the index's folder.",
    ]


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_an_nd4j_array_as_a_file_a_stream_and_an_upload(watched, dtype):
    cube, client = noise((2, 3, 4), dtype), watched.client
    for x in cube, cube.T, cube[0, 0, 0, ...]:
        (watched.data / "weights.bin").write_bytes(body := nd4j_bytes(x))
        assert_same(values_of(client, "weights.bin"), x)
        assert client.put("/v1/tensors/nd4j", content=body).is_success
        assert_same(download(client, "nd4j"), x)
        assert outputs(client.post("/v1/ops/imax", content=body)) == [x.astype(float).argmax()]


@pytest.mark.parametrize("axes", [(1, 2, 0), (1, 0, 2), (0, 2, 1), (2, 0, 1)])
def test_a_permuted_nd4j_array(watched, axes):
    x, client = noise((50, 70, 90), "i8").transpose(axes), watched.client  # more than one span of a stream
    (watched.data / "permuted.bin").write_bytes(body := nd4j_bytes(x))
    assert_same(values_of(client, "permuted.bin"), x)
    assert client.put("/v1/tensors/permuted", content=body).is_success
    assert_same(download(client, "permuted"), x)
    answers = {"imax": x.argmax(), "imin?dimensions=1": x.argmin(1), "sum?dimensions=0": x.sum(0), "neg": -x}
    for call, expected in answers.items():
        (found,) = outputs(client.post(f"/v1/ops/{call}", content=body, headers={"accept": MSGPACK}))
        assert_same(found, expected)


def test_two_arrays_in_one_file_are_refused_as_a_file_and_as_a_stream(watched):
    for body in npy(np.ones(2)) * 2, nd4j_bytes(np.ones(2)) * 2:
        (watched.data / "two").write_bytes(body)
        assert "more bytes" in assert_unreadable(watched.client, "two")
        refusal(watched.client.post("/v1/ops/sum", content=body), 400, "wrong_length")


def test_the_format_comes_from_the_content_and_any_name_is_listed(watched):
    (folder := watched.data / "spelt").mkdir()
    save_file({"w": np.ones(2)}, folder / "ae.sft")
    (folder / "really-netcdf.npy").write_bytes(small_netcdf("NETCDF3_CLASSIC"))
    decomposed = unicodedata.normalize("NFD", "été.npy")
    plain = ["X.NPY", "no\N{NO-BREAK SPACE}break.npy", "bare", "line\nbreak.npy", decomposed]
    for name in plain:
        (folder / name).write_bytes(npy(np.ones(2)))
    names = [f"spelt/{name}" for name in (*plain, "ae.sft/w", *(f"really-netcdf.npy/{x}" for x in ("flag", "t", "x")))]
    assert pages(watched.client, "files", prefix="spelt/") == [sorted(names)]
    for name in *names[:6], "spelt/été.npy":
        assert execute(watched.client, "sum", {"file": name}) == 2


def test_a_listing_hides_nothing_whatever_the_page(watched, tmp_path):
    (folder := watched.data / "hidden").mkdir()
    for name in "a.npy", "c.npy", "e.npy":
        np.save(folder / name, np.ones(1))
    for name in "b.npy", "b.nc", "b.npz", "b.safetensors", "notes.txt":
        (folder / name).write_text("no")
    (folder / "d.zarr").mkdir()
    (folder / "d.zarr/zarr.json").write_text("{")
    (folder / "out.npy").symlink_to(tmp_path)
    (folder / "broken.npy").symlink_to("nowhere")
    (folder / os.fsdecode(b"latin\xe9.npy")).write_bytes(npy(np.ones(1)))
    bad = ["b.nc", "b.npy", "b.npz", "b.safetensors", "broken.npy", "d.zarr", "latin\\xe9.npy", "out.npy"]
    for limit in 1, 2, 100:
        query, found = {"prefix": "hidden/", "limit": limit}, {"files": [], "unreadable": []}
        while True:
            page = watched.client.get("/v1/files", params=query).json()
            for kind, entries in found.items():
                assert len(page.get(kind, ())) <= limit
                entries += page.get(kind, ())
            if not (query := "next" in page and query | {"after": page["next"]}):
                break
        assert [each["name"] for each in found["files"]] == ["hidden/a.npy", "hidden/c.npy", "hidden/e.npy"]
        assert [each["name"] for each in found["unreadable"]] == [f"hidden/{name}" for name in bad]
    assert "not UTF-8" in found["unreadable"][-2]["detail"]
    assert "not followed out" in refusal(total_of(watched.client, "hidden/out.npy"), 404, "file_not_found")["detail"]


def test_a_header_is_parsed_once_for_each_version_and_a_page_opens_only_what_it_lists(watched):
    path, count = watched.data / "many.safetensors", 5000
    for value in 1, 2:
        save_file({f"t{index:05}": np.full(1, value) for index in range(count)}, path)
        time.sleep(0.05)  # a file that has only just changed is not trusted to stay so
        with watched.reads() as reads:
            inputs = {f"x{index}": {"file": f"many.safetensors/t{index:05}"} for index in range(20)}
            graph = {"inputs": inputs, "steps": [{"name": "y", "expression": "+".join(inputs)}]}
            assert outputs(post(watched.client, graph, "/v1/graph"))["y"] == 20 * value
            assert len(pages(watched.client, "files", prefix="many.safetensors/")) == 5
        assert sum(read.nbytes > 10 * count for read in reads) == 1

    (folder := watched.data / "crowd").mkdir()
    for index in range(300):
        (folder / f"{index:03}.npy").write_bytes(npy(np.ones(1)))
    with watched.reads() as reads:
        page = watched.client.get("/v1/files", params={"after": "crowd/150.npy", "limit": 3}).json()
    assert page["next"] == "crowd/153.npy"
    assert len(reads) == 5  # the one before, the page, and the one that shows that there are more


def test_a_header_counts_toward_memory(tmp_path):
    (tmp_path / "x.safetensors").write_bytes(with_header({"x": [[]] * 2_000_000}))
    with running_server("--data", tmp_path, "--memory", "64MiB") as server:
        refusal(total_of(server.client, "x.safetensors/x"), 413, "exceeds_memory")
        assert "--memory" in server.client.get("/v1/files").json()["unreadable"][0]["detail"]
        server.wait_until_idle()


def test_a_listing_stops_with_its_request(watched):
    (folder := watched.data / "notes").mkdir()
    for index in range(3000):
        (folder / str(index)).write_text("no array")
    with watched.reads() as reads:
        reply = watched.client.get("/v1/files", params={"prefix": "notes/"}, headers={"request-timeout": "0.02"})
        refusal(reply, 504, "deadline_exceeded")
        watched.server.wait_until_idle()
    assert len(reads) < 3000


def test_a_folder_that_has_gone_is_not_a_missing_file(tmp_path):
    (data := tmp_path / "data").mkdir()
    with running_server("--data", data) as server:
        data.rmdir()
        for reply in total_of(server.client, "x.npy"), server.client.get("/v1/files"):
            assert "--data" in refusal(reply, 503, "storage_unavailable")["detail"]


@pytest.mark.parametrize("tensor", [{"ref": "x"}, {"dtype": "int8", "data": 1}])
def test_only_a_file_takes_decode(watched, tensor):
    reply = post(watched.client, {"op": "sum", "inputs": [tensor | {"decode": True}]})
    assert refusal(reply, 422, "invalid_field")["field"] == "inputs[0].decode"
