import io
import json
import os
import struct
import tempfile
import warnings
from pathlib import Path

import gguf
import iris_sample_data
import msgpack
import numcodecs
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr

from harness.calls import MSGPACK, array, execute, npy, post, refusal
from service.core.dtypes import SPELLINGS
from service.core.errors import Refusal
from service.engine.loops.sources import read_all
from service.storage.data import Data
from service.storage.listing import Page
from service.storage.stores.roots import root_of

with warnings.catch_warnings(action="ignore"):  # it was built against an older NumPy, and says so
    import netCDF4

IRIS = Path(iris_sample_data.path)
NETCDF3_KINDS = ("CLASSIC", "64BIT_OFFSET", "64BIT_DATA")


def noise(shape, dtype="float32", seed=0):
    values = np.random.default_rng(seed).random(shape)
    return np.asarray(values * 100 if dtype != "bool" else values > 0.5).astype(dtype)


def save_zarr(path, values, **options):
    zarr.create_array(path, shape=values.shape, dtype=values.dtype, **options)[...] = values


def data_in(folder):
    return Data(root_of(folder, "keys"))


def read_file(data, name):
    """Its values as they are stored, in this process."""
    with data.open(name) as stored:
        return read_all(stored)


def listing_of(data, **page):
    """The names of the arrays, and why each of the others cannot be read."""
    found = list(data.list(Page(**page)))
    faults = {each.name: each.entry["detail"] for each in found if not each.is_readable}
    return [each.name for each in found if each.is_readable], faults


def refusal_of(data, name):
    with pytest.raises(Refusal) as caught:
        read_file(data, name)
    return caught.value


def upload(client, name, values):
    return client.put(f"/v1/tensors/{name}", content=npy(values))


def download(client, name, **query):
    reply = client.get(f"/v1/tensors/{name}/data", params=query, headers={"accept": MSGPACK})
    assert reply.status_code == 200, reply.text
    return array(msgpack.unpackb(reply.content))


def assert_same(found, expected):
    expected = np.asarray(expected)
    expected = expected.astype(expected.dtype.name)  # in this machine's byte order
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    assert found.tobytes() == expected.tobytes()


def pages(client, kind, **query):
    """The names in a listing, page by page."""
    page = client.get(f"/v1/{kind}", params=query).json()
    rest = pages(client, kind, **query | {"after": page["next"]}) if "next" in page else []
    return [[entry["name"] for entry in page[kind]], *rest]


def values_of(client, name, **more):
    return execute(client, "identity", {"file": name, **more})


def total_of(client, name, **more):
    return post(client, {"op": "reduce_sum", "inputs": [{"file": name, **more}]})


def assert_unreadable(client, name, **more):
    """The detail. It says "damaged" of nothing else."""
    problem = refusal(total_of(client, name, **more), 422, "unreadable_file")
    assert name.partition("/")[0] in problem["detail"]
    return problem["detail"]


def flip_a_bit(path, offset):
    with path.open("r+b") as file:
        (byte,) = os.pread(file.fileno(), 1, offset)
        os.pwrite(file.fileno(), bytes([byte ^ 1]), offset)


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def nd4j_bytes(x):
    """As `Nd4j.write` gives it. `make interop` checks the reader on files from the real one."""

    def buffer(dtype, values):
        texts = [struct.pack(">H", len(text)) + text.encode() for text in ("MIXED_DATA_TYPES", dtype)]
        bits = values.ravel("K").view(f"u{values.itemsize}")
        return texts[0] + struct.pack(">q", values.size) + texts[1] + bits.byteswap().tobytes()

    about = [x.ndim, *x.shape, *(stride // x.itemsize for stride in x.strides), 0, 1, ord("c")]
    return buffer("LONG", np.array(about)) + buffer(SPELLINGS[x.dtype].nd4j_name, x)


def small_netcdf(format, **options):
    with tempfile.TemporaryDirectory() as folder:
        with netCDF4.Dataset(path := os.path.join(folder, "x.nc"), "w", format=format) as file:
            file.title = "small"
            file.createDimension("time", None), file.createDimension("x", 3)
            file.createVariable("x", "f8", ("x",))[:] = [1, 2, 3]
            file.createVariable("flag", "i1", ("time",), **options)[:] = [1, 0]
            packed = file.createVariable("t", "i2", ("time", "x"), fill_value=-1, **options)
            packed.scale_factor, packed.valid_range = 0.5, np.int16([0, 99])
            packed[:] = [[1, 2, 3], [4, 5, 6]]
        return Path(path).read_bytes()


def save_gguf(path, tensors, prepare=lambda writer: None, **options):
    """With the `gguf` package. A tensor is an array, or the bytes of its blocks and the name of their type."""
    writer = gguf.GGUFWriter(path, "llama", **options)
    prepare(writer)
    for name, each in tensors.items():
        values, kind = each if isinstance(each, tuple) else (each, None)
        writer.add_tensor(name, values, raw_dtype=kind and gguf.GGMLQuantizationType[kind])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def quantized(values, kind):
    return gguf.quantize(values, gguf.GGMLQuantizationType[kind]), kind


def small_gguf():
    def describe(writer):
        writer.add_token_list(["a", "bc"])
        writer.add_array("nested", [[1, 2], [3]])
        writer.add_custom_alignment(8)

    with tempfile.TemporaryDirectory() as folder:
        save_gguf(path := Path(folder, "x"), {"q": quantized(noise((2, 32)), "Q4_0"), "f": noise(4)}, describe)
        return path.read_bytes()


def small_npz(save):
    save(file := io.BytesIO(), a=np.arange(6.0).reshape(2, 3).T, b=np.int8(3))
    return file.getvalue()


def lists_of(matrix):
    return pa.FixedSizeListArray.from_arrays(matrix.reshape(-1), matrix.shape[1])


def small_parquet(**options):
    columns = {"x": [[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]], "fixed": lists_of(noise((2, 2))), "n": [1, None]}
    pq.write_table(pa.table(columns), file := io.BytesIO(), row_group_size=1, **options)
    return file.getvalue()


def small_zarr_stores():
    """Each as its metadata, a line break, and its only other file."""
    layouts = [
        {"zarr_format": 2, "order": "F", "compressors": {"id": "zlib"}, "filters": numcodecs.Shuffle()},
        {"zarr_format": 2, "compressors": {"id": "blosc"}},
        {"attributes": {"scale_factor": 2, "_FillValue": "AAAAAAAA8D8="}, "dimension_names": ["y", "x"]},
        {"shards": (2, 4), "chunks": (1, 2), "filters": zarr.codecs.TransposeCodec(order=(1, 0)), "compressors": None},
    ]
    for layout in layouts:
        save_zarr(files := {}, noise((2, 4)), **layout)
        metadata = files.get("zarr.json") or files[".zarray"]
        yield metadata.to_bytes().replace(b"\n", b"") + b"\n" + (files.get("c/0/0") or files["0.0"]).to_bytes()


def with_header(header, data=bytes(8)):
    """A safetensors file."""
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data
