import json
import os
import pickle
import resource
import shutil

import numpy as np
import pytest
import zarr
from safetensors.numpy import save, save_file

from harness.calls import execute, npy, outputs, post, refusal, tensor
from harness.servers import running_server
from service.calls.all_ops import POSITIONAL_OPS
from service.core.dtypes import DTYPES
from tests.ops.cases import WITH_GRADIENTS
from tests.storage.samples import (
    assert_same,
    assert_unreadable,
    noise,
    pages,
    save_zarr,
    total_of,
    upload,
    values_of,
    with_header,
)


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize("dtype", ["<f4", ">f8", ">i2", ">f2", "|b1"])
def test_npy(watched, version, dtype):
    for x in (noise((3, 4, 5), dtype), noise((3, 4, 5), dtype).T, noise((), dtype), noise((2, 0), dtype)):
        (watched.data / "x.npy").write_bytes(npy(x, version))
        assert_same(values_of(watched.client, "x.npy"), x)


def test_safetensors(watched):
    tensors = {f"layer.{dtype.name}": noise((2, 3), dtype.name) for dtype in DTYPES}
    tensors |= {"odd/../name é": noise(()), "empty": noise((0, 2))}
    save_file(tensors, watched.data / "model.safetensors", {"format": "pt"})
    for key, x in tensors.items():
        assert_same(values_of(watched.client, f"model.safetensors/{key}"), x)
    assert pages(watched.client, "files", prefix="model.") == [sorted(f"model.safetensors/{key}" for key in tensors)]
    for name in ("model.safetensors", "model.safetensors/nothing"):
        assert "'model.safetensors/empty'" in refusal(total_of(watched.client, name), 404, "file_not_found")["detail"]


BIG_ENDIAN = zarr.codecs.BytesCodec(endian="big")
LAYOUTS = {
    "v2": {"zarr_format": 2},
    "v2-fortran-zlib": {"zarr_format": 2, "order": "F", "compressors": {"id": "zlib"}},
    "v2-nested": {"zarr_format": 2, "chunk_key_encoding": {"name": "v2", "separator": "/"}, "compressors": None},
    "v3": {},
    "v3-transposed-blosc": {
        "filters": zarr.codecs.TransposeCodec(order=(1, 0)),
        "compressors": zarr.codecs.BloscCodec(),
    },
    "v3-big-endian": {"serializer": BIG_ENDIAN, "compressors": None},
    "v3-sharded": {"shards": (8, 10)},
    "v3-index-first": {"shards": {"shape": (8, 10), "index_location": "start"}, "compressors": None},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_zarr_with_chunks_that_were_never_written(watched, layout):
    x, name = noise((19, 23), ">f4" if layout == "v2" else "f4"), f"{layout}.zarr"
    x[8:] = x[:4, :5] = -9
    save_zarr(watched.data / name, x, chunks=(4, 5), fill_value=-9, **LAYOUTS[layout])
    assert_same(values_of(watched.client, name), x)
    assert_same(values_of(watched.client, name, slice="9:1:-3,7"), x[9:1:-3, 7])
    assert_same(execute(watched.client, "imax", {"file": name}, dimensions=[0]), x.argmax(0))


@pytest.mark.parametrize("version", [2, 3])
def test_zarr_groups_and_attributes(watched, version):
    name = f"group{version}.zarr"
    group = zarr.create_group(watched.data / name, zarr_format=version)
    attributes = {"scale_factor": 0.5, "limits": [0, float("inf")]}
    layout = {"shape": (4,), "chunks": (2,), "dtype": "f4", "fill_value": np.nan}
    group.create_array("surface/tas", attributes=attributes, **layout)[:2] = 6
    group.create_array("height", shape=(), dtype="i2")[...] = 2
    group.create_array("none", shape=(0, 3), chunks=(1, 3), dtype="i2")
    assert watched.client.get(f"/v1/files/{name}/surface/tas").json() == {
        "name": f"{name}/surface/tas",
        "dtype": "float64",
        "storedDtype": "float32",
        "decodedDtype": "float64",
        "shape": [4],
        "chunks": [2],
        "fillValue": "NaN",
        "attributes": {"scale_factor": 0.5, "limits": [0, "Infinity"]},
    }
    assert execute(watched.client, "reduce_sum", {"file": f"{name}/surface/tas"}, skipNan=True) == 6
    assert_same(values_of(watched.client, f"{name}/height"), np.int16(2))
    assert execute(watched.client, "countZero", {"file": f"{name}/none"}) == 0
    assert pages(watched.client, "files", prefix=name) == [[f"{name}/{x}" for x in ("height", "none", "surface/tas")]]
    assert f"{name}/height" in refusal(total_of(watched.client, name), 404, "file_not_found")["detail"]


def test_the_listing_is_in_order_of_name_whatever_the_page(watched):
    root = watched.data / "tree"
    for name in ("a/x.npy", "a-b/c/x.npy", "a.npy", "a0.npy", "z.zarr-2.npy"):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        np.save(root / name, np.ones(1))
    save_file({"w": np.ones(1), "b": np.ones(1)}, root / "m.safetensors")
    save_zarr(root / "z.zarr", np.ones(1))
    (root / "a" / "circle").symlink_to(root)
    (root / "damaged.npy").write_text("no")
    (root / "notes.txt").write_text("no")
    names = [
        "a-b/c/x.npy",
        "a.npy",
        "a/x.npy",
        "a0.npy",
        "m.safetensors/b",
        "m.safetensors/w",
        "z.zarr",
        "z.zarr-2.npy",
    ]
    names = [f"tree/{name}" for name in names]
    for limit in (1, 3, 8):
        expected = [names[start : start + limit] for start in range(0, len(names), limit)]
        assert pages(watched.client, "files", prefix="tree/", limit=limit) == expected


@pytest.mark.parametrize("kind", ["npy", "zarr"])
def test_a_file_far_larger_than_memory(watched, kind):
    shape, path = (2**14, 2**14), watched.data / f"vast.{kind}"  # 1 GiB, nearly all of it holes
    if kind == "npy":
        x = np.lib.format.open_memmap(path, "w+", np.float32, shape)
    else:
        x = zarr.create_array(path, shape=shape, chunks=(1024, 1024), dtype="f4")
    x[9000, 12_345], x[7000, 7000] = -1, 3
    del x
    assert execute(watched.client, "imin", {"file": path.name}) == 9000 * 2**14 + 12_345
    assert execute(watched.client, "trace", {"file": path.name}) == 3
    copy = {"op": "cast", "inputs": [{"file": path.name, "slice": "::2"}], "datatype": "bool"}
    refusal(post(watched.client, copy), 413, "exceeds_memory")


def entry(**changes):
    return with_header({"x": {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]} | changes})


BAD_FILES = {
    "empty.npy": b"",
    "text.npy": b"not an array at all",
    "header.npy": npy(np.ones(9))[:40],
    "short.npy": npy(np.ones(9))[:-1],
    "complex.npy": npy(np.ones(2, complex)),
    "records.npy": npy(np.ones(2, "i4,f4")),
    "twice.npy": npy(np.ones(2)) * 2,
    "table.csv": b"1,2",
    "empty.safetensors/x": b"",
    "length.safetensors/x": b"\xff" * 64,
    "short.safetensors/x": save({"x": np.ones(9)})[:-1],
    "list.safetensors/x": with_header([["x", {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]}]]),
    "float4.safetensors/x": entry(dtype="F4", shape=[16]),
    "size.safetensors/x": entry(shape=[1]),
    "text.safetensors/x": entry(shape=["2"]),
    "rank.safetensors/x": entry(shape=[2] + [1] * 40),
    "before.safetensors/x": entry(data_offsets=[-8, 0]),
}


@pytest.mark.parametrize("name", BAD_FILES)
def test_a_damaged_or_unsupported_file_is_named(watched, name):
    (watched.data / name.partition("/")[0]).write_bytes(BAD_FILES[name])
    assert_unreadable(watched.client, name)


def relink(path, target):
    path.unlink()
    path.symlink_to(target)


DAMAGE = {
    "halved": lambda path: os.truncate(path, path.stat().st_size // 2),
    "emptied": lambda path: os.truncate(path, 0),
    "broken-link": lambda path: relink(path, "nowhere"),
    "folder": lambda path: (path.unlink(), path.mkdir()),
    "pipe": lambda path: (path.unlink(), os.mkfifo(path)),
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("layout", ["v2", "v3-big-endian", "v3-sharded", "v3-index-first"])
def test_a_damaged_chunk_is_never_taken_for_the_fill_value(watched, layout, damage):
    path = watched.data / f"{layout}-{damage}.zarr"
    save_zarr(path, noise((8, 10)), chunks=(4, 5), **LAYOUTS[layout])
    DAMAGE[damage](max(chunk for chunk in path.rglob("[0-9]*") if chunk.is_file()))
    assert_unreadable(watched.client, path.name)
    last = post(watched.client, {"op": "reduce_sum", "inputs": [{"file": path.name, "slice": "-1,-1"}]})
    refusal(last, 422, "unreadable_file")


def test_zarr_metadata_that_is_damaged_or_unsupported(watched):
    save_zarr(watched.data / "complex.zarr", np.ones(2, complex))
    assert "complex128" in assert_unreadable(watched.client, "complex.zarr")
    save_zarr(watched.data / "meta.zarr", np.ones(2))
    path = watched.data / "meta.zarr" / "zarr.json"
    for text in (path.read_text().replace("zstd", "unheard-of"), "{", "[]", ""):
        path.write_text(text)
        assert_unreadable(watched.client, "meta.zarr")


class Tripwire:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_nothing_is_unpickled(watched, tmp_path):
    wire = Tripwire(tmp_path / "unpickled")
    np.save(watched.data / "objects.npy", np.array([wire]))
    assert_unreadable(watched.client, "objects.npy")

    v3_codecs = [{"name": "bytes"}, {"name": "numcodecs.zlib", "configuration": {"id": "pickle"}}]
    for index, (version, change) in enumerate(
        [(2, {"compressor": {"id": "pickle"}}), (2, {"filters": [{"id": "pickle"}]}), (3, {"codecs": v3_codecs})]
    ):
        path = watched.data / f"pickled{index}.zarr"
        save_zarr(path, np.ones(2, np.uint8), zarr_format=version, compressors=None)
        metadata, chunk = (path / ".zarray", path / "0") if version == 2 else (path / "zarr.json", path / "c/0")
        metadata.write_text(json.dumps(json.loads(metadata.read_text()) | change))
        chunk.write_bytes(pickle.dumps(wire))
        assert_unreadable(watched.client, path.name)
    assert not wire.path.exists()


CHANGES = {
    "cut.npy": lambda path: os.truncate(path, 5000),
    "rewritten.npy": lambda path: np.save(path, np.zeros(20_000)),
    "cut.zarr": lambda path: [os.truncate(chunk, 100) for chunk in path.glob("c/*")],
    "removed.zarr": shutil.rmtree,
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_file_that_changes_during_the_read(watched, pool, name):
    path = watched.data / name
    if path.suffix == ".npy":
        np.save(path, np.ones(10_000))
    else:
        save_zarr(path, np.ones(40_000), chunks=(1000,), compressors=None)
    with watched.held_at_first_read(pool, lambda: assert_unreadable(watched.client, name)) as checked:
        CHANGES[name](path)
    checked.result()
    watched.server.wait_until_idle()


def test_nothing_outside_the_folder_is_served(watched, tmp_path):
    data = watched.data / "links"
    data.mkdir()
    np.save(tmp_path / "secret.npy", np.ones(1))
    save_zarr(tmp_path / "secret.zarr", np.ones(4), chunks=(2,), shards=(4,))
    np.save(data / "own.npy", np.ones(1))
    links = {"file.npy": tmp_path / "secret.npy", "folder": tmp_path, "loop.npy": "loop.npy", "alias.npy": "own.npy"}
    links["detour.npy"] = "loop.npy/../file.npy"
    for name, target in links.items():
        (data / name).symlink_to(target)
    for index, part in enumerate(("c/0", "c", "zarr.json")):
        copy = shutil.copytree(tmp_path / "secret.zarr", data / f"{index}.zarr")
        (copy / part).rename(copy / "aside")
        (copy / part).symlink_to(tmp_path / "secret.zarr" / part)

    outside = [str(tmp_path / "secret.npy"), os.path.relpath(tmp_path / "secret.npy", watched.data), "/links/own.npy"]
    inner = ["file.npy", "folder/secret.npy", "folder/secret.zarr", "0.zarr", "1.zarr", "2.zarr", "loop.npy"]
    inner += ["detour.npy", "../links/own.npy", "own.npy/more", "\0", "x" * 300, "./" * 3000 + "own.npy"]
    for name in outside + [f"links/{name}" for name in inner]:
        refusal(total_of(watched.client, name), 404, "file_not_found")
    refusal(watched.client.get("/v1/files/links/%2E%2E/%2E%2E/reads"), 404, "file_not_found")
    assert execute(watched.client, "reduce_sum", {"file": "links/alias.npy"}) == 1
    assert not any("secret" in name or "file" in name for name in pages(watched.client, "files", prefix="links/")[0])


def test_the_folder_is_only_read_and_running_out_of_descriptors_is_not_a_missing_file(tmp_path):
    def state():
        return {path: (path.stat().st_mtime_ns, path.stat().st_size) for path in (tmp_path, *tmp_path.rglob("*"))}

    def limit_descriptors():
        resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100))

    np.save(tmp_path / "x.npy", np.ones(4))
    save_file({"x": np.ones(4)}, tmp_path / "x.safetensors")
    save_zarr(tmp_path / "x.zarr", np.ones(4), chunks=(2,))
    before = state()
    with running_server("--data", tmp_path, preexec_fn=limit_descriptors) as server:
        (names,) = pages(server.client, "files")
        assert [execute(server.client, "reduce_sum", {"file": name}) for name in names] == [4, 4, 4]
        refusal(server.client.put("/v1/files/x.npy", content=b""), 405, "method_not_allowed")
        assert "--store" in refusal(upload(server.client, "x", np.ones(1)), 404, "uploads_off")["detail"]
        inputs = {f"x{index}": {"file": "x.npy"} for index in range(200)}
        graph = {"inputs": inputs, "steps": [{"name": "s", "op": "imin", "inputs": ["x0"]}]}
        refusal(post(server.client, graph, "/v1/graph"), 503, "overloaded")
    assert state() == before


@pytest.mark.sweep
@pytest.mark.parametrize("op", [op for op in POSITIONAL_OPS if op.example.inputs], ids=lambda op: op.name)
def test_refs_and_files_work_wherever_a_tensor_does(watched, op):
    client = watched.client

    def as_ref(name, x):
        query = {"dtype": x.dtype.name, "shape": ",".join(map(str, x.shape)), "order": "F"}
        assert client.put(f"/v1/tensors/{name}", params=query, content=x.tobytes("F")).is_success
        return {"ref": name}

    def as_file(name, x):
        save_file({"x": np.stack([np.zeros_like(x), x])}, watched.data / f"{name}.safetensors")
        return {"file": f"{name}.safetensors/x", "slice": "1"}

    def answers(give):
        inputs = [give(f"operand{index}", x) for index, x in enumerate(op.example.inputs)]
        call = {"op": op.name, "inputs": inputs, **op.example.arguments}
        (result,) = outputs(post(client, call))
        named = {f"x{index}": x for index, x in enumerate(inputs)}
        graph = {"inputs": named, "steps": [call | {"name": "y", "inputs": list(named)}]}
        gradient = call | {"outputGradient": give("slope", noise(result.shape))}
        slopes = outputs(post(client, gradient, "/v1/gradient")) if op in WITH_GRADIENTS else []
        return result, outputs(post(client, graph, "/v1/graph"))["y"], *slopes

    inline = answers(lambda _, x: tensor(x))
    for give in (as_ref, as_file):
        for found, expected in zip(answers(give), inline, strict=True):
            assert_same(found, expected)
